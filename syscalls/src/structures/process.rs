//! Processes, their limits and their machine.

use super::time::TIMEVAL;
use super::{LONG, OTHERS, boxed, custom, fields, nested, word};
use crate::constants::process as c;
use crate::line::{Line, field};
use crate::signature::Word::{Custom, Flags, Hex, Int, Long, Pointer, Signal, Size, Uint};
use crate::signature::{Field, Form, Member, Structure};

pub const LIMIT: Structure = fields(
    16,
    &[
        word("rlim_cur", 0, 8, Custom(limit)),
        word("rlim_max", 8, 8, Custom(limit)),
    ],
);
pub const USAGE: Structure = fields(
    32,
    &[
        nested("ru_utime", 0, &TIMEVAL),
        nested("ru_stime", 16, &TIMEVAL),
        OTHERS,
    ],
);
pub const STATUS: Structure = boxed(4, Custom(status));
pub const PRIORITY: Structure = boxed(4, Int);

pub const SYSTEM_NAME: Structure = fields(
    130,
    &[
        Field("sysname", 0, Member::Text(65)),
        Field("nodename", 65, Member::Text(65)),
        OTHERS,
    ],
);

pub const SYSTEM_INFO: Structure = fields(
    108,
    &[
        word("uptime", 0, 8, Long),
        nested(
            "loads",
            8,
            &Structure {
                size: 24,
                form: Form::Repeated(&LONG),
            },
        ),
        word("totalram", 32, 8, Size),
        word("freeram", 40, 8, Size),
        word("sharedram", 48, 8, Size),
        word("bufferram", 56, 8, Size),
        word("totalswap", 64, 8, Size),
        word("freeswap", 72, 8, Size),
        word("procs", 80, 2, Uint),
        word("totalhigh", 88, 8, Size),
        word("freehigh", 96, 8, Size),
        word("mem_unit", 104, 4, Uint),
    ],
);

/// The first 64 CPUs. Every mask that the kernel accepts has that many.
pub const CPU_SET: Structure = custom(8, |line, bytes| {
    let mask = field(bytes, 0, 8);
    let cpus: Vec<_> = (0..64)
        .filter(|cpu| mask >> cpu & 1 != 0)
        .map(|cpu| cpu.to_string())
        .collect();
    write!(
        line,
        "[{}{}]",
        cpus.join(" "),
        if mask >> 63 != 0 { " ..." } else { "" }
    );
});

pub const CLONE_ARGUMENTS: Structure = custom(64, |line, bytes| {
    let flags = field(bytes, 0, 8);
    let has = |wanted: i32| flags & wanted as u64 != 0;
    let members = [
        (true, word("flags", 0, 8, Flags(&c::CLONE))),
        (has(libc::CLONE_PIDFD), word("pidfd", 8, 8, Pointer)),
        (
            has(libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID),
            word("child_tid", 16, 8, Pointer),
        ),
        (
            has(libc::CLONE_PARENT_SETTID),
            word("parent_tid", 24, 8, Pointer),
        ),
        (true, word("exit_signal", 32, 8, Signal)),
        (true, word("stack", 40, 8, Pointer)),
        (true, word("stack_size", 48, 8, Hex)),
        (has(libc::CLONE_SETTLS), word("tls", 56, 8, Pointer)),
    ];
    let shown: Vec<_> = members
        .into_iter()
        .filter_map(|(is_shown, member)| is_shown.then_some(member))
        .collect();
    line.push("{");
    line.fields(&shown, bytes);
    line.push("}");
    if let Some(child @ 1..) = line.call.result.filter(|_| has(libc::CLONE_PARENT_SETTID)) {
        write!(line, " => {{parent_tid=[{child}]}}");
    }
});

/// The flags of `clone`, whose lowest byte is a signal.
pub fn clone_flags(line: &mut Line, word: u64) {
    let (flags, signal) = (word & !0xff, word & 0xff);
    if flags != 0 || signal == 0 {
        line.flags(&c::CLONE, flags);
    }
    if signal != 0 {
        line.push(if flags != 0 { "|" } else { "" });
        line.word(Signal, signal);
    }
}

fn limit(line: &mut Line, limit: u64) {
    match limit {
        u64::MAX => line.push("RLIM64_INFINITY"),
        1025.. if limit.is_multiple_of(1024) => write!(line, "{}*1024", limit / 1024),
        _ => line.number(limit),
    }
}

fn status(line: &mut Line, word: u64) {
    let status = word as i32;
    if libc::WIFEXITED(status) {
        return write!(
            line,
            "{{WIFEXITED(s) && WEXITSTATUS(s) == {}}}",
            libc::WEXITSTATUS(status)
        );
    }
    if libc::WIFCONTINUED(status) {
        return line.push("{WIFCONTINUED(s)}");
    }
    let (test, signal) = match libc::WIFSTOPPED(status) {
        true => ("{WIFSTOPPED(s) && WSTOPSIG(s) == ", libc::WSTOPSIG(status)),
        false => ("{WIFSIGNALED(s) && WTERMSIG(s) == ", libc::WTERMSIG(status)),
    };
    line.push(test);
    line.word(Signal, signal as u64);
    line.push(if libc::WCOREDUMP(status) {
        " && WCOREDUMP(s)}"
    } else {
        "}"
    });
}
