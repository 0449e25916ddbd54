//! Holding a runtime that is about to abort, until it has sent its last events.
//!
//! A runtime sends events every 100 ms, and none as it aborts, so a crash would lose exactly those
//! that explain it. But first it says why on standard error, in at least two writes. So that is made
//! a pipe with room for one write. While the first stays unread, the second waits.

use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{read, retry_on_intr};
use rustix::pipe::{PIPE_BUF, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, tee};
use rustix::stdio::dup2_stderr;
use sonde_dotnet::ipc::Port;

use super::background::{Background, Leash};
use super::keeper;
use crate::run::Child;

const OPENINGS: [&str; 5] = [
    "Unhandled exception.",
    "Process terminated.",
    "Stack overflow.",
    "Fatal error.",
    "Out of memory.",
];
/// Several of the runtime's rounds, for a busy machine.
const HOLD: Duration = Duration::from_millis(500);
/// A program may print those words and live on.
const MOST_HOLDS: usize = 4;
const TURN: Duration = Duration::from_millis(50);

type Hook = Box<dyn Fn() + Send + Sync>;

/// Passes a child's standard error on to ours. Drop it after the child.
pub struct LastWords {
    hook: Arc<OnceLock<Hook>>,
    _relay: Background,
    _keeper: PipeWriter,
}

impl LastWords {
    /// Listens to the child that `fork` makes, whose runtimes connect to `port`.
    pub fn of(fork: impl FnOnce() -> Result<Child>, port: &Port) -> Result<(Child, Self)> {
        let (output, input) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::DIRECT)?;
        fcntl_setpipe_size(&input, PIPE_BUF)?;
        let ours = io::stderr().as_fd().try_clone_to_owned()?;
        dup2_stderr(input)?;
        let child = fork();
        dup2_stderr(ours)?;

        let hook = Arc::new(OnceLock::new());
        let relay = Relay {
            output,
            copy: pipe_with(PipeFlags::CLOEXEC)?,
            hook: hook.clone(),
        };
        let mut child = child?;
        let _keeper = child.leave_behind(|pidfd| keeper::keep(pidfd, &relay.output, port))?;
        let _relay = Background::start(move |leash| _ = relay.run(&leash))?;
        Ok((
            child,
            Self {
                hook,
                _relay,
                _keeper,
            },
        ))
    }

    /// Sets what to do while the runtime is held.
    pub fn on_hearing(&self, hook: impl Fn() + Send + Sync + 'static) {
        let _ = self.hook.set(Box::new(hook));
    }
}

struct Relay {
    output: OwnedFd,
    /// A pipe can be looked into only by copying it to another.
    copy: (OwnedFd, OwnedFd),
    hook: Arc<OnceLock<Hook>>,
}

impl Relay {
    fn run(&self, leash: &Leash) -> io::Result<()> {
        let (mut holds, mut bytes) = (0, vec![0; rustix::param::page_size()]);
        loop {
            let is_last_turn = !leash.holds_for(Duration::ZERO);
            let turn = Timespec::try_from(if is_last_turn { Duration::ZERO } else { TURN }).ok();
            if poll(
                &mut [PollFd::new(&self.output, PollFlags::IN)],
                turn.as_ref(),
            ) == Ok(1)
            {
                let flags = SpliceFlags::empty();
                if retry_on_intr(|| tee(&self.output, &self.copy.1, bytes.len(), flags))? == 0 {
                    return Ok(());
                }
                let count = read(&self.copy.0, &mut bytes[..])?;
                let is_opening = |it: &&str| bytes[..count].starts_with(it.as_bytes());
                if holds < MOST_HOLDS && OPENINGS.iter().any(is_opening) {
                    holds += 1;
                    self.hook.get().inspect(|hook| hook());
                    leash.holds_for(HOLD);
                }
                let count = read(&self.output, &mut bytes[..])?;
                // The child must not notice if nothing takes our own standard error.
                let _ = io::stderr().write_all(&bytes[..count]);
            }
            if is_last_turn {
                return Ok(());
            }
        }
    }
}
