//! Unix sockets whose other end may be hostile: no call waits past its deadline.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(limit: Option<Duration>) -> Self {
        Self {
            start: Instant::now(),
            limit: limit.unwrap_or(Duration::MAX),
        }
    }

    pub fn left(self) -> Result<Duration> {
        let left = self.limit.checked_sub(self.start.elapsed());
        (left.filter(|left| !left.is_zero())).ok_or(Error::Timeout(self.limit))
    }
}

/// Connects through a handle on the socket's file, so its path may have any length and be in
/// another process's root. A full queue gives an error rather than a wait.
pub(super) fn connect(file: &OwnedFd) -> io::Result<UnixStream> {
    let address = SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &address)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}

/// The process at the other end, or 0 if it is outside our pid namespace.
#[allow(unsafe_code)]
pub(super) fn peer(stream: &UnixStream) -> io::Result<u32> {
    // rustix's own call cannot give a pid of 0.
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let (socket, out) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` points at `size` bytes that the kernel may write.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) } {
        0 => Ok(peer.pid as u32),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Gives false after `limit`, or sooner on a signal.
pub(super) fn is_ready(fd: impl AsFd, flags: PollFlags, limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).ok();
    poll(&mut [PollFd::new(&fd, flags)], limit.as_ref()) == Ok(1)
}

pub(super) fn write_all(stream: &UnixStream, mut bytes: &[u8], deadline: Deadline) -> Result<()> {
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    while !bytes.is_empty() {
        match retry_on_intr(|| net::send(stream, bytes, flags)) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN) => _ = is_ready(stream, PollFlags::OUT, deadline.left()?),
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(closed()),
            Err(error) => return Err(Error::io("write to the runtime")(error)),
        }
    }
    Ok(())
}

pub(super) fn read_exact(
    mut stream: &UnixStream,
    mut bytes: &mut [u8],
    deadline: Deadline,
) -> Result<()> {
    while !bytes.is_empty() {
        if !is_ready(stream, PollFlags::IN, deadline.left()?) {
            continue;
        }
        match stream.read(bytes) {
            Ok(0) => return Err(closed()),
            Ok(count) => bytes = &mut bytes[count..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Err(closed()),
            Err(error) => return Err(Error::io("read from the runtime")(error)),
        }
    }
    Ok(())
}

pub(super) fn closed() -> Error {
    Error::Protocol("the runtime closed the connection: has its process ended?".into())
}
