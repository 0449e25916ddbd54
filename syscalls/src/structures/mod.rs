//! The structures that calls point to, as 64-bit Linux lays them out.

pub mod files;
pub mod network;
pub mod process;
pub mod signals;
pub mod time;

use crate::signature::{Field, Form, Member, Structure, Word};

const fn fields(size: u16, fields: &'static [Field]) -> Structure {
    Structure {
        size,
        form: Form::Fields(fields),
    }
}

const fn word(name: &'static str, offset: u16, size: u8, kind: Word) -> Field {
    Field(name, offset, Member::Word(size, kind))
}

const fn nested(name: &'static str, offset: u16, inner: &'static Structure) -> Field {
    Field(name, offset, Member::Nested(inner))
}

const fn boxed(size: u16, kind: Word) -> Structure {
    Structure {
        size,
        form: Form::Boxed(kind),
    }
}

const fn custom(size: u16, show: fn(&mut crate::Line, &[u8])) -> Structure {
    Structure {
        size,
        form: Form::Custom(show),
    }
}

const OTHERS: Field = Field("...", 0, Member::Omitted);

pub const INT: Structure = boxed(4, Word::Int);
pub const LONG: Structure = boxed(8, Word::Long);
