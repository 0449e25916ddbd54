//! The collector's segments, and the walk from each object to the next.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use serde::Serialize;

use super::values::{Object, TYPE_MASK};
use super::{Runtime, cached};
use crate::dac::Sos;
use crate::dac::records::{GcData, Generation, HeapData, SegmentData};
use crate::dump::{Window, containing};

const NO_HEAP: &str = "this dump does not hold the managed heap; collect one of type Heap or Full";
/// The collector keeps room for the smallest object after each thread's unused space.
const SMALLEST: u64 = 24;
const READ_ONLY: u64 = 1;

pub struct Heap {
    pub is_server: bool,
    /// One for each heap of the server collector, or just `None`.
    pub parts: Vec<Option<u64>>,
    /// By address.
    pub segments: Vec<Segment>,
    /// What threads were given to allocate from, and have not used. By address.
    unused: Vec<Range<u64>>,
    is_collecting: bool,
}

pub struct Segment {
    pub address: u64,
    pub objects: Range<u64>,
    pub committed: u64,
    pub space: Space,
    /// Its place in [`Heap::parts`].
    pub part: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    Gen0,
    Gen1,
    Gen2,
    Large,
    Pinned,
    /// Constants, which are never collected.
    Frozen,
    /// The young generations and some of the old, for a collector without regions.
    Ephemeral,
}

impl Heap {
    pub fn segment(&self, address: u64) -> Option<&Segment> {
        containing(&self.segments, address, |segment| &segment.objects)
    }

    pub fn size(&self) -> u64 {
        self.segments.iter().map(Segment::size).sum()
    }
}

impl Segment {
    pub fn size(&self) -> u64 {
        self.objects.end - self.objects.start
    }
}

impl Runtime {
    pub fn heap(&self) -> Result<&Heap> {
        cached(&self.heap, || self.find_heap().context(NO_HEAP))
    }

    /// The heap, if its objects are in the dump too.
    pub fn whole_heap(&self) -> Result<&Heap> {
        let heap = self.heap()?;
        let held = |segment: &Segment| self.dump.core.held(&segment.objects);
        let held: u64 = heap.segments.iter().map(held).sum();
        ensure!(held > heap.size() / 10 * 9, NO_HEAP);
        if heap.is_collecting {
            self.warn("the dump was taken during a collection, so objects may be missing".into());
        }
        Ok(heap)
    }

    fn find_heap(&self) -> Option<Heap> {
        let gc: GcData = self.dac.get(Sos::GcHeapData, &[])?;
        let mut heap = Heap {
            is_server: gc.is_server != 0,
            parts: vec![None],
            segments: Vec::new(),
            unused: Vec::new(),
            is_collecting: gc.is_valid == 0,
        };
        if heap.is_server {
            let parts = self.dac.list_of(Sos::GcHeapList, &[], gc.heaps)?;
            heap.parts = parts.into_iter().map(Some).collect();
        }
        let mut unused: Vec<_> = self.threads().iter().map(|it| it.data.allocation).collect();
        unused.extend(self.dac.pair(Sos::GlobalAllocationContext, &[]));
        for (part, address) in heap.parts.iter().enumerate() {
            let (details, table) = match address {
                Some(_) => (Sos::GcHeapDetails, Sos::GenerationTableSvr),
                None => (Sos::GcHeapStaticData, Sos::GenerationTable),
            };
            let details: HeapData = self.dac.get(details, address.as_slice())?;
            let generations: Vec<Generation> = self.dac.list_of(table, address.as_slice(), 5)?;
            unused.push(generations.first()?.allocation);
            self.find_segments(part, &details, &generations, &mut heap.segments)?;
        }
        heap.segments.sort_by_key(|segment| segment.objects.start);
        heap.segments
            .dedup_by(|later, earlier| later.objects.start < earlier.objects.end);
        unused.retain(|&[start, end]| start != 0 && start <= end);
        unused.sort_unstable();
        heap.unused = (unused
            .iter()
            .map(|&[start, end]| start..end.saturating_add(SMALLEST)))
        .collect();
        Some(heap)
    }

