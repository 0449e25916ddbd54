//! Has the kernel name its own addresses, and find its own symbols, one at a time.
//!
//! That takes microseconds, where reading `/proc/kallsyms` takes tens of milliseconds.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;

use libbpf_rs::libbpf_sys as sys;

use crate::asm::{Builder, Control, Helper, Linkage};
use crate::features::Feature;
use crate::load::{self, Loaded};
use crate::object::{Global, ProgramKind};

/// Room for the longest symbol, with its offset, size and module.
const LONGEST: u32 = 1024;

/// The address of a symbol, or `Some(None)` if there is none. `None` if the kernel will not say.
pub fn kernel_address(name: &str) -> Option<Option<u64>> {
    Feature::LookUpSymbol.is_present().then_some(())?;
    let mut b = Builder::default();
    b.object.license = "GPL".into();
    let (address, text) = (b.object.global(8), b.object.constant(name.as_bytes()));
    let entry = b.function("kernel_address", Linkage::Global, |b, []| {
        let arguments = (text, name.len() + 1, 0, address.place());
        let error = b.call(Helper::LookUpSymbol, arguments);
        b.ret(error);
    });
    let loaded = Loaded::new(b.finish().ok()?, None).ok()?;
    let kind = ProgramKind {
        flags: sys::BPF_F_SLEEPABLE,
        ..ProgramKind::new(sys::BPF_PROG_TYPE_SYSCALL)
    };
    let program = loaded.program(entry, kind).ok()?;
    match (load::run_program(program.as_fd(), 0).ok()? as i32).wrapping_neg() {
        0 => Some(Some(loaded.words(address)[0].load(Ordering::Relaxed))),
        libc::ENOENT => Some(None),
        _ => None,
    }
}

pub struct KernelNames {
    loaded: Loaded,
    program: OwnedFd,
    text: Global,
}

impl KernelNames {
    /// `None` if the kernel is too old for it, or refuses.
    pub fn new() -> Option<Self> {
        if !Feature::Format.is_present() {
            return None;
        }
        let mut b = Builder::default();
        b.object.license = "GPL".into();
        let (text, format) = (b.object.global(LONGEST), b.object.constant(b"%pS"));
        let entry = b.function("kernel_name", Linkage::Global, |b, [context]| {
            let (address, arguments) = (b.load_word(context.at(0)), b.stack(8));
            b.store_word(arguments, address);
            b.call(
                Helper::Format,
                (text.place(), LONGEST, format, arguments, 8),
            );
            b.ret(0);
        });
        let loaded = Loaded::new(b.finish().ok()?, None).ok()?;
        let kind = ProgramKind::new(sys::BPF_PROG_TYPE_RAW_TRACEPOINT);
        let program = loaded.program(entry, kind).ok()?;
        Some(Self {
            loaded,
            program,
            text,
        })
    }

    /// As the kernel's log would show it: `name+0x10/0x40 [module]`, or just the number.
    pub fn describe(&mut self, address: u64) -> Option<String> {
        let words = self.loaded.words(self.text);
        words[0].store(0, Ordering::Relaxed);
        load::run_program(self.program.as_fd(), address).ok()?;
        let bytes = words
            .iter()
            .flat_map(|word| word.load(Ordering::Relaxed).to_ne_bytes());
        let text: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        String::from_utf8(text).ok().filter(|text| !text.is_empty())
    }
}
