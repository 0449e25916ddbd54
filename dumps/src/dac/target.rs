//! The COM objects through which the DAC reads the dump. They ask sonde for everything, so this
//! process needs no file.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::{io, slice};

use super::wire::{self, Wire, guid};
use crate::dump::{PAGE, Pages};

const OK: u32 = 0;
const NOT_IMPLEMENTED: u32 = 0x8000_4001;
const NO_INTERFACE: u32 = 0x8000_4002;
const FAILED: u32 = 0x8000_4005;

pub struct Link {
    pub wire: Wire,
    pub pages: Pages,
    pub runtime_base: u64,
}

thread_local! {
    pub static LINK: RefCell<Option<Link>> = const { RefCell::new(None) };
}

pub fn with_link<T>(work: impl FnOnce(&mut Link) -> io::Result<T>) -> io::Result<T> {
    LINK.with_borrow_mut(|link| work(link.as_mut().ok_or(io::ErrorKind::NotConnected)?))
}

fn ask(wire: &mut Wire, question: &[u64]) -> io::Result<Vec<u8>> {
    wire.put(question)?;
    wire.bytes(wire::LONGEST)
}

type Method = *const ();
/// A COM object is a pointer to its table of methods. Ours have no state of their own.
type Object = &'static &'static Method;

macro_rules! object {
    ($($method:expr),*) => {
        const { &&[query as Method, count as _, count as _, $($method as Method),*][0] }
    };
}

/// `ICLRDataTarget`.
pub fn data_target() -> Object {
    object![
        machine,
        pointer_size,
        image_base,
        read,
        refuse,
        refuse,
        refuse,
        refuse,
        registers,
        refuse,
        refuse
    ]
}

unsafe extern "C" fn query(_: usize, id: &[u8; 16], found: &mut Option<Object>) -> u32 {
    const UNKNOWN: [u8; 16] = guid(0x00000000_0000_0000_c000_000000000046);
    const DATA_TARGET: [u8; 16] = guid(0x3e11ccee_d08b_43e5_af01_32717a64da03);
    const METADATA_LOCATOR: [u8; 16] = guid(0xaa8fa804_bc05_4642_b2c5_c353ed22fc63);
    const RUNTIME_LOCATOR: [u8; 16] = guid(0xb760bf44_9377_4597_8be7_58083bdc5146);
    *found = match *id {
        UNKNOWN | DATA_TARGET => Some(data_target()),
        METADATA_LOCATOR => Some(object![metadata]),
        RUNTIME_LOCATOR => Some(object![runtime_base]),
        _ => None,
    };
    if found.is_some() { OK } else { NO_INTERFACE }
}

extern "C" fn count() -> u32 {
    1
}

extern "C" fn refuse() -> u32 {
    NOT_IMPLEMENTED
}

extern "C" fn machine(_: usize, kind: &mut u32) -> u32 {
    *kind = 0x8664;
    OK
}

extern "C" fn pointer_size(_: usize, size: &mut u32) -> u32 {
    *size = 8;
    OK
}

extern "C" fn runtime_base(_: usize, base: &mut u64) -> u32 {
    *base = with_link(|link| Ok(link.runtime_base)).unwrap_or(0);
    OK
}

/// The DAC asks for no image but the runtime's.
extern "C" fn image_base(this: usize, _name: usize, base: &mut u64) -> u32 {
    runtime_base(this, base)
}

/// Lets `fill` write to the DAC's buffer, and tells the DAC how much it wrote.
unsafe fn deliver(
    (buffer, size): (*mut u8, u32),
    written: Option<&mut u32>,
    fill: impl FnOnce(&mut Link, &mut [u8]) -> io::Result<usize>,
) -> u32 {
    let length = if buffer.is_null() {
        0
    } else {
        // SAFETY: the DAC passes a buffer of that size, and waits for us.
        let buffer = unsafe { slice::from_raw_parts_mut(buffer, size as usize) };
        with_link(|link| fill(link, buffer)).unwrap_or(0)
    };
    if let Some(written) = written {
        *written = length as u32;
    }
    if length > 0 || size == 0 { OK } else { FAILED }
}

fn answer_into(link: &mut Link, question: &[u64], buffer: &mut [u8]) -> io::Result<usize> {
    let answer = ask(&mut link.wire, question)?;
    let length = answer.len().min(buffer.len());
    buffer[..length].copy_from_slice(&answer[..length]);
    Ok(length)
}

unsafe extern "C" fn read(
    _: usize,
    address: u64,
    buffer: *mut u8,
    size: u32,
    written: Option<&mut u32>,
) -> u32 {
    let fill = |Link { wire, pages, .. }: &mut Link, buffer: &mut [u8]| {
        Ok(pages.read(address, buffer, |address, page| {
            let answer = ask(wire, &[wire::PAGE, address]).unwrap_or_default();
            (answer.len() == PAGE)
                .then(|| page.copy_from_slice(&answer))
                .is_some()
        }))
    };
    // SAFETY: these are the DAC's own arguments.
    unsafe { deliver((buffer, size), written, fill) }
}

unsafe extern "C" fn registers(_: usize, thread: u32, _: u32, size: u32, buffer: *mut u8) -> u32 {
    let question = [wire::REGISTERS, thread.into()];
    // SAFETY: these are the DAC's own arguments.
    unsafe {
        deliver((buffer, size), None, |link, into| {
            answer_into(link, &question, into)
        })
    }
}

#[rustfmt::skip]
unsafe extern "C" fn metadata(
    _: usize, _path: usize, time: u32, image_size: u32, _mvid: usize, rva: u32, _flags: u32,
    size: u32, buffer: *mut u8, written: Option<&mut u32>,
) -> u32 {
    let question = [wire::METADATA, time.into(), image_size.into(), rva.into(), size.into()];
    // SAFETY: these are the DAC's own arguments.
    unsafe { deliver((buffer, size), written, |link, into| answer_into(link, &question, into)) }
}
