//! Kernel hash tables that together act as one that grows.
//!
//! A hash table's buckets are allocated when it is made: 16 MB and 10 ms for a million keys. So a
//! pool starts with a small table and a reserve. When keys start to land in the reserve, a probe
//! asks user space for a larger table, which arrives through a map of maps well before the reserve
//! is full. A key stays in the tier that first had room for it.
//!
//! Two CPUs that insert one key at the moment a tier fills can put it in two tiers. So a deletion
//! goes through every tier, and readers merge what they find.

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::types::Int;

use crate::asm::{Alu, Builder, Control, Helper, Label, Linkage, Operand, Place, Var};
use crate::codegen::Emitter;
use crate::features::Feature;
use crate::object::{Global, MapRef, MapSpec, Object};

/// What the kernel adds to each entry, its bucket included.
const ENTRY_OVERHEAD: u64 = 64;
/// Memory for the first tier. It is allocated at once, so it works with interrupts off.
const FIRST_TIER_BYTES: u64 = 256 << 10;
/// Memory for a table that the kernel must or had better allocate at once.
const PREALLOCATED_BYTES: u64 = 2 << 20;
/// Lasts 5 ms of the fastest insertion that one CPU manages.
pub const RESERVE_ENTRIES: u32 = 1 << 15;
const LARGEST_TIER: u32 = 1 << 23;

/// The words of [`Growth::state`], by offset.
pub mod state {
    /// No fewer than the keys outside the first tier.
    pub const OVERFLOW: u32 = 0;
    /// The overflow at which to ask for another tier. Only user space writes it, and only upwards.
    pub const GROW_AT: u32 = 8;
    /// One more than the `GROW_AT` that a probe last acted on.
    pub const ASKED: u32 = 16;
    /// The `GROW_AT` of a pool that can grow no more.
    pub const NEVER: u64 = u64::MAX - 1;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Capacity {
    /// One table of this many entries.
    Bounded(u32),
    /// The same, forgetting old keys to make room.
    Evicting(u32),
    Growing {
        start: Start,
        /// Each tier that a `for` loop visits is checked by the verifier on its own.
        few_tiers: bool,
    },
}

/// What a growing pool starts with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Start {
    Full,
    /// Less, for the long keys that most scripts never have.
    Lean,
    /// Only a small reserve, for long keys whose updates can go to user space once that is full.
    /// Without it every update would, and soon fill the ring if user space were held up.
    Bare,
}

#[derive(Debug, Clone)]
pub struct Growth {
    /// The map of maps.
    pub added: MapRef,
    /// Each table that it is to hold.
    pub tiers: Vec<MapSpec>,
    pub reserve: u32,
    pub state: Global,
}

#[derive(Debug, Clone)]
pub struct Pool {
    /// Its place among all the pools.
    pub number: usize,
    pub key_size: u32,
    pub value_size: u32,
    pub first: Option<MapRef>,
    pub reserve: Option<MapRef>,
    pub growth: Option<Growth>,
}

impl Pool {
    /// `table` gives the name, and the sizes of a key and a value.
    pub fn plan(object: &mut Object, number: usize, table: MapSpec, capacity: Capacity) -> Self {
        let entry = entry_bytes(&table);
        let sized = |entries: u32| MapSpec {
            entries,
            ..table.clone()
        };
        let lazy = |entries| match Feature::GrowingMaps.is_present() {
            true => sized(entries).with_flags(sys::BPF_F_NO_PREALLOC),
            false => sized(entries),
        };
        let mut pool = Self {
            number,
            key_size: table.key_size,
            value_size: table.value_size,
            first: None,
            reserve: None,
            growth: None,
        };
        let (start, few_tiers) = match capacity {
            Capacity::Growing { start, few_tiers } => (start, few_tiers),
            Capacity::Evicting(entries) => {
                let kind = sys::BPF_MAP_TYPE_LRU_HASH;
                pool.first = Some(object.map(MapSpec {
                    kind,
                    ..sized(entries)
                }));
                return pool;
            }
            Capacity::Bounded(entries) => {
                let is_small = u64::from(entries) * entry <= PREALLOCATED_BYTES;
                pool.first = Some(object.map(if is_small {
                    sized(entries)
                } else {
                    lazy(entries)
                }));
                return pool;
            }
        };
        // Long keys take longer to insert, so fewer of them last as long.
        let share = match start {
            Start::Full => 1,
            Start::Lean => 4,
            Start::Bare => 16,
        };
        let mut entries = RESERVE_ENTRIES / share;
        if !Feature::GrowingMaps.is_present() {
            entries = entries
                .min((2 * PREALLOCATED_BYTES / entry) as u32 / share)
                .max(16);
            entries = 1 << entries.ilog2();
        }
        let (mut tiers, reserve) = (Vec::new(), entries);
        if start != Start::Bare {
            let first = (FIRST_TIER_BYTES / entry / u64::from(share)).max(16) as u32;
            pool.first = Some(object.map(sized(first.min(2048))));
        }
        pool.reserve = Some(object.map(lazy(entries)));
        let (factor, largest) = if few_tiers {
            (8, LARGEST_TIER / 4)
        } else {
            (4, LARGEST_TIER)
        };
        while entries < largest {
            entries = (entries * factor).min(largest);
            tiers.push(lazy(entries));
        }
        let kind = sys::BPF_MAP_TYPE_ARRAY_OF_MAPS;
        let added = object.map(MapSpec {
            inner: Some(Box::new(lazy(1))),
            ..MapSpec::new(&table.name, kind, 4, 4, tiers.len() as u32)
        });
        let state = object.global(64);
        pool.growth = Some(Growth {
            added,
            tiers,
            reserve,
            state,
        });
        pool
    }

