//! A thread that works for as long as its handle lives.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

/// Dropping it waits for the thread, so that what the thread holds is cleaned up.
pub struct Background(Option<(Sender<()>, JoinHandle<()>)>);

pub struct Leash(Receiver<()>);

impl Background {
    pub fn start(work: impl FnOnce(Leash) + Send + 'static) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let thread = Builder::new().spawn(|| work(Leash(receiver)))?;
        Ok(Self(Some((sender, thread))))
    }
}

impl Leash {
    /// Waits for that long, or until the handle is dropped.
    pub fn holds_for(&self, time: Duration) -> bool {
        self.0.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
