//! Runs `interval` probes from a thread of the tracer's, so that no tick is lost.

use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::calls;

pub struct Ticker {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Ticker {
    /// Ticks that are due together run in the order of `programs`, which come with their periods.
    pub fn start(programs: Vec<(Arc<OwnedFd>, Duration)>) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let start = Instant::now();
        let tick = move || {
            let mut due: Vec<Duration> = programs.iter().map(|(_, period)| *period).collect();
            while let Some(next) = (0..due.len()).min_by_key(|index| due[*index]) {
                let wait = due[next].saturating_sub(start.elapsed());
                if stopped.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                let (program, period) = &programs[next];
                let _ = calls::run_once(program.as_fd());
                // A busy machine's late ticks are made up for, but not those of a long stop.
                let earliest = start.elapsed().saturating_sub(Duration::from_secs(1));
                due[next] = (due[next] + *period).max(earliest + *period);
            }
        };
        let thread = thread::Builder::new().spawn(tick)?;
        Ok(Self { stop, thread })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}
