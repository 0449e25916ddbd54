//! A runtime, and the requests that it answers at once.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use super::message::{self, Command, Payload, Reply, broken, read_string};
use super::port::{Cookie, Listener};
use super::socket::{self, Deadline};
use crate::nettrace::Cursor;
use crate::{Error, Result};

const PROCESS_INFO: Command = Command { set: 4, id: 0 };
const RESUME: Command = Command { set: 4, id: 1 };
const ENVIRONMENT: Command = Command { set: 4, id: 2 };
const PROCESS_INFO_2: Command = Command { set: 4, id: 4 };
const MOST_ENVIRONMENT_BYTES: u32 = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub(super) enum Endpoint {
    /// A handle on the socket's file.
    Socket(Arc<OwnedFd>),
    Port(Arc<Listener>, Cookie),
}

#[derive(Debug, Clone)]
pub struct Runtime {
    endpoint: Endpoint,
    pid: u32,
    own_pid: u32,
    pub(super) timeout: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProcessInfo {
    /// In its own namespace.
    pub pid: u32,
    /// Tells this runtime from any other.
    pub cookie: [u8; 16],
    pub command_line: String,
    pub os: String,
    pub architecture: String,
    /// The name of the entry assembly. Like `version`, it is empty before .NET 6.
    pub assembly: String,
    pub version: String,
}

/// What can be told of a runtime without asking it anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Here,
    /// It has not come back to our port since a request: it is still at work, stopped, or dead.
    Silent,
    Gone,
}

impl Runtime {
    pub(super) fn new(endpoint: Endpoint, pid: u32, own_pid: u32) -> Self {
        Self {
            endpoint,
            pid,
            own_pid,
            timeout: TIMEOUT,
        }
    }

    pub(super) fn listening(file: OwnedFd, pid: u32, own_pid: u32) -> Self {
        Self::new(Endpoint::Socket(file.into()), pid, own_pid)
    }

    /// As we see it. 0 if the process is outside our pid namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// As the process itself sees it.
    pub fn own_pid(&self) -> u32 {
        self.own_pid
    }

    /// The number that [`Self::find`] takes: the pid that we see, or else the process's own.
    pub fn id(&self) -> u32 {
        if self.pid == 0 {
            self.own_pid
        } else {
            self.pid
        }
    }

    /// This works for a process outside our pid namespace too.
    pub fn presence(&self) -> Presence {
        match &self.endpoint {
            Endpoint::Socket(file) => match socket::connect(file) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => Presence::Gone,
                _ => Presence::Here,
            },
            Endpoint::Port(listener, cookie) => listener.presence(cookie),
        }
    }

    /// If it comes back to our port after this, it is accepted as a new one.
    pub fn forget(&self) {
        if let Endpoint::Port(listener, cookie) = &self.endpoint {
            listener.forget(cookie);
        }
    }

    /// Whether both were found at one socket, or came to a port with one cookie.
    pub fn is(&self, other: &Self) -> bool {
        let identity = |file| {
            rustix::fs::fstat(file)
                .ok()
                .map(|it| (it.st_dev, it.st_ino))
        };
        match (&self.endpoint, &other.endpoint) {
            (Endpoint::Socket(ours), Endpoint::Socket(theirs)) => {
                identity(ours) == identity(theirs)
            }
            (Endpoint::Port(_, ours), Endpoint::Port(_, theirs)) => ours == theirs,
            _ => false,
        }
    }

    /// Sets how long the runtime has to answer, in place of 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends any command. With no `timeout`, waits for the reply for as long as it takes.
    pub fn request(
        &self,
        command: Command,
        payload: &Payload,
        timeout: Option<Duration>,
    ) -> Result<Reply> {
        let deadline = Deadline::after(timeout);
        message::receive(self.send(command, payload, deadline)?, deadline)
    }

    pub(super) fn send(
        &self,
        command: Command,
        payload: &Payload,
        deadline: Deadline,
    ) -> Result<UnixStream> {
        let bytes = message::encode(command, payload)?;
        let stream = match &self.endpoint {
            Endpoint::Socket(file) => {
                socket::connect(file).map_err(|error| match error.kind() {
                    ErrorKind::ConnectionRefused => socket::closed(),
                    _ => Error::io("connect to the runtime")(error),
                })?
            }
            Endpoint::Port(listener, cookie) => listener.connection(cookie, self.pid, deadline)?,
        };
        socket::write_all(&stream, &bytes, deadline)?;
        Ok(stream)
    }

    fn ask(&self, command: Command) -> Result<Reply> {
        self.request(command, &Payload::default(), Some(self.timeout))
    }

    pub fn info(&self) -> Result<ProcessInfo> {
        let reply = match self.ask(PROCESS_INFO_2) {
            Err(error) if error.is_unknown_command() => self.ask(PROCESS_INFO),
            reply => reply,
        }?;
        let from = &mut Cursor::new(&reply.payload);
        let mut parse = || {
            Some(ProcessInfo {
                pid: from.u64()? as u32,
                cookie: from.array()?,
                command_line: read_string(from)?,
                os: read_string(from)?,
                architecture: read_string(from)?,
                assembly: read_string(from).unwrap_or_default(),
                version: read_string(from).unwrap_or_default(),
            })
        };
        parse().ok_or_else(broken)
    }

    /// The names and values of the process's variables.
    pub fn environment(&self) -> Result<Vec<(String, String)>> {
        let reply = self.ask(ENVIRONMENT)?;
        let size = Cursor::new(&reply.payload).u32();
        let size = size.filter(|size| *size <= MOST_ENVIRONMENT_BYTES);
        let mut bytes = vec![0; size.ok_or_else(broken)? as usize];
        socket::read_exact(
            &reply.stream,
            &mut bytes,
            Deadline::after(Some(self.timeout)),
        )?;
        let from = &mut Cursor::new(&bytes);
        let count = from.u32().ok_or_else(broken)?;
        let variables = (0..count).map_while(|_| read_string(from));
        let split = |it: String| it.split_once('=').map(|(a, b)| (a.into(), b.into()));
        Ok(variables.filter_map(split).collect())
    }

    /// Lets a runtime that waits at start-up go on. It does nothing to any other.
    pub fn resume(&self) -> Result<()> {
        self.ask(RESUME).map(drop)
    }
}
