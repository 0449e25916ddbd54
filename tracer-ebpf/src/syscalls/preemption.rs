//! Syscall probes on a kernel that preempts them.
//!
//! While one run of a program is preempted, the kernel skips that program on that CPU, for whole
//! time slices of other threads. It does not preempt programs on the `raw_syscalls` tracepoints,
//! which cost more because it first makes a record of every syscall.

use std::sync::OnceLock;

use sonde_dsl::ir::Input;

use crate::asm::{Helper, Operand};
use crate::attach::source::Source;
use crate::codegen::{Emitter, Trigger};
use crate::features::{self, Release};

/// The first releases that preempt programs on the raw tracepoints, and on each syscall's own.
pub const OF_RAW: Release = (6, 13);
pub const OF_SEPARATE: Release = (7, 2);

/// The tracepoints to use instead, for entry and exit, if this kernel preempts from `since` on.
pub fn refuge(since: Release) -> Option<[u64; 2]> {
    static EVENTS: OnceLock<Option<[u64; 2]>> = OnceLock::new();
    let find = || is_enabled().then(sonde_host::syscalls::common_events)?;
    (features::release() >= since).then(|| *EVENTS.get_or_init(find))?
}

/// The source to use instead of the raw tracepoint `name`, if it is one that would be preempted.
pub fn instead_of_raw(name: &str) -> Option<Source> {
    let end = ["sys_enter", "sys_exit"]
        .iter()
        .position(|raw| *raw == name)?;
    Some(Source::Tracepoint(refuge(OF_RAW)?[end]))
}

/// Gives a probe on `raw_syscalls` the arguments of the raw tracepoint: the saved registers, and
/// then the number or the result.
pub struct AsIfRaw {
    pub exit: bool,
}

impl Trigger for AsIfRaw {
    fn input(&self, cx: &mut Emitter<'_>, input: Input) -> Option<Operand> {
        let Input::Context { offset, int } = input else {
            return None;
        };
        if offset == 0 {
            let task = cx.call(Helper::TypedTask, ());
            let registers = cx.call(Helper::TaskRegisters, (task,));
            let address = cx.untype(registers);
            return Some(cx.wrap(address, int).into());
        }
        let context = cx.context();
        let field = context.at(if self.exit { 16 } else { 8 });
        Some(cx.load(field, int).into())
    }
}

/// Whether the kernel may preempt its own code.
pub fn is_enabled() -> bool {
    static IS_ENABLED: OnceLock<bool> = OnceLock::new();
    *IS_ENABLED.get_or_init(look_up)
}

fn look_up() -> bool {
    let options = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
    let is_off = |option| matches!(option, "preempt=none" | "preempt=voluntary");
    let system = rustix::system::uname();
    system.version().to_string_lossy().contains("PREEMPT")
        && !options.split_whitespace().any(is_off)
}
