//! .NET assemblies: the PE file, its metadata (ECMA-335, partition II) and its portable PDB.

mod metadata;
mod pdb;
mod schema;

pub use self::metadata::{Metadata, compressed, token};
pub use self::pdb::Pdb;
pub use self::schema::Table;
use crate::file::Bytes;

const DEBUG_DIRECTORY: usize = 6;
const CLI_DIRECTORY: usize = 14;
const CODE_VIEW: u32 = 2;
const EMBEDDED_PDB: u32 = 17;

/// A PE file, laid out as on disk. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Assembly {
    bytes: Bytes,
    /// Where the PE signature is.
    header: usize,
}

/// What tells one build of an assembly from another, as symbol servers index it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub time: u32,
    pub image_size: u32,
}

/// The PDB that an assembly was built with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PdbName {
    /// Without the folder that it was built in.
    pub file: String,
    pub guid: [u8; 16],
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Assembly {
    /// The file's first page is enough for [`Self::stamp`].
    pub fn new(bytes: Bytes) -> Option<Self> {
        let header = u32_at(&bytes, 0x3c)? as usize;
        let is_pe = bytes.starts_with(b"MZ") && bytes.get(header..)?.starts_with(b"PE\0\0");
        is_pe.then_some(Self { bytes, header })
    }

    pub fn stamp(&self) -> Option<Stamp> {
        Some(Stamp {
            time: u32_at(&self.bytes, self.header + 8)?,
            image_size: u32_at(&self.bytes, self.header + 80)?,
        })
    }

    /// The first answer for a section's relative virtual address, size and offset in the file.
    fn find_section<T>(&self, test: impl Fn(u32, u32, u32) -> Option<T>) -> Option<T> {
        let count = usize::from(u16_at(&self.bytes, self.header + 6)?);
        let first = self.header + 24 + usize::from(u16_at(&self.bytes, self.header + 20)?);
        (0..count.min(96)).find_map(|section| {
            let field = |offset| u32_at(&self.bytes, first + section * 40 + offset);
            test(field(12)?, field(16)?, field(20)?)
        })
    }

    /// The bytes from a relative virtual address to the end of its section.
    pub fn at(&self, rva: u32) -> Option<Bytes> {
        self.find_section(|start, size, offset| {
            let skipped = rva.checked_sub(start)?;
            let left = size.checked_sub(skipped).filter(|&left| left > 0)?;
            (self.bytes).slice(u64::from(offset) + u64::from(skipped), left.into())
        })
    }

    /// The relative virtual address of a place in the file.
    pub fn rva_of(&self, place: u64) -> Option<u32> {
        self.find_section(|start, size, offset| {
            let skipped = u32::try_from(place).ok()?.checked_sub(offset)?;
            (skipped < size).then(|| start.checked_add(skipped))?
        })
    }

    /// The header of the machine code that it was shipped with.
    pub fn native_header(&self) -> Option<Bytes> {
        self.at(u32_at(&self.directory(CLI_DIRECTORY)?, 64)?)
    }

    /// The contents of one of the header's data directories.
    pub fn directory(&self, index: usize) -> Option<Bytes> {
        let is_64_bit = u16_at(&self.bytes, self.header + 24)? == 0x20b;
        let first = self.header + if is_64_bit { 136 } else { 120 };
        self.pointed_at(&self.bytes, first + index * 8)
    }

    /// What an address and a size at `at` in `holder` describe.
    fn pointed_at(&self, holder: &[u8], at: usize) -> Option<Bytes> {
        (self.at(u32_at(holder, at)?)?).slice(0, u32_at(holder, at + 4)?.into())
    }

    pub fn metadata(&self) -> Option<Metadata> {
        Metadata::new(self.pointed_at(&self.directory(CLI_DIRECTORY)?, 8)?)
    }

    fn debug_entries(&self, kind: u32) -> Vec<Bytes> {
        let directory = self.directory(DEBUG_DIRECTORY).unwrap_or_default();
        let entries = directory.chunks_exact(28).take(64);
        let wanted = entries.filter(|entry| u32_at(entry, 12) == Some(kind));
        let contents =
            |entry| (self.bytes).slice(u32_at(entry, 24)?.into(), u32_at(entry, 16)?.into());
        wanted.filter_map(contents).collect()
    }

    pub fn pdb_name(&self) -> Option<PdbName> {
        // A precompiled assembly also names a map of its native code.
        self.debug_entries(CODE_VIEW).iter().find_map(|entry| {
            let guid = *entry.strip_prefix(b"RSDS")?.first_chunk()?;
            let path = str::from_utf8(entry.text_at(24)?).ok()?;
            let file = path.rsplit(['/', '\\']).next()?.to_owned();
            (file.ends_with(".pdb") && !file.ends_with(".ni.pdb")).then_some(PdbName { file, guid })
        })
    }

    /// The PDB that is embedded, or else the one that `open` finds, if it is of this build.
    pub fn symbols(&self, open: impl FnOnce(&PdbName) -> Option<Bytes>) -> Option<Pdb> {
        let name = self.pdb_name()?;
        let pdb = Pdb::new(self.embedded_pdb().or_else(|| open(&name))?)?;
        (pdb.guid() == Some(name.guid)).then_some(pdb)
    }

    fn embedded_pdb(&self) -> Option<Bytes> {
        let entry = self.debug_entries(EMBEDDED_PDB).pop()?;
        let stored = entry.strip_prefix(b"MPDB")?.get(4..)?;
        let most = self.bytes.most_expanded();
        crate::elf::expand(flate2::bufread::DeflateDecoder::new(stored), most)
    }
}
