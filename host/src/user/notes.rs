//! USDT probes, as SystemTap's notes describe them.

use sonde_stacks::elf::Elf;

/// One site of a probe.
#[derive(Debug)]
pub struct Note {
    pub provider: String,
    pub name: String,
    /// Addresses are as linked.
    pub address: u64,
    pub semaphore: Option<u64>,
    /// `SIZE@OPERAND`, with spaces between them.
    pub arguments: String,
}

pub fn read(elf: &Elf) -> Vec<Note> {
    let Some(section) = elf.section(".note.stapsdt") else {
        return Vec::new();
    };
    let base = elf.section(".stapsdt.base").map(|base| base.address);
    let mut notes = Vec::new();
    let mut rest = &*section.bytes;
    while let Some((description, after)) = next(rest) {
        notes.extend(parse(description, base));
        rest = after;
    }
    notes
}

/// The first note's description, and what follows it.
fn next(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let size = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let (start, length) = (12 + size(0)?.next_multiple_of(4), size(4)?);
    let after = bytes
        .get(start + length.next_multiple_of(4)..)
        .unwrap_or_default();
    Some((bytes.get(start..start + length)?, after))
}

fn parse(description: &[u8], real_base: Option<u64>) -> Option<Note> {
    let word = |index: usize| {
        Some(u64::from_ne_bytes(
            *description.get(8 * index..)?.first_chunk()?,
        ))
    };
    let (address, base, semaphore) = (word(0)?, word(1)?, word(2)?);
    // A tool such as prelink moves a file's sections and leaves its notes as they were.
    let moved = real_base
        .filter(|_| base != 0)
        .map_or(0, |real| real.wrapping_sub(base));
    let mut texts = description[24..].split(|byte| *byte == 0);
    let mut text = || Some(String::from_utf8_lossy(texts.next()?).into_owned());
    Some(Note {
        provider: text()?,
        name: text()?,
        address: address.wrapping_add(moved),
        semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(moved)),
        arguments: text().unwrap_or_default(),
    })
}
