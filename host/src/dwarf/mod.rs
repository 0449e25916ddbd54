//! A program's DWARF: its types, its functions' parameters and its source lines.

mod lines;
mod parameters;
mod split;
mod types;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::{
    AttributeValue, DwAt, DwTag, Dwarf, Reader as _, Unit, UnitHeader, UnitOffset, UnitRef,
};
use sonde_dsl::types::Type;
use sonde_stacks::elf::Elf;
use sonde_stacks::file::Root;
use sonde_stacks::symbols::limited::{LimitedReader as Reader, allow, reads_for, with_limits};

pub use types::{is_key, owner};

use crate::user::Located;

type Entry = gimli::DebuggingInformationEntry<Reader>;

/// Bounds every chain of references, which in a damaged file may be a circle.
const DEEPEST: usize = 64;

pub struct DebugInfo {
    /// The position of its file among those that are open.
    owner: usize,
    /// Where that file is.
    path: PathBuf,
    /// Within the reach of the file's owner, who wrote the paths in it.
    root: Root,
    /// Of all the sections that have been loaded.
    size: Cell<usize>,
    /// The file's own units, then those of its supplement.
    units: Vec<Slot>,
    own_units: usize,
    package: OnceCell<Option<gimli::DwarfPackage<Reader>>>,
    /// Definitions by the name that a script uses.
    definitions: OnceCell<HashMap<String, Id>>,
    converted: RefCell<HashMap<Id, Type>>,
}

struct Slot {
    dwarf: Arc<Dwarf<Reader>>,
    header: UnitHeader<Reader>,
    unit: OnceCell<Option<Unit<Reader>>>,
    /// Where the entries are, if the unit is only a skeleton.
    split: OnceCell<Option<(Dwarf<Reader>, Unit<Reader>)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Id {
    unit: usize,
    offset: usize,
}

/// An entry, with what it takes to follow its references.
#[derive(Clone)]
struct Node<'a> {
    info: &'a DebugInfo,
    id: Id,
    unit: UnitRef<'a, Reader>,
    entry: Entry,
}

fn section(elf: &Elf, name: Option<&str>, size: &Cell<usize>) -> gimli::Result<Reader> {
    let is_needed = |name: &&str| !name.starts_with(".debug_mac") && *name != ".debug_names";
    let section = name.filter(is_needed).and_then(|name| elf.section(name));
    let bytes = section.map(|section| section.bytes).unwrap_or_default();
    size.update(|size| size + bytes.len());
    allow(reads_for(bytes.len()));
    Ok(bytes.into())
}

fn slots(dwarf: &Arc<Dwarf<Reader>>) -> impl Iterator<Item = Slot> {
    let mut headers = dwarf.units();
    std::iter::from_fn(move || headers.next().ok()?).map(|header| Slot {
        dwarf: dwarf.clone(),
        header,
        unit: OnceCell::new(),
        split: OnceCell::new(),
    })
}

impl DebugInfo {
    pub fn new(elf: &Elf, supplement: Option<&Elf>, file: &Located, owner: usize) -> Option<Self> {
        let size = Cell::new(0);
        let load = |elf| Dwarf::load(|id| section(elf, Some(id.name()), &size)).ok();
        let (units, own_units) = with_limits(&Cell::new(0), || {
            let mut dwarf = load(elf)?;
            dwarf.sup = supplement.and_then(load).map(Arc::new);
            let dwarf = Arc::new(dwarf);
            let mut units: Vec<_> = slots(&dwarf).collect();
            let own_units = units.len();
            units.extend(dwarf.sup.iter().flat_map(slots));
            Some((units, own_units))
        })?;
        Some(Self {
            owner,
            path: file.path.clone(),
            root: file.root.within_reach_of(elf.bytes().author()),
            size,
            units,
            own_units,
            package: OnceCell::new(),
            definitions: OnceCell::new(),
            converted: RefCell::default(),
        })
    }

    /// Every question from outside goes through this, or all its reads fail.
    fn limited<T>(&self, work: impl FnOnce() -> T) -> T {
        const LEAST_READS: u64 = 1 << 20;
        with_limits(&Cell::new(LEAST_READS + reads_for(self.size.get())), work)
    }

