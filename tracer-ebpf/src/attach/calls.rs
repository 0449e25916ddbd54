//! The system calls that attach programs. Each result is a descriptor that detaches when closed.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io::{Error, Result};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::ptr;

use libbpf_rs::libbpf_sys as sys;
use rustix::io_uring::{IoringRegisterOp, io_uring_params, io_uring_register, io_uring_setup};

use crate::object::{ProgramKind, opcode};

/// Calls return a negative number and set `errno` when they fail.
fn check(result: i32) -> Result<i32> {
    if result < 0 {
        Err(Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// # Safety
/// `result` must be negative, or a descriptor that nothing else owns.
unsafe fn owned(result: i32) -> Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

/// `name` is the symbol or the file of a probe. -1 stands for every thread or every CPU.
pub fn perf_event(
    mut attributes: sys::perf_event_attr,
    name: Option<&CStr>,
    thread: i32,
    cpu: i32,
) -> Result<OwnedFd> {
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    attributes.size = size_of_val(&attributes) as u32;
    if let Some(name) = name {
        attributes.__bindgen_anon_3.config1 = name.as_ptr() as u64;
    }
    let attributes = &raw mut attributes;
    // SAFETY: the attributes, and the name in them, outlive the call.
    unsafe {
        owned(libc::syscall(
            libc::SYS_perf_event_open,
            attributes,
            thread,
            cpu,
            -1,
            CLOSE_ON_EXEC,
        ) as i32)
    }
}

pub fn set_perf_program(event: BorrowedFd<'_>, program: BorrowedFd<'_>) -> Result<()> {
    const SET_BPF: libc::Ioctl = libc::_IOW::<u32>(b'$' as u32, 8);
    // SAFETY: this request takes a descriptor by value.
    check(unsafe { libc::ioctl(event.as_raw_fd(), SET_BPF, program.as_raw_fd()) }).map(drop)
}

/// Without a name, attaches to the function that the program was loaded for.
pub fn raw_tracepoint(name: Option<&CStr>, program: BorrowedFd<'_>) -> Result<OwnedFd> {
    let name = name.map_or(ptr::null(), CStr::as_ptr);
    // SAFETY: the name is null or terminated.
    unsafe { owned(sys::bpf_raw_tracepoint_open(name, program.as_raw_fd())) }
}

/// What a link is to.
#[rustfmt::skip]
pub enum LinkTo<'a> {
    PerfEvent { event: BorrowedFd<'a>, cookie: u64 },
    /// Symbols and cookies.
    Kprobes { probes: &'a [(CString, u64)], on_return: bool },
    /// File offsets of instructions and of semaphores, and cookies.
    Uprobes { path: &'a CStr, probes: &'a [[u64; 3]], on_return: bool, process: Option<u32> },
    Iterator { process: Option<u32> },
}

pub fn link(program: BorrowedFd<'_>, to: LinkTo<'_>) -> Result<OwnedFd> {
    let mut options = sys::bpf_link_create_opts {
        sz: size_of::<sys::bpf_link_create_opts>(),
        ..Default::default()
    };
    let create = |target, attach_type, options: &sys::bpf_link_create_opts| {
        // SAFETY: each caller below keeps alive what the options point to.
        unsafe {
            owned(sys::bpf_link_create(
                program.as_raw_fd(),
                target,
                attach_type,
                options,
            ))
        }
    };
    let details = &mut options.__bindgen_anon_1;
    match to {
        LinkTo::PerfEvent { event, cookie } => {
            details.perf_event.bpf_cookie = cookie;
            create(event.as_raw_fd(), sys::BPF_PERF_EVENT, &options)
        }
        LinkTo::Kprobes { probes, on_return } => {
            let (mut symbols, cookies): (Vec<_>, Vec<u64>) = probes
                .iter()
                .map(|(symbol, cookie)| (symbol.as_ptr(), *cookie))
                .unzip();
            details.kprobe_multi.flags = if on_return {
                sys::BPF_F_KPROBE_MULTI_RETURN
            } else {
                0
            };
            details.kprobe_multi.cnt = probes.len() as u32;
            details.kprobe_multi.syms = symbols.as_mut_ptr();
            details.kprobe_multi.cookies = cookies.as_ptr();
            create(0, sys::BPF_TRACE_KPROBE_MULTI, &options)
        }
        LinkTo::Uprobes {
            path,
            probes,
            on_return,
            process,
        } => {
            let columns =
                [0, 1, 2].map(|column| Vec::from_iter(probes.iter().map(|row| row[column])));
            details.uprobe_multi.flags = if on_return {
                sys::BPF_F_UPROBE_MULTI_RETURN
            } else {
                0
            };
            details.uprobe_multi.cnt = probes.len() as u32;
            details.uprobe_multi.path = path.as_ptr();
            details.uprobe_multi.offsets = columns[0].as_ptr();
            details.uprobe_multi.ref_ctr_offsets = columns[1].as_ptr();
            details.uprobe_multi.cookies = columns[2].as_ptr();
            details.uprobe_multi.pid = process.unwrap_or(0);
            create(0, sys::BPF_TRACE_UPROBE_MULTI, &options)
        }
        LinkTo::Iterator { process } => {
            let mut scope = sys::bpf_iter_link_info::default();
            if let Some(process) = process {
                scope.task.pid = process;
                options.iter_info = &raw mut scope;
                options.iter_info_len = size_of::<sys::bpf_iter_link_info>() as u32;
            }
            create(0, sys::BPF_TRACE_ITER, &options)
        }
    }
}

/// A file that runs an iterator as it is read.
pub fn open_iterator(link: BorrowedFd<'_>) -> Result<OwnedFd> {
    // SAFETY: the call returns a new descriptor.
    unsafe { owned(sys::bpf_iter_create(link.as_raw_fd())) }
}

pub fn pin(link: BorrowedFd<'_>, path: &Path) -> Result<()> {
    let path = c_path(path)?;
    // SAFETY: the path is terminated.
    check(unsafe { sys::bpf_obj_pin(link.as_raw_fd(), path.as_ptr()) }).map(drop)
}

/// Runs a raw tracepoint's program once, in this thread.
pub fn run_once(program: BorrowedFd<'_>) -> Result<()> {
    let mut options = sys::bpf_test_run_opts {
        sz: size_of::<sys::bpf_test_run_opts>(),
        ..Default::default()
    };
    // SAFETY: the options hold no pointers.
    check(unsafe { sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) }).map(drop)
}

pub fn program_by_id(id: u32) -> Result<OwnedFd> {
    // SAFETY: the call returns a new descriptor.
    unsafe { owned(sys::bpf_prog_get_fd_by_id(id)) }
}

pub fn module_btf(module: &str) -> Result<OwnedFd> {
    let mut id = 0;
    loop {
        // SAFETY: `id` can be written.
        check(unsafe { sys::bpf_btf_get_next_id(id, &mut id) })?;
        // SAFETY: the call returns a new descriptor.
        let Ok(btf) = (unsafe { owned(sys::bpf_btf_get_fd_by_id(id)) }) else {
            continue;
        };
        let mut name = [0u8; 64];
        let mut about = sys::bpf_btf_info {
            name: name.as_mut_ptr() as u64,
            name_len: name.len() as u32,
            ..Default::default()
        };
        let mut size = size_of_val(&about) as u32;
        // SAFETY: the sizes given are those of `about` and `name`.
        unsafe { sys::bpf_btf_get_info_by_fd(btf.as_raw_fd(), &mut about, &mut size) };
        if about.kernel_btf != 0 && name.split(|byte| *byte == 0).next() == Some(module.as_bytes())
        {
            return Ok(btf);
        }
    }
}

/// How often the kernel did not run a program because it, or another, was running on that CPU.
pub fn program_misses(program: BorrowedFd<'_>) -> u64 {
    let mut about = sys::bpf_prog_info::default();
    let mut size = size_of_val(&about) as u32;
    // SAFETY: the size is that of `about`, whose pointers are null.
    unsafe { sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut about, &mut size) };
    about.recursion_misses
}

/// How often a link's kprobes did not fire. Kernels before 6.7 do not say.
pub fn kprobe_misses(link: BorrowedFd<'_>) -> u64 {
    let mut about = sys::bpf_link_info::default();
    let mut size = size_of_val(&about) as u32;
    // SAFETY: the size is that of `about`, whose pointers are null. Its unions hold only numbers.
    unsafe {
        sys::bpf_link_get_info_by_fd(link.as_raw_fd(), &mut about, &mut size);
        match about.type_ {
            sys::BPF_LINK_TYPE_KPROBE_MULTI => about.__bindgen_anon_1.kprobe_multi.missed,
            sys::BPF_LINK_TYPE_PERF_EVENT => {
                about
                    .__bindgen_anon_1
                    .perf_event
                    .__bindgen_anon_1
                    .kprobe
                    .missed
            }
            _ => 0,
        }
    }
}

/// An idle io_uring that has a reference to each of `files`.
pub fn ring_holding(files: &[OwnedFd]) -> Result<OwnedFd> {
    // SAFETY: the parameters name no descriptor, and an `OwnedFd` is laid out as an `int`.
    unsafe {
        let ring = io_uring_setup(1, &mut io_uring_params::default())?;
        io_uring_register(
            &ring,
            IoringRegisterOp::RegisterFiles,
            files.as_ptr().cast(),
            files.len() as u32,
        )?;
        Ok(ring)
    }
}

pub fn has_seccomp_filter() -> bool {
    // SAFETY: this request takes no arguments.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) > 0 }
}

/// Loads a program that only returns.
pub fn load_empty(kind: ProgramKind<'_>) -> Result<OwnedFd> {
    let code = [opcode::ALU | opcode::MOVE, opcode::EXIT].map(|code| sys::bpf_insn {
        code,
        ..Default::default()
    });
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>(),
        expected_attach_type: kind.attach_type,
        attach_btf_id: kind.attach_btf_id,
        attach_btf_obj_fd: kind.attach_to.map_or(0, |owner| owner.as_raw_fd() as u32),
        ..Default::default()
    };
    // SAFETY: the licence is terminated, and the count is that of `code`.
    unsafe {
        owned(sys::bpf_prog_load(
            kind.program_type,
            ptr::null(),
            c"GPL".as_ptr(),
            code.as_ptr(),
            2,
            &mut options,
        ))
    }
}
