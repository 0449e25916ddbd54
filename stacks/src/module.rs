//! A program or library that some process has mapped. Its tables are read on first use.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use object::Object;

use crate::elf::{Elf, Segment};
use crate::file::Root;
use crate::go::GoTable;
use crate::maps;
use crate::runtime::{Build, Recognised};
use crate::unwind::{FrameTables, Memory};

pub const VDSO: &str = "[vdso]";

#[derive(Debug)]
pub struct Module {
    /// Never reused.
    pub id: u64,
    pub elf: Elf,
    /// Where the file was found, which is where to look for its debug info.
    pub root: Root,
    pub path: PathBuf,
    pub build_id: Option<Box<[u8]>>,
    pub is_64_bit: bool,
    segments: Vec<Segment>,
    frame_tables: OnceLock<FrameTables>,
    go: OnceLock<Option<GoTable>>,
    interpreter: OnceLock<Option<Recognised>>,
}

impl Module {
    pub fn new(elf: Elf, root: Root, path: PathBuf) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: COUNT.fetch_add(1, Relaxed),
            build_id: elf.build_id().map(Box::from),
            is_64_bit: elf.object().is_some_and(|object| object.is_64()),
            segments: elf.segments(),
            elf,
            root,
            path,
            frame_tables: OnceLock::new(),
            go: OnceLock::new(),
            interpreter: OnceLock::new(),
        }
    }

    /// The kernel gives every 64-bit process the same one, so ours will do.
    pub fn vdso() -> Option<Self> {
        let mut mappings = maps::read_own().ok()?.into_iter();
        let mapping = mappings.find(|mapping| mapping.path.as_os_str() == VDSO)?;
        let mut image = vec![0; (mapping.end - mapping.start) as usize];
        File::open("/proc/self/mem")
            .ok()?
            .read_exact_at(&mut image, mapping.start)
            .ok()?;
        Some(Self::new(
            Elf::from_bytes(image.into()).ok()?,
            Root::default(),
            VDSO.into(),
        ))
    }

    /// Whether the file was overwritten with another since we mapped it.
    pub fn is_replaced(&self) -> bool {
        self.elf.build_id() != self.build_id.as_deref()
    }

    /// What to add to an offset in the file to get an address as linked, for an executable mapping
    /// of `length` bytes from `file_offset`.
    pub fn link_delta(&self, file_offset: u64, length: u64) -> Option<u64> {
        let overlaps = |segment: &&Segment| {
            segment.file_offset < file_offset.saturating_add(length)
                && file_offset < segment.file_offset.saturating_add(segment.size)
        };
        // Mappings are whole pages, so one can also touch its segment's neighbours.
        let segment = self
            .segments
            .iter()
            .filter(overlaps)
            .min_by_key(|segment| !segment.executable)?;
        Some(segment.address.wrapping_sub(segment.file_offset))
    }

    /// The file's bytes from an address as linked.
    pub fn code_at(&self, address: u64) -> &[u8] {
        let bytes = self.segments.iter().find_map(|segment| {
            let skipped = address
                .checked_sub(segment.address)
                .filter(|&n| n < segment.size)?;
            self.elf
                .bytes()
                .get(segment.file_offset.checked_add(skipped)? as usize..)
        });
        bytes.unwrap_or_default()
    }

    pub fn frame_tables(&self) -> &FrameTables {
        self.frame_tables
            .get_or_init(|| FrameTables::new(&self.elf))
    }

    pub fn interpreter(&self) -> Option<&Recognised> {
        (self.interpreter.get_or_init(|| Build::recognise(self))).as_ref()
    }

    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::new(&self.elf)).as_ref()
    }
}

/// The file's contents, by addresses as linked.
impl Memory for Module {
    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.code_at(address).first_chunk()?))
    }
}
