//! All that this crate knows about the processor.

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod this;
pub mod transfer;

pub use this::*;

/// A function's bytes, and their address as linked.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub bytes: &'a [u8],
    pub address: u64,
}

impl Code<'_> {
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.bytes.len() as u64
    }
}

/// What a calling convention asks about a parameter's type. Each asks only some of it.
#[allow(dead_code)]
pub struct Shape {
    pub size: u32,
    /// How many of its first two words hold anything but floats.
    pub integer_words: usize,
    /// If it is made of floats of one size, that size.
    pub float_size: Option<u32>,
    /// It is an integer of 128 bits.
    pub is_wide: bool,
}

/// How a parameter is passed, if there are registers left for it. Each convention has only some ways.
#[allow(dead_code)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    Registers {
        integers: usize,
        floats: usize,
    },
    /// In two general registers, of which the first is even.
    AlignedPair,
    /// As the address of a copy.
    Reference,
    Stack,
}

/// What the operand of a USDT argument needs to know about its probe.
pub struct Site<'a> {
    /// As linked. Only x86-64 has operands that are relative to it.
    #[allow(dead_code)]
    pub address: u64,
    pub symbol: &'a dyn Fn(&str) -> Option<u64>,
}

impl Site<'_> {
    /// A sum of numbers and symbols, and whether it has a symbol.
    fn evaluate(&self, expression: &str) -> Option<(u64, bool)> {
        let (mut sum, mut has_symbol) = (0u64, false);
        for term in expression
            .replace('-', "+-")
            .split('+')
            .map(str::trim)
            .filter(|term| !term.is_empty())
        {
            let magnitude = term.trim_start_matches('-');
            let value = crate::name::number(magnitude).or_else(|| {
                has_symbol = true;
                (self.symbol)(magnitude)
            })?;
            sum = sum.wrapping_add(if magnitude == term {
                value
            } else {
                value.wrapping_neg()
            });
        }
        Some((sum, has_symbol))
    }
}
