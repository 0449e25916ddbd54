//! What generated code needs from the kernel's BTF. The first question reads it, which takes
//! milliseconds, so ask only when a script needs the answer.

pub use sonde_host::kernel_types::{are_read, field_offset, function_id, struct_id};

use crate::object::Kfunc;

pub fn kfunc(name: &'static str) -> Option<Kfunc> {
    Some(Kfunc {
        name,
        btf_id: function_id(name)?,
    })
}
