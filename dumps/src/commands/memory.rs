//! Raw memory. It needs no DAC.

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::{address, number};
use crate::output::{Hex, Output, row};
use crate::session::Context;

const LINE: usize = 16;

/// `WIDTH` is the bytes in a word.
#[derive(Args)]
pub struct Memory<const WIDTH: usize> {
    #[arg(value_parser = address)]
    address: u64,
    /// Stop before this address
    #[arg(value_parser = address)]
    end: Option<u64>,
    /// How many words to show [default: 128 bytes of them]
    #[arg(short, long, value_parser = number, conflicts_with = "end")]
    count: Option<u64>,
}

#[derive(Serialize)]
struct Line {
    address: Hex,
    words: Vec<String>,
    text: String,
}

row!(Line, |it, f| writeln!(
    f,
    "{}: {}  {}",
    it.address,
    it.words.join(" "),
    it.text
));

impl<const WIDTH: usize> Memory<WIDTH> {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let length = self
            .count
            .map_or(128, |count| count.saturating_mul(WIDTH as u64));
        let end = self.end.unwrap_or(self.address.saturating_add(length));
        output.list("lines", "")?;
        for start in (self.address..end).step_by(LINE) {
            let bytes =
                &mut [0; LINE][..((end - start).min(LINE as u64) as usize).next_multiple_of(WIDTH)];
            let found = context.session.dump.read(start, bytes);
            let word = |word: &[u8]| {
                word.iter()
                    .rev()
                    .map(|byte| format!("{byte:02x}"))
                    .collect()
            };
            let letter = |&byte: &u8| {
                if (b' '..=b'~').contains(&byte) {
                    byte.into()
                } else {
                    '.'
                }
            };
            if found >= WIDTH {
                output.row(&Line {
                    address: Hex(start),
                    words: bytes[..found].chunks_exact(WIDTH).map(word).collect(),
                    text: bytes[..found].iter().map(letter).collect(),
                })?;
            }
            ensure!(
                found == bytes.len(),
                "the dump has no memory at {:x}",
                start + found as u64
            );
        }
        Ok(())
    }
}
