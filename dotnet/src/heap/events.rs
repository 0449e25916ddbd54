//! Builds a snapshot from the events of a heap walk.
//!
//! Objects come in numbered batches, each object with its count of references. The references come
//! in batches of their own, as addresses, in the same order.

use std::collections::BTreeMap;
use std::io::Read;

use foldhash::HashMap;

use super::{Graph, HeapError, Node, Snapshot, readable_type_name};
use crate::ipc::RUNTIME_PROVIDER;
use crate::methods::Methods;
use crate::nettrace::{Cursor, Event, Reader};

const GC_END: u32 = 2;
const TYPES: u32 = 15;
const ROOTS: u32 = 16;
const DEPENDENT_HANDLES: u32 = 17;
const OBJECTS: u32 = 18;
const REFERENCES: u32 = 19;
const STATICS: u32 = 38;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Object {
    size: u64,
    /// An index into [`HeapEvents::types`].
    ty: u32,
    references: u32,
}

/// Few objects differ in all three ways, so each is kept as the number of its kind.
#[derive(Default)]
struct Objects {
    all: Vec<u32>,
    kinds: Vec<Object>,
    numbers: HashMap<Object, u32>,
}

impl Objects {
    fn push(&mut self, object: Object) {
        self.all
            .push(*self.numbers.entry(object).or_insert_with(|| {
                self.kinds.push(object);
                self.kinds.len() as u32 - 1
            }));
    }

    fn len(&self) -> usize {
        self.all.len()
    }

    fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn at(&self, index: usize) -> &Object {
        &self.kinds[self.all[index] as usize]
    }

    fn iter(&self) -> impl Iterator<Item = &Object> {
        (0..self.len()).map(|index| self.at(index))
    }
}

#[derive(Default)]
struct RawType {
    handle: u64,
    name: String,
    module: u64,
}

struct Static {
    /// The address of the variable, which is an element of an array that the runtime owns.
    slot: u64,
    object: u64,
    ty: u32,
    field: String,
    is_per_thread: bool,
}

#[derive(Default)]
pub(crate) struct HeapEvents {
    addresses: Vec<u64>,
    objects: Objects,
    references: Vec<u64>,
    /// The number of the next batch of objects, and of references.
    next_batch: [u32; 2],
    has_gap: bool,
    has_ended: bool,
    types: Vec<RawType>,
    type_indices: HashMap<u64, u32>,
    roots: Vec<(&'static [&'static str], u64)>,
    statics: Vec<Static>,
    /// Each key of a conditional weak table, and the value that it keeps alive.
    dependents: Vec<(u64, u64)>,
    modules: Methods,
}

impl Snapshot {
    /// The first heap walk in a trace.
    pub(super) fn from_nettrace(source: impl Read) -> Result<Self, HeapError> {
        let (mut reader, mut events) = (Reader::new(source), HeapEvents::default());
        while let Some(event) = reader.next_event()? {
            events.observe(&event)?;
        }
        events.finish(&reader)
    }
}

impl HeapEvents {
    pub fn objects(&self) -> usize {
        self.objects.len()
    }

    pub fn observe(&mut self, event: &Event<'_>) -> Result<(), HeapError> {
        self.modules.observe(event);
        if event.ty.provider != RUNTIME_PROVIDER {
            return Ok(());
        }
        let read = match event.ty.id {
            TYPES => self.read_types(event.raw()),
            _ if self.has_ended => Some(()),
            GC_END => {
                self.has_ended = !self.objects.is_empty();
                Some(())
            }
            STATICS => self.read_statics(event.raw()),
            id @ (ROOTS | DEPENDENT_HANDLES | OBJECTS | REFERENCES) => {
                self.read_batch(id, event.raw())
            }
            _ => Some(()),
        };
        if self.objects.len().max(self.references.len()) > Graph::LIMIT / 2 {
            return Err(HeapError::TooLarge(
                "it has over 2^31 objects or references",
            ));
        }
        read.ok_or_else(|| HeapError::Incomplete("one of its events is damaged".into()))
    }

    fn type_index(&mut self, handle: u64) -> u32 {
        *self.type_indices.entry(handle).or_insert_with(|| {
            self.types.push(RawType {
                handle,
                ..RawType::default()
            });
            self.types.len() as u32 - 1
        })
    }

