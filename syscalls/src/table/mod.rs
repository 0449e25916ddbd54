//! Every system call's signature, by subject.

/// `calls! { name(ARGUMENT, ...) .method(..); ... }`
macro_rules! calls {
    ($($name:ident($($argument:expr),*) $(.$method:ident($value:expr))*;)*) => {
        &[$(call!(stringify!($name), $($argument),*)$(.$method($value))*),*]
    };
}

macro_rules! call {
    ($name:expr, $($argument:expr),*) => {
        $crate::signature::Signature::new($name, &[$($argument),*])
    };
}

/// As `calls!`, for the commands of one call. Values come from libc unless written.
macro_rules! commands {
    ($($name:ident $(= $number:literal)? ($($argument:expr),*) $(.$method:ident($value:expr))*;)*) => {
        &[$((commands!(@value $name $($number)?), call!(stringify!($name), $($argument),*)$(.$method($value))*)),*]
    };
    (@value $name:ident) => { libc::$name as u32 };
    (@value $name:ident $number:literal) => { $number };
}

mod commands;
mod files;
mod memory;
mod network;
mod process;
mod system;

use crate::signature::Signature;

/// The calls of each subject, with the classes of `-e trace=` that they are in.
pub static GROUPS: [(&[&str], &[Signature]); 11] = [
    (&[], files::DESCRIPTORS),
    (&[], files::PATHS),
    (&["memory"], memory::CALLS),
    (&["network"], network::CALLS),
    (&["process"], process::LIFE),
    (&["process", "signal"], process::SENDING),
    (&["signal"], process::SIGNALS),
    (&["creds"], process::CREDENTIALS),
    (&["clock"], system::CLOCKS),
    (&["ipc"], system::IPC),
    (&[], system::OTHERS),
];

pub fn signature(name: &str) -> Option<&'static Signature> {
    GROUPS
        .iter()
        .flat_map(|(_, calls)| *calls)
        .find(|call| call.name == name)
}

/// The short names that the tables are written in.
mod short {
    pub use crate::signature::Argument::{self, *};
    pub use crate::signature::{Count, Outcome, Signature};
    use crate::signature::{Flags, Names, Word};

    pub const INT: Argument = Word(Word::Int);
    pub const UINT: Argument = Word(Word::Uint);
    pub const LONG: Argument = Word(Word::Long);
    pub const SIZE: Argument = Word(Word::Size);
    pub const HEX: Argument = Word(Word::Hex);
    pub const PTR: Argument = Word(Word::Pointer);
    pub const MODE: Argument = Word(Word::Permissions);
    pub const FD: Argument = Word(Word::Descriptor);
    pub const DIR: Argument = Word(Word::Directory);
    pub const SIGNAL: Argument = Word(Word::Signal);
    pub const NEW_FD: Outcome = Outcome::Word(Word::Descriptor);
    pub const ADDRESS: Outcome = Outcome::Word(Word::Hex);
    pub const OCTAL: Outcome = Outcome::Word(Word::Permissions);

    pub const fn flags(flags: &'static Flags) -> Argument {
        Word(Word::Flags(flags))
    }

    pub const fn choice(names: Names) -> Argument {
        Word(Word::Choice(names))
    }

    pub const fn custom(show: fn(&mut crate::Line, u64)) -> Argument {
        Word(Word::Custom(show))
    }
}