    /// The unit as the file itself has it, with its addresses and lines.
    fn skeleton(&self, index: usize) -> Option<UnitRef<'_, Reader>> {
        let slot = self.units.get(index)?;
        let unit = slot
            .unit
            .get_or_init(|| slot.dwarf.unit(slot.header.clone()).ok());
        Some(unit.as_ref()?.unit_ref(&slot.dwarf))
    }

    /// The unit with its entries.
    fn unit(&self, index: usize) -> Option<UnitRef<'_, Reader>> {
        let skeleton = self.skeleton(index)?;
        Some(
            match self.units[index]
                .split
                .get_or_init(|| self.load_split(skeleton))
            {
                Some((dwarf, unit)) => unit.unit_ref(dwarf),
                None => skeleton,
            },
        )
    }

    fn node(&self, id: Id) -> Option<Node<'_>> {
        let unit = self.unit(id.unit)?;
        let entry = unit.unit.entry(UnitOffset(id.offset)).ok()?;
        Some(Node {
            info: self,
            id,
            unit,
            entry,
        })
    }

    /// The entries of one unit that have one of `tags`, at any depth.
    fn nodes<'a>(&'a self, index: usize, tags: &'a [DwTag]) -> impl Iterator<Item = Node<'a>> {
        let mut entries = self
            .unit(index)
            .and_then(|unit| unit.unit.entries_raw(None).ok());
        std::iter::from_fn(move || {
            let entries = entries.as_mut()?;
            while !entries.is_empty() {
                let offset = entries.next_offset().0;
                if let Some(abbreviation) = entries.read_abbreviation().ok()? {
                    entries.skip_attributes(abbreviation.attributes()).ok()?;
                    if tags.contains(&abbreviation.tag()) {
                        return self.node(Id {
                            unit: index,
                            offset,
                        });
                    }
                }
            }
            None
        })
    }

    /// The entry at an offset in `.debug_info`, among the units in `range`.
    fn at_offset(&self, range: std::ops::Range<usize>, offset: usize) -> Option<Id> {
        let start = |slot: &Slot| slot.header.offset().0;
        let after = self.units[range.clone()].partition_point(|slot| start(slot) <= offset);
        let unit = range.start + after.checked_sub(1)?;
        Some(Id {
            unit,
            offset: offset - start(&self.units[unit]),
        })
    }
}

impl<'a> Node<'a> {
    fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        let value = self.entry.attr_value_raw(name)?;
        value
            .udata_value()
            .or_else(|| Some(value.sdata_value()? as u64))
    }

    fn is_set(&self, name: DwAt) -> bool {
        matches!(
            self.entry.attr_value(name),
            Some(AttributeValue::Flag(true))
        )
    }

    fn follow(&self, name: DwAt) -> Option<Self> {
        let info = self.info;
        let in_supplement = info.own_units..info.units.len();
        info.node(match self.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => Id {
                offset: offset.0,
                ..self.id
            },
            AttributeValue::DebugInfoRef(offset) if self.id.unit < info.own_units => {
                info.at_offset(0..info.own_units, offset.0)?
            }
            AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                info.at_offset(in_supplement, offset.0)?
            }
            _ => return None,
        })
    }

    /// This entry or the nearest that it is an instance of, whichever has the attribute.
    fn holder(&self, name: DwAt) -> Option<Self> {
        let origin = |node: &Self| {
            node.follow(gimli::DW_AT_abstract_origin)
                .or_else(|| node.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), origin)
            .take(DEEPEST)
            .find(|node| node.entry.has_attr(name))
    }

    /// Empty if it has none.
    fn name(&self) -> String {
        let read = |holder: Self| {
            let text = holder
                .unit
                .attr_string(holder.entry.attr_value(gimli::DW_AT_name)?)
                .ok()?;
            Some(text.to_string_lossy().ok()?.into_owned())
        };
        self.holder(gimli::DW_AT_name)
            .and_then(read)
            .unwrap_or_default()
    }

    /// `None` for `void`.
    fn ty(&self) -> Option<Self> {
        self.holder(gimli::DW_AT_type)?.follow(gimli::DW_AT_type)
    }

    fn children(&self, tags: &[DwTag]) -> Vec<Self> {
        let mut children = Vec::new();
        let Ok(mut tree) = self
            .unit
            .unit
            .entries_tree(Some(UnitOffset(self.id.offset)))
        else {
            return children;
        };
        let mut all = tree.root().map(|root| root.children());
        while let Ok(Ok(Some(child))) = all.as_mut().map(|all| all.next()) {
            let entry = child.entry();
            if tags.contains(&entry.tag()) {
                let id = Id {
                    offset: entry.offset().0,
                    ..self.id
                };
                children.push(Self {
                    id,
                    entry: entry.clone(),
                    ..*self
                });
            }
        }
        children
    }
}
