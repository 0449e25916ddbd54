//! Running a command whose runtime waits for us before any of its code runs.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, setpgid, waitid};
use rustix::stdio::{dup2_stdin, dup2_stdout};
use sonde_dotnet::ipc::{Port, Runtime};

use super::background::Background;
use super::last_words::LastWords;
use super::target::Target;
use crate::log::Log;
use crate::run::{Child, Signals, Tie, exits_within};

const TURN: Duration = Duration::from_millis(20);
/// A process goes on for a moment after its runtime has ended a session.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// The flags of a tool that watches a process for a while.
#[derive(clap::Args)]
pub struct Watch {
    #[command(flatten)]
    target: Target,
    /// Stop after this long: dd:hh:mm:ss, hh:mm:ss, or seconds
    #[arg(long, value_parser = super::duration::parse)]
    pub duration: Option<Duration>,
    /// Whether a runtime that waits at start-up goes on once the session has begun
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_value = "true")]
    #[arg(default_missing_value = "true", action = clap::ArgAction::Set)]
    resume_runtime: bool,
    /// Give COMMAND the standard input and output. It always has standard error
    #[arg(long, requires = "command")]
    show_child_io: bool,
    /// Run this, and watch it from its start. It is ended when the session ends
    #[arg(last = true, conflicts_with = "target")]
    command: Vec<OsString>,
}

/// What is being watched.
pub struct Subject {
    pub runtime: Runtime,
    pub signals: Signals,
    /// Whether the keyboard is ours.
    pub has_input: bool,
    resumes: bool,
    launched: Option<Launched>,
}

impl Watch {
    pub fn open(&self) -> Result<Subject> {
        let catch = || Signals::catch(std::iter::empty());
        let (runtime, signals, launched) = if self.command.is_empty() {
            // Until there is a runtime, Ctrl-C just ends sonde.
            (self.target.runtime()?, catch()?, None)
        } else {
            let signals = catch()?;
            let (launched, runtime) = Launched::start(&self.command, !self.show_child_io, signals)?;
            (runtime, signals, Some(launched))
        };
        Ok(Subject {
            runtime,
            signals,
            has_input: !self.show_child_io,
            resumes: self.resume_runtime,
            launched,
        })
    }
}

impl Subject {
    /// Call this once the session has begun.
    pub fn resume(&self) -> Result<()> {
        if self.resumes {
            self.runtime.resume()?;
        }
        Ok(())
    }

    /// Sets what to do when a command's runtime is about to abort, and can still be asked things.
    pub fn before_crash(&self, hook: impl Fn() + Send + Sync + 'static) {
        if let Some(launched) = &self.launched {
            launched.last_words.on_hearing(hook);
        }
    }

    /// The exit status: the command's, if it has ended by itself.
    pub fn finish(self, was_stopped: bool) -> u8 {
        let patience = if was_stopped {
            Duration::ZERO
        } else {
            TIME_TO_END
        };
        let status = self
            .launched
            .and_then(|it| status_within(&it.child, patience));
        if let Some(status @ 1..) = status {
            Log::default().write(&format!("The command ended with status {status}.\n"));
        }
        status.unwrap_or(0)
    }
}

struct Launched {
    child: Child,
    last_words: LastWords,
    _others: Background,
}

impl Launched {
    /// Gives the first runtime that the command starts, which waits for [`Runtime::resume`].
    fn start(words: &[OsString], is_apart: bool, signals: Signals) -> Result<(Self, Runtime)> {
        let port = Port::temporary()?;
        let mut ports = std::env::var_os(Port::VARIABLE).unwrap_or_default();
        ports.push(if ports.is_empty() { "" } else { ";" });
        ports.push(port.setting());
        let fork = || {
            Child::fork(
                words,
                &[(Port::VARIABLE, &ports)],
                Tie::Free,
                Log::default(),
            )
        };
        let (mut child, last_words) =
            LastWords::of(|| if is_apart { apart(fork) } else { fork() }, &port)?;
        child.release()?;
        let runtime = loop {
            let status = status_within(&child, Duration::ZERO);
            if let Some(runtime) = port.accept(TURN)? {
                break runtime;
            }
            ensure!(
                !signals.stop_is_requested(),
                "stopped before a .NET runtime started"
            );
            if let Some(status) = status {
                bail!("the command ended, with status {status}, before any .NET runtime connected");
            }
        };
        let _others = resume_others(port)?;
        Ok((
            Self {
                child,
                last_words,
                _others,
            },
            runtime,
        ))
    }
}

/// Forks a child that leaves the standard input and output to us. Ctrl-C does not reach it either,
/// since it has to outlive the session in order to list its methods.
fn apart(fork: impl FnOnce() -> Result<Child>) -> Result<Child> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    dup2_stdin(&nothing).and(dup2_stdout(&nothing))?;
    let child = fork();
    dup2_stdin(input).and(dup2_stdout(output))?;
    let child = child?;
    setpgid(Pid::from_raw(child.pid() as i32), None)?;
    Ok(child)
}

/// As a shell gives it.
fn status_within(child: &Child, time: Duration) -> Option<u8> {
    let pidfd = Some(child.pidfd.as_fd()).filter(|pidfd| exits_within(*pidfd, time))?;
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = waitid(WaitId::PidFd(pidfd), options).ok()??;
    let killed = status.terminating_signal().map(|signal| 128 + signal);
    Some(killed.or(status.exit_status())? as u8)
}

/// The command's own children inherit the port, and would wait at it for ever.
fn resume_others(port: Port) -> io::Result<Background> {
    Background::start(move |leash| {
        while leash.holds_for(Duration::ZERO)
            && let Ok(other) = port.accept(TURN)
        {
            // One that has ended needs nothing from us.
            let _ = other.map(|it| it.with_timeout(TIME_TO_END).resume());
        }
    })
}