    /// A pointer to the value, or null.
    pub fn find(&self, cx: &mut Emitter<'_>, key: Place) -> Var {
        let look_up =
            |b: &mut Builder, table: Operand, key: Operand| b.call(Helper::MapLookup, (table, key));
        let found = match self.first {
            Some(first) => look_up(cx, first.into(), key.into()),
            None => cx.var(0),
        };
        if let Some(growth) = &self.growth {
            let further = cx.routine(&self.name("find"), Linkage::Static, |cx, [key]| {
                self.each_overflow_tier(cx, |b, table, _| {
                    let found = look_up(b, table, key.into());
                    b.when(found.differs(0), |b| b.ret(found));
                });
            });
            cx.when(found.equals(0), |cx| {
                growth.when_overflowed(cx, |cx| {
                    let pointer = cx.call_function(further, (key,));
                    cx.set(found, pointer);
                });
            });
        }
        found
    }

    /// Adds a key that [`Self::find`] has just missed. Returns 0 or a negative errno.
    pub fn insert(&self, cx: &mut Emitter<'_>, key: Place, value: Place) -> Var {
        let result = match self.first {
            Some(first) => cx.call(Helper::MapUpdate, (first, key, value, sys::BPF_NOEXIST)),
            None => cx.var(-libc::E2BIG),
        };
        let result = errno(cx, result);
        let Some(growth) = &self.growth else {
            return result;
        };
        let further = cx.routine(&self.name("insert"), Linkage::Static, |cx, [key, value]| {
            let overflow = growth.word(state::OVERFLOW);
            cx.atomic_add(overflow, 1);
            growth.ask_if_due(cx);
            let result = cx.var(-libc::E2BIG);
            self.each_overflow_tier(cx, |b, table, done| {
                let outcome = b.call(Helper::MapUpdate, (table, key, value, sys::BPF_NOEXIST));
                let outcome = errno(b, outcome);
                b.when(outcome.equals(0), |b| b.ret(0));
                b.set(result, outcome);
                b.jump_if(outcome.differs(-libc::E2BIG), done);
            });
            cx.atomic_add(overflow, -1);
            cx.ret(result);
        });
        cx.when(result.equals(-libc::E2BIG), |cx| {
            let outcome = cx.call_function(further, (key, value));
            cx.set(result, outcome);
        });
        result
    }

    /// Gives a key that is there a new value, which readers see whole or not at all. Returns 0 or a
    /// negative errno.
    pub fn replace(&self, cx: &mut Emitter<'_>, key: Place, value: Place) -> Var {
        let update = |b: &mut Builder, table: Operand, key: Operand, value: Operand| {
            let result = b.call(Helper::MapUpdate, (table, key, value, sys::BPF_EXIST));
            errno(b, result)
        };
        let result = match self.first {
            Some(first) => update(cx, first.into(), key.into(), value.into()),
            None => cx.var(-libc::ENOENT),
        };
        if self.growth.is_some() {
            let further = cx.routine(
                &self.name("replace"),
                Linkage::Static,
                |cx, [key, value]| {
                    self.each_overflow_tier(cx, |b, table, _| {
                        let result = update(b, table, key.into(), value.into());
                        b.when(result.differs(-libc::ENOENT), |b| b.ret(result));
                    });
                    cx.ret(-libc::ENOENT);
                },
            );
            cx.when(result.equals(-libc::ENOENT), |cx| {
                let outcome = cx.call_function(further, (key, value));
                cx.set(result, outcome);
            });
        }
        result
    }

