//! Detaches without waiting for the kernel.
//!
//! Whoever closes the last descriptor of a probe sleeps through grace periods: 20 to 100 ms, longer
//! than the rest of a short run. An io_uring drops its registered files in a kernel worker. So the
//! last references go to a ring, which is then closed, and no process stays behind.

use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;

use super::calls;

/// The worker closes files one at a time, and nothing should stay attached for long after we exit.
const MOST_HANDED_OVER: usize = 16;
const MOST_RUNS_QUEUED: usize = 4;
const CLOSING_THREADS: usize = 16;

pub fn close(mut links: Vec<OwnedFd>) {
    if links.len() > MOST_HANDED_OVER {
        // The waits overlap wherever the kernel holds no lock across them.
        let share = links.len().div_ceil(CLOSING_THREADS);
        thread::scope(|scope| {
            while !links.is_empty() {
                let some = links.split_off(links.len().saturating_sub(share));
                let _ = thread::Builder::new().spawn_scoped(scope, || drop(some));
            }
        });
    } else if !links.is_empty()
        && !calls::has_seccomp_filter()
        && let Some(place) = place_in_queue()
    {
        links.push(place);
        // A ring that dies interrupts the thread that made it, so that is another.
        let ring = thread::scope(|scope| {
            let maker = thread::Builder::new().spawn_scoped(scope, || calls::ring_holding(&links));
            maker.ok()?.join().ok()
        });
        drop(links);
        drop(ring);
    }
}

/// Runs in a loop could hand links over faster than the worker closes them. So each run also hands
/// over one of a few names, which is free again once that is done, and without a name it waits.
fn place_in_queue() -> Option<OwnedFd> {
    (0..MOST_RUNS_QUEUED).find_map(|place| {
        let name = SocketAddr::from_abstract_name(format!("sonde-detaching-{place}")).ok()?;
        Some(UnixDatagram::bind_addr(&name).ok()?.into())
    })
}
