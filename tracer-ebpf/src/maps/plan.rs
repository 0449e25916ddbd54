//! Chooses each map's layout.

use foldhash::HashMap;
use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::engine::{EngineError, Result};
use sonde_dsl::ir::{Map, MapId, Program, Shape, Storage};

use super::cache::Cache;
use super::cell::{Cell, MAXIMA_IN_A_PIECE};
use super::key::{KeyLayout, longest_key};
use super::pool::{Capacity, Pool, RESERVE_ENTRIES, Start};
use super::scalar::Scalar;
use super::sides::{Sides, Writers};
use super::slots::Slots;
use super::striped::Striped;
use super::table::{Roster, Table};
use super::usage::Usage;
use super::{Layout, Planned};
use crate::features::Feature;
use crate::object::{MapSpec, Object};

/// A program can use 64 kernel maps. A script that would come near that shares its pools.
const MOST_PRIVATE_TABLES: usize = 40;
/// For all caches, slots and copies per CPU. On Linux 5.10, all globals must fit in 4 MB.
const FAST_MEMORY: u32 = 3 << 20;
const MOST_FOR_ONE_SCALAR: u32 = 256 << 10;
/// The largest limit for which the whole table is made at the start.
const LARGEST_BOUNDED: u64 = 1 << 21;
const LARGEST_ENTRY: u32 = 1 << 20;
/// The verifier takes a million steps for a program, and an operation on a table costs it hundreds.
const MOST_INLINE_SITES: usize = 64;
/// A program can have 256 functions.
const MOST_OUTLINED_MAPS: usize = 24;

pub struct Planner<'a> {
    program: &'a Program,
    object: &'a mut Object,
    /// What is left of [`FAST_MEMORY`], and for how many maps.
    budget: u32,
    claimants: u32,
    writers: Option<Writers>,
    /// By the sizes of a key and a value. `None` while each map can have pools of its own.
    shared: Option<HashMap<(u32, u32, Capacity), Pool>>,
    pools: Vec<Pool>,
}

impl<'a> Planner<'a> {
    /// Gives the layouts by map, and every pool once.
    pub fn plan(
        program: &'a Program,
        usages: &[Usage],
        object: &'a mut Object,
    ) -> Result<(Vec<Planned>, Vec<Pool>)> {
        let tables = |(map, usage): (&Map, &Usage)| {
            let shapes = map.key_shapes();
            let classes = KeyLayout::new(&shapes, false, usage.iterated)
                .classes()
                .len();
            let tiers = if usage.insertions <= RESERVE_ENTRIES.into() {
                1
            } else {
                3
            };
            if is_scalar(map, usage) {
                0
            } else {
                classes * tiers
            }
        };
        let tables: usize = program.maps.iter().zip(usages).map(tables).sum();
        let mut planner = Self {
            program,
            object,
            budget: FAST_MEMORY,
            claimants: usages.iter().filter(|usage| usage.live).count() as u32,
            writers: None,
            shared: (tables > MOST_PRIVATE_TABLES).then(HashMap::default),
            pools: Vec::new(),
        };
        let maps = (0..)
            .zip(usages)
            .map(|(id, usage)| planner.map(MapId(id), usage));
        let mut maps: Vec<_> = maps.collect::<Result<_>>()?;
        outline_busiest(&mut maps);
        Ok((maps, planner.pools))
    }

    fn map(&mut self, id: MapId, usage: &Usage) -> Result<Planned> {
        let map = &self.program.maps[id.index()];
        let (storage, key_shapes) = (map.storage(), map.key_shapes());
        let cell = match &storage {
            Storage::Leaves(shapes) if *shapes == [Shape::Word] && usage.only_adds() => Cell::Total,
            Storage::Leaves(shapes) => Cell::Leaves(shapes.clone()),
            &Storage::Aggregate(aggregation) => aggregation.into(),
        };
        let key = KeyLayout::new(&key_shapes, true, false);
        if key.fixed > longest_key() {
            let message = format!(
                "The key of {} takes over {} bytes, which needs Linux 5.11",
                map.name,
                longest_key()
            );
            return Err(EngineError::new(message).at(map.site));
        }
        if key.largest.saturating_add(cell.size()) > LARGEST_ENTRY {
            let message = format!("A key and value of {} can take more than 1 MiB", map.name);
            return Err(EngineError::new(message).at(map.site));
        }
        let sides = self.sides(usage);
        let layout = match is_scalar(map, usage) {
            true => Layout::Scalar(self.scalar(cell, sides, usage)),
            false => Layout::Table(Box::new(self.table(id, &key_shapes, cell, sides, usage))),
        };
        Ok(Planned {
            map: map.clone(),
            usage: usage.clone(),
            layout,
        })
    }