    /// Returns how many entries it removed.
    pub fn remove(&self, cx: &mut Emitter<'_>, key: Place) -> Var {
        let delete = |b: &mut Builder, table: Operand, key: Operand| {
            let result = b.call(Helper::MapDelete, (table, key));
            // An errno has this bit set. A branch would double the verifier's work at each tier.
            let failed = b.shr(result, 31);
            let failed = b.and(failed, 1);
            b.xor(failed, 1)
        };
        let removed = match self.first {
            Some(first) => delete(cx, first.into(), key.into()),
            None => cx.var(0),
        };
        if let Some(growth) = &self.growth {
            let further = cx.routine(&self.name("remove"), Linkage::Static, |cx, [key]| {
                let removed = cx.var(0);
                self.each_overflow_tier(cx, |b, table, _| {
                    let one = delete(b, table, key.into());
                    b.update(removed, Alu::Add, one);
                });
                let change = cx.negate(removed);
                cx.atomic_add(growth.word(state::OVERFLOW), change);
                cx.ret(removed);
            });
            growth.when_overflowed(cx, |cx| {
                let more = cx.call_function(further, (key,));
                cx.update(removed, Alu::Add, more);
            });
        }
        removed
    }

    /// In a probe that may wait: waits for a tier that has been asked for.
    pub fn await_growth(&self, cx: &mut Emitter<'_>) {
        if let Some(growth) = &self.growth {
            cx.events.wait_while(cx, &self.name("tier"), |b| {
                let (asked, due) = growth.request(b);
                asked.equals(due)
            });
        }
    }

    /// Runs `visit` on each table after the first. It can stop at its label.
    fn each_overflow_tier(
        &self,
        b: &mut Builder,
        mut visit: impl FnMut(&mut Builder, Operand, Label),
    ) {
        let Some(growth) = &self.growth else { return };
        b.block(|b, done| {
            if let Some(reserve) = self.reserve {
                visit(b, reserve.into(), done);
            }
            b.repeat(growth.tiers.len(), 1, |b, index, _| {
                let table = growth.tier(b, index.into());
                b.jump_if(table.equals(0), done);
                visit(b, table.into(), done);
            });
        });
    }

    fn name(&self, routine: &str) -> String {
        format!("{routine}_{}", self.number)
    }
}

impl Growth {
    pub fn word(&self, offset: u32) -> Place {
        self.state.place().plus(offset)
    }

    /// One of the added tables, or null.
    pub fn tier(&self, b: &mut Builder, index: Operand) -> Var {
        b.scope(|b| {
            let key = b.stack(4);
            b.store(key, Int::U32, index);
            b.call(Helper::MapLookup, (self.added, key))
        })
    }

    pub fn when_overflowed(&self, cx: &mut Emitter<'_>, then: impl FnOnce(&mut Emitter<'_>)) {
        let overflow = cx.load_word(self.word(state::OVERFLOW));
        cx.when(overflow.differs(0), then);
    }

    /// `ASKED`, and what it is while a request is open.
    fn request(&self, b: &mut Builder) -> (Var, Var) {
        let grow_at = b.load_word(self.word(state::GROW_AT));
        (b.load_word(self.word(state::ASKED)), b.add(grow_at, 1))
    }

    fn ask_if_due(&self, cx: &mut Emitter<'_>) {
        cx.block(|cx, done| {
            let overflow = cx.load_word(self.word(state::OVERFLOW));
            let (asked, due) = self.request(cx);
            cx.jump_if(overflow.below(due), done);
            cx.jump_if(asked.equals(due), done);
            cx.store_word(self.word(state::ASKED), due);
            cx.events.ring_bell(cx);
        });
    }
}

/// The kernel memory that one entry takes.
pub fn entry_bytes(table: &MapSpec) -> u64 {
    ENTRY_OVERHEAD + u64::from(table.key_size) + u64::from(table.value_size)
}

/// Before Linux 6.4, a map helper's result has only its low 32 bits right.
fn errno(b: &mut Builder, result: Var) -> Var {
    b.wrap(result, Int::I32)
}
