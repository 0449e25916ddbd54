//! The kernel's own clock on BPF programs, for events so slow that their noise hides a tracer.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::{Context, Result};

use super::memory::bpf_figures;

/// The kernel times every program while this exists.
pub struct Stopwatch {
    _enabled: OwnedFd,
}

impl Stopwatch {
    pub fn start() -> Result<Self> {
        const BPF_ENABLE_STATS: libc::c_int = 32;
        let run_time = 0u32;
        // SAFETY: the attribute is one word, and the call only reads it.
        let result = unsafe { libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &run_time, 4) };
        if result < 0 {
            return Err(io::Error::last_os_error()).context("cannot time BPF programs");
        }
        // SAFETY: the call has just opened it.
        let _enabled = unsafe { OwnedFd::from_raw_fd(result as i32) };
        Ok(Self { _enabled })
    }

    /// The nanoseconds that a process's programs have run for.
    pub fn read(&self, pid: u32) -> f64 {
        bpf_figures(pid, "run_time_ns").values().sum()
    }
}
