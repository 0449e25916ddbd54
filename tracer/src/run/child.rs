//! The command that `-c` or `-- COMMAND` runs.
//!
//! Its pid is compiled into the script, so it is forked first. It then waits on a socket, not in a
//! stopped state: however sonde dies, the socket closes and the child exits without running.

#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, access};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, pidfd_open, pidfd_send_signal, waitpid,
};

use super::Signals;
use super::target::exits_within;
use crate::limits;
use crate::log::{Log, reason};

/// How long sonde waits for a command to obey SIGTERM.
const TIME_TO_EXIT: Duration = Duration::from_secs(3);
const TURN: Duration = Duration::from_millis(100);

/// What becomes of a command if sonde fails or is killed. At the end of a run either kind gets SIGTERM.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tie {
    /// It gets SIGTERM, as bpftrace's `-c` does.
    #[default]
    Tied,
    /// It runs on, as under strace and perf.
    Free,
}

pub struct Child {
    pid: Pid,
    pub pidfd: OwnedFd,
    pub program: PathBuf,
    /// Open while the child is held.
    leash: Option<UnixStream>,
    is_told_to_exit: bool,
    tie: Tie,
    log: Log,
}

impl Child {
    /// With these variables added to its environment.
    pub fn fork(
        words: &[OsString],
        variables: &[(&str, &OsStr)],
        tie: Tie,
        log: Log,
    ) -> Result<Self> {
        let name = Path::new(words.first().context("Empty command")?);
        let Some(program) = find_program(name) else {
            bail!(
                "Path '{}' does not exist or is not executable",
                name.display()
            );
        };
        let path = CString::new(program.as_os_str().as_bytes())?;
        let words = words.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let environment = environment_with(variables)?;
        let [argv, envp] = [&words, &environment].map(|strings| {
            let pointers = strings.iter().map(|string| string.as_ptr());
            Vec::from_iter(pointers.chain([std::ptr::null()]))
        });
        let (leash, collar) = UnixStream::pair()?;

        // SAFETY: the child makes only async-signal-safe calls before it executes or exits.
        let pid = match unsafe { libc::fork() } {
            ..0 => return Err(io::Error::last_os_error().into()),
            pid => Pid::from_raw(pid),
        };
        let Some(pid) = pid else {
            drop(leash);
            prepare_to_execute(tie);
            wait_then_execute(collar, &path, &argv, &envp);
        };
        Ok(Self {
            pid,
            pidfd: pidfd_open(pid, PidfdFlags::empty())?,
            program,
            leash: Some(leash),
            is_told_to_exit: false,
            tie,
            log,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_nonzero().get() as u32
    }

    /// Lets the command run.
    pub fn release(&mut self) -> Result<()> {
        let Some(mut leash) = self.leash.take() else {
            return Ok(());
        };
        // The child's end closes as it executes, so bytes come back only if that fails.
        let mut errno = [0; 4];
        if leash
            .write_all(&[0])
            .and_then(|()| leash.read_exact(&mut errno))
            .is_ok()
        {
            let error = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
            bail!(
                "Failed to run child '{}': {}",
                self.program.display(),
                reason(error)
            );
        }
        Ok(())
    }

    /// Whether it runs, and should go on though sonde cannot.
    pub fn outlasts_failure(&self) -> bool {
        let is_running = self.leash.is_none() && !exits_within(self.pidfd.as_fd(), Duration::ZERO);
        self.tie == Tie::Free && is_running && !self.is_told_to_exit
    }

    /// Keeps the command in the foreground until it exits, or sonde is told to stop.
    pub fn wait_untraced(&self, signals: Signals) {
        let pid = self.pid();
        (self.log).write(&format!(
            "The command (pid {pid}) goes on untraced. Ctrl-C ends it.\n"
        ));
        while !signals.stop_is_requested() && !exits_within(self.pidfd.as_fd(), TURN) {}
    }

    /// Forks a process that does `work`, with the command's pidfd, once the result is dropped or sonde
    /// dies. No other thread may be at work during this call.
    pub fn leave_behind(&mut self, work: impl FnOnce(BorrowedFd<'_>)) -> io::Result<PipeWriter> {
        let (mut lifeline, ours) = io::pipe()?;
        // SAFETY: no other thread can hold a lock, and the new process never returns from here.
        match unsafe { libc::fork() } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => drop((ours, self.leash.take())),
            _ => return Ok(ours),
        }
        // Ctrl-C is not meant for it.
        let _ = rustix::process::setpgid(None, None);
        Signals::release();
        let _ = lifeline.read_to_end(&mut Vec::new());
        let _ = catch_unwind(AssertUnwindSafe(|| work(self.pidfd.as_fd())));
        // SAFETY: this ends the process without running sonde's exit handlers.
        unsafe { libc::_exit(0) }
    }

    /// Asks the command to exit, if it has not. A source that traces it may have reaped it.
    pub fn terminate(&mut self) {
        if !std::mem::replace(&mut self.is_told_to_exit, true) {
            let _ = pidfd_send_signal(&self.pidfd, Signal::TERM);
            let _ = pidfd_send_signal(&self.pidfd, Signal::CONT);
            self.leash = None;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.terminate();
        // SIGKILL could cut short a database's orderly shutdown.
        if !exits_within(self.pidfd.as_fd(), TIME_TO_EXIT) {
            let pid = self.pid();
            return (self.log).warning(format_args!(
                "The command (pid {pid}) is still running after SIGTERM."
            ));
        }
        if let Ok(Some((_, status))) = waitpid(Some(self.pid), WaitOptions::empty()) {
            if let Some(signal) = status.terminating_signal() {
                (self.log).detail(format_args!("Child terminated by signal: {signal}"));
            } else if let Some(code) = status.exit_status() {
                (self.log).detail(format_args!("Child exited with code: {code}"));
            }
        }
    }
}

fn environment_with(variables: &[(&str, &OsStr)]) -> Result<Vec<CString>> {
    let is_kept = |(name, _): &(OsString, _)| variables.iter().all(|(own, _)| name != own);
    let added = (variables.iter()).map(|&(name, value)| (name.into(), value.into()));
    let all = std::env::vars_os().filter(is_kept).chain(added);
    all.map(|(name, value)| {
        Ok(CString::new(
            [name.as_bytes(), value.as_bytes()].join(&b'='),
        )?)
    })
    .collect()
}

pub fn find_program(name: &Path) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Some(name.into()).filter(is_program);
    }
    let search = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    (std::env::split_paths(&search).map(|directory| directory.join(name))).find(is_program)
}

/// Undoes what sonde changed about its own process. Safe between `fork` and `exec`.
pub fn prepare_to_execute(tie: Tie) {
    if tie == Tie::Tied {
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
    }
    limits::restore();
    // SAFETY: this sets a default action, which runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

fn wait_then_execute(
    mut collar: UnixStream,
    path: &CString,
    argv: &[*const c_char],
    envp: &[*const c_char],
) -> ! {
    if collar.read_exact(&mut [0]).is_ok() {
        // SAFETY: `path` and the items of the lists are terminated strings, and null ends each list.
        unsafe { libc::execve(path.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
        let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
        let _ = collar.write_all(&errno.to_ne_bytes());
    }
    // SAFETY: this ends the process without running the parent's exit handlers.
    unsafe { libc::_exit(127) }
}