    fn read_types(&mut self, mut data: Cursor<'_>) -> Option<()> {
        let count = data.u32()?;
        data.u16()?;
        for _ in 0..count {
            let (handle, module) = (data.u64()?, data.u64()?);
            // Its token, its flags and its element type.
            data.take(9)?;
            let name = data.utf16()?.to_string();
            let parameters = data.u32()?;
            data.take(8 * parameters as usize)?;
            let index = self.type_index(handle) as usize;
            self.types[index] = RawType {
                handle,
                name,
                module,
            };
        }
        Some(())
    }

    fn read_statics(&mut self, mut data: Cursor<'_>) -> Option<()> {
        let count = data.u32()?;
        // The application domain and the runtime's instance.
        data.take(10)?;
        for _ in 0..count {
            let variable = Static {
                slot: data.u64()?,
                object: data.u64()?,
                ty: self.type_index(data.u64()?),
                is_per_thread: data.u32()? & 1 != 0,
                field: data.utf16()?.to_string(),
            };
            self.statics.push(variable);
        }
        Some(())
    }

    fn read_batch(&mut self, id: u32, mut data: Cursor<'_>) -> Option<()> {
        let (number, count, _instance) = (data.u32()?, data.u32()?, data.u16()?);
        if id >= OBJECTS {
            let expected = &mut self.next_batch[(id - OBJECTS) as usize];
            self.has_gap |= number != *expected;
            *expected = number.wrapping_add(1);
        }
        for _ in 0..count {
            let address = data.pointer()?;
            match id {
                OBJECTS => {
                    let object = Object {
                        size: data.u64()?,
                        ty: self.type_index(data.u64()?),
                        references: data.u64()?.try_into().ok()?,
                    };
                    self.addresses.push(address);
                    self.objects.push(object);
                }
                REFERENCES => {
                    self.references.push(address);
                    data.u32()?;
                }
                ROOTS => {
                    let (kind, flags, _handle) = (data.u8()?, data.u32()?, data.pointer()?);
                    let labels = root_labels(kind, flags);
                    self.roots.extend(labels.map(|labels| (labels, address)));
                }
                _ => {
                    self.dependents.push((address, data.pointer()?));
                    data.pointer()?;
                }
            }
        }
        Some(())
    }

    pub fn finish<R: Read>(self, reader: &Reader<R>) -> Result<Snapshot, HeapError> {
        let promised: u64 = self.objects.iter().map(|it| u64::from(it.references)).sum();
        let cause = if reader.lost() != 0 {
            format!("the runtime dropped {} events", reader.lost())
        } else if self.objects.is_empty() {
            "no heap walk is in the trace".into()
        } else if !self.has_ended {
            "the trace ends before the heap walk does".into()
        } else if self.has_gap || promised != self.references.len() as u64 {
            "some objects or references are missing from the trace".into()
        } else {
            let header = reader.header();
            return Ok(Snapshot {
                pid: header.pid,
                taken_at: header.start_unix_ns,
                ..self.into_snapshot()
            });
        };
        Err(HeapError::Incomplete(cause))
    }

