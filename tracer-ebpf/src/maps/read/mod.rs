//! Reads and clears maps from user space, and serves what probes ask for them.

mod hash;
mod tiers;
mod totals;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sonde_dsl::engine::{EngineError, Result, Row};
use sonde_dsl::ir::{AfterRead, Map, MapId, MapValue, ProbeId};
use sonde_dsl::record::{Record, push_bytes};

use self::hash::in_batches;
use self::tiers::Tiers;
use self::totals::Totals;
use super::key::tag;
use super::scalar::Scalar;
use super::table::{Roster, Table};
use super::{Layout, Maps, Planned};
use crate::codegen::Buffer;
use crate::events::{Listener, StackSource, has_stacks, usable_cpus};
use crate::load::Loaded;

/// How many keys a loop in `begin` can insert on one CPU, where nothing can add tables meanwhile.
const KEYS_ON_ONE_CPU: u64 = 1 << 20;

pub struct MapReader {
    maps: Vec<Planned>,
    loaded: Arc<Loaded>,
    pools: Vec<Arc<Tiers>>,
    /// By map: the updates that probes sent here, and the keys of an aggregation that was zeroed.
    spilled: Vec<Mutex<Totals>>,
}

impl MapReader {
    pub fn open(maps: Maps, loaded: &Arc<Loaded>) -> Arc<Self> {
        Arc::new(Self {
            spilled: maps.maps.iter().map(|_| Mutex::default()).collect(),
            maps: maps.maps,
            loaded: Arc::clone(loaded),
            pools: maps
                .pools
                .into_iter()
                .map(|pool| Tiers::new(pool, loaded))
                .collect(),
        })
    }

    /// What the reader of the ring must call, if anything.
    pub fn listener(self: &Arc<Self>) -> Option<Arc<dyn Listener>> {
        (!self.pools.is_empty()).then(|| Arc::clone(self) as _)
    }

    /// Call before the tracer fires `probe`.
    pub fn prepare(&self, probe: ProbeId) -> Result<()> {
        for Planned { map, usage, layout } in &self.maps {
            let Layout::Table(table) = layout else {
                continue;
            };
            if usage.surveyed_at_end.contains(&probe) {
                self.close_slots(table)
                    .map_err(|error| failure(map, &error))?;
            }
            if let Some(roster) = table
                .roster
                .as_ref()
                .filter(|roster| roster.probes.contains(&probe))
            {
                self.list_keys(table, roster)
                    .map_err(|error| failure(map, &error))?;
            }
            let bursts = usage.bursts.iter().filter(|(at, _)| *at == probe);
            if let Some(&(_, keys)) = bursts.max().filter(|_| usable_cpus() == 1) {
                let links = table.roster.iter().map(|roster| &roster.links);
                for pool in links.chain(table.pools.first()) {
                    self.pools[pool.number].make_room(keys.min(KEYS_ON_ONE_CPU));
                }
            }
        }
        Ok(())
    }

    /// Moves the keys in slots to the pools, which are all that `len` and `for` look at.
    fn close_slots(&self, table: &Table) -> io::Result<()> {
        let Some(slots) = table.slots else {
            return Ok(());
        };
        let mut entries = Vec::new();
        slots.read(&self.loaded, |key, cell| {
            entries.push((word_key(table, key), cell.to_vec()))
        });
        slots.close(&self.loaded);
        in_batches(&entries, |(key, cell)| self.insert(table, 0, key, cell))
    }

    fn list_keys(&self, table: &Table, roster: &Roster) -> io::Result<()> {
        let (links, side) = (
            &self.pools[roster.links.number],
            table.sides.in_use(&self.loaded),
        );
        links.sweep(|_, _| true)?;
        let mut keys = Vec::new();
        self.sweep(table, side, false, |key, _| keys.push(key.to_vec()))?;
        let (mut count, mut last) = (0, &[][..]);
        in_batches(&keys, |key| {
            if links.insert(key, last)? {
                (count, last) = (count + 1, key);
            }
            Ok(())
        })?;
        let (head, mut last) = (self.loaded.words(roster.head), Record(last));
        head[0].store(count, SeqCst);
        head[1..]
            .iter()
            .for_each(|word| word.store(last.word(), SeqCst));
        Ok(())
    }

