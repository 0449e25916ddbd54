//! The process whose exit ends the run.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::Settings;
use super::child::Child;
use crate::log::reason;

pub enum Target {
    Everything,
    /// A pidfd, which cannot come to mean another process as a pid can.
    Process(OwnedFd),
    Child(Child),
}

impl Target {
    /// A command is forked here, and held until [`Child::release`].
    pub fn open(settings: &Settings) -> Result<Self> {
        if let Some(words) = &settings.command {
            let child = Child::fork(words, &[], settings.tie, settings.log);
            return Ok(Self::Child(child.context("Failed to fork child")?));
        }
        let Some(number) = settings.pid else {
            return Ok(Self::Everything);
        };
        let pid = i32::try_from(number)
            .ok()
            .and_then(Pid::from_raw)
            .ok_or(Errno::SRCH);
        match pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Ok(pidfd) => Ok(Self::Process(pidfd)),
            Err(Errno::INVAL | Errno::NOENT) => Err(anyhow!(
                "Failed to attach to pid: {number} is a thread, not a process"
            )),
            Err(error) => Err(anyhow!(
                "Failed to attach to pid: Unable to open pidfd ({})",
                reason(error)
            )),
        }
    }

    pub fn child_pid(&self) -> Option<u32> {
        match self {
            Self::Child(child) => Some(child.pid()),
            _ => None,
        }
    }

    /// The file that the child will execute.
    pub fn program(&self) -> Option<PathBuf> {
        match self {
            Self::Child(child) => Some(child.program.clone()),
            _ => None,
        }
    }

    /// Readable once the process has exited.
    pub fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Everything => None,
            Self::Process(pidfd) => Some(pidfd.as_fd()),
            Self::Child(child) => Some(child.pidfd.as_fd()),
        }
    }

    pub fn has_exited(&self) -> bool {
        self.pidfd()
            .is_some_and(|pidfd| exits_within(pidfd, Duration::ZERO))
    }
}

pub fn exits_within(pidfd: BorrowedFd<'_>, time: Duration) -> bool {
    let timeout = Timespec::try_from(time).ok();
    poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], timeout.as_ref()) == Ok(1)
}
