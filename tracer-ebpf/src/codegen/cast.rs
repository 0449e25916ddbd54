//! Loads from kernel memory with no helper call.
//!
//! From Linux 6.2, `bpf_rdonly_cast` makes any number a pointer that may be read, and compiles to
//! nothing. A load that faults gives 0 without a word, so a 0 has to be checked in another way.

use std::sync::OnceLock;

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::types::Int;

use crate::asm::{Alu, Builder, Control, Linkage, Operand, Var};
use crate::load::Loaded;
use crate::object::{Kfunc, ProgramKind};
use crate::{features, kernel_types};

#[derive(Debug, Clone, Copy)]
pub struct Cast {
    kfunc: Kfunc,
    /// A struct that starts with a 64-bit number, or 0 for plain memory.
    target: u32,
}

impl Cast {
    /// The first call reads the kernel's types and tries a program, since it also takes the JIT.
    pub fn available() -> Option<Self> {
        static CAST: OnceLock<Option<Cast>> = OnceLock::new();
        *CAST.get_or_init(|| {
            let target = match features::release() {
                release if release < (6, 2) => return None,
                release if release < (6, 17) => kernel_types::struct_id("timespec64")?,
                _ => 0,
            };
            let kfunc = kernel_types::kfunc("bpf_rdonly_cast")?;
            Some(Self { kfunc, target }).filter(|cast| cast.is_accepted())
        })
    }

    fn is_accepted(self) -> bool {
        let mut b = Builder::default();
        b.object.license = "GPL".into();
        let trial = b.function("trial", Linkage::Global, |b, []| {
            let value = self.load(b, 0, Int::U64);
            b.ret(value);
        });
        let kind = ProgramKind::new(sys::BPF_PROG_TYPE_RAW_TRACEPOINT);
        Loaded::new(b.object, None).is_ok_and(|loaded| loaded.accepts(trial, kind))
    }

    /// The integer at `address`, or 0 if that is not readable kernel memory.
    pub fn load(self, b: &mut Builder, address: impl Into<Operand>, int: Int) -> Var {
        let pointer = b.call_kfunc(self.kfunc, (address, self.target));
        b.load(pointer.at(0), int)
    }

    /// The size of the aligned blocks that [`Self::any_bits`] looks at.
    pub fn block_size(self) -> u32 {
        if self.target == 0 { 64 } else { 16 }
    }

    /// Not 0 if any byte of the block at `address` is, which proves that all of it is readable.
    pub fn any_bits(self, b: &mut Builder, address: Var) -> Var {
        let pointer = b.call_kfunc(self.kfunc, (address, self.target));
        let bits = b.load_word(pointer.at(0));
        for offset in (8..self.block_size()).step_by(8) {
            let word = b.load_word(pointer.at(offset));
            b.update(bits, Alu::Or, word);
        }
        bits
    }
}
