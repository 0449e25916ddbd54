//! A dump as memory: what the core file holds, filled out from the files that it names.

mod core_file;
mod images;
mod pages;
mod single_file;
mod unpaused;

use std::cell::{OnceCell, RefCell};
use std::fs::File;

use anyhow::{Context, Result};

pub(crate) use self::core_file::{CoreFile, NativeThread, containing};
pub use self::images::Search;
pub(crate) use self::images::{Identity, Image, RUNTIME, map};
pub(crate) use self::pages::{PAGE, Page, Pages};
pub use self::unpaused::Asleep;
use crate::record::Plain;

pub struct Dump {
    pub(crate) core: CoreFile,
    /// By path.
    pub(crate) images: Vec<Image>,
    pub(crate) search: Search,
    pages: RefCell<Pages>,
    embedded_runtime: OnceCell<Option<Image>>,
}

impl Dump {
    pub fn new(file: File, mut search: Search) -> Result<Self> {
        // Its owner wrote the paths in it.
        let owner = sonde_stacks::file::User::owning(&file.metadata()?);
        search.root = search.root.within_reach_of(Some(&owner));
        Ok(Self::of_core(CoreFile::new(file)?, search))
    }

    fn of_core(core: CoreFile, search: Search) -> Self {
        Self {
            images: Image::all(&core),
            core,
            search,
            pages: RefCell::default(),
            embedded_runtime: OnceCell::new(),
        }
    }

    pub(crate) fn runtime(&self) -> Result<&Image> {
        (self.images.iter().find(|image| image.name() == RUNTIME))
            .or_else(|| self.embedded_runtime.get_or_init(|| self.embedded_runtime()).as_ref())
            .with_context(|| format!("the dump has no {RUNTIME}: it is not of a .NET process, or is of a Native AOT one"))
    }

    pub(crate) fn image_at(&self, address: u64) -> Option<&Image> {
        let path = &self.core.mapping(address)?.path;
        let place = self.images.binary_search_by(|image| image.path.cmp(path));
        Some(&self.images[place.ok()?])
    }

    pub(crate) fn load(&self, address: u64, page: &mut Page) -> bool {
        let from_file = |page: &mut Page| {
            let mapping = self.core.mapping(address)?;
            let file = self.image_at(address)?.file(&self.search)?;
            let offset = (mapping.offset).checked_add(address - mapping.addresses.start)?;
            let rest = file.get(offset as usize..)?;
            let length = rest.len().min(PAGE);
            page[..length].copy_from_slice(&rest[..length]);
            page[length..].fill(0);
            Some(())
        };
        self.core.read(address, page) == PAGE || from_file(page).is_some()
    }

    /// Returns how many bytes there were before the first gap.
    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> usize {
        (self.pages.borrow_mut()).read(address, into, |address, page| self.load(address, page))
    }

    /// The buffer grows as memory is found, so a damaged `length` costs little.
    pub(crate) fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < length {
            let start = bytes.len();
            let step = (length - start as u64).min(1 << 16) as usize;
            bytes.resize(start + step, 0);
            if self.read(address + start as u64, &mut bytes[start..]) < step {
                return None;
            }
        }
        Some(bytes)
    }

    pub(crate) fn get<T: Plain>(&self, address: u64) -> Option<T> {
        let bytes = &mut [0; 32][..size_of::<T>()];
        (self.read(address, bytes) == bytes.len()).then(|| T::decode(bytes))
    }

    pub(crate) fn word(&self, address: u64) -> Option<u64> {
        self.get(address)
    }
}

/// Reads a long run of memory in large steps, past the cache.
pub(crate) struct Window<'a> {
    core: &'a CoreFile,
    start: u64,
    filled: usize,
    buffer: Box<[u8]>,
}

impl<'a> Window<'a> {
    pub fn new(dump: &'a Dump) -> Self {
        Self {
            core: &dump.core,
            start: 0,
            filled: 0,
            buffer: vec![0; 128 << 10].into(),
        }
    }

    #[inline]
    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.held(address).or_else(|| self.slide(address))
    }

    #[inline]
    fn held(&self, address: u64) -> Option<u64> {
        let rest = self.buffer[..self.filled].get(address.wrapping_sub(self.start) as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    }

    #[cold]
    fn slide(&mut self, address: u64) -> Option<u64> {
        self.start = address & !(PAGE as u64 - 1);
        self.filled = self.core.read(self.start, &mut self.buffer);
        self.held(address)
    }
}
