//! What generated code needs from the kernel's BTF.
//!
//! Copying all of it takes milliseconds, so ask only when a script needs the answer. It comes
//! cheaper from Linux 6.16, which lets the BTF be mapped.

pub use sonde_host::kernel_types::{
    are_read, cheap_field_offset, field_offset, function_id, struct_id,
};

use crate::object::Kfunc;

pub fn kfunc(name: &'static str) -> Option<Kfunc> {
    let btf_id = function_id(name)?;
    Some(Kfunc { name, btf_id })
}
