//! The system calls behind ptrace.

#![allow(unsafe_code)]

use std::{io, mem};

use libc::{c_int, c_uint};
use sonde_stacks::unwind::{ProcessMemory, Registers};

use crate::arch;
use crate::script::Syscall;
use crate::stack::Position;

/// Why `wait` reported a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It has exited, with this status.
    Gone(i32),
    Syscall,
    /// It is about to be given this signal.
    Signal(i32),
    /// It was interrupted, is new, or has been continued.
    Interrupted,
    /// Its process has been stopped, as by Ctrl-Z.
    Suspended,
    Executed,
    Forked,
}

impl Stop {
    /// The signal to pass on when the stop ends, or 0.
    pub fn signal(self) -> i32 {
        match self {
            Self::Signal(signal) => signal,
            _ => 0,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Boundary {
    Entry(Syscall),
    Exit(i64),
}

/// The kernel's `struct user_regs_struct`.
#[derive(Debug, Clone, Copy)]
pub struct SavedRegisters([u64; arch::REGISTER_WORDS]);

impl SavedRegisters {
    pub fn position(&self, pid: u32, tracee: Tracee) -> Position<'static> {
        const NT_ARM_TLS: c_int = 0x401;
        let apart = || tracee.register_set(NT_ARM_TLS).map(|[word]| word);
        Position {
            thread_pointer: arch::THREAD_POINTER.map(|at| self.0[at]).or_else(apart),
            ..Position::now(pid, tracee.0, Registers::from_kernel(&self.0))
        }
    }

    /// The 64-bit call that the thread is returning from, and its result.
    pub fn call(&self) -> Option<(Syscall, i64)> {
        arch::interrupted_call(&self.0).map(|call| (call, self.0[arch::RESULT] as i64))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tracee(pub u32);

impl Tracee {
    /// For requests that take no pointer into our memory.
    fn ask(self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: each caller's request takes `address` and `data` as numbers.
        match unsafe { libc::ptrace(request, self.0, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// For requests that fill in at most `N` words. `None` if the thread has been killed.
    fn fetch<const N: usize>(self, request: c_uint) -> Option<[u64; N]> {
        let mut words = [0; N];
        // SAFETY: each caller gives `N` by its request, and any bits are valid words.
        let result = unsafe { libc::ptrace(request, self.0, 8 * N, words.as_mut_ptr()) };
        (result != -1).then_some(words)
    }

    /// Attaches. The thread runs on.
    pub fn seize(self, options: c_int) -> io::Result<()> {
        self.ask(libc::PTRACE_SEIZE, 0, options as usize)
    }

    /// It fails only for a thread that is dying, which `wait` will report.
    pub fn interrupt(self) {
        let _ = self.ask(libc::PTRACE_INTERRUPT, 0, 0);
    }

    /// Lets it run, with no more stops at calls.
    pub fn run_on(self) {
        let _ = self.ask(libc::PTRACE_CONT, 0, 0);
    }

    /// Lets it run to the next start or end of a call. A `signal` of 0 is none.
    pub fn resume(self, signal: i32) {
        let _ = self.ask(libc::PTRACE_SYSCALL, 0, signal as usize);
    }

    /// Leaves it suspended, until SIGCONT.
    pub fn listen(self) {
        let _ = self.ask(libc::PTRACE_LISTEN, 0, 0);
    }

    /// Returns whether it was still stopped.
    pub fn detach(self, signal: i32) -> bool {
        self.ask(libc::PTRACE_DETACH, 0, signal as usize).is_ok()
    }

    pub fn registers(self) -> Option<SavedRegisters> {
        // x86-64's own request gives a 32-bit thread's registers in the 64-bit layout too.
        let words = match arch::GET_REGISTERS {
            Some(request) => self.fetch(request),
            None => self.register_set(libc::NT_PRSTATUS),
        };
        words.map(SavedRegisters)
    }

    /// `None` also for a 32-bit thread, whose sets are shorter.
    fn register_set<const N: usize>(self, set: c_int) -> Option<[u64; N]> {
        let mut words = [0; N];
        let mut room = libc::iovec {
            iov_base: words.as_mut_ptr().cast(),
            iov_len: 8 * N,
        };
        // SAFETY: the kernel writes only `room` and what it describes, and any bits are valid words.
        let result =
            unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.0, set as usize, &raw mut room) };
        (result != -1 && room.iov_len == 8 * N).then_some(words)
    }

    pub fn set_result(self, result: i64) {
        let offset = 8 * arch::RESULT;
        let _ = self.ask(libc::PTRACE_POKEUSER, offset, result as usize);
    }

    /// A `siginfo_t`.
    pub fn signal_details(self) -> Vec<u8> {
        let words = self.fetch::<16>(libc::PTRACE_GETSIGINFO).into_iter();
        words.flatten().flat_map(u64::to_ne_bytes).collect()
    }

    /// After an exec, the id that the thread had before it.
    pub fn former_id(self) -> Option<u32> {
        self.fetch(libc::PTRACE_GETEVENTMSG).map(|[id]| id as u32)
    }

    pub fn boundary(self) -> Option<Boundary> {
        let [kind, _, sp, value, arguments @ ..] =
            self.fetch::<10>(libc::PTRACE_GET_SYSCALL_INFO)?;
        let mut call = Syscall {
            number: value as i64,
            is_32_bit: kind >> 32 != arch::AUDIT_ARCH,
            arguments,
        };
        // It has no argument, and is shown with the signal mask that it restores.
        if call.number == libc::SYS_rt_sigreturn && !call.is_32_bit {
            call.arguments[0] = sp.wrapping_add(arch::SAVED_MASK);
        }
        match kind as u8 {
            libc::PTRACE_SYSCALL_INFO_ENTRY => Some(Boundary::Entry(call)),
            libc::PTRACE_SYSCALL_INFO_EXIT => Some(Boundary::Exit(value as i64)),
            _ => None,
        }
    }

    /// The stop that this thread is in now, if any.
    pub fn poll(self) -> Option<Stop> {
        let found = wait(libc::P_PID, self.0, libc::WNOWAIT | libc::WNOHANG);
        found.ok()?.map(|(_, stop)| stop)
    }

    /// Lets a thread that is [`Stop::Gone`] go to its parent.
    pub fn release(self) {
        let _ = wait(libc::P_PID, self.0, libc::WNOHANG);
    }
}

/// Waits for a tracee of this thread to stop. `None` if a signal came first, and ECHILD if there
/// are no tracees. The same stop is reported until it is ended.
pub fn next_stop() -> io::Result<Option<(Tracee, Stop)>> {
    match wait(libc::P_ALL, 0, libc::WNOWAIT) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
        outcome => outcome,
    }
}

fn wait(kind: libc::idtype_t, id: u32, flags: c_int) -> io::Result<Option<(Tracee, Stop)>> {
    let flags = flags | libc::WEXITED | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    let (tid, code, status) = unsafe {
        let mut details: libc::siginfo_t = mem::zeroed();
        if libc::waitid(kind, id, &mut details, flags) != 0 {
            return Err(io::Error::last_os_error());
        }
        (details.si_pid(), details.si_code, details.si_status())
    };
    let stop = match (code, status >> 8, status & 0xff) {
        (libc::CLD_EXITED, ..) => Stop::Gone(status << 8),
        (libc::CLD_KILLED, ..) => Stop::Gone(status),
        (libc::CLD_DUMPED, ..) => Stop::Gone(status | 0x80),
        (_, 0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        (_, 0, signal) => Stop::Signal(signal),
        (_, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
        (_, libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        (_, libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        _ => Stop::Forked,
    };
    // An exec can change a thread's id, and the kernel then refuses all requests until the stop has
    // been consumed. It has no signal to lose.
    if stop == Stop::Executed && flags & libc::WNOWAIT != 0 {
        wait(libc::P_PID, tid as u32, libc::WNOHANG)?;
    }
    Ok((tid != 0).then_some((Tracee(tid as u32), stop)))
}

/// Whether the call reaches the kernel, which knows no thread 0.
pub fn can_be_called() -> bool {
    let outcome = Tracee(0).ask(libc::PTRACE_SEIZE, 0, 0);
    outcome.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// Fills the start of `into` from a thread's memory, and gives how many bytes could be read.
pub fn read_memory(tid: u32, address: u64, into: &mut [u8]) -> usize {
    let [local, remote] = [into.as_mut_ptr().cast(), address as _].map(|iov_base| libc::iovec {
        iov_base,
        iov_len: into.len(),
    });
    // SAFETY: the kernel writes only within `into`. The other range is in the other process.
    match unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) } {
        count @ 0.. => count as usize,
        _ if io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT) => 0,
        // A seccomp filter may refuse just that call.
        _ => ProcessMemory::open(tid).map_or(0, |memory| memory.read_some(address, into)),
    }
}