    fn sides(&mut self, usage: &Usage) -> Sides {
        if !(usage.live && usage.reset) {
            return Sides::One;
        }
        Sides::Two {
            current: self.object.global(64),
            writers: *self
                .writers
                .get_or_insert_with(|| Writers::new(self.object)),
        }
    }

    /// The fast memory that one map may take.
    fn share(&self) -> u32 {
        self.budget / self.claimants.clamp(1, 8)
    }

    fn spend(&mut self, bytes: u32) {
        self.budget = self.budget.saturating_sub(bytes);
        self.claimants = self.claimants.saturating_sub(1);
    }

    fn scalar(&mut self, cell: Cell, sides: Sides, usage: &Usage) -> Scalar {
        let bytes = Scalar::entry_size(&cell) * sides.count();
        let can_split = !matches!(cell, Cell::Leaves(_)) && !usage.deleted && !usage.read_often;
        let memory = if can_split && usage.live {
            let budget = self.share().min(MOST_FOR_ONE_SCALAR);
            Striped::per_cpu(self.object, bytes, budget)
        } else {
            Striped::single(self.object, bytes)
        };
        if usage.live {
            self.spend(memory.size());
        }
        Scalar {
            cell,
            sides,
            memory,
        }
    }

    fn table(
        &mut self,
        id: MapId,
        shapes: &[Shape],
        cell: Cell,
        sides: Sides,
        usage: &Usage,
    ) -> Table {
        let map = &self.program.maps[id.index()];
        let evicts = map.declaration.is_some_and(|declared| declared.evicts);
        let declared = map.declaration.map(|declared| declared.most_keys);
        let limit = declared.or(self.program.config.max_map_keys);
        let is_plain = matches!(cell, Cell::Leaves(_));
        // Neither a probe nor a limit needs each key to be in one place.
        let scattered = !is_plain && usage.is_blind() && limit.is_none();
        let sparse = scattered && cell.is_array();
        let cell = match cell {
            Cell::Buckets(_) if sparse => Cell::Total,
            Cell::Maxima(_) if sparse => Cell::Maxima(MAXIMA_IN_A_PIECE),
            whole => whole,
        };
        let shares = self.shared.is_some() && !evicts;
        let tagged = shares || sparse || sides.count() > 1;
        let key = KeyLayout::new(shapes, tagged, usage.iterated || evicts);
        let spills = scattered && usage.live;

        let pool = |(class, key_size): (usize, u32)| {
            let start = match class {
                0 => Start::Full,
                _ if spills => Start::Bare,
                _ => Start::Lean,
            };
            let growing = Capacity::Growing {
                start,
                few_tiers: usage.iterated,
            };
            let limit = limit.map(|limit| u64::from(limit) * u64::from(sides.count()));
            let keys = if shapes.is_empty() {
                sides.count().into()
            } else {
                usage.insertions
            };
            let bound = keys.min(limit.unwrap_or(u64::MAX)).max(1);
            let capacity = match declared {
                Some(entries) if evicts => Capacity::Evicting(entries.max(1)),
                _ if shares => growing,
                _ if bound <= RESERVE_ENTRIES.into() => Capacity::Bounded(bound as u32),
                _ if class == 0 && limit == Some(bound) && bound <= LARGEST_BOUNDED => {
                    Capacity::Bounded(bound as u32)
                }
                _ => growing,
            };
            self.pool(&map.name, key_size, cell.size(), capacity, shares)
        };
        let mut pools: Vec<_> = key.classes().into_iter().enumerate().map(pool).collect();
        pools.dedup_by_key(|pool| pool.key_size);
        let roster = self.roster(map, usage, pools[0].key_size);

        let budget = self.share();
        let cache = spills
            .then(|| Cache::plan(self.object, &key, &cell, sides, budget))
            .flatten();
        let suits_slots = is_plain
            && shapes == [Shape::Word]
            && usage.live
            && !(usage.updated || usage.surveyed_early || usage.reset)
            && limit.is_none()
            && Feature::Atomics.is_present();
        let slots = suits_slots
            .then(|| Slots::plan(self.object, &cell, budget))
            .flatten();
        if usage.live {
            let cached = cache.map(|cache| cache.memory.size());
            self.spend(
                cached
                    .or(slots.map(|slots| slots.memory.bytes))
                    .unwrap_or(0),
            );
        }
        let counted = usage.measured || limit.is_some() || cache.is_some() || slots.is_some();
        Table {
            id,
            key,
            cell,
            sides,
            pools,
            lengths: counted.then(|| self.object.global(64)),
            limit,
            evicts,
            deletes: usage.deleted,
            sparse,
            spills,
            cache,
            slots,
            roster,
            outlined: None,
        }
    }

