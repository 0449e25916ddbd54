//! What the DAC's process gives up before it loads the library: root, its capabilities, and every
//! system call that could write a file, reach the network, start a program or touch a process.

#![allow(unsafe_code)]

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use rustix::process::{self, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

const NOBODY: u32 = 65534;
const MOST_MEMORY: u64 = 4 << 30;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

#[rustfmt::skip]
const HARMLESS: &[c_long] = {
    use libc::*;
    &[
        SYS_read, SYS_write, SYS_recvfrom, SYS_sendto, SYS_pread64, SYS_lseek, SYS_close,
        SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_readlinkat, SYS_pipe2,
        SYS_mmap, SYS_mprotect, SYS_munmap, SYS_mremap, SYS_madvise, SYS_brk, SYS_mlock,
        SYS_membarrier, SYS_futex, SYS_sched_yield, SYS_sched_getaffinity, SYS_clock_gettime,
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack,
        SYS_getpid, SYS_gettid, SYS_getsid, SYS_getuid, SYS_geteuid, SYS_getrandom,
        SYS_uname, SYS_sysinfo, SYS_exit, SYS_exit_group,
    ]
};

/// The process must have one thread.
pub fn enter() -> io::Result<()> {
    // Ctrl-C is for the command, and the terminal is not the library's to use.
    process::setsid()?;
    let nothing = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    process::setrlimit(Resource::Core, nothing)?;
    // A cycle in a damaged dump can have the DAC allocate without end.
    let inherited = process::getrlimit(Resource::Data).current;
    let most = Some(inherited.map_or(MOST_MEMORY, |it| it.min(MOST_MEMORY)));
    process::setrlimit(
        Resource::Data,
        Rlimit {
            current: most,
            maximum: most,
        },
    )?;
    if process::getuid().is_root() || process::geteuid().is_root() {
        leave_root()?;
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, none)?;
    thread::set_no_new_privs(true)?;
    // After the change of user, which clears it.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    filter_syscalls()
}

fn leave_root() -> io::Result<()> {
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    let _ = thread::set_thread_groups(&[]);
    let _ = thread::set_thread_res_gid(group, group, group);
    match thread::set_thread_res_uid(user, user, user) {
        // A container's root may be unable to become anyone else. Without capabilities and behind
        // the filter, it is left with the right to read that container's files.
        Ok(()) | Err(rustix::io::Errno::PERM | rustix::io::Errno::INVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn filter_syscalls() -> io::Result<()> {
    let step = |code: u32, k: u32, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let unless = |value, skip| step(BPF_JMP | BPF_JEQ, value, 0, skip);
    let allow = step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    let refuse = step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0);

    let mut program = vec![load(4), step(BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0), refuse];
    program.push(load(0));
    for &number in HARMLESS {
        program.extend([unless(number as u32, 1), allow]);
    }
    // These pass if an argument has none of the bits: opening to read, and our own limits.
    let writing = (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u32;
    for (number, argument, bits) in [(libc::SYS_openat, 2, writing), (libc::SYS_prlimit64, 0, !0)] {
        let test = step(BPF_JMP | BPF_JSET, bits, 1, 0);
        program.extend([unless(number as u32, 4), load(16 + 8 * argument), test]);
        program.extend([allow, refuse]);
    }
    program.push(refuse);

    let description = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which outlives the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const description) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
