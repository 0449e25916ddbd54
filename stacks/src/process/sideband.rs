//! The kernel's reports of each fork, exec, exit and executable mapping, through perf events.
//!
//! They are written as the change happens, so they describe a process however short its life.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};
use sonde_procfs::{CpuWatch, online_cpus};

use crate::maps::{self, MapsEntry};

/// For each CPU: the reports of about 200 processes.
const RING_BYTES: usize = 256 << 10;

const RECORD_LOST: u32 = 2;
const RECORD_COMM: u32 = 3;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const RECORD_MMAP2: u32 = 10;
const MISC_COMM_EXEC: u16 = 1 << 13;

#[derive(Debug)]
pub struct Report {
    /// Nanoseconds on the monotonic clock.
    pub time: u64,
    pub pid: u32,
    pub change: Change,
}

#[derive(Debug)]
pub enum Change {
    Forked {
        parent: u32,
    },
    Executed,
    Mapped(MapsEntry),
    Exited,
    /// Some reports, of any processes, were dropped.
    Lost,
}

pub struct Sideband {
    /// Each with its CPU.
    rings: Vec<(usize, Sampler)>,
    cpus: CpuWatch,
}

impl Sideband {
    /// Reports on every process.
    pub fn open() -> io::Result<Self> {
        let (rings, cpus) = (Vec::new(), CpuWatch::start());
        let mut sideband = Self { rings, cpus };
        sideband.add_rings(&online_cpus()).map(|()| sideband)
    }

    fn add_rings(&mut self, cpus: &[usize]) -> io::Result<()> {
        self.rings.retain(|(cpu, _)| !cpus.contains(cpu));
        let mut builder = Builder::new(Software::DUMMY);
        builder
            .any_pid()
            .enabled(true)
            .clockid(Clock::MONOTONIC)
            .wakeup_watermark(1);
        builder
            .mmap(true)
            .mmap2(true)
            .comm(true)
            .comm_exec(true)
            .task(true);
        builder.sample(SampleFlag::TIME).sample_id_all(true);
        for &cpu in cpus {
            match builder.one_cpu(cpu).build() {
                Ok(counter) => self.rings.push((cpu, counter.sampled(RING_BYTES)?)),
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {} // Offline.
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        self.rings.iter().map(|(_, ring)| duplicate(ring)).collect()
    }

    /// All that is waiting, oldest first.
    pub fn drain(&mut self) -> Vec<Report> {
        /// A process can move to a ring that was just read and back, so the rings are read again
        /// until they are quiet.
        const MOST_PASSES: usize = 4;
        let mut reports = Vec::new();
        for _ in 0..MOST_PASSES {
            let before = reports.len();
            for (_, ring) in &mut self.rings {
                while let Some(record) = ring.next_record() {
                    if let Some((body, time)) = record.to_contiguous().split_last_chunk() {
                        let time = u64::from_ne_bytes(*time);
                        reports.extend(Report::parse(record.ty(), record.misc(), body, time));
                    }
                }
            }
            if reports.len() == before {
                break;
            }
        }
        reports.sort_by_key(|report| report.time);
        if let Some(new) = self.cpus.change().filter(|new| !new.is_empty()) {
            // Without its ring, only the processes that start on that CPU are the worse off.
            let _ = self.add_rings(&new);
            let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
            let time = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
            let (pid, change) = (0, Change::Lost);
            reports.push(Report { time, pid, change });
        }
        reports
    }
}

#[allow(unsafe_code)]
fn duplicate(ring: &Sampler) -> io::Result<OwnedFd> {
    // SAFETY: the sampler owns the descriptor, and outlives the borrow.
    unsafe { std::os::fd::BorrowedFd::borrow_raw(ring.as_raw_fd()) }.try_clone_to_owned()
}

impl Report {
    /// From a perf record, without the fields that `sample_id_all` adds.
    pub fn parse(kind: u32, misc: u16, body: &[u8], time: u64) -> Option<Self> {
        let half = |offset| Some(u32::from_ne_bytes(*body.get(offset..)?.first_chunk()?));
        let word = |offset| Some(u64::from_ne_bytes(*body.get(offset..)?.first_chunk()?));
        let pid = half(0)?;
        let change = match kind {
            RECORD_LOST => Change::Lost,
            // 0 is any process outside our pid namespace.
            _ if pid == 0 => return None,
            RECORD_COMM if misc & MISC_COMM_EXEC != 0 => Change::Executed,
            RECORD_FORK if pid == half(8)? => Change::Forked { parent: half(4)? },
            RECORD_EXIT if pid == half(8)? => Change::Exited,
            RECORD_MMAP2 => {
                let (path, deleted) =
                    maps::parse_path(body.get(64..)?.split(|&byte| byte == 0).next()?);
                Change::Mapped(MapsEntry {
                    readable: true,
                    start: word(8)?,
                    end: word(8)?.checked_add(word(16)?)?,
                    executable: true,
                    file_offset: word(24)?,
                    device: (half(32)?, half(36)?),
                    inode: word(40)?,
                    path,
                    deleted,
                })
            }
            _ => return None,
        };
        Some(Self { time, pid, change })
    }
}
