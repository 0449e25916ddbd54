//! Running a tracer, and measuring what it uses.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tempfile::NamedTempFile;

use super::memory::{Memory, bpf_objects};

const POLL: Duration = Duration::from_millis(5);
const LIMIT: Duration = Duration::from_secs(15 * 60);
const START_LIMIT: Duration = Duration::from_secs(5);
/// A tracepoint that is attached just after a detach waits for the kernel to finish with that.
const PAUSE_BETWEEN_RUNS: Duration = Duration::from_millis(200);

/// What a process used by itself, without its children.
pub struct Usage {
    pub cpu_seconds: f64,
    pub memory: Memory,
    pub stderr: String,
}

/// A running process, which is killed if dropped.
pub struct Process {
    child: Child,
    name: String,
    stderr: NamedTempFile,
    started: Instant,
}

impl Process {
    pub fn start(command: &mut Command, stdout: impl Into<Stdio>) -> Result<Self> {
        sleep(PAUSE_BETWEEN_RUNS);
        Self::start_at_once(command, stdout)
    }

    /// For a process whose elapsed time does not matter.
    pub fn start_at_once(command: &mut Command, stdout: impl Into<Stdio>) -> Result<Self> {
        let name = format!("{command:?}");
        let stderr = NamedTempFile::new()?;
        command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr.reopen()?);
        let started = Instant::now();
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {name}"));
        // The command would otherwise hold a pipe open after the process has gone.
        command.stdout(Stdio::null());
        Ok(Self {
            child: child?,
            name,
            stderr,
            started,
        })
    }

    /// Starts a script, and waits until its probes are live.
    pub fn attach(command: &mut Command, output: &Path) -> Result<Self> {
        let process = Self::start(command, File::create(output)?)?;
        let says = |words| process.stderr().contains(words);
        process.wait_until(|| says("Attached ") || says(" matched "))?;
        Ok(process)
    }

    /// Starts a tool that may not say when it is ready, and gives it ample time.
    pub fn attach_tool(command: &mut Command, output: &Path) -> Result<Self> {
        let process = Self::start(command, File::create(output)?)?;
        process.wait_until(|| !bpf_objects(process.child.id()).is_empty())?;
        sleep(Duration::from_secs(1));
        Ok(process)
    }

    /// The seconds until a tool's first output on a terminal, where it holds none back.
    pub fn time_to_first_output(command: &mut Command) -> Result<f64> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = openpt(flags)?;
        unlockpt(&terminal)?;
        let process = Self::start(command, ioctl_tiocgptpeer(&terminal, flags)?)?;
        let mut output = [PollFd::new(&terminal, PollFlags::IN)];
        // futexctn announces itself on standard error.
        let is_announced = || process.stderr().contains("hit ctrl-c");
        let patience = Duration::from_micros(500).try_into()?;
        while poll(&mut output, Some(&patience))? == 0 && !is_announced() {
            ensure!(
                process.started.elapsed() < START_LIMIT,
                "{} prints nothing",
                process.name
            );
        }
        let seconds = process.started.elapsed().as_secs_f64();
        let has_printed = output[0].revents().contains(PollFlags::IN) || is_announced();
        ensure!(has_printed, "{} failed\n{}", process.name, process.stderr());
        Ok(seconds)
    }

    pub fn interrupt(mut self) -> Result<()> {
        self.stop()?;
        self.finish().map(drop)
    }

    /// Interrupts, and waits for an exit with any status.
    pub fn stop(&self) -> Result<()> {
        ensure!(
            !self.has_exited(),
            "{} exited early\n{}",
            self.name,
            self.stderr()
        );
        kill_process(Pid::from_child(&self.child), Signal::INT)?;
        self.wait_until(|| self.has_exited())
    }

    /// Waits for a successful exit, and returns the seconds since the start.
    pub fn finish(&mut self) -> Result<f64> {
        let status = self.child.wait()?;
        let seconds = self.started.elapsed().as_secs_f64();
        ensure!(
            status.success(),
            "{}: {status}\n{}",
            self.name,
            self.stderr()
        );
        Ok(seconds)
    }

    /// Waits for an exit with any status, and returns what the process used without its children.
    pub fn cpu_seconds_at_exit(&self) -> Result<f64> {
        self.wait_until(|| self.has_exited())?;
        self.cpu_seconds()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn wait_until(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        let start = Instant::now();
        loop {
            let exited = self.has_exited();
            if done() {
                return Ok(());
            }
            ensure!(!exited, "{} exited early\n{}", self.name, self.stderr());
            ensure!(start.elapsed() < LIMIT, "{} hangs", self.name);
            sleep(POLL);
        }
    }

    /// Leaves the process a zombie, so that its CPU time can still be read.
    fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(
            waitid(WaitId::Pid(Pid::from_child(&self.child)), options),
            Ok(None)
        )
    }

    fn is_blocked_on_a_pipe(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()));
        threads.into_iter().flatten().flatten().any(|thread| {
            let place = fs::read_to_string(thread.path().join("wchan"));
            place.is_ok_and(|place| place.contains("pipe_write"))
        })
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let mut clock = 0;
        let mut time = libc::timespec::default();
        // SAFETY: each call writes only through its pointer, which is to a live local.
        let known = unsafe {
            libc::clock_getcpuclockid(self.child.id().cast_signed(), &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
        };
        ensure!(known, "cannot read the CPU time of {}", self.name);
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Of all the processes that have been waited for, and those that they waited for.
pub fn children_cpu_seconds() -> Result<f64> {
    let mut usage = libc::rusage::default();
    // SAFETY: it writes only through its pointer, which is to a live local.
    let status = unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage) };
    ensure!(status == 0, "cannot read the CPU time of children");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(seconds(usage.ru_utime) + seconds(usage.ru_stime))
}

/// Runs a command to its end, watching its memory.
///
/// Its standard output is a pipe that starts full. So it stops at its first write, and even a
/// process that lives for a millisecond is seen with all that it has allocated by then.
pub fn measure(command: &mut Command, output: &Path) -> Result<Usage> {
    let (mut reader, mut writer) = io::pipe()?;
    let mut filling = vec![0; rustix::pipe::fcntl_getpipe_size(&writer)?];
    writer.write_all(&filling)?;
    let mut process = Process::start(command, writer)?;
    let mut memory = Memory::default();
    let mut watch = |until: &dyn Fn() -> bool| {
        process.wait_until(|| {
            let done = process.has_exited() || until();
            memory.observe(process.child.id());
            done
        })
    };

    watch(&|| process.is_blocked_on_a_pipe())?;
    reader.read_exact(&mut filling)?;
    let mut output = File::create(output)?;
    let copier = std::thread::spawn(move || io::copy(&mut reader, &mut output));
    watch(&|| false)?;
    let cpu_seconds = process.cpu_seconds()?;
    process.finish()?;
    copier.join().expect("copying does not panic")?;
    Ok(Usage {
        cpu_seconds,
        memory,
        stderr: process.stderr(),
    })
}
