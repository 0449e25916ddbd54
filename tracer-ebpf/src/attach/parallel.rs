//! Spreads the loading of programs over CPUs, since the verifier is most of a script's start.

use std::sync::Mutex;
use std::thread;

use crate::events::usable_cpus;

const MOST_THREADS: usize = 4;

/// The results are in the order of the items.
pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let threads = items.len().min(usable_cpus() as usize).min(MOST_THREADS);
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    // Later probes tend to be the larger ones, so they go first.
    let queue = Mutex::new(items.into_iter().zip(&mut results).rev());
    let take = || queue.lock().ok()?.next();
    let worker = || {
        while let Some((item, result)) = take() {
            *result = Some(work(item));
        }
    };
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
