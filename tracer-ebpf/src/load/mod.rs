//! Creates an object's maps in the kernel and loads its programs.
//!
//! There is no ELF file on the way: maps and programs go to the kernel one system call each, and
//! with BTF only if they need it.

#![allow(unsafe_code)]

mod calls;
pub mod parallel;
mod refusal;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use sonde_dsl::engine::{EngineError, Result};

pub use calls::{has_helper, run_program};
pub use refusal::failure;

use crate::object::{Btf, FunctionRef, Global, Linked, MapRef, MapSpec, Object, ProgramKind};
use calls::ProgramImage;

/// An object whose maps exist.
#[derive(Debug)]
pub struct Loaded {
    pub object: Object,
    maps: Vec<OwnedFd>,
    globals: Option<MmapRaw>,
    /// How much of the verifier's log a refusal shows, if any.
    shown_log: Option<usize>,
}

impl Loaded {
    pub fn new(object: Object, shown_log: Option<usize>) -> Result<Self> {
        let mut loaded = Self {
            object,
            maps: Vec::new(),
            globals: None,
            shown_log,
        };
        let specs = Vec::from_iter(&loaded.object.maps);
        let create = |spec| loaded.create_map(spec);
        let maps = match specs.iter().filter(|spec| spec.is_large()).count() {
            0 | 1 => specs.into_iter().map(create).collect(),
            _ => parallel::map(specs, |spec| spec.entries as usize, create),
        };
        loaded.maps = maps.into_iter().collect::<Result<_>>()?;
        if let Some(map) = loaded.object.constants {
            // SAFETY: the object keeps the map's value size equal to the length of its constants.
            unsafe { calls::fill_and_freeze(loaded.map(map), &loaded.object.constant_bytes) }
                .map_err(|error| failure("store the script's constants", &error))?;
        }
        if let Some(map) = loaded.object.globals {
            let bytes = loaded.object.maps[map.0 as usize].value_size as usize;
            let mapping = MmapOptions::new().len(bytes).map_raw(&loaded.map(map));
            loaded.globals =
                Some(mapping.map_err(|error| failure("map the script's globals", &error))?);
        }
        Ok(loaded)
    }

    pub fn map(&self, map: MapRef) -> BorrowedFd<'_> {
        self.maps[map.0 as usize].as_fd()
    }

    /// The same memory that programs see.
    pub fn words(&self, global: Global) -> &[AtomicU64] {
        let mapping = self.globals.as_ref().expect("a global has been declared");
        // SAFETY: the mapping is aligned, lives as long as `self`, and is only reached atomically.
        let all = unsafe { std::slice::from_raw_parts(mapping.as_ptr().cast(), mapping.len() / 8) };
        &all[global.offset as usize / 8..][..global.bytes as usize / 8]
    }

    /// Creates one more map, such as an inner one.
    pub fn create_map(&self, spec: &MapSpec) -> Result<OwnedFd> {
        let failed = |error| failure(&format!("create the map {}", spec.name), &error);
        if let Some(path) = &spec.pinned_at {
            let map = libbpf_rs::MapHandle::from_pinned_path(path).map_err(io::Error::other);
            return (map.and_then(|map| map.as_fd().try_clone_to_owned())).map_err(failed);
        }
        let inner = spec
            .inner
            .as_deref()
            .map(|inner| self.create_map(inner))
            .transpose()?;
        let mut types = None;
        if spec.needs_types() {
            let mut btf = Btf::new();
            let value = btf.bytes(spec.value_size);
            types = Some((calls::load_btf(&btf.to_bytes()).map_err(failed)?, value));
        }
        let types = types
            .as_ref()
            .map(|(btf, value)| (btf.as_fd(), Btf::INT, *value));
        calls::create_map(spec, inner.as_ref().map(OwnedFd::as_fd), types).map_err(failed)
    }

    /// Loads a function from [`crate::codegen::Emitter::program`], with all that it calls. One
    /// function can be loaded many times, and from several threads.
    pub fn program(&self, entry: FunctionRef, kind: ProgramKind<'_>) -> Result<OwnedFd> {
        self.load(entry, kind, |image, linked, error| {
            self.explain(image, linked, error)
        })
    }

    /// Whether the kernel takes the program.
    pub fn accepts(&self, entry: FunctionRef, kind: ProgramKind<'_>) -> bool {
        self.load(entry, kind, |_, _, error| failure("load a program", error))
            .is_ok()
    }

    fn load(
        &self,
        entry: FunctionRef,
        kind: ProgramKind<'_>,
        explain: impl FnOnce(&ProgramImage<'_>, &Linked, &io::Error) -> EngineError,
    ) -> Result<OwnedFd> {
        let linked = self.object.link(entry, |map| self.map(map).as_raw_fd());
        let mut described = None;
        let is_public = self.object.public_names.contains_key(&entry);
        if linked.functions.len() > 1 || is_public || self.shown_log.is_some() {
            let mut btf = Btf::new();
            let info = btf.describe(&self.object, &linked.functions, self.shown_log.is_some());
            let btf = calls::load_btf(&btf.to_bytes());
            described = Some((
                btf.map_err(|error| failure("describe a program", &error))?,
                info,
            ));
        }
        let image = ProgramImage {
            name: self
                .object
                .function(entry)
                .name
                .rsplit('/')
                .next()
                .unwrap_or_default(),
            license: &self.object.license,
            kind,
            insns: &linked.insns,
            info: described.as_ref().map(|(btf, info)| (btf.as_fd(), info)),
        };
        calls::load_program(&image, &mut []).map_err(|error| explain(&image, &linked, &error))
    }
}
