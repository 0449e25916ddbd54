//! The DAC's process: it loads the library and makes the calls that sonde sends, knowing nothing
//! of what they mean. Whatever goes wrong here ends only this process.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::{mem, ptr};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};

use super::sandbox;
use super::target::{LINK, Link, data_target, with_link};
use super::wire::{self, Argument, Call, MOST_ARGUMENTS, Wire, guid};
use crate::dump::Pages;

const CLR_DATA_PROCESS: [u8; 16] = guid(0x5c552ab6_fc09_4cb3_8e36_22fa03c798b7);

thread_local! {
    static VISITS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Serves the socket on standard input until it closes.
pub fn serve() -> io::Result<()> {
    let mut wire = Wire::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let library = wire.bytes(wire::LONGEST)?;
    LINK.set(Some(Link {
        runtime_base: wire.word()?,
        pages: Pages::default(),
        wire,
    }));
    let (process, problem) = match load(library) {
        Ok(process) => (process, String::new()),
        Err(error) => (0, format!("{error:#}")),
    };
    with_link(|link| {
        link.wire.put(&[wire::RETURN, process])?;
        link.wire.put_bytes(problem.as_bytes())
    })?;
    loop {
        let batch: Vec<_> =
            with_link(|Link { wire, .. }| (0..wire.word()?).map(|_| wire.call()).collect())?;
        batch.into_iter().try_for_each(perform)?;
    }
}

/// Returns the library's `IXCLRDataProcess`.
fn load(library: Vec<u8>) -> Result<u64> {
    // A copy, because the user that we become may have no way to the file.
    let mut copy = File::from(memfd_create("dac", MemfdFlags::CLOEXEC)?);
    copy.write_all(&library)?;
    drop(library);
    let path = CString::new(format!("/proc/self/fd/{}", copy.as_raw_fd()))?;
    sandbox::enter().context("cannot confine its process")?;
    // SAFETY: nothing that the library does can be trusted, which is why this process exists. The
    // functions have the signatures that the runtime's clrdata.idl and PAL give them.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        if handle.is_null() {
            let reason = libc::dlerror().as_ref().map(|text| CStr::from_ptr(text));
            let reason = reason.unwrap_or_default().to_string_lossy();
            bail!("{}", reason.replace(&format!("{}: ", path.to_str()?), ""));
        }
        let start: Option<unsafe extern "C" fn(*mut c_void, u32, *mut c_void) -> i32> =
            mem::transmute(libc::dlsym(handle, c"DllMain".as_ptr()));
        let create: Option<unsafe extern "C" fn(&[u8; 16], *const c_void, &mut u64) -> u32> =
            mem::transmute(libc::dlsym(handle, c"CLRDataCreateInstance".as_ptr()));
        let (start, create) = start.zip(create).context("it is some other library")?;
        ensure!(start(handle, 1, ptr::null_mut()) != 0, "it did not start");
        let mut process = 0;
        let status = create(
            &CLR_DATA_PROCESS,
            ptr::from_ref(data_target()).cast(),
            &mut process,
        );
        ensure!(
            status == 0,
            "it does not recognise the dump's runtime (error {status:#x})"
        );
        Ok(process)
    }
}

extern "C" fn visit(first: u64, second: u64) {
    VISITS.with_borrow_mut(|all| all.extend([first, second].map(u64::to_le_bytes).as_flattened()));
}

fn perform(mut call: Call) -> io::Result<()> {
    /// A method ignores the arguments that it does not have.
    type Method = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
    let mut words = [0; MOST_ARGUMENTS];
    let mut buffers = Vec::new();
    for (word, argument) in words.iter_mut().zip(&mut call.arguments) {
        *word = match argument {
            Argument::Word(word) => *word,
            Argument::In(bytes) => bytes.as_mut_ptr() as u64,
            Argument::Out(size) => {
                // With room for a structure that a later runtime has made longer.
                let mut buffer = vec![0; *size + 256];
                let address = buffer.as_mut_ptr() as u64;
                buffers.push((buffer, *size));
                address
            }
            Argument::Visitor => visit as *const () as u64,
        };
    }
    let [a, b, c, d, e, f, g] = words;
    // SAFETY: sonde names an interface that the library gave out, and one of its methods.
    let status = unsafe {
        let methods = *(call.interface as *const *const Method);
        (*methods.add(call.slot as usize))(call.interface, a, b, c, d, e, f, g)
    };
    with_link(|Link { wire, .. }| {
        wire.put(&[wire::RETURN, status.into()])?;
        for (buffer, size) in &buffers {
            // Most of a buffer for a name is never written.
            let used = buffer[..*size].iter().rposition(|&byte| byte != 0);
            wire.put_bytes(&buffer[..used.map_or(0, |last| last + 1)])?;
        }
        wire.put_bytes(&VISITS.take())
    })
}
