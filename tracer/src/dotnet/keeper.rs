//! What a .NET command still needs of sonde if it outlives it.
//!
//! Its standard error is a pipe of sonde's, and each runtime that it starts waits at sonde's port. So a
//! process is left behind that copies the one and answers the other, until the command exits.

use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sonde_dotnet::ipc::Port;

use crate::run::exits_within;

const TURN: Duration = Duration::from_millis(100);
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub fn keep(command: BorrowedFd<'_>, errors: &OwnedFd, port: &Port) {
    let mut bytes = vec![0; rustix::param::page_size()];
    let mut errors = Some(errors);
    loop {
        let has_exited = exits_within(command, Duration::ZERO);
        let watched = [Some(command), errors.map(AsFd::as_fd)];
        let watched = watched.iter().flatten();
        let mut watched = Vec::from_iter(watched.map(|fd| PollFd::new(fd, PollFlags::IN)));
        let _ = poll(&mut watched, Timespec::try_from(TURN).ok().as_ref());
        match errors.filter(|_| !watched[1].revents().is_empty()) {
            Some(pipe) => match rustix::io::read(pipe, &mut bytes[..]) {
                Ok(count @ 1..) => _ = io::stderr().write_all(&bytes[..count]),
                _ => errors = None,
            },
            None if has_exited => break,
            None => {}
        }
        if let Ok(Some(runtime)) = port.accept(Duration::ZERO) {
            // One that has ended needs nothing.
            let _ = runtime.with_timeout(TIME_TO_ANSWER).resume();
        }
    }
    let _ = fs::remove_file(port.path());
    let _ = port.path().parent().map(fs::remove_dir);
}
