//! Work on a file system that may never answer, such as that of a server that has gone.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// For the first file that does not answer, and for others while that one still has not.
const PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_millis(250)];
/// With this many threads stuck, nothing more is tried until one comes back.
const MOST_ABANDONED: usize = 64;

static ABANDONED: AtomicUsize = AtomicUsize::new(0);

/// Shared by a thread and its caller. If the caller gives up, it counts until the thread ends.
#[derive(Default)]
struct Abandonment(AtomicUsize);

impl Drop for Abandonment {
    fn drop(&mut self) {
        ABANDONED.fetch_sub(*self.0.get_mut(), Relaxed);
    }
}

/// Runs `work` on a new thread, which is left behind if it takes too long.
pub fn patiently<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let silent = || io::Error::new(io::ErrorKind::TimedOut, "its file system does not answer");
    let abandoned = ABANDONED.load(Relaxed);
    if abandoned >= MOST_ABANDONED {
        return Err(silent());
    }
    let (answer, answered) = mpsc::sync_channel(1);
    let ours = Arc::new(Abandonment::default());
    let theirs = ours.clone();
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    let thread = thread.spawn(move || {
        let _ = answer.send(work());
        drop(theirs);
    })?;
    match answered.recv_timeout(PATIENCE[abandoned.min(1)]) {
        Ok(outcome) => {
            // The caller may be about to fork.
            let _ = thread.join();
            outcome
        }
        Err(_) => {
            ABANDONED.fetch_add(1, Relaxed);
            ours.0.store(1, Relaxed);
            Err(silent())
        }
    }
}
