//! Signal sets, handlers and reports.

use super::{custom, fields, nested, word};
use crate::constants::{signal_name, signals as c};
use crate::line::{Line, field, name_in};
use crate::signature::Word::{Custom, Flags, Int, Long, Pointer, Signal, Size, Uint};
use crate::signature::{Field, Structure};

/// A set with most signals in it shows as the complement of the others.
pub const SET: Structure = custom(8, |line, bytes| {
    let set = field(bytes, 0, 8);
    let is_inverted = set.count_ones() >= 64 * 2 / 3;
    let members = (1..=64).filter(|signal| (set >> (signal - 1) & 1 != 0) != is_inverted);
    let names: Vec<_> = members
        .filter_map(signal_name)
        .map(|name| name[3..].to_owned())
        .collect();
    write!(
        line,
        "{}[{}]",
        if is_inverted { "~" } else { "" },
        names.join(" ")
    );
});

pub const SAVED_MASK: Structure = fields(8, &[nested("mask", 0, &SET)]);

pub const ACTION: Structure = custom(32, |line, bytes| {
    const FIELDS: [Field; 4] = [
        word("sa_handler", 0, 8, Custom(handler)),
        nested("sa_mask", 24, &SET),
        word("sa_flags", 8, 8, Flags(&c::ACTION)),
        word("sa_restorer", 16, 8, Pointer),
    ];
    let has_restorer = field(bytes, 8, 8) & 0x400_0000 != 0;
    line.push("{");
    line.fields(&FIELDS[..3 + usize::from(has_restorer)], bytes);
    line.push("}");
});

pub const STACK: Structure = fields(
    24,
    &[
        word("ss_sp", 0, 8, Pointer),
        word("ss_flags", 8, 4, Flags(&c::STACK)),
        word("ss_size", 16, 8, Size),
    ],
);

pub const INFO: Structure = custom(48, |line, bytes| line.signal_info(bytes));

fn handler(line: &mut Line, address: u64) {
    match address {
        0 => line.push("SIG_DFL"),
        1 => line.push("SIG_IGN"),
        _ => line.hex(address),
    }
}

impl Line<'_> {
    /// A `siginfo_t`. Which fields it has depends on its signal and its code.
    pub fn signal_info(&mut self, bytes: &[u8]) {
        const PID: Field = word("si_pid", 16, 4, Int);
        const UID: Field = word("si_uid", 20, 4, Uint);
        const VALUE: [Field; 2] = [word("si_int", 24, 4, Int), word("si_ptr", 24, 8, Pointer)];
        const TIMES: [Field; 2] = [word("si_utime", 32, 8, Long), word("si_stime", 40, 8, Long)];
        let (signal, code) = (field(bytes, 0, 4) as i32, field(bytes, 8, 4));
        if signal == 0 {
            return self.push("{}");
        }
        self.push("{si_signo=");
        self.word(Signal, signal as u64);
        let causes = c::CAUSES.iter().find(|(own, _)| *own == signal);
        let cause = causes.and_then(|(_, names)| name_in(names, code));
        match name_in(c::SENDERS, code).or(cause) {
            Some(name) => write!(self, ", si_code={name}"),
            None => write!(self, ", si_code={code:#x}"),
        }
        let groups: &[&[Field]] = match (code as i32, signal) {
            (libc::SI_USER | libc::SI_TKILL, _) => &[&[PID, UID]],
            (libc::SI_TIMER, _) => {
                const {
                    &[
                        &[
                            word("si_timerid", 16, 4, Int),
                            word("si_overrun", 20, 4, Int),
                        ],
                        &VALUE,
                    ]
                }
            }
            (..0, _) => &[&[PID, UID], &VALUE],
            (libc::CLD_EXITED, libc::SIGCHLD) => {
                const { &[&[PID, UID, word("si_status", 24, 4, Int)], &TIMES] }
            }
            (_, libc::SIGCHLD) => {
                const { &[&[PID, UID, word("si_status", 24, 4, Signal)], &TIMES] }
            }
            _ if causes.is_some() => const { &[&[word("si_addr", 16, 8, Pointer)]] },
            _ => &[],
        };
        for group in groups {
            self.push(", ");
            self.fields(group, bytes);
        }
        self.push("}");
    }
}
