//! EventPipe sessions.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Runtime;
use super::message::{Command, Payload, broken};
use super::socket::Deadline;
use crate::nettrace::Cursor;
use crate::{Error, Result};

/// The rundown that a runtime does when it is not told which: modules, methods and their IL maps.
pub const DEFAULT_RUNDOWN: u64 = 0x8002_0139;
const STOP: Command = Command { set: 2, id: 1 };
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
        let stopper = Stopper {
            runtime: self.clone(),
            session: Cursor::new(&reply.payload).u64().ok_or_else(broken)?,
            request: Arc::default(),
        };
        let stream = reply.stream;
        Ok(Session { stream, stopper })
    }
}

/// A stream of nettrace. If it is dropped, or we die, the runtime ends the session when it next
/// has something to write.
#[derive(Debug)]
pub struct Session {
    stream: UnixStream,
    stopper: Stopper,
}

impl Session {
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Stops the session, and gives the rest of it. Reading that fails once it has taken twice
    /// the time that the runtime has to answer, however much the runtime goes on sending.
    pub fn finish(self) -> Result<impl Read> {
        self.stopper.stop()?;
        let deadline = Deadline::after(self.stopper.runtime.timeout.checked_mul(2));
        Ok(Remainder(self, deadline))
    }

    pub fn set_nonblocking(&self, is_nonblocking: bool) -> Result<()> {
        (self.stream.set_nonblocking(is_nonblocking)).map_err(Error::io("set up the session"))
    }

    pub fn set_read_timeout(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        (self.stream.set_read_timeout(timeout.into())).map_err(Error::io("set up the session"))
    }
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

struct Remainder(Session, Deadline);

impl Read for Remainder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(session, deadline) = self;
        let left = deadline.left().map_err(|_| io::ErrorKind::TimedOut)?;
        session.stream.set_read_timeout(Some(left))?;
        session.read(buffer)
    }
}

impl AsFd for Session {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[derive(Debug, Clone)]
pub struct Stopper {
    runtime: Runtime,
    session: u64,
    /// Kept open, because a runtime ignores a request on a port's connection that has closed.
    request: Arc<OnceLock<UnixStream>>,
}

impl Stopper {
    /// Asks the runtime to send what it holds, then the rundown, then the end mark. This does not
    /// wait for the answer, which comes only once the session has been read to its end.
    pub fn stop(&self) -> Result<()> {
        if self.request.get().is_none() {
            let deadline = Deadline::after(Some(self.runtime.timeout));
            let payload = Payload::default().u64(self.session);
            let _ = self
                .request
                .set(self.runtime.send(STOP, &payload, deadline)?);
        }
        Ok(())
    }
}
