//! The perf events on the target's threads, and the rings that they write to.
//!
//! An event that new threads inherit can be mapped only if it is bound to a CPU. So each thread has
//! one for each CPU, and all those of a CPU share a ring.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, Sampler};

use super::record::{self, Record};
use crate::target::Target;

/// Every sample takes this much of a ring, however little stack there is. A record holds no more.
const STACK_BYTES: u32 = 63 << 10;
/// For each CPU. The first that the limit on locked memory allows is taken.
const RING_BYTES: [usize; 5] = [2 << 20, 1 << 20, 512 << 10, 256 << 10, 128 << 10];

pub struct Rings {
    /// With each one's CPU. They belong to events on sonde itself, which outlive any thread.
    rings: Vec<(usize, Sampler)>,
    builder: Builder<'static>,
    pub sees_kernel: bool,
}

impl Rings {
    pub fn open(target: &Target, period: u64, switches: bool) -> io::Result<Self> {
        let mut builder = Builder::new(Software::TASK_CLOCK);
        builder.clockid(Clock::MONOTONIC).sample_period(period);
        builder.sample(record::FIELDS).sample_id_all(true);
        builder.sample_regs_user(crate::arch::SAMPLED_REGISTERS);
        builder.sample_stack_user(STACK_BYTES);
        builder.mmap(true).mmap2(true).comm(true).comm_exec(true);
        builder.task(true).context_switch(switches);
        let is_held = target.command().is_some();
        builder.inherit(target.follows_threads);

        let sees_kernel = crate::access::perf_events().map_err(io::Error::other)?;
        builder.exclude_kernel(!sees_kernel);
        // From Linux 5.13. Before it, the records of children are dropped as they are read.
        if target.follows_threads && !target.follows_children {
            let is_known = builder.clone().inherit_thread(true).build().is_ok();
            builder.inherit_thread(is_known);
        }
        builder.enabled(!is_held).enable_on_exec(is_held);

        let mut rings = Err(io::ErrorKind::OutOfMemory.into());
        for bytes in RING_BYTES {
            rings = rings.or_else(|_| Self::map_all(bytes));
        }
        Ok(Self {
            rings: rings?,
            builder,
            sees_kernel,
        })
    }

    fn map_all(bytes: usize) -> io::Result<Vec<(usize, Sampler)>> {
        let mut owner = Builder::new(Software::DUMMY);
        // Each sample wakes the reader, and context switches only by the hundred.
        owner.wakeup_watermark(STACK_BYTES as usize / 2);
        owner.clockid(Clock::MONOTONIC);
        let map = |cpu| Ok((cpu, owner.one_cpu(cpu).build()?.sampled(bytes)?));
        // A thread's events can be opened for a CPU that is offline, and work once it is not.
        sonde_procfs::present_cpus().into_iter().map(map).collect()
    }

    pub fn watch(&mut self, tid: u32) -> io::Result<Vec<Counter>> {
        self.builder.observe_pid(tid as i32);
        let open = |(cpu, ring): &(usize, Sampler)| {
            let counter = self.builder.one_cpu(*cpu).build()?;
            redirect(&counter, ring).map(|()| counter)
        };
        self.rings.iter().map(open).collect()
    }

    #[allow(unsafe_code)]
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: each sampler owns its descriptor, and is borrowed for as long as the result.
        let borrow = |(_, ring): &(_, Sampler)| unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) };
        self.rings.iter().map(borrow).collect()
    }

    pub fn drain(&mut self, into: &mut Vec<Record>) {
        /// A target that switches as fast as it can must not keep us in one ring.
        const MOST_RECORDS: usize = 1 << 16;
        for (cpu, ring) in &mut self.rings {
            for _ in 0..MOST_RECORDS {
                let Some(raw) = ring.next_record() else { break };
                let body = raw.to_contiguous();
                into.extend(Record::parse(raw.ty(), raw.misc(), &body, *cpu as u32));
            }
        }
    }
}

#[allow(unsafe_code)]
fn redirect(counter: &Counter, ring: &Sampler) -> io::Result<()> {
    const SET_OUTPUT: libc::Ioctl = 0x2405;
    // SAFETY: the request takes a descriptor, and no pointer.
    match unsafe { libc::ioctl(counter.as_raw_fd(), SET_OUTPUT, ring.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
