//! Look-ups in a map that another program has pinned, and goes on changing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libbpf_rs::{MapCore, MapHandle, MapType};
use sonde_dsl::engine::{EngineError, Result};
use sonde_dsl::ir::{ConstId, Word};

use super::Emitter;
use crate::asm::{Control, Helper, Operand};
use crate::object::MapSpec;

impl Emitter<'_> {
    pub(super) fn pinned_has(&mut self, path: ConstId, key: Word) -> Operand {
        let path = Path::new(OsStr::from_bytes(&self.program.constants[path.index()]));
        let map = match describe(path) {
            Ok(spec) => self.object.shared_map(spec),
            Err(error) => {
                self.refuse(error);
                return 0.into();
            }
        };
        let (key, found) = (self.word(key), self.var(0));
        self.scope(|cx| {
            let place = cx.stack(8);
            cx.store_word(place, key);
            let value = cx.call(Helper::MapLookup, (map, place));
            cx.when(value.differs(0), |cx| cx.set(found, 1));
        });
        found.into()
    }
}

fn describe(path: &Path) -> Result<MapSpec> {
    let refusal = |problem: &str| {
        EngineError::new(format!("{} {problem}", path.display())).with_remedy(
            "Make one with: bpftool map create PATH type hash key 8 value 8 entries 128 name set",
        )
    };
    let map = MapHandle::from_pinned_path(path)
        .map_err(|error| refusal(&format!("is no pinned BPF map: {error:#}")))?;
    if !matches!(map.map_type(), MapType::Hash | MapType::LruHash) || map.key_size() != 8 {
        return Err(refusal("is not a hash map with keys of 8 bytes"));
    }
    let (kind, entries) = (map.map_type().into(), map.max_entries());
    Ok(MapSpec {
        pinned_at: Some(path.into()),
        ..MapSpec::new("pinned", kind, 8, map.value_size(), entries)
    })
}
