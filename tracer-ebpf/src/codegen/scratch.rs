//! Memory for what does not fit on the 512-byte stack.
//!
//! Probes interrupt and preempt each other, so no memory belongs to a CPU. A run claims one slot of
//! an array with an atomic instruction: its CPU's own if that is free, else any spare one. Slot 0
//! is for the probes that the tracer fires, which run one at a time.

use std::ops::Range;

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::Cause;
use sonde_dsl::types::Int;

use super::Emitter;
use crate::asm::{Alu, Base, Builder, Control, Helper, Linkage, Operand, Place, Var};
use crate::gate;
use crate::object::{FunctionRef, MapRef, MapSpec};

/// A slot starts with a word that is not zero while it is claimed, and then its own number.
const CLAIMED: Place = Place::new(Base::Scratch, 0);
const NUMBER: Place = Place::new(Base::Scratch, 8);
const HEADER: u32 = 16;

/// The largest value that an array can have on Linux 5.10.
const LARGEST_SLOT: u32 = 4 << 20;

/// Each thread that is preempted inside a probe keeps a slot. The spare ones are searched in groups,
/// so that the verifier walks one group, not all of them.
const SPARE_GROUP: u32 = 16;
const MOST_SPARE_GROUPS: u32 = 16;
const SPARE_MEMORY: u32 = 2 << 20;

pub(super) struct Scratch {
    map: Option<MapRef>,
    /// Where the next piece goes.
    top: u32,
    size: u32,
    /// Pieces that are the same in every probe, in order.
    fixed: Vec<(&'static str, Range<u32>)>,
    used_by_attached: bool,
}

impl Default for Scratch {
    fn default() -> Self {
        Self {
            map: None,
            top: HEADER,
            size: HEADER,
            fixed: Vec::new(),
            used_by_attached: false,
        }
    }
}

impl Emitter<'_> {
    /// Memory of any size, aligned to 8 and not initialised, that is this run's own until the
    /// current IR instruction ends. It is on the stack if it is small, else in scratch space.
    pub fn temporary(&mut self, bytes: u32) -> Place {
        if bytes <= self.variables.budget.one_piece
            && self.stack_in_use() + bytes <= self.variables.budget.stack
        {
            self.stack(bytes)
        } else {
            self.scratch(bytes)
        }
    }

    /// As [`Self::temporary`], but always in scratch space: it can be indexed by a variable, need
    /// not be initialised for a helper, and is there in long loops and callbacks. A run that gets as
    /// far as using scratch space pays a few nanoseconds for it, once.
    pub fn scratch(&mut self, bytes: u32) -> Place {
        let bytes = bytes.min(LARGEST_SLOT).next_multiple_of(8);
        let mut start = self.scratch.top;
        for (_, taken) in &self.scratch.fixed {
            if start < taken.end && taken.start < start + bytes {
                start = taken.end;
            }
        }
        self.scratch.top = (start + bytes).min(2 * LARGEST_SLOT);
        let place = Place::new(Base::Scratch, start as i32);
        self.allow_reach(place, bytes);
        place
    }

    /// Scratch space that is at the same place in every probe, for a routine that they share. Each
    /// name and size has its own.
    pub fn fixed_scratch(&mut self, name: &'static str, bytes: u32) -> Place {
        let Scratch { fixed, size, .. } = &mut self.scratch;
        let bytes = bytes.min(LARGEST_SLOT).next_multiple_of(8);
        let known = fixed
            .iter()
            .find(|(known, taken)| *known == name && taken.len() as u32 == bytes);
        let start = known.map(|(_, taken)| taken.start).unwrap_or_else(|| {
            let start = *size;
            *size += bytes;
            fixed.push((name, start..*size));
            start
        });
        let place = Place::new(Base::Scratch, start as i32);
        self.allow_reach(place, bytes);
        place
    }

    /// Makes slots large enough for an access that the verifier thinks may reach `bytes` past a
    /// place in scratch space, as when it cannot see that an offset and a size fit together.
    pub fn allow_reach(&mut self, place: Place, bytes: u32) {
        let end = (place.offset as u32)
            .saturating_add(bytes)
            .min(2 * LARGEST_SLOT);
        self.scratch.size = self.scratch.size.max(end.next_multiple_of(8));
        if self.scratch.size > LARGEST_SLOT {
            let message = "The strings and buffers that are in use here take more than 4 MiB";
            self.refuse(EngineError::new(message).with_remedy("Lower the max_strlen setting"));
        }
    }

    /// A number by which a global function can find this run's scratch space.
    pub fn scratch_slot(&mut self) -> Var {
        self.load_word(NUMBER)
    }

