//! A running command. Its output goes to files, so it never blocks on a reader.

use std::fs;
use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::{Output, Signal};

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Killed when dropped, so that a failed test leaves nothing running.
#[derive(Debug)]
#[must_use]
pub struct Process {
    child: Child,
    command: String,
    streams: TempDir,
    timeout: Duration,
}

impl Process {
    #[track_caller]
    pub(super) fn start(
        mut command: Command,
        description: String,
        input: Option<&[u8]>,
        timeout: Duration,
    ) -> Self {
        let streams = TempDir::new().unwrap();
        let path = |name| streams.path().join(name);
        let stdin = input.map_or_else(Stdio::piped, |bytes| {
            fs::write(path("stdin"), bytes).unwrap();
            fs::File::open(path("stdin")).unwrap().into()
        });
        command
            .stdin(stdin)
            .stdout(fs::File::create(path("stdout")).unwrap())
            .stderr(fs::File::create(path("stderr")).unwrap());
        match command.spawn() {
            Ok(child) => Self {
                child,
                command: description,
                streams,
                timeout,
            },
            Err(error) => panic!("cannot start {description}: {error}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub fn send_line(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().expect("stdin is not a pipe");
        writeln!(stdin, "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        // A process that has been seen to exit cannot be signalled, and need not be.
        let _ = kill_process(Pid::from_child(&self.child), signal);
    }

    /// Lets go of a process from [`super::Cmd::spawn_held`].
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Waits until `text` is on standard output or standard error.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(&format!("{text:?}"), |stdout, stderr| {
            stdout.contains(text) || stderr.contains(text)
        });
    }

    /// Waits until `holds(stdout, stderr)`. The test fails if the process exits first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&str, &str) -> bool) {
        self.poll(what, |process| holds(&process.stdout(), &process.stderr()));
    }

    /// As [`Self::wait_for`], for text from a process that outlives this one.
    #[track_caller]
    pub fn wait_for_descendant(&mut self, text: &str) {
        let start = Instant::now();
        while !(self.stdout() + &self.stderr()).contains(text) {
            assert!(
                start.elapsed() < self.timeout,
                "no {text:?}\n{}",
                self.end()
            );
            std::thread::sleep(LONGEST_PAUSE / 10);
        }
    }

    #[track_caller]
    pub fn wait_until_exited(&mut self) {
        self.poll("the process to exit", |process| process.status().is_some());
    }

    #[track_caller]
    pub fn wait_until_stopped(&mut self) {
        let stat = format!("/proc/{}/stat", self.pid());
        self.poll("the process to stop", |_| {
            fs::read_to_string(&stat).is_ok_and(|stat| stat.contains(") T "))
        });
    }

    /// Sends Ctrl-C's signal and waits for a successful exit.
    #[track_caller]
    pub fn interrupt(mut self) -> Output {
        if self.status().is_none() {
            self.signal(Signal::INT);
        }
        self.finish()
    }

    /// Closes standard input and waits for a successful exit.
    #[track_caller]
    pub fn finish(self) -> Output {
        let out = self.try_finish();
        assert!(out.status.success(), "expected success\n{out}");
        out
    }

    /// Closes standard input and waits for any exit.
    #[track_caller]
    pub fn try_finish(mut self) -> Output {
        drop(self.child.stdin.take());
        self.wait_until_exited();
        self.end()
    }

    #[track_caller]
    fn poll(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        loop {
            // Asked first, so that `done` sees all that the process did before it exited.
            let exited = self.status().is_some();
            if done(self) {
                return;
            }
            assert!(
                !exited,
                "it exited while we waited for {what}\n{}",
                self.end()
            );
            let waited = start.elapsed();
            assert!(
                waited < self.timeout,
                "gave up after {waited:.0?} of waiting for {what}\n{}",
                self.end()
            );
            std::thread::sleep((waited / 8).clamp(Duration::from_millis(1), LONGEST_PAUSE));
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Kills the process if it still runs.
    fn end(&mut self) -> Output {
        self.child.kill().unwrap();
        Output {
            status: self.child.wait().unwrap(),
            pid: self.pid(),
            command: self.command.clone(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn read(&self, stream: &str) -> String {
        let bytes = fs::read(self.streams.path().join(stream)).unwrap();
        String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
