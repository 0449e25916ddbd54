//! A session that ends in good order on Ctrl-C, on Enter, or when its time is up.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use sonde_dotnet::ipc::{Runtime, Session, SessionConfig};

use super::first_collection::FirstCollection;
use super::launch::Subject;
use crate::log::Log;

/// A read that has waited this long says that it would block, so that its caller can draw.
const TURN: Duration = Duration::from_millis(50);
/// A session that nobody watches may last for months, and so should seldom wake.
const UNATTENDED_TURN: Duration = Duration::from_millis(500);
/// How long a runtime that was asked to stop may send nothing.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Stream {
    session: Session,
    is_told_to_stop: Box<dyn Fn() -> bool + Send>,
    turn: Duration,
    reads_keys: bool,
    deadline: Option<Instant>,
    /// When the runtime was asked to stop, or last sent something since.
    heard_at: Option<Instant>,
    /// Until it has passed.
    first_collection: Option<FirstCollection>,
    wants_to_stop: bool,
}

impl Stream {
    /// Starts a session, and lets the runtime go on if it was waiting.
    pub fn start(
        subject: &Subject,
        config: &SessionConfig,
        duration: Option<Duration>,
    ) -> Result<Self> {
        let first_collection = FirstCollection::of(config);
        let session = subject.runtime.start(config)?;
        subject.resume()?;
        let signals = subject.signals;
        Ok(Self {
            turn: TURN,
            first_collection,
            reads_keys: subject.has_input && io::stdin().is_terminal(),
            ..Self::of(session, duration, move || signals.stop_is_requested())
        })
    }

    /// A session that takes no notice of the terminal or of signals.
    pub fn unattended(
        runtime: &Runtime,
        config: &SessionConfig,
        duration: Option<Duration>,
        is_told_to_stop: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self> {
        Ok(Self {
            first_collection: FirstCollection::of(config),
            ..Self::of(runtime.start(config)?, duration, is_told_to_stop)
        })
    }

    fn of(
        session: Session,
        duration: Option<Duration>,
        is_told_to_stop: impl Fn() -> bool + Send + 'static,
    ) -> Self {
        Self {
            session,
            is_told_to_stop: Box::new(is_told_to_stop),
            turn: UNATTENDED_TURN,
            reads_keys: false,
            deadline: duration.and_then(|duration| Instant::now().checked_add(duration)),
            heard_at: None,
            first_collection: None,
            wants_to_stop: false,
        }
    }

    /// What is still to come can be read as before.
    pub fn stop(&mut self) {
        self.wants_to_stop = true;
        let must_wait = (self.first_collection.as_ref()).is_some_and(FirstCollection::is_near);
        if self.heard_at.is_none() && !must_wait {
            // If the process has ended, so will the stream.
            let _ = self.session.stopper().stop();
            self.heard_at = Some(Instant::now());
        }
    }

    pub fn was_stopped(&self) -> bool {
        self.wants_to_stop
    }

    /// Gives whether there is something to read.
    fn wait(&mut self) -> bool {
        let left =
            (self.deadline).map_or(self.turn, |it| it.saturating_duration_since(Instant::now()));
        if self.wants_to_stop || (self.is_told_to_stop)() || left.is_zero() {
            self.stop();
        }
        let turn = if self.was_stopped() {
            TURN
        } else {
            left.min(self.turn)
        };
        let stdin = io::stdin();
        let mut fds = [self.session.as_fd(), stdin.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // A job in the background would be stopped for reading the terminal.
        let reads_keys = self.reads_keys && tcgetpgrp(&stdin) == Ok(getpgrp());
        let count = 1 + usize::from(reads_keys);
        let _ = poll(&mut fds[..count], Timespec::try_from(turn).ok().as_ref());
        let [has_bytes, has_line] = fds.map(|fd| !fd.revents().is_empty());
        if has_line {
            self.reads_keys = false;
            if rustix::io::read(&stdin, &mut [0; 4096]).is_ok_and(|count| count > 0) {
                self.stop();
            }
        }
        has_bytes
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.wait() {
            self.heard_at = self.heard_at.map(|_| Instant::now());
            let count = self.session.read(buffer)?;
            (self.first_collection).take_if(|it| it.has_passed(&buffer[..count]));
            return Ok(count);
        }
        if self.heard_at.is_some_and(|time| time.elapsed() > SILENCE) {
            Log::default().warning("the runtime has not ended the session in 30 s: is it stopped?");
            return Ok(0);
        }
        Err(ErrorKind::WouldBlock.into())
    }
}
