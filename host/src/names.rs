//! Names by number, for the standard library.

#![allow(unsafe_code)]

use std::ffi::CStr;

use sonde_dsl::host::NameTable;

use crate::syscalls;

const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

pub fn table(table: NameTable) -> Vec<Option<String>> {
    match table {
        NameTable::Errors => (0..=libc::EHWPOISON).map(error_description).collect(),
        NameTable::SignalDescriptions => (0..=64).map(signal_description).collect(),
        NameTable::Signals => {
            let names = SIGNALS.iter().map(|name| Some(format!("SIG{name}")));
            [None].into_iter().chain(names).collect()
        }
        NameTable::Syscalls => {
            let mut names = Vec::new();
            for syscall in syscalls::all() {
                names.resize(syscall.number as usize, None);
                names.push(Some(syscall.name.to_owned()));
            }
            names
        }
    }
}

/// An error as `strerror` has it, without the number that Rust adds.
pub fn describe(error: &std::io::Error) -> String {
    let mut text = error.to_string();
    text.truncate(text.rfind(" (os error").unwrap_or(text.len()));
    text
}

fn error_description(number: i32) -> Option<String> {
    let text = describe(&std::io::Error::from_raw_os_error(number));
    (!text.starts_with("Unknown")).then_some(text)
}

fn signal_description(number: i32) -> Option<String> {
    // SAFETY: `strsignal` takes any number. Its result is null or a terminated string that lasts
    // until this thread calls it again.
    let text = unsafe { CStr::from_ptr(libc::strsignal(number).as_ref()?) };
    let text = text.to_string_lossy();
    (number == 0 || !text.starts_with("Unknown")).then(|| text.into_owned())
}