    /// In a function of its own, makes the scratch space of [`Self::scratch_slot`] usable.
    pub fn enter_scratch(&mut self, slot: Var) {
        let map = self.scratch_map();
        let pointer = look_up(self, map, slot);
        // The slot exists. Were it not to, 1 is what stops a loop.
        self.when(pointer.equals(0), |cx| cx.ret(1));
        self.set_scratch(pointer);
    }

    /// Frees the stack and scratch space that `code` takes when it ends.
    pub(super) fn releasing<T>(&mut self, code: impl FnOnce(&mut Self) -> T) -> T {
        let top = self.scratch.top;
        let result = self.scope(code);
        self.scratch.top = top;
        result
    }

    fn scratch_map(&mut self) -> MapRef {
        let object = &mut self.builder.object;
        *self
            .scratch
            .map
            .get_or_insert_with(|| object.map(MapSpec::array("scratch", 0, 0)))
    }

    /// Completes a function that runs bodies.
    pub(super) fn hold_scratch_where_used(&mut self) {
        if !self.uses_scratch() {
            return;
        }
        let (map, failed) = (self.scratch_map(), self.label());
        let probe = &self.program.probes[self.probe.index()];
        let attached = gate::applies_to(probe) || probe.points.len() != 1;
        self.scratch.used_by_attached |= attached;
        let claim_spare = attached.then(|| spare_routine(self, map));
        self.bind(failed);
        self.set_site(probe.site);
        self.fault(Cause::NestedTooDeep);
        self.ret(0);
        // Every way to a slot ends in one look-up. The verifier tells the pointers of two apart, and
        // would walk the whole body for each.
        let claim = |b: &mut Builder| {
            let slot = b.var(0);
            if let Some(claim_spare) = claim_spare {
                b.block(|b, claimed| {
                    let cpu = b.call(Helper::Cpu, ());
                    b.alu_into(slot, Alu::Add, cpu.into(), 1.into());
                    try_slot(b, map, slot, |b| b.jump(claimed));
                    let spare = b.call_function(claim_spare, ());
                    b.jump_if(spare.equals(0), failed);
                    b.set(slot, spare);
                });
            }
            let pointer = look_up(b, map, slot);
            b.jump_if(pointer.equals(0), failed);
            b.set_scratch(pointer);
        };
        self.hold_scratch(claim, |b| {
            if attached {
                b.release(CLAIMED);
            }
        });
    }

    pub(super) fn size_scratch(&mut self) {
        let Some(map) = self.scratch.map else {
            return;
        };
        let size = self.scratch.size.next_multiple_of(64);
        let spare = (SPARE_MEMORY / size).clamp(SPARE_GROUP, SPARE_GROUP * MOST_SPARE_GROUPS);
        let slots = if self.scratch.used_by_attached {
            first_spare() + spare
        } else {
            1
        };
        let spec = self.object.map_mut(map);
        (spec.value_size, spec.entries) = (size, slots);
    }
}

fn first_spare() -> u32 {
    1 + libbpf_rs::num_possible_cpus().unwrap_or(1) as u32
}

fn look_up(b: &mut Builder, map: MapRef, slot: impl Into<Operand>) -> Var {
    b.scope(|b| {
        let key = b.stack(4);
        b.store(key, Int::U32, slot);
        b.call(Helper::MapLookup, (map, key))
    })
}

/// Runs `claimed` if there is such a slot and it was free.
fn try_slot(b: &mut Builder, map: MapRef, slot: Var, claimed: impl FnOnce(&mut Builder)) {
    let pointer = look_up(b, map, slot);
    b.when(pointer.differs(0), |b| {
        let others = b.try_claim(pointer.at(CLAIMED.offset as u32));
        b.when(others.equals(0), |b| {
            b.store_word(pointer.at(NUMBER.offset as u32), slot);
            claimed(b);
        });
    });
}

/// A function that returns the number of the spare slot that it has claimed, or 0.
fn spare_routine(b: &mut Builder, map: MapRef) -> FunctionRef {
    let search_group = b.routine("claim_in_group", Linkage::Global, |b, [first]| {
        b.repeat(SPARE_GROUP, 1, |b, index, _| {
            let slot = b.add(first, index);
            try_slot(b, map, slot, |b| b.ret(slot));
        });
    });
    b.routine("claim_spare", Linkage::Global, |b, []| {
        b.repeat(
            SPARE_GROUP * MOST_SPARE_GROUPS,
            SPARE_GROUP,
            |b, index, _| {
                let first = b.add(index, first_spare());
                let slot = b.call_function(search_group, (first,));
                b.when(slot.differs(0), |b| b.ret(slot));
            },
        );
    })
}
