//! The assemblies that a process has loaded.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::precompiled::Precompiled;
use crate::assembly::{Assembly, Metadata, Pdb, PdbName};
use crate::file::{Bytes, is_mapped_file, open_regular};
use crate::maps::{self, MapsEntry};
use crate::runtime::{Call, Findings, Inspector};

/// How a PE file starts.
const MARK: &[u8] = b"MZ\x90\0";
/// The word with the time stamp, which in a repeatable build is a hash of the contents.
const STAMP: u64 = 0x88;
const MOST_IMAGES: usize = 4096;
/// Of all the assemblies that are in no file.
const MOST_COPIED: u64 = 256 << 20;

pub struct Image {
    pub assembly: Assembly,
    pub metadata: Metadata,
    pdb: Option<Pdb>,
    precompiled: OnceLock<Option<Precompiled>>,
}

impl Image {
    fn new(bytes: Bytes, open_pdb: impl FnOnce(&PdbName) -> Option<Bytes>) -> Option<Arc<Self>> {
        let assembly = Assembly::new(bytes)?;
        Some(Arc::new(Self {
            metadata: assembly.metadata()?,
            pdb: assembly.symbols(open_pdb),
            precompiled: OnceLock::new(),
            assembly,
        }))
    }

    pub fn precompiled(&self) -> Option<&Precompiled> {
        let read = || Precompiled::new(&self.assembly);
        self.precompiled.get_or_init(read).as_ref()
    }

    pub fn call(&self, method: u32, il_offset: impl FnOnce() -> Option<u32>) -> Option<Call> {
        let source = (self.pdb.as_ref()).and_then(|pdb| pdb.line(method, il_offset()?));
        let (file, line) = source.unzip();
        Some(Call {
            function: self.metadata.name(method)?,
            file,
            line: line.unwrap_or(0),
        })
    }
}

#[derive(Default)]
pub struct Images {
    /// By the address of the header.
    by_base: Findings<u64, Option<Arc<Image>>>,
    /// By the start of a mapping of code: the image and its base.
    by_code: Findings<u64, Option<(Arc<Image>, u64)>>,
    opened: Opened,
}

#[derive(Default)]
struct Opened {
    /// By inode and offset, since one file can bundle many.
    files: HashMap<(u64, PathBuf, u64), Option<Arc<Image>>>,
    copied: u64,
}

impl Images {
    pub fn at_base(&mut self, process: &Inspector, base: u64) -> Option<Arc<Image>> {
        let find = || {
            process.anchor(base + STAMP)?;
            let mapping = mapping_at(process, base)?;
            let offset = mapping.file_offset.wrapping_add(base - mapping.start);
            let in_file = open(process, &mapping)
                .and_then(|bytes| self.opened.get(process, &mapping, bytes, offset));
            Some(in_file.or_else(|| self.opened.copy(process, base, mapping.end)))
        };
        self.by_base.get(process, base, find)?
    }

    /// The image whose own code is mapped from `start`, and its base.
    pub fn with_code(
        &mut self,
        process: &Inspector,
        start: u64,
        pc: u64,
    ) -> Option<(Arc<Image>, u64)> {
        let mut locate = |mapping: MapsEntry| {
            let bytes = open(process, &mapping)?;
            let offset = mapping.file_offset.wrapping_add(pc - mapping.start);
            let before = bytes.get(..offset as usize)?;
            let header = match before.starts_with(MARK) {
                true => 0,
                false => memchr::memmem::rfind_iter(before, MARK)
                    .take(64)
                    .find(|&at| {
                        let rest = bytes.slice(at as u64, (bytes.len() - at) as u64);
                        rest.and_then(Assembly::new).is_some()
                    })? as u64,
            };
            let image = self.opened.get(process, &mapping, bytes, header)?;
            let base = pc.checked_sub(image.assembly.rva_of(offset - header)?.into())?;
            process.anchor(base + STAMP)?;
            Some((image, base))
        };
        let find = || Some(locate(mapping_at(process, pc)?));
        self.by_code.get(process, start, find)?
    }
}

impl Opened {
    fn get(
        &mut self,
        process: &Inspector,
        mapping: &MapsEntry,
        bytes: Bytes,
        offset: u64,
    ) -> Option<Arc<Image>> {
        if self.files.len() >= MOST_IMAGES {
            self.files.clear();
        }
        let root = (process.target.host.module.root).within_reach_of(bytes.author());
        let read = || {
            let bytes = bytes.slice(offset, (bytes.len() as u64).checked_sub(offset)?)?;
            Image::new(bytes, |pdb| {
                Bytes::map(&root.open(&mapping.path.with_file_name(&pdb.file)).ok()?).ok()
            })
        };
        let key = (mapping.inode, mapping.path.clone(), offset);
        self.files.entry(key).or_insert_with(read).clone()
    }

    /// An assembly that was loaded from bytes lies in memory as it would in a file.
    fn copy(&mut self, process: &Inspector, base: u64, end: u64) -> Option<Arc<Image>> {
        let header = Assembly::new(process.some_bytes(base, 4096)?.into())?;
        let length = u64::from(header.stamp()?.image_size).min(end - base);
        self.copied = Some(self.copied + length).filter(|&total| total <= MOST_COPIED)?;
        Image::new(process.bytes(base, length)?.into(), |_| None)
    }
}

fn mapping_at(process: &Inspector, address: u64) -> Option<MapsEntry> {
    let mut mappings = maps::read(process.target.space.pid()).ok()?.into_iter();
    mappings.find(|mapping| (mapping.start..mapping.end).contains(&address))
}

/// The very file that is mapped.
fn open(process: &Inspector, mapping: &MapsEntry) -> Option<Bytes> {
    let (pid, MapsEntry { start, end, .. }) = (process.target.space.pid(), mapping);
    // The runtime's own code is in a shared memory file, which holds no assembly.
    if mapping.inode == 0 || mapping.path.starts_with("/memfd:doublemapper") {
        return None;
    }
    let is_mapped = |file: &File| is_mapped_file(file, mapping.device, mapping.inode, None);
    let by_path = process.target.host.module.root.open(&mapping.path);
    let file = by_path.ok().filter(is_mapped).or_else(|| {
        open_regular(Path::new(&format!(
            "/proc/{pid}/map_files/{start:x}-{end:x}"
        )))
        .ok()
    })?;
    Bytes::map(&file).ok()
}
