//! Lets a runtime that waits at our port go on.
//!
//! Usually that is the first thing that it hears. Only a rule for its start-up holds it, for a
//! bounded time, and meanwhile a second process stands by to let it go if sonde is killed.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use sonde_dotnet::ipc::Port;

use super::Monitor;
use crate::dotnet::roster::Member;

const LONGEST_HOLD: Duration = Duration::from_secs(3);
/// A runtime whose port has closed tries it again every half second.
const TIME_TO_RETURN: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);

pub fn release(monitor: &Arc<Monitor>, member: &Arc<Member>, port: &Path) {
    let understudy = monitor
        .rules
        .has_any_at_startup()
        .then(|| understudy(port).ok())
        .flatten();
    if understudy.is_some() {
        let (hold, holds) = mpsc::channel();
        monitor
            .rules
            .start(monitor, member, &member.process(), Some(hold));
        let _ = holds.recv_timeout(LONGEST_HOLD);
    }
    while member.runtime.resume().is_err() && member.stays_for(TIME_TO_RETURN) {}
    if let Some(mut child) = understudy {
        let _ = child.kill().and_then(|()| child.wait());
    }
}

fn understudy(port: &Path) -> std::io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("sonde")
        .args(["dotnet", "monitor", "resume"])
        .arg(port);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.process_group(0).spawn()
}

/// Waits for the end of the sonde that started it, and then takes its place for a moment.
pub fn stand_by(path: &Path) -> Result<u8> {
    let _ = std::io::stdin().read(&mut [0]);
    let (port, start) = (listen(path)?, Instant::now());
    while let Some(left) = TIME_TO_RETURN.checked_sub(start.elapsed()) {
        if let Some(runtime) = port.accept(left)? {
            let _ = runtime.with_timeout(TIME_TO_RETURN).resume();
        }
    }
    Ok(0)
}

/// The sonde before this one, or its understudy, may not have let go of the socket yet.
pub fn listen(path: &Path) -> Result<Port> {
    let start = Instant::now();
    loop {
        match Port::listen(path) {
            Err(_) if path.exists() && start.elapsed() < LONGEST_HOLD => std::thread::sleep(PAUSE),
            port => return Ok(port?),
        }
    }
}
