//! A socket of ours, which runtimes connect to when `DOTNET_DiagnosticPorts` names it.
//!
//! A runtime keeps one idle connection, which starts with a greeting that says who it is.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use rustix::event::PollFlags;
use rustix::io::{Errno, ioctl_fionread};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tempfile::TempDir;

use super::runtime::{Endpoint, Presence, Runtime};
use super::socket::{self, Deadline};
use crate::nettrace::Cursor;
use crate::{Error, Result};

pub(super) type Cookie = [u8; 16];

const GREETING: &[u8; 8] = b"ADVR_V1\0";
const GREETING_BYTES: usize = 34;
/// Another thread may take the connection that one waits for, so waits are short.
const TURN: Duration = Duration::from_millis(10);
/// Another thread seldom takes in a new runtime, and a port may be watched for months.
const IDLE_TURN: Duration = Duration::from_millis(250);
const MOST_STRANGERS: usize = 64;
const MOST_RUNTIMES: usize = 512;

#[derive(Debug)]
pub struct Port {
    listener: Arc<Listener>,
}

#[derive(Debug)]
pub(super) struct Listener {
    socket: UnixListener,
    path: PathBuf,
    callers: Mutex<Callers>,
    _directory: Option<TempDir>,
}

#[derive(Debug, Default)]
struct Callers {
    /// Connections that have not greeted us yet.
    strangers: VecDeque<UnixStream>,
    /// Each runtime's idle connection.
    known: HashMap<Cookie, Option<UnixStream>>,
    /// Runtimes that have not been handed out, with their pids as we and they see them.
    new: VecDeque<(Cookie, u32, u32)>,
}

impl Port {
    /// The variable that tells a runtime where to connect.
    pub const VARIABLE: &str = "DOTNET_DiagnosticPorts";

    /// Takes the place of a socket that nothing listens on any more.
    pub fn listen(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
        if is_socket
            && UnixStream::connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
        {
            let _ = fs::remove_file(path);
        }
        Self::bind(path, None).map_err(Error::io(format!("listen on {}", path.display())))
    }

    /// A port that only this user can reach, in the first place that can be written to.
    pub fn temporary() -> Result<Self> {
        let bind_in = |place: PathBuf| {
            let mut builder = tempfile::Builder::new();
            builder.permissions(fs::Permissions::from_mode(0o700));
            let directory = builder.prefix("sonde-").tempdir_in(place)?;
            Self::bind(&directory.path().join("port"), Some(directory))
        };
        let places = ["/tmp", "/dev/shm", "."].into_iter();
        let first = bind_in(std::env::temp_dir());
        (places.fold(first, |port, place| port.or_else(|_| bind_in(place.into())))).map_err(
            Error::io("make a socket in $TMPDIR, /tmp, /dev/shm or here"),
        )
    }

    fn bind(path: &Path, directory: Option<TempDir>) -> io::Result<Self> {
        let socket = UnixListener::bind(path)?;
        socket.set_nonblocking(true)?;
        let listener = Arc::new(Listener {
            socket,
            path: std::path::absolute(path)?,
            callers: Mutex::default(),
            _directory: directory,
        });
        Ok(Self { listener })
    }

    pub fn path(&self) -> &Path {
        &self.listener.path
    }

    /// The value for [`Self::VARIABLE`]. A runtime started with it waits for [`Runtime::resume`].
    pub fn setting(&self) -> OsString {
        self.path().into()
    }

    /// The next runtime that connects for the first time.
    pub fn accept(&self, timeout: Duration) -> Result<Option<Runtime>> {
        let deadline = Deadline::after(Some(timeout));
        loop {
            let mut callers = self.listener.answer()?;
            if let Some((cookie, pid, own_pid)) = callers.new.pop_front() {
                let endpoint = Endpoint::Port(self.listener.clone(), cookie);
                return Ok(Some(Runtime::new(endpoint, pid, own_pid)));
            }
            match deadline.left() {
                Ok(left) => self.listener.wait(callers, left.min(IDLE_TURN)),
                Err(_) => return Ok(None),
            }
        }
    }
}

impl Listener {
    /// Takes the idle connection of a runtime, once it has one.
    pub fn connection(&self, cookie: &Cookie, pid: u32, deadline: Deadline) -> Result<UnixStream> {
        let process = Pid::from_raw(pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        loop {
            let mut callers = self.answer()?;
            if let Some(stream) = callers.known.get_mut(cookie).and_then(Option::take) {
                return Ok(stream);
            }
            match &process {
                Some(Ok(it)) if socket::is_ready(it, PollFlags::IN, Duration::ZERO) => break,
                Some(Err(Errno::SRCH)) => break,
                _ => self.wait(callers, deadline.left()?.min(TURN)),
            }
        }
        Err(socket::closed())
    }

    pub fn presence(&self, cookie: &Cookie) -> Presence {
        let Ok(callers) = self.answer() else {
            return Presence::Silent;
        };
        match callers.known.get(cookie) {
            Some(Some(idle)) if !has_closed(idle) => Presence::Here,
            Some(None) => Presence::Silent,
            _ => Presence::Gone,
        }
    }

    pub fn forget(&self, cookie: &Cookie) {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        callers.known.remove(cookie);
    }

    fn wait(&self, callers: MutexGuard<'_, Callers>, limit: Duration) {
        // A greeting follows its connection at once.
        let turn = if callers.strangers.is_empty() {
            limit
        } else {
            TURN / 10
        };
        drop(callers);
        socket::is_ready(&self.socket, PollFlags::IN, turn.min(limit));
    }

    /// Takes in the connections and greetings that have come, without waiting.
    fn answer(&self) -> Result<MutexGuard<'_, Callers>> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        for _ in 0..MOST_STRANGERS {
            match self.socket.accept() {
                Ok((stream, _)) => callers.strangers.push_back(stream),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(Error::io("accept a connection")(error)),
            }
        }
        for stream in std::mem::take(&mut callers.strangers) {
            if ioctl_fionread(&stream).is_ok_and(|count| count >= GREETING_BYTES as u64) {
                callers.admit(stream);
            } else if !has_closed(&stream) {
                callers.strangers.push_back(stream);
            }
        }
        let excess = callers.strangers.len().saturating_sub(MOST_STRANGERS);
        callers.strangers.drain(..excess);
        Ok(callers)
    }
}

impl Callers {
    fn admit(&mut self, stream: UnixStream) -> Option<()> {
        let mut bytes = [0; GREETING_BYTES];
        socket::read_exact(&stream, &mut bytes, Deadline::after(None)).ok()?;
        let mut from = Cursor::new(bytes.strip_prefix(GREETING)?);
        let (cookie, own_pid) = (from.array()?, from.u64()? as u32);
        if !self.known.contains_key(&cookie) {
            (self.known).retain(|_, idle| !idle.as_ref().is_some_and(has_closed));
            if self.known.len().max(self.new.len()) >= MOST_RUNTIMES {
                return None;
            }
            (self.new).push_back((cookie, socket::peer(&stream).ok()?, own_pid));
        }
        self.known.insert(cookie, Some(stream));
        Some(())
    }
}

fn has_closed(stream: &UnixStream) -> bool {
    socket::is_ready(stream, PollFlags::RDHUP, Duration::ZERO)
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
