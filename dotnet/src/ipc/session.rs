//! EventPipe sessions.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::{RecvFlags, recv};

use super::Runtime;
use super::message::{Command, Payload, broken};
use super::socket::{Deadline, is_ready};
use crate::nettrace::Cursor;
use crate::{Error, Result};

/// The rundown that a runtime does when it is not told which: modules, methods and their IL maps.
pub const DEFAULT_RUNDOWN: u64 = 0x8002_0139;
const STOP: Command = Command { set: 2, id: 1 };
/// What a session that was told to stop may take, beyond its buffer: bytes, and so many times the
/// time that a runtime has to answer.
const LARGEST_RUNDOWN: u64 = 1 << 30;
const TIMEOUTS_TO_END: u32 = 20;
/// Version 4 of nettrace. Asking .NET 8 or 9 for the next format crashes it.
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provider {
    pub name: String,
    pub keywords: u64,
    /// From 1, critical, to 5, verbose. 0 is everything.
    pub level: u8,
    /// `key=value;key=value`.
    pub arguments: String,
}

impl Provider {
    pub fn new(name: impl Into<String>, keywords: u64, level: u8) -> Self {
        Self {
            name: name.into(),
            keywords,
            level,
            arguments: String::new(),
        }
    }

    pub fn with_arguments(self, arguments: impl Into<String>) -> Self {
        let arguments = arguments.into();
        Self { arguments, ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SessionConfig {
    pub providers: Vec<Provider>,
    /// The most that the runtime holds for us. It takes the memory only as it needs it.
    pub buffer_mb: u32,
    /// Before .NET 9, events have stacks whatever this says.
    pub stacks: bool,
    /// The keywords of what the runtime lists as the session ends. Before .NET 9, any but 0 mean
    /// [`DEFAULT_RUNDOWN`].
    pub rundown: u64,
}

impl SessionConfig {
    /// With stacks, and no rundown.
    pub fn new(providers: Vec<Provider>) -> Self {
        Self {
            providers,
            buffer_mb: 256,
            stacks: true,
            rundown: 0,
        }
    }

    /// The oldest CollectTracing command that can say all of this.
    fn version(&self) -> u8 {
        match (self.rundown, self.stacks) {
            (0 | DEFAULT_RUNDOWN, true) => 2,
            (0 | DEFAULT_RUNDOWN, false) => 3,
            _ => 4,
        }
    }

    fn payload(&self, version: u8) -> Payload {
        let start = Payload::default().u32(self.buffer_mb).u32(FORMAT);
        let options = match version {
            2 => start.bool(self.rundown != 0),
            3 => start.bool(self.rundown != 0).bool(self.stacks),
            _ => start.u64(self.rundown).bool(self.stacks),
        };
        let count = options.u32(self.providers.len() as u32);
        self.providers.iter().fold(count, |payload, provider| {
            (payload.u64(provider.keywords).u32(provider.level.into()))
                .string(&provider.name)
                .string(&provider.arguments)
        })
    }
}

impl Runtime {
    pub fn start(&self, config: &SessionConfig) -> Result<Session> {
        let is_named = |provider: &Provider| !provider.name.trim().is_empty();
        if config.providers.is_empty() || !config.providers.iter().all(is_named) {
            return Err(Error::Protocol(
                "a session needs providers, each with a name".into(),
            ));
        }
        let mut version = config.version();
        let reply = loop {
            let command = Command {
                set: 2,
                id: version + 1,
            };
            match self.request(command, &config.payload(version), Some(self.timeout)) {
                Err(error) if error.is_unknown_command() && version > 2 => version -= 1,
                reply => break reply?,
            }
        };
        let id = Cursor::new(&reply.payload).u64().ok_or_else(broken)?;
        Ok(Session(Arc::new(State {
            bytes_left: ((u64::from(config.buffer_mb) << 20) + LARGEST_RUNDOWN).into(),
            runtime: self.clone(),
            id,
            stream: reply.stream,
            has_begun: AtomicBool::new(false),
            stop_request: OnceLock::new(),
        })))
    }
}

#[derive(Debug)]
struct State {
    runtime: Runtime,
    id: u64,
    stream: UnixStream,
    /// Set before the first byte is taken from the stream.
    has_begun: AtomicBool,
    /// Kept open, because a runtime ignores a request on a port's connection that has closed.
    /// `None` if the session was given up before it began.
    stop_request: OnceLock<Option<(UnixStream, Deadline)>>,
    /// How much more it may send once it has been told to stop.
    bytes_left: AtomicU64,
}

impl State {
    fn has_begun(&self) -> bool {
        is_ready(&self.stream, PollFlags::IN, Duration::ZERO) || self.has_begun.load(SeqCst)
    }
}

/// A stream of nettrace. If it is dropped, or we die, the runtime ends the session when it next
/// has something to write.
#[derive(Debug)]
pub struct Session(Arc<State>);

impl Session {
    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::downgrade(&self.0))
    }

    /// Stops the session, and gives the rest of it. Reading that fails once it has taken twice
    /// the time that the runtime has to answer, however much the runtime goes on sending.
    pub fn finish(self) -> Result<impl Read> {
        self.stopper().stop()?;
        let deadline = Deadline::after(self.0.runtime.timeout.checked_mul(2));
        Ok(Remainder(self, deadline))
    }

    pub fn set_nonblocking(&self, is_nonblocking: bool) -> Result<()> {
        (self.0.stream.set_nonblocking(is_nonblocking)).map_err(Error::io("set up the session"))
    }

    pub fn set_read_timeout(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        (self.0.stream.set_read_timeout(timeout.into())).map_err(Error::io("set up the session"))
    }
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = &*self.0;
        if !state.has_begun.load(SeqCst) {
            recv(&state.stream, &mut [0], RecvFlags::PEEK)?;
            if let Some(None) = state.stop_request.get() {
                return Err(io::Error::other("the runtime is still waiting at start-up"));
            }
            state.has_begun.store(true, SeqCst);
        }
        let count = (&state.stream).read(buffer)?;
        if let Some(Some((_, deadline))) = state.stop_request.get() {
            let left = state.bytes_left.load(SeqCst).checked_sub(count as u64);
            let left = left.filter(|_| deadline.left().is_ok());
            let endless = || io::Error::other("the runtime was told to stop, and goes on sending");
            state.bytes_left.store(left.ok_or_else(endless)?, SeqCst);
        }
        Ok(count)
    }
}