    fn find_segments(
        &self,
        part: usize,
        details: &HeapData,
        generations: &[Generation],
        segments: &mut Vec<Segment>,
    ) -> Option<()> {
        use Space::*;
        let has_regions = generations[0].first_segment != generations.get(1)?.first_segment;
        let mut seen = HashSet::from_iter([0]);
        for (generation, space) in generations.iter().zip([Gen0, Gen1, Gen2, Large, Pinned]) {
            let mut address = generation.first_segment;
            while (has_regions || space >= Gen2) && seen.insert(address) {
                let data: SegmentData = self.dac.get(Sos::HeapSegmentData, &[address])?;
                let is_current = address == details.ephemeral_segment;
                let end = if is_current {
                    details.allocated
                } else {
                    data.allocated
                };
                let size = end.checked_sub(data.start).filter(|_| end < 1 << 57)?;
                segments.push(Segment {
                    address,
                    objects: data.start..end,
                    committed: data.committed.saturating_sub(data.start & !0xfff).max(size),
                    space: match space {
                        _ if data.flags & READ_ONLY != 0 => Frozen,
                        _ if is_current && !has_regions => Ephemeral,
                        space => space,
                    },
                    part,
                });
                address = data.next;
            }
        }
        Some(())
    }

    /// Visits every object, by address, the collector's fillers too. `work` names it as progress.
    pub fn walk(
        &self,
        work: &str,
        mut visit: impl FnMut(&Object, &mut Window) -> Result<()>,
    ) -> Result<()> {
        let heap = self.whole_heap()?;
        let (total, mut done, mut lost) = (heap.size(), 0, 0);
        let mut window = Window::new(&self.dump);
        for segment in &heap.segments {
            let mut objects = Objects::new(self, heap, segment);
            let mut next_report = 0;
            while let Some(object) = objects.next(&mut window) {
                if object.address >= next_report {
                    next_report = object.address + (1 << 20);
                    self.progress(work, done + object.address - segment.objects.start, total)?;
                }
                visit(&object, &mut window)?;
            }
            lost += segment.objects.end.saturating_sub(objects.address);
            done += segment.size();
        }
        if lost > 0 {
            self.warn(format!(
                "{lost} of the heap's {total} bytes could not be read, so objects are missing"
            ));
        }
        self.dac.check()
    }

    pub fn frozen_objects(&self) -> Result<Vec<u64>> {
        let (heap, mut window, mut found) = (self.heap()?, Window::new(&self.dump), Vec::new());
        for segment in heap.segments.iter().filter(|it| it.space == Space::Frozen) {
            let mut objects = Objects::new(self, heap, segment);
            found.extend(std::iter::from_fn(|| {
                Some(objects.next(&mut window)?.address)
            }));
        }
        Ok(found)
    }

    /// The objects that some addresses point at or into. Each segment is walked at most once.
    pub fn objects_holding(&self, addresses: &mut [&mut u64]) {
        let Ok(heap) = self.heap() else { return };
        addresses.sort_unstable();
        let mut window = Window::new(&self.dump);
        let place = |address: u64| heap.segment(address).map(|segment| segment.address);
        for group in addresses.chunk_by_mut(|a, b| place(**a) == place(**b)) {
            let mut objects = heap
                .segment(*group[0])
                .map(|it| Objects::new(self, heap, it));
            let mut next = || objects.as_mut()?.next(&mut window);
            let mut current = next();
            for address in group {
                // A pointer may be just past the end of an array, where the next header is.
                while current
                    .as_ref()
                    .is_some_and(|it| it.address + it.size() <= **address)
                {
                    current = next();
                }
                let holder = current.as_ref().filter(|it| it.address <= **address);
                **address = holder.map_or(0, |object| object.address);
            }
        }
    }
}

/// A position in a segment. It stops short of the end at what is not an object.
struct Objects<'a> {
    runtime: &'a Runtime,
    address: u64,
    end: u64,
    unused: &'a [Range<u64>],
}

impl<'a> Objects<'a> {
    fn new(runtime: &'a Runtime, heap: &'a Heap, segment: &Segment) -> Self {
        let Range { start, end } = segment.objects;
        Self {
            runtime,
            address: start,
            end,
            unused: &heap.unused[heap.unused.partition_point(|gap| gap.start < start)..],
        }
    }

    #[inline]
    fn next(&mut self, window: &mut Window) -> Option<Object> {
        while let [gap, rest @ ..] = self.unused
            && gap.start <= self.address
        {
            if gap.start == self.address {
                self.address = gap.end;
            }
            self.unused = rest;
        }
        let address = Some(self.address).filter(|&address| address < self.end)?;
        let ty = self.runtime.ty(window.word(address)? & TYPE_MASK)?;
        let length = match ty.data.component_size {
            0 => 0,
            _ => window.word(address + 8)? as u32,
        };
        let object = Object {
            address,
            ty,
            length,
        };
        let size = Some(object.size()).filter(|&size| size <= self.end - address)?;
        self.address += size.next_multiple_of(8);
        Some(object)
    }
}
