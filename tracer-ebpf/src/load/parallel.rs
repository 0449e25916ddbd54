//! Spreads the making of maps and programs over CPUs, since that is most of a script's start.

use std::sync::Mutex;
use std::thread;

use crate::events::usable_cpus;

const MOST_THREADS: usize = 4;

/// Once there are threads, each growth of the descriptor table waits a grace period.
pub fn make_room_for_descriptors() {
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 1023));
}

/// The items of greatest `size` go first. The results are in the order of the items.
pub fn map<T: Send, R: Send>(
    items: Vec<T>,
    size: impl Fn(&T) -> usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let threads = items.len().min(usable_cpus() as usize).min(MOST_THREADS);
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let mut queue = Vec::from_iter(items.into_iter().zip(&mut results));
    queue.sort_by_cached_key(|(item, _)| size(item));
    let queue = Mutex::new(queue);
    let take = || queue.lock().ok()?.pop();
    let worker = || {
        while let Some((item, result)) = take() {
            *result = Some(work(item));
        }
    };
    if threads > 1 {
        make_room_for_descriptors();
    }
    thread::scope(|scope| {
        for _ in 1..threads {
            // Whatever a missing thread leaves is done here.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    drop(queue);
    results.into_iter().flatten().collect()
}
