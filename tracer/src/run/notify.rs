//! Tells a service manager how far the run has got, by systemd's `sd_notify` protocol.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::log::{Log, reason};

pub const READY: &str = "READY=1\nSTATUS=Processing events...";
pub const STOPPING: &str = "STOPPING=1\nSTATUS=Shutting down...";

pub fn send(state: &str, log: Log) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let send = || -> io::Result<usize> {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&name)?,
        };
        UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        log.warning(format_args!(
            "Failed to notify the service manager: {}",
            reason(error)
        ));
    }
}