    /// Visits the entries of one side that are in pools, and deletes them if `empties`.
    fn sweep(
        &self,
        table: &Table,
        side: usize,
        empties: bool,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> io::Result<()> {
        let length = table
            .lengths
            .map(|lengths| &self.loaded.words(lengths)[side]);
        if length.is_some_and(|length| length.load(SeqCst) == 0) {
            return Ok(());
        }
        let ours = u64::from(table.id.0) << tag::MAP_SHIFT | side as u64;
        let mask = u64::MAX << tag::MAP_SHIFT | tag::SIDE;
        for pool in &table.pools {
            self.pools[pool.number].sweep(|key, cell| {
                let is_ours = !table.key.tagged || Record(key).word() & mask == ours;
                if is_ours {
                    visit(key, cell);
                }
                is_ours && empties
            })?;
        }
        if let Some(length) = length.filter(|_| empties) {
            length.store(0, SeqCst);
        }
        Ok(())
    }

    /// All that probes have sent must have been drained.
    pub fn read(
        &self,
        id: MapId,
        after: AfterRead,
        stacks: &mut dyn StackSource,
    ) -> Result<Vec<Row>> {
        let Planned { map, layout, .. } = &self.maps[id.index()];
        let (totals, cell) = match layout {
            Layout::Scalar(scalar) => (self.read_scalar(scalar, after), &scalar.cell),
            Layout::Table(table) => {
                let totals = self.read_table(table, after);
                (totals.map_err(|error| failure(map, &error))?, &table.cell)
            }
        };
        Ok(totals.into_rows(&map.key_shapes(), &map.storage(), cell, stacks))
    }

    pub fn with_stacks(&self) -> impl Iterator<Item = MapId> {
        let numbered = (0..).map(MapId).zip(self.maps.iter());
        numbered.filter_map(|(id, Planned { map, .. })| {
            let in_value = matches!(&map.value, MapValue::Plain(ty) if has_stacks(&ty.shapes()));
            (in_value || has_stacks(&map.key_shapes())).then_some(id)
        })
    }

    /// `value` is a record of strings.
    pub fn supply(&self, id: MapId, key: u64, mut value: Record<'_>) -> Result<()> {
        let Planned { map, layout, .. } = &self.maps[id.index()];
        let Layout::Table(table) = layout else {
            return Ok(());
        };
        let mut cell = Vec::new();
        for (shape, offset) in table.cell.leaves() {
            let text = value.bytes();
            let text = &text[..text.len().min(Buffer::capacity(shape) as usize)];
            match Buffer::is_counted(shape) {
                true => push_bytes(&mut cell, text),
                false => cell.extend(text),
            }
            cell.resize((offset + Buffer::size(shape)) as usize, 0);
        }
        (self.insert(table, 0, &word_key(table, key), &cell)).map_err(|error| failure(map, &error))
    }

    fn read_scalar(&self, scalar: &Scalar, after: AfterRead) -> Totals {
        let (loaded, words) = (&*self.loaded, Scalar::entry_size(&scalar.cell) as usize / 8);
        let side = match after {
            AfterRead::Keep => scalar.sides.in_use(loaded),
            _ => scalar.sides.retire(loaded),
        };
        let mut totals = Totals::default();
        for copy in scalar.memory.each(loaded) {
            let entry = &copy[side * words..][..words];
            if entry[0].load(Acquire) == 0 {
                continue;
            }
            totals.add(Vec::new(), &scalar.cell, &bytes_of(&entry[1..]));
            if after != AfterRead::Keep {
                entry.iter().for_each(|word| word.store(0, SeqCst));
            }
            if after == AfterRead::Zero {
                copy[scalar.sides.in_use(loaded) * words].store(1, SeqCst);
            }
        }
        totals
    }

    fn read_table(&self, table: &Table, after: AfterRead) -> io::Result<Totals> {
        let (loaded, empties) = (&*self.loaded, after != AfterRead::Keep);
        let side = if empties {
            table.sides.retire(loaded)
        } else {
            table.sides.in_use(loaded)
        };
        let mut totals = match empties {
            true => std::mem::take(&mut *self.spilled(table.id)),
            false => self.spilled(table.id).clone(),
        };
        // Where probes cannot see keys, it is enough that we remember them.
        let remembers = table.spills || table.sparse;
        let mut to_restore = Vec::new();
        let mut visit = |key: &[u8], cell: &[u8]| {
            totals.add_entry(table, key, cell);
            if after == AfterRead::Zero && !remembers {
                to_restore.push(key.to_vec());
            }
        };
        if let Some(slots) = table.slots {
            slots.read(loaded, |key, cell| visit(&word_key(table, key), cell));
            empties.then(|| slots.empty(loaded));
        }
        if let Some(cache) = table.cache {
            cache.read(loaded, side, &mut visit);
            empties.then(|| cache.empty(loaded, side));
        }
        self.sweep(table, side, empties, visit)?;
        if after == AfterRead::Zero && remembers {
            self.spilled(table.id).add_keys_of(&totals);
        }
        let side = table.sides.in_use(loaded);
        for key in to_restore.iter_mut().filter(|_| table.key.tagged) {
            key[0] = key[0] & !(tag::SIDE as u8) | side as u8;
        }
        in_batches(&to_restore, |key| self.insert(table, side, key, &[]))?;
        Ok(totals)
    }

    /// Adds an entry unless a probe has. `key` has the size of its pool's keys, or is the smallest.
    fn insert(&self, table: &Table, side: usize, key: &[u8], cell: &[u8]) -> io::Result<()> {
        let fitting = table
            .pools
            .iter()
            .find(|pool| pool.key_size as usize >= key.len());
        let pool = fitting.unwrap_or(&table.pools[0]);
        let length = table
            .lengths
            .map(|lengths| &self.loaded.words(lengths)[side]);
        let before = length.map_or(0, |length| length.fetch_add(1, SeqCst));
        let has_room = table.evicts || table.limit.is_none_or(|limit| before < limit.into());
        if !(has_room && self.pools[pool.number].insert(key, cell)?) {
            length.map(|length| length.fetch_sub(1, SeqCst));
        }
        Ok(())
    }

    fn spilled(&self, map: MapId) -> MutexGuard<'_, Totals> {
        self.spilled[map.index()]
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listener for MapReader {
    fn poll(&self) {
        self.pools.iter().for_each(Tiers::serve);
    }

    fn spilled(&self, record: &[u8]) {
        let mut record = Record(record);
        if let Layout::Table(table) = &self.maps[record.word() as usize].layout {
            let (cell, key) = record.0.split_at(table.cell.size() as usize);
            self.spilled(table.id).add_entry(table, key, cell);
        }
    }
}

fn failure(map: &Map, error: &io::Error) -> EngineError {
    EngineError::new(format!("cannot read {}: {error}", map.name)).at(map.site)
}

/// The pools' form of a key that is one word, in a table with one side.
fn word_key(table: &Table, key: u64) -> Vec<u8> {
    let tag = table
        .key
        .tagged
        .then_some(u64::from(table.id.0) << tag::MAP_SHIFT);
    tag.into_iter()
        .chain([key])
        .flat_map(u64::to_ne_bytes)
        .collect()
}

/// A copy of memory that probes may be changing.
pub(super) fn bytes_of(words: &[AtomicU64]) -> Vec<u8> {
    words
        .iter()
        .flat_map(|word| word.load(Acquire).to_ne_bytes())
        .collect()
}