    fn into_snapshot(self) -> Snapshot {
        let mut graph = Graph::default();
        let types = Vec::from_iter(self.types.iter().map(|ty| {
            let name = match ty.name.as_str() {
                "" => format!("UNKNOWN {:#x}", ty.handle),
                name => readable_type_name(name),
            };
            let module = self.modules.module(ty.module);
            graph.add_type(&name, module.map_or("", |module| &module.path))
        }));

        let index = AddressIndex::new(&self.addresses, &self.objects);
        let mut labels = Labels::default();
        // With the runtime's array out of the way, a static variable retains what it holds.
        let mut left_out: HashMap<Node, HashMap<Node, u32>> = HashMap::default();
        for variable in &self.statics {
            let Some(object) = index.containing(variable.object) else {
                continue;
            };
            let ty = &graph.ty(types[variable.ty as usize]).name;
            let group =
                ["[static vars]", "[thread static vars]"][usize::from(variable.is_per_thread)];
            labels.add(
                &[group, &format!("[static var {ty}.{}]", variable.field)],
                object,
            );
            if let Some(array) = index.containing(variable.slot) {
                *left_out
                    .entry(array)
                    .or_default()
                    .entry(object)
                    .or_default() += 1;
            }
        }
        for &(path, address) in &self.roots {
            index
                .containing(address)
                .inspect(|&object| labels.add(path, object));
        }
        let both = |&(key, value): &_| Some((index.containing(key)?, index.containing(value)?));
        let mut dependents: Vec<_> = self.dependents.iter().filter_map(both).collect();
        dependents.sort_unstable_by(|a, b| b.cmp(a));

        let (mut references, mut edges) = (self.references.iter(), Vec::new());
        for (object, node) in self.objects.iter().zip(0..) {
            // Literal strings are outside the collected heap, and so have no node.
            let targets = references.by_ref().take(object.references as usize);
            edges.extend(targets.filter_map(|&address| index.containing(address)));
            if let Some(counts) = left_out.get_mut(&node) {
                edges.retain(|edge| {
                    counts
                        .get_mut(edge)
                        .filter(|count| **count > 0)
                        .map(|count| *count -= 1)
                        .is_none()
                });
            }
            while let Some((_, value)) = dependents.pop_if(|(key, _)| *key == node) {
                edges.push(value);
            }
            graph.add_node(types[object.ty as usize], object.size, edges.drain(..));
        }
        graph.root = labels.into_node("[.NET Roots]", &mut graph);

        let unnamed = self.types.iter().filter(|ty| ty.name.is_empty()).count();
        let mut addresses = self.addresses;
        addresses.resize(graph.len(), 0);
        Snapshot {
            graph,
            addresses,
            gaps: Vec::from_iter((unnamed != 0).then(|| {
                format!("the runtime did not name {unnamed} types, as when another trace has its Type keyword")
            })),
            ..Snapshot::default()
        }
    }
}

/// Where a root goes in the tree of labels, which is the one that PerfView shows.
fn root_labels(kind: u8, flags: u32) -> Option<&'static [&'static str]> {
    const PINNING: u32 = 1;
    const WEAK: u32 = 2;
    Some(match kind {
        _ if flags & WEAK != 0 => return None,
        0 => &["[local vars]"],
        1 => &["[other roots]", "[finalizer Handles]"],
        2 if flags & PINNING != 0 => &["[other roots]", "[pinning Handles]"],
        2 => &["[other roots]", "[strong Handles]"],
        _ => &["[other roots]", "[other Handles]"],
    })
}

#[derive(Default)]
struct Labels {
    objects: Vec<Node>,
    below: BTreeMap<String, Labels>,
}

impl Labels {
    fn add(&mut self, path: &[&str], object: Node) {
        match path {
            [] => self.objects.push(object),
            [first, rest @ ..] => self
                .below
                .entry((*first).into())
                .or_default()
                .add(rest, object),
        }
    }

    fn into_node(mut self, name: &str, graph: &mut Graph) -> Node {
        // Backwards, so that a static variable's name comes before an anonymous handle.
        for (name, labels) in self.below.into_iter().rev() {
            self.objects.push(labels.into_node(&name, graph));
        }
        let ty = graph.add_type(name, "");
        graph.add_node(ty, 0, self.objects)
    }
}

/// Finds objects by address. The walk gives them in long ascending runs, one for each region.
struct AddressIndex<'a> {
    addresses: &'a [u64],
    objects: &'a Objects,
    /// By address: the first and the count of some neighbours.
    blocks: Vec<(u64, Node, u32)>,
}

impl<'a> AddressIndex<'a> {
    /// Few enough objects that searching them touches a few cache lines.
    const BLOCK: usize = 64;
    /// A step this long may pass over a region that the walk visits at another time.
    const LONGEST_STEP: u64 = 4096;

    fn new(addresses: &'a [u64], objects: &'a Objects) -> Self {
        let runs = addresses.chunk_by(|a, b| b.wrapping_sub(*a) < Self::LONGEST_STEP);
        let (mut blocks, mut first) = (Vec::new(), 0);
        for block in runs.flat_map(|run| run.chunks(Self::BLOCK)) {
            blocks.push((block[0], first, block.len() as u32));
            first += block.len() as u32;
        }
        blocks.sort_unstable();
        Self {
            addresses,
            objects,
            blocks,
        }
    }

    fn containing(&self, address: u64) -> Option<Node> {
        let after = self.blocks.partition_point(|&(start, ..)| start <= address);
        let (_, first, count) = self.blocks[after.checked_sub(1)?];
        let block = &self.addresses[first as usize..][..count as usize];
        let node = first as usize + block.partition_point(|&it| it <= address).checked_sub(1)?;
        (address.wrapping_sub(self.addresses[node]) < self.objects.at(node).size)
            .then_some(node as Node)
    }
}
