//! Progress on standard error, once work has gone on for long enough to be noticed.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sonde_dumps::Observer;
use sonde_report::script::for_terminal;

use crate::log::Log;
use crate::run::Signals;

pub struct Progress {
    is_terminal: bool,
    due: Cell<Instant>,
    is_showing: Cell<bool>,
    /// At a prompt, Ctrl-C stops only the command.
    pub interrupts: Cell<Option<Signals>>,
}

impl Progress {
    pub fn new() -> Self {
        let progress = Self {
            is_terminal: io::stderr().is_terminal(),
            due: Instant::now().into(),
            is_showing: false.into(),
            interrupts: None.into(),
        };
        progress.restart();
        progress
    }

    /// A terminal has one line rewritten, and a log gets a line now and then.
    pub fn restart(&self) {
        let pause = Duration::from_millis(if self.is_terminal { 250 } else { 5000 });
        self.due.set(Instant::now() + pause);
    }

    pub fn show(&self, text: impl FnOnce() -> String) {
        if Instant::now() >= self.due.get() {
            self.restart();
            self.is_showing.set(self.is_terminal);
            let end = if self.is_terminal { "\x1b[K\r" } else { "\n" };
            Log::default().write(&(text() + end));
        }
    }

    pub fn is_interrupted(&self) -> bool {
        (self.interrupts.get()).is_some_and(|signals| signals.take().count() > 0)
    }
}

impl Observer for Progress {
    fn progress(&self, work: &str, done: u64, total: u64) -> Result<()> {
        ensure!(!self.is_interrupted(), "interrupted");
        if let Some(percent) = done.saturating_mul(100).checked_div(total) {
            self.show(|| format!("{work}: {}%", percent.min(100)));
        }
        Ok(())
    }

    fn clear(&self) {
        if self.is_showing.replace(false) {
            Log::default().write("\x1b[K");
        }
    }

    fn warning(&self, message: &str) {
        Log::default().warning(for_terminal(message.as_bytes()));
    }
}
