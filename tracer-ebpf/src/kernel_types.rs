//! What generated code needs from the kernel's BTF. The first question reads it, which takes
//! milliseconds, so ask only when a script needs the answer.

use crate::object::Kfunc;

pub fn kfunc(_name: &'static str) -> Option<Kfunc> {
    todo!()
}

/// The byte offset of a field of `struct name`, which may be in an anonymous member.
pub fn field_offset(_name: &str, _field: &str) -> Option<u32> {
    todo!()
}
