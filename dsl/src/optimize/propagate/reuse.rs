//! Common subexpressions, reads of memory and of maps among them.

use smallvec::SmallVec;

use super::Pass;
use crate::ir::{Input, Leaf, MapId, Op, Shape, Space, TableId};
use crate::optimize::bounds::Bounds;
use crate::optimize::values::{Formula, Value, Variable};
use crate::types::Int;

/// An operation that gives the same results whenever it reads the same values.
#[derive(PartialEq, Eq, Hash)]
enum Operation {
    Formula(Formula),
    Input(Input),
    Lookup(TableId),
    Load(Space, i32, Int),
    Read(Space),
    ReadText(Space),
    Slice(u32),
    Resolve,
    Get(Int),
    Length,
    Equal,
    Find,
    Comm,
    Stack,
    MapGet(MapId),
}

/// An operation, all that it reads, and the shapes of what it writes.
#[derive(PartialEq, Eq, Hash)]
pub struct Computation(Operation, SmallVec<[Value; 3]>, SmallVec<[Shape; 2]>);

impl Pass<'_> {
    /// Emits `op`, or copies of its results if they are at hand.
    pub(super) fn compute(
        &mut self,
        bounds: Bounds,
        formula: Option<Formula>,
        op: Op,
        emit: &mut impl FnMut(Op),
    ) {
        let dests = op.writes();
        let computation = match formula {
            Some(formula) => Some(Computation(
                Operation::Formula(formula),
                SmallVec::new(),
                SmallVec::new(),
            )),
            None => self.computation(&op),
        };
        let earlier = computation.as_ref().and_then(|key| self.computed.get(key));
        let places: Option<SmallVec<[Leaf; 2]>> = earlier.and_then(|values| {
            values
                .iter()
                .map(|&value| self.values.place(value))
                .collect()
        });
        // One copy must not overwrite the source of another.
        if let Some(places) = places
            && !dests.iter().any(|&dest| places.contains(&dest.into()))
        {
            return dests
                .into_iter()
                .zip(places)
                .for_each(|(dest, place)| self.copy(dest, place, emit));
        }
        let results = self.overwrite(&op, bounds, formula);
        if let Some(computation) = computation {
            self.computed.insert(computation, results);
        }
        emit(op);
    }

    /// `None` if `op` has to run each time.
    pub(super) fn computation(&mut self, op: &Op) -> Option<Computation> {
        let (operation, reads_memory) = match *op {
            Op::Input {
                input: Input::Time(_) | Input::Jiffies | Input::Random,
                ..
            } => return None,
            Op::Input { input, .. } => (Operation::Input(input), false),
            Op::Lookup { table, .. } => (Operation::Lookup(table), false),
            Op::Load {
                space, offset, int, ..
            } => (Operation::Load(space, offset, int), true),
            Op::Read { space, .. } => (Operation::Read(space), true),
            Op::ReadText { space, .. } => (Operation::ReadText(space), true),
            Op::Slice { offset, .. } => (Operation::Slice(offset), false),
            Op::Resolve { .. } => (Operation::Resolve, false),
            Op::Get { int, .. } => (Operation::Get(int), false),
            Op::Length { .. } => (Operation::Length, false),
            Op::Equal { .. } => (Operation::Equal, false),
            Op::Find { .. } => (Operation::Find, false),
            Op::Comm { .. } => (Operation::Comm, false),
            Op::Stack { .. } => (Operation::Stack, false),
            Op::MapGet { map, .. } => (Operation::MapGet(map), true),
            _ => return None,
        };
        let reads = op.reads().into_iter();
        let mut values: SmallVec<_> = reads.map(|leaf| self.values.of_leaf(leaf)).collect();
        let shared = op.map().map(Variable::Map).into_iter();
        for variable in shared.chain(reads_memory.then_some(Variable::Memory)) {
            values.push(self.values.of(variable));
        }
        let shapes = op.writes().into_iter().map(|dest| self.shape(dest));
        Some(Computation(operation, values, shapes.collect()))
    }
}
