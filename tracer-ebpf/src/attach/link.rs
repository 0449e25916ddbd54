//! Attaches a program to one source.

use std::ffi::{CStr, CString};
use std::fs;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libbpf_rs::libbpf_sys as sys;

use super::calls::{self, LinkTo};
use super::source::Source;
use crate::features::Feature;

/// A program, and what to attach it with.
pub struct Attachment<'a> {
    pub program: BorrowedFd<'a>,
    pub cookie: u64,
    /// The process that `-p` or `-c` names.
    pub process: Option<u32>,
}

impl Attachment<'_> {
    /// The descriptors that keep the program attached.
    pub fn open(&self, source: &Source) -> Result<Vec<OwnedFd>> {
        Ok(vec![match *source {
            Source::RawTracepoint(ref name) => {
                calls::raw_tracepoint(Some(&CString::new(&**name)?), self.program)?
            }
            Source::Trampoline { .. } | Source::TypedTracepoint(_) => {
                calls::raw_tracepoint(None, self.program)?
            }
            Source::Tracepoint(id) => {
                let mut event = event(sys::PERF_TYPE_TRACEPOINT, id, 1);
                // The program runs all the same, and the kernel makes no sample after it.
                event.set_disabled(1);
                self.on_probe(event, None, None)?
            }
            Source::Kprobe {
                ref symbol,
                offset,
                on_return,
            } => {
                let symbol = symbol.as_deref().map(CString::new).transpose()?;
                self.on_probe(probe("kprobe", offset, on_return)?, symbol.as_deref(), None)?
            }
            Source::Uprobe(ref site) => {
                let mut event = probe("uprobe", site.file_offset, site.on_return)?;
                // The kernel then counts the semaphore up, and down again however we exit.
                event.config |= site.semaphore.unwrap_or(0) << 32;
                self.on_probe(event, Some(&calls::c_path(&site.path)?), self.process)?
            }
            Source::Clock {
                period,
                on_every_cpu,
            } => {
                let event = event(
                    sys::PERF_TYPE_SOFTWARE,
                    sys::PERF_COUNT_SW_CPU_CLOCK.into(),
                    period,
                );
                let cpus = online_cpus().take(if on_every_cpu { usize::MAX } else { 1 });
                return self.on_samples(event, cpus.map(|cpu| (-1, cpu)));
            }
            Source::Counter {
                hardware,
                config,
                period,
            } => {
                let kind = if hardware {
                    sys::PERF_TYPE_HARDWARE
                } else {
                    sys::PERF_TYPE_SOFTWARE
                };
                return self.on_counter(event(kind, config, period));
            }
            Source::Watchpoint {
                address,
                length,
                access,
            } => {
                let mut event = event(sys::PERF_TYPE_BREAKPOINT, 0, 1);
                event.bp_type = access;
                event.__bindgen_anon_3.bp_addr = address;
                // A breakpoint on an instruction has the length of a word.
                event.__bindgen_anon_4.bp_len = if access & 4 != 0 { 8 } else { length.into() };
                return self.on_counter(event);
            }
            Source::Ticker { .. } | Source::Iterator { .. } => return Ok(Vec::new()),
        }])
    }

    /// One event on one CPU runs the program on them all.
    fn on_probe(
        &self,
        event: sys::perf_event_attr,
        name: Option<&CStr>,
        process: Option<u32>,
    ) -> Result<OwnedFd> {
        let (thread, cpu) = match process {
            Some(process) => (process as i32, -1),
            None => (-1, rustix::thread::sched_getcpu() as i32),
        };
        let event = calls::perf_event(event, name, thread, cpu)?;
        if Feature::AttachCookie.is_present() {
            let (event, cookie) = (event.as_fd(), self.cookie);
            return calls::link(self.program, LinkTo::PerfEvent { event, cookie });
        }
        calls::set_perf_program(event.as_fd(), self.program)?;
        Ok(event)
    }

    /// Counts in each thread of the process, present and future, or else on each CPU.
    fn on_counter(&self, mut event: sys::perf_event_attr) -> Result<Vec<OwnedFd>> {
        let Some(process) = self.process else {
            return self.on_samples(event, online_cpus().map(|cpu| (-1, cpu)));
        };
        event.set_inherit(1);
        let threads = sonde_procfs::threads(process).into_iter();
        self.on_samples(event, threads.map(|thread| (thread as i32, -1)))
    }

    /// `places` are pairs of a thread and a CPU.
    fn on_samples(
        &self,
        event: sys::perf_event_attr,
        places: impl Iterator<Item = (i32, i32)>,
    ) -> Result<Vec<OwnedFd>> {
        let mut events = Vec::new();
        for (thread, cpu) in places {
            let event = match calls::perf_event(event, None, thread, cpu) {
                // The thread has just exited, or the CPU has gone offline.
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV))
                        && !events.is_empty() =>
                {
                    continue;
                }
                other => other?,
            };
            calls::set_perf_program(event.as_fd(), self.program)?;
            events.push(event);
        }
        Ok(events)
    }
}

fn event(kind: u32, config: u64, period: u64) -> sys::perf_event_attr {
    let mut event = sys::perf_event_attr {
        type_: kind,
        config,
        ..Default::default()
    };
    event.__bindgen_anon_1.sample_period = period;
    event
}

/// An event of the `kprobe` or `uprobe` device. Unlike one made through tracefs, it goes with its
/// descriptor.
fn probe(device: &str, offset: u64, on_return: bool) -> Result<sys::perf_event_attr> {
    let kind = fs::read_to_string(format!("/sys/bus/event_source/devices/{device}/type"));
    let kind = kind.ok().and_then(|kind| kind.trim().parse().ok());
    let mut event = event(
        kind.ok_or(Error::from(ErrorKind::Unsupported))?,
        on_return.into(),
        1,
    );
    event.__bindgen_anon_4.config2 = offset;
    Ok(event)
}

fn online_cpus() -> impl Iterator<Item = i32> {
    sonde_procfs::online_cpus()
        .into_iter()
        .map(|cpu| cpu as i32)
}
