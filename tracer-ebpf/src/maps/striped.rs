//! Global memory with a copy for each CPU, so that CPUs do not fight over cache lines.
//!
//! On a large machine several CPUs share a copy. That costs time, but changes no result.

use std::sync::atomic::AtomicU64;

use crate::asm::{Builder, Helper, Place};
use crate::load::Loaded;
use crate::object::{Global, Object};

const CACHE_LINE: u32 = 64;
const MOST_COPIES: u32 = 256;

#[derive(Debug, Clone, Copy)]
pub struct Striped {
    global: Global,
    /// A power of two.
    pub copies: u32,
    pub stride: u32,
}

impl Striped {
    pub fn single(object: &mut Object, bytes: u32) -> Self {
        Self {
            global: object.global(bytes),
            copies: 1,
            stride: bytes,
        }
    }

    /// As many copies as help, within `budget` bytes; always at least one.
    pub fn per_cpu(object: &mut Object, bytes: u32, budget: u32) -> Self {
        let stride = bytes.next_multiple_of(CACHE_LINE);
        let cpus = libbpf_rs::num_possible_cpus().unwrap_or(1) as u32;
        let affordable = 1 << (budget / stride).clamp(1, MOST_COPIES).ilog2();
        let copies = cpus.next_power_of_two().min(affordable);
        Self {
            global: object.global(copies * stride),
            copies,
            stride,
        }
    }

    pub fn size(self) -> u32 {
        self.copies * self.stride
    }

    pub fn first(self) -> Place {
        self.global.place()
    }

    /// The current CPU's copy.
    pub fn here(self, b: &mut Builder) -> Place {
        if self.copies == 1 {
            return self.first();
        }
        let cpu = b.call(Helper::Cpu, ());
        let copy = b.and(cpu, self.copies - 1);
        let offset = b.mul(copy, self.stride);
        b.index(self.first(), offset)
    }

    pub fn each(self, loaded: &Loaded) -> impl Iterator<Item = &[AtomicU64]> {
        loaded.words(self.global).chunks(self.stride as usize / 8)
    }
}
