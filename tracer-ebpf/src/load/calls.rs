//! The `bpf` system calls that loading needs, through libbpf's thin wrappers.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libbpf_rs::libbpf_sys as sys;

use crate::object::{CodeInfo, Insn, MapSpec, ProgramKind, identifier};

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::from_raw_os_error(-result))
    } else {
        Ok(result)
    }
}

fn owned(result: i32) -> io::Result<OwnedFd> {
    // SAFETY: each caller passes what a call that opens a descriptor has just returned.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn raw(fd: Option<BorrowedFd<'_>>) -> u32 {
    fd.map_or(0, |fd| fd.as_raw_fd() as u32)
}

/// libbpf cuts it to the kernel's 15 bytes.
fn kernel_name(name: &str) -> CString {
    CString::new(identifier(name)).unwrap_or_default()
}

/// The BTF that describes a map, and the ids of its key and value in it.
pub type MapTypes<'a> = (BorrowedFd<'a>, u32, u32);

pub fn create_map(
    spec: &MapSpec,
    inner: Option<BorrowedFd<'_>>,
    types: Option<MapTypes<'_>>,
) -> io::Result<OwnedFd> {
    let options = sys::bpf_map_create_opts {
        sz: size_of::<sys::bpf_map_create_opts>(),
        map_flags: spec.flags,
        inner_map_fd: raw(inner),
        btf_fd: raw(types.map(|(btf, ..)| btf)),
        btf_key_type_id: types.map_or(0, |(_, key, _)| key),
        btf_value_type_id: types.map_or(0, |(.., value)| value),
        ..Default::default()
    };
    let (
        name,
        MapSpec {
            kind,
            key_size,
            value_size,
            entries,
            ..
        },
    ) = (kernel_name(&spec.name), spec);
    // SAFETY: the name and the options outlive the call.
    owned(unsafe {
        sys::bpf_map_create(
            *kind,
            name.as_ptr(),
            *key_size,
            *value_size,
            *entries,
            &options,
        )
    })
}

/// Sets the value of a one-entry array for good.
///
/// # Safety
/// `value` must be as long as the map's values.
pub unsafe fn fill_and_freeze(map: BorrowedFd<'_>, value: &[u8]) -> io::Result<()> {
    let (map, key) = (map.as_raw_fd(), 0u32);
    // SAFETY: an array's key is 4 bytes, and the caller vouches for the value.
    checked(unsafe {
        sys::bpf_map_update_elem(map, (&raw const key).cast(), value.as_ptr().cast(), 0)
    })?;
    // SAFETY: it takes only a descriptor.
    checked(unsafe { sys::bpf_map_freeze(map) }).map(drop)
}

pub fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the pointer and the length are those of one slice, and the options may be null.
    owned(unsafe { sys::bpf_btf_load(bytes.as_ptr().cast(), bytes.len(), std::ptr::null_mut()) })
}

pub struct ProgramImage<'a> {
    pub name: &'a str,
    pub license: &'a str,
    pub kind: ProgramKind<'a>,
    pub insns: &'a [Insn],
    pub info: Option<(BorrowedFd<'a>, &'a CodeInfo)>,
}

/// With a `log` that is not empty, the verifier writes to it.
pub fn load_program(image: &ProgramImage<'_>, log: &mut [u8]) -> io::Result<OwnedFd> {
    let kind = image.kind;
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>(),
        expected_attach_type: kind.attach_type,
        prog_flags: kind.flags,
        attach_btf_id: kind.attach_btf_id,
        // The kernel has one field for a module's BTF and for a program.
        attach_btf_obj_fd: raw(kind.attach_to),
        ..Default::default()
    };
    if let Some((btf, info)) = image.info {
        options.prog_btf_fd = raw(Some(btf));
        options.func_info = info.functions.as_ptr().cast();
        options.func_info_cnt = info.functions.len() as u32;
        options.func_info_rec_size = size_of::<sys::bpf_func_info>() as u32;
        options.line_info = info.lines.as_ptr().cast();
        options.line_info_cnt = info.lines.len() as u32;
        options.line_info_rec_size = size_of::<sys::bpf_line_info>() as u32;
    }
    if !log.is_empty() {
        (options.log_level, options.log_size) = (1, log.len() as u32);
        options.log_buf = log.as_mut_ptr().cast();
    }
    let (name, license) = (
        kernel_name(image.name),
        CString::new(image.license).unwrap_or_default(),
    );
    let code: Vec<u64> = image
        .insns
        .iter()
        .map(|insn| u64::from_ne_bytes(insn.to_bytes()))
        .collect();
    // SAFETY: every pointer is to a live value, with its own length, and an instruction is 8 bytes.
    owned(unsafe {
        sys::bpf_prog_load(
            kind.program_type,
            name.as_ptr(),
            license.as_ptr(),
            code.as_ptr().cast(),
            code.len(),
            &mut options,
        )
    })
}

/// Runs a raw tracepoint or syscall program once, in this thread, and returns its result.
pub fn run_program(program: BorrowedFd<'_>, mut argument: u64) -> io::Result<u32> {
    let mut options = sys::bpf_test_run_opts {
        sz: size_of::<sys::bpf_test_run_opts>(),
        // The kernel writes a syscall program's context back.
        ctx_in: (&raw mut argument).cast(),
        ctx_size_in: 8,
        ..Default::default()
    };
    // SAFETY: the options and the argument outlive the call.
    checked(unsafe { sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) })?;
    Ok(options.retval)
}

/// Whether a program of the plainest tracing type can call this helper.
pub fn has_helper(helper: u32) -> bool {
    // SAFETY: it takes only numbers, and null for its options.
    unsafe {
        sys::libbpf_probe_bpf_helper(sys::BPF_PROG_TYPE_RAW_TRACEPOINT, helper, std::ptr::null())
            == 1
    }
}
