//! The executable mappings of one address space.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::origin::Origin;
use crate::maps::MapsEntry;
use crate::module::{Module, VDSO};

/// Names an address space for as long as each of its addresses keeps its meaning: until the
/// process calls exec, or maps code where other code was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpaceId(pub u64);

impl SpaceId {
    pub fn pid(self) -> u32 {
        self.0 as u32
    }
}

/// A mapped file as the kernel described it. Forked processes share it.
#[derive(Debug)]
pub struct MappedFile {
    pub path: PathBuf,
    pub name: String,
    pub device: (u32, u32),
    pub inode: u64,
    /// Set by the first attempt to open it.
    pub module: OnceLock<Option<Arc<Module>>>,
}

impl MappedFile {
    pub fn base_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// `None` for code made at run time.
    pub file: Option<Arc<MappedFile>>,
}

impl From<MapsEntry> for Mapping {
    fn from(entry: MapsEntry) -> Self {
        let is_vdso = entry.path.as_os_str() == VDSO;
        let file = (entry.inode != 0 || is_vdso).then(|| MappedFile {
            name: entry.path.to_string_lossy().into(),
            path: entry.path,
            device: entry.device,
            inode: entry.inode,
            module: OnceLock::new(),
        });
        Self {
            start: entry.start,
            end: entry.end,
            file_offset: if is_vdso { 0 } else { entry.file_offset },
            file: file.map(Arc::new),
        }
    }
}

impl Mapping {
    pub fn offset_of(&self, address: u64) -> u64 {
        address
            .wrapping_sub(self.start)
            .wrapping_add(self.file_offset)
    }

    /// Whether the two give each address that they share the same meaning.
    fn agrees_with(&self, other: &Self) -> bool {
        match (&self.file, &other.file) {
            (Some(own), Some(file)) => {
                own.inode == file.inode
                    && own.path == file.path
                    && self.offset_of(0) == other.offset_of(0)
            }
            (own, file) => own.is_none() && file.is_none(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Space {
    /// In order, and disjoint. Code that is unmapped stays listed until other code replaces it.
    pub mappings: Vec<Mapping>,
    /// Every change since an exec was reported, or /proc has been read.
    pub complete: bool,
    /// The space that this one was forked from.
    pub parent: Option<SpaceId>,
    /// The process is one that the user asked about, so it is worth preparing for.
    pub followed: bool,
    /// Something refers to it, so it is not forgotten when it ends.
    pub retained: bool,
    /// It ended because code was replaced.
    pub remapped: bool,
    /// Any of its addresses may be named later, so its files are opened at once.
    pub opens_files: bool,
    pub origin: Option<Arc<Origin>>,
    pub perf_map: Option<Arc<File>>,
    /// When /proc was last read, and a perf map last looked for.
    pub read_at: Option<std::time::Instant>,
    pub perf_map_sought_at: Option<std::time::Instant>,
}

impl Space {
    pub fn has_generated_code(&self) -> bool {
        self.mappings.iter().any(|mapping| mapping.file.is_none())
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.end <= address);
        self.mappings
            .get(index)
            .filter(|mapping| mapping.start <= address)
    }

    /// The mappings on either side of an address that is in none.
    pub fn neighbours(&self, address: u64) -> &[Mapping] {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.end <= address);
        &self.mappings[index.saturating_sub(1)..self.mappings.len().min(index + 1)]
    }

    fn overlapping(&self, new: &Mapping) -> std::ops::Range<usize> {
        let first = self.mappings.partition_point(|old| old.end <= new.start);
        first
            ..self
                .mappings
                .partition_point(|old| old.start < new.end)
                .max(first)
    }

    /// Whether `new` would change what an address means.
    pub fn conflicts_with(&self, new: &Mapping) -> bool {
        self.mappings[self.overlapping(new)]
            .iter()
            .any(|old| !old.agrees_with(new))
    }

    pub fn insert(&mut self, mut new: Mapping) {
        let range = self.overlapping(&new);
        let (mut below, mut above) = (None, None);
        for old in &self.mappings[range.clone()] {
            if old.agrees_with(&new) {
                let (start, end) = (old.start.min(new.start), old.end.max(new.end));
                new = Mapping {
                    start,
                    end,
                    file_offset: old.offset_of(start),
                    ..old.clone()
                };
                continue;
            }
            if old.start < new.start {
                below = Some(Mapping {
                    end: new.start,
                    ..old.clone()
                });
            }
            if old.end > new.end {
                above = Some(Mapping {
                    start: new.end,
                    file_offset: old.offset_of(new.end),
                    ..old.clone()
                });
            }
        }
        self.mappings
            .splice(range, below.into_iter().chain([new]).chain(above));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(start: u64, end: u64, file_offset: u64, inode: u64) -> Mapping {
        let (device, path) = ((0, 0), "/file".into());
        MapsEntry {
            readable: true,
            start,
            end,
            executable: true,
            file_offset,
            device,
            inode,
            path,
            deleted: false,
        }
        .into()
    }

    #[test]
    fn a_new_mapping_splits_another_file_and_joins_its_own() {
        let mut space = Space::default();
        space.insert(mapping(100, 400, 0, 1));
        assert!(!space.conflicts_with(&mapping(300, 500, 200, 1)));
        space.insert(mapping(300, 500, 200, 1));
        assert!(space.conflicts_with(&mapping(200, 300, 0, 2)));
        space.insert(mapping(200, 300, 0, 2));
        let layout = space
            .mappings
            .iter()
            .map(|mapping| (mapping.start, mapping.end, mapping.file_offset));
        assert_eq!(
            layout.collect::<Vec<_>>(),
            [(100, 200, 0), (200, 300, 0), (300, 500, 200)]
        );
        assert!(space.find(99).is_none() && space.find(500).is_none());
    }
}
