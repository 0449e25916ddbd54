//! A real runtime, stopped in the middle of its work, whose memory a target then reads.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use sonde_procfs::Stat;
use tempfile::TempDir;
use xtask::runtimes::Runtime;

/// Killed when it is dropped, or when the thread that started it ends.
pub struct Frozen {
    child: Child,
    _scratch: TempDir,
}

impl Frozen {
    /// Starts the workload `chain` on a runtime of `cargo xtask runtimes`.
    pub fn start(runtime: &str) -> Self {
        let words = Runtime::named(runtime).and_then(|it| it.command("chain"));
        let scratch = tempfile::tempdir().unwrap();
        let mut child = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .args(words.unwrap())
            .args(["1000000", "1", "1000"])
            .env("TMPDIR", scratch.path())
            .env("DOTNET_EnableDiagnostics", "0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.as_mut().unwrap());
        assert!(output.read_line(&mut String::new()).unwrap() > 0);
        Self {
            child,
            _scratch: scratch,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets it work a little longer and stops it. Gives each thread's id and `struct pt_regs`.
    pub fn advance(&self) -> Vec<(u32, Vec<u64>)> {
        const NANOSECONDS: u64 = 250_000_000;
        let (pid, until) = (Pid::from_child(&self.child), self.cpu_time() + NANOSECONDS);
        kill_process(pid, Signal::CONT).unwrap();
        while self.cpu_time() < until {
            std::thread::sleep(Duration::from_millis(10));
        }
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        let threads = sonde_procfs::threads(self.pid()).into_iter();
        threads.map(|tid| (tid, registers(tid))).collect()
    }

    fn cpu_time(&self) -> u64 {
        let stat = Stat::of_process(self.pid()).filter(|it| !it.has_exited());
        stat.expect("the workload has ended").cpu_time
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Of a thread that is stopped, and stays so.
#[allow(unsafe_code)]
fn registers(tid: u32) -> Vec<u64> {
    let mut words = vec![0; 64];
    let mut room = libc::iovec {
        iov_base: words.as_mut_ptr().cast(),
        iov_len: size_of_val(&*words),
    };
    let kind = libc::NT_PRSTATUS as usize;
    // SAFETY: the kernel writes only to `room` and the words that it describes.
    unsafe {
        assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, tid, 0usize, 0usize), 0);
        libc::waitpid(tid as i32, std::ptr::null_mut(), libc::__WALL);
        libc::ptrace(libc::PTRACE_GETREGSET, tid, kind, &raw mut room);
        libc::ptrace(libc::PTRACE_DETACH, tid, 0usize, 0usize);
    }
    words
}
