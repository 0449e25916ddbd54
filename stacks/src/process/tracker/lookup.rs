//! What an address in a space is in.

use std::fs::File;
use std::sync::Arc;

use super::{Tracker, is_due};
use crate::module::Module;
use crate::process::origin::Files;
use crate::process::space::{Mapping, Space, SpaceId};
use crate::process::{Code, Place};
use crate::runtime::{Host, Signature};

impl Tracker {
    /// What is mapped at an address.
    pub fn code(&mut self, id: SpaceId, address: u64) -> Option<Code> {
        // The kernel does not report code that is moved by mremap.
        if self.spaces.get(&id)?.find(address).is_none() {
            self.read_proc(id);
        }
        let space = self.spaces.get(&id)?;
        let code = describe(&mut self.files, id, space, space.find(address)?, address);
        if code.place.is_none() {
            self.perf_map(id);
        }
        Some(code)
    }

    /// The file in a space that holds a runtime.
    pub fn host(&mut self, id: SpaceId, signature: Signature) -> Option<Host> {
        let exports = |module: &Module| module.elf.export(signature.export).is_some();
        self.find_host(id, |name| name.contains(signature.library), exports)
    }

    /// The first file that `holds` a runtime, of the program, those that are open, and those whose
    /// names are promising.
    pub fn find_host(
        &mut self,
        id: SpaceId,
        is_promising: impl Fn(&str) -> bool,
        holds: impl Fn(&Module) -> bool,
    ) -> Option<Host> {
        let space = self.spaces.get(&id)?;
        let mut mappings: Vec<_> = space.mappings.iter().enumerate().collect();
        // V8 maps a part of its own file a second time, away from its data.
        mappings.sort_by_key(|(_, mapping)| std::cmp::Reverse(mapping.end - mapping.start));
        mappings.into_iter().find_map(|(index, mapping)| {
            let file = mapping.file.as_ref()?;
            if index > 0 && file.module.get().is_none() && !is_promising(file.base_name()) {
                return None;
            }
            let place = describe(&mut self.files, id, space, mapping, mapping.start).place?;
            holds(&place.module).then(|| Host {
                bias: mapping.start.wrapping_sub(place.address),
                module: place.module,
            })
        })
    }

    /// The files that an address outside all code may be data of.
    pub fn data(&mut self, id: SpaceId, address: u64) -> Vec<Code> {
        let Some(space) = self.spaces.get(&id) else {
            return Vec::new();
        };
        let neighbours = space.neighbours(address).iter();
        neighbours
            .map(|mapping| describe(&mut self.files, id, space, mapping, address))
            .collect()
    }

    pub fn perf_map(&mut self, id: SpaceId) -> Option<Arc<File>> {
        let space = self.spaces.get_mut(&id)?;
        if space.perf_map.is_some() || !is_due(&mut space.perf_map_sought_at) {
            return space.perf_map.clone();
        }
        if !self.has_own_origin(id) {
            self.read_origin(id);
        }
        let space = self.space(id);
        space.perf_map = space.origin.as_ref()?.open_perf_map(id.pid()).map(Arc::new);
        space.perf_map.clone()
    }

    /// As [`Self::perf_map`], however recently it was last looked for.
    pub fn perf_map_now(&mut self, id: SpaceId) -> Option<Arc<File>> {
        self.spaces.get_mut(&id)?.perf_map_sought_at = None;
        self.perf_map(id)
    }
}

fn describe(
    files: &mut Files,
    id: SpaceId,
    space: &Space,
    mapping: &Mapping,
    address: u64,
) -> Code {
    let file_offset = mapping.offset_of(address);
    let place = files
        .module(id.pid(), space.origin.as_deref(), mapping)
        .and_then(|module| {
            let delta = module.link_delta(mapping.file_offset, mapping.end - mapping.start)?;
            Some(Place {
                address: file_offset.wrapping_add(delta),
                module,
            })
        });
    Code {
        file: mapping.file.clone(),
        file_offset,
        range: mapping.start..mapping.end,
        place,
    }
}
