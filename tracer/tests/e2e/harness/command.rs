//! A command that has not started yet.

use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{Output, Process, Signal, USER, in_guest, runtimes};

/// Generous, since it only ends a test that has already gone wrong.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const EMULATION_SLOWDOWN: u32 = 3;

#[derive(Debug, Clone)]
#[must_use]
pub struct Cmd {
    words: Vec<String>,
    env: Vec<(String, String)>,
    dir: Option<PathBuf>,
    input: Option<Vec<u8>>,
    timeout: Duration,
    as_user: bool,
}

impl Cmd {
    pub(super) fn new(program: String) -> Self {
        Self {
            words: vec![program],
            env: Vec::new(),
            dir: None,
            input: None,
            timeout: DEFAULT_TIMEOUT,
            as_user: false,
        }
    }

    pub fn arg(self, arg: impl ToString) -> Self {
        self.args([arg])
    }

    pub fn args<T: ToString>(mut self, args: impl IntoIterator<Item = T>) -> Self {
        self.words
            .extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.dir = Some(dir.as_ref().into());
        self
    }

    /// All of standard input. Without this it is a pipe, fed by [`Process::send_line`].
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    /// The limit on each wait. A guest gets more.
    pub fn timeout(mut self, seconds: u64) -> Self {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// Puts a launcher in front, such as `["unshare", "-m"]`.
    pub fn under<T: ToString>(mut self, launcher: impl IntoIterator<Item = T>) -> Self {
        let launcher = launcher.into_iter().map(|word| word.to_string());
        self.words.splice(..0, launcher);
        self
    }

    /// Runs as [`USER`], with no capabilities. Words that name files in the checkout are replaced
    /// by copies that this user can reach.
    #[allow(clippy::wrong_self_convention)]
    pub fn as_user(mut self) -> Self {
        self.as_user = true;
        self.env("HOME", "/nonexistent")
    }

    /// Has sonde start `target` itself, with `-c`. Its pid is the script's `cpid`.
    pub fn child(self, target: Cmd) -> Self {
        self.arg("-c").arg(target.words.join(" "))
    }

    /// Runs to the end, which must be a success.
    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().finish()
    }

    /// Runs to the end, however that goes.
    #[track_caller]
    pub fn try_run(self) -> Output {
        self.spawn().try_finish()
    }

    /// Runs to the end, which must be an orderly failure with `message` on standard error.
    #[track_caller]
    pub fn fails(self, message: &str) -> Output {
        let out = self.try_run();
        let orderly = matches!(out.status.code(), Some(1..)) && !out.stderr.contains("panicked at");
        assert!(orderly, "expected an orderly failure\n{out}");
        out.stderr_has(message);
        out
    }

    #[track_caller]
    pub fn spawn(self) -> Process {
        let slowdown = if in_guest() { EMULATION_SLOWDOWN } else { 1 };
        Process::start(
            self.to_std(),
            self.to_string(),
            self.input.as_deref(),
            self.timeout * slowdown,
        )
    }

    /// Starts sonde and waits until it says that its probes are attached. With `-q` it does not
    /// say so: use [`Cmd::spawn`] and [`Process::wait_for`].
    #[track_caller]
    pub fn attach(self) -> Process {
        let mut process = self.spawn();
        process.wait_until("the probes to be attached", |stdout, stderr| {
            stderr.contains("Attached ") || stdout.contains("\"attached_probes\"")
        });
        process
    }

    /// Starts a process that stops just before it executes the program, so that its pid is known
    /// in time to trace all of it. [`Process::resume`] lets it go.
    #[track_caller]
    pub fn spawn_held(self) -> Process {
        let mut process = self
            .under(["sh", "-c", "kill -STOP $$; exec \"$@\"", "sh"])
            .spawn();
        process.wait_until_stopped();
        process
    }

    /// Attaches sonde, runs `target` to its end and interrupts sonde. The target's pid is added
    /// as sonde's last argument: a script's `$1`, or the value of a trailing `-p`.
    #[track_caller]
    pub fn tracing(self, target: Cmd) -> Output {
        let target = target.spawn_held();
        let tracer = self.arg(target.pid()).attach();
        target.signal(Signal::CONT);
        target.finish();
        tracer.interrupt()
    }

    /// For a test that must wire up the standard streams itself.
    pub fn to_std(&self) -> Command {
        let reachable = |word: &String| match self.as_user {
            true => Vec::from_iter(word.split(' ').map(runtimes::reachable)).join(" "),
            false => word.clone(),
        };
        let mut words = self.words.iter().map(reachable);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).envs(self.env.clone());
        if self.as_user {
            command.uid(USER).gid(USER).current_dir("/");
        }
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        command
    }
}

/// The command as it can be pasted into a shell.
impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = self
            .env
            .iter()
            .map(|(name, value)| format!("{name}={}", quoted(value)));
        let words = self.words.iter().map(|word| quoted(word));
        f.write_str(&settings.chain(words).collect::<Vec<_>>().join(" "))
    }
}

fn quoted(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
