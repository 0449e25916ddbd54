//! Portable PDBs: from an offset in a method's IL to a file and a line.

use super::{Metadata, Table, compressed};
use crate::file::Bytes;

const LONGEST_PATH: usize = 4096;

#[derive(Debug, Clone)]
pub struct Pdb(Metadata);

impl Pdb {
    pub fn new(bytes: Bytes) -> Option<Self> {
        Metadata::new(bytes).map(Self)
    }

    pub fn guid(&self) -> Option<[u8; 16]> {
        self.0.pdb.first_chunk().copied()
    }

    /// The place of the last statement that starts at or before `offset`, or else of the first.
    pub fn line(&self, method_token: u32, offset: u32) -> Option<(String, u32)> {
        let cell = |column| (self.0).cell(Table::MethodDebugInformation, method_token, column);
        let points = &mut self.0.blob(cell(1)?)?;
        let _locals = compressed(points)?;
        let mut document = match cell(0)? {
            0 => compressed(points)?,
            document => document,
        };
        // Each record holds differences from the one before.
        let mut reached: Option<u32> = None;
        let mut found: Option<(u32, u32)> = None;
        while let Some(step) = compressed(points) {
            if step == 0 && reached.is_some() {
                document = compressed(points)?;
                continue;
            }
            let start = *reached.insert(reached.unwrap_or(0).checked_add(step)?);
            if start > offset && found.is_some() {
                break;
            }
            let is_hidden = (compressed(points)?, compressed(points)?) == (0, 0);
            if !is_hidden {
                let line = match found {
                    Some((_, line)) => line.checked_add_signed(signed(points)?)?,
                    None => compressed(points)?,
                };
                let _column = compressed(points)?;
                found = Some((document, line));
            }
        }
        let (document, line) = found?;
        Some((self.document(document)?, line))
    }

    fn document(&self, row: u32) -> Option<String> {
        let name = self.0.blob(self.0.cell(Table::Document, row, 0)?)?;
        let (separator, mut parts) = name.split_at_checked(1)?;
        let separator = separator.strip_prefix(b"\0").unwrap_or(separator);
        let mut path = self.0.blob(compressed(&mut parts)?)?.to_vec();
        while let Some(part) = compressed(&mut parts).filter(|_| path.len() < LONGEST_PATH) {
            path.extend(separator.iter().chain(self.0.blob(part)?));
        }
        Some(String::from_utf8_lossy(&path).into_owned())
    }
}

/// The sign is the lowest bit, and the rest is two's complement in the width of the encoding.
fn signed(bytes: &mut &[u8]) -> Option<i32> {
    let before = bytes.len();
    let raw = compressed(bytes)?.cast_signed();
    let bits = match before - bytes.len() {
        1 => 6,
        2 => 13,
        _ => 28,
    };
    Some((raw >> 1) - ((raw & 1) << bits))
}
