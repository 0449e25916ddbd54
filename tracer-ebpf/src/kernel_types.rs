//! What generated code needs from the kernel's BTF.
//!
//! Copying all of it takes milliseconds, so ask only when a script needs the answer. It comes
//! cheaper from Linux 6.16, which lets the BTF be mapped.

pub use sonde_host::kernel_types::{
    are_read, cheap_field_offset, field_offset, function_id, struct_id,
};

use crate::codegen::Cast;
use crate::events::{spawn_aside, usable_cpus};
use crate::load::parallel;
use crate::object::Kfunc;

/// For a script that is likely to need them: has another CPU go through the kernel's types, and
/// try a program, while this one parses. Whoever needs either result first waits for it.
pub fn read_types_ahead() {
    if usable_cpus() > 1 && sonde_host::kernel_types::are_cheap() {
        parallel::make_room_for_descriptors();
        spawn_aside(|| _ = Cast::available());
    }
}

pub fn kfunc(name: &'static str) -> Option<Kfunc> {
    let btf_id = function_id(name)?;
    Some(Kfunc { name, btf_id })
}