    fn roster(&mut self, map: &Map, usage: &Usage, key_size: u32) -> Option<Roster> {
        if usage.iterated_by.is_empty() || Feature::ForEachMapElement.is_present() {
            return None;
        }
        let capacity = match u32::try_from(usage.insertions) {
            Ok(keys) if keys <= RESERVE_ENTRIES => Capacity::Bounded(keys.max(1)),
            _ => Capacity::Growing {
                start: Start::Lean,
                few_tiers: false,
            },
        };
        Some(Roster {
            links: self.pool(&map.name, key_size, key_size, capacity, false),
            head: self.object.global(8 + key_size),
            probes: usage.iterated_by.clone(),
        })
    }

    fn pool(&mut self, name: &str, key: u32, value: u32, capacity: Capacity, shares: bool) -> Pool {
        // Few sizes make few pools.
        let rounded = |size: u32| 8 << (size / 8).next_power_of_two().ilog2().next_multiple_of(2);
        let (name, key, value) = match shares {
            true => ("maps", rounded(key), rounded(value)),
            false => (name, key, value),
        };
        let shared = self.shared.as_mut().filter(|_| shares);
        let mut make = || {
            let table = MapSpec::new(name, sys::BPF_MAP_TYPE_HASH, key, value, 0);
            let pool = Pool::plan(self.object, self.pools.len(), table, capacity);
            self.pools.push(pool.clone());
            pool
        };
        match shared {
            Some(shared) => shared
                .entry((key, value, capacity))
                .or_insert_with(make)
                .clone(),
            None => make(),
        }
    }
}

/// Two probes that write a value of several words in place could leave half of each, so such a value
/// is kept in a table even if it has no key.
fn is_scalar(map: &Map, usage: &Usage) -> bool {
    let can_tear = |shapes| usage.live && Cell::Leaves(shapes).size() > 8;
    map.key_shapes().is_empty()
        && !matches!(map.storage(), Storage::Leaves(shapes) if can_tear(shapes.clone()))
}

/// Gives the most used tables of a long script one routine for each operation.
fn outline_busiest(maps: &mut [Planned]) {
    let tables = maps.iter_mut().filter_map(|map| match &mut map.layout {
        Layout::Table(table) => Some((map.usage.sites, table)),
        Layout::Scalar(_) => None,
    });
    let mut tables: Vec<_> = tables.collect();
    if tables.iter().map(|(sites, _)| sites).sum::<usize>() <= MOST_INLINE_SITES {
        return;
    }
    // A roster's code differs from probe to probe.
    tables.retain(|(sites, table)| *sites >= 4 && table.roster.is_none());
    tables.sort_by_key(|&(sites, _)| std::cmp::Reverse(sites));
    tables.truncate(MOST_OUTLINED_MAPS);
    let room = tables.iter().map(|(_, table)| table.room_size()).max();
    for (_, table) in tables {
        (table.outlined, table.slots) = (room, None);
    }
}