struct Remainder(Session, Deadline);

impl Read for Remainder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(session, deadline) = self;
        let left = deadline.left().map_err(|_| io::ErrorKind::TimedOut)?;
        session.0.stream.set_read_timeout(Some(left))?;
        session.read(buffer)
    }
}

impl AsFd for Session {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.stream.as_fd()
    }
}

#[derive(Debug, Clone)]
pub struct Stopper(Weak<State>);

impl Stopper {
    /// Asks the runtime to send what it holds, then the rundown, then the end mark. This does not
    /// wait for the answer, which comes only once the session has been read to its end.
    pub fn stop(&self) -> Result<()> {
        let Some(state) = self
            .0
            .upgrade()
            .filter(|it| it.stop_request.get().is_none())
        else {
            return Ok(());
        };
        // A runtime answers in order, so after any answer a session has sent its header, unless
        // the runtime waits at start-up. Stopping a session then makes it use freed memory later.
        if !state.has_begun() && state.runtime.info().map(|_| !state.has_begun())? {
            let _ = state.stop_request.set(None);
            return (state.stream.shutdown(Shutdown::Both)).map_err(Error::io("end the session"));
        }
        let deadline = Deadline::after(Some(state.runtime.timeout));
        let request = (state.runtime).send(STOP, &Payload::default().u64(state.id), deadline)?;
        let end = Deadline::after(state.runtime.timeout.checked_mul(TIMEOUTS_TO_END));
        let _ = state.stop_request.set(Some((request, end)));
        Ok(())
    }
}
