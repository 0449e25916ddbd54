//! Return probes on functions that end by jumping to another.
//!
//! Such a probe is also on the other function's return instructions. It must run there only for calls
//! that began at its own function, so it is paired with an entry, as if it had asked for `latency`.

use super::value::Value;
use super::{Checker, Place, Result};
use crate::ir::{BinaryOp, Cause, Input, Op, Space, Word};
use crate::probe::{ProbePoint, TailKind, Target};
use crate::types::{Int, Type};

const SKIP: Op = Op::Return(Word::Imm(0));

/// The kind of a point, and whether it fires once the return address is off the stack.
fn tail_of(point: &ProbePoint) -> (TailKind, bool) {
    let Target::User(site) = &point.target else {
        return (TailKind::Own, false);
    };
    let kind = site.tail.as_ref().map_or(TailKind::Own, |it| it.kind);
    (kind, site.on_return)
}

impl Checker<'_> {
    /// Has the entry save the return address, if the probe has such points.
    pub(super) fn save_caller(&mut self) -> Result<Option<Word>> {
        if (self.points().iter()).all(|point| tail_of(point).0 == TailKind::Own) {
            return Ok(None);
        }
        let save = |this: &mut Self| Ok(Value::word(Type::U64, this.return_address()));
        Ok(self.at_entry(None, save)?.as_word())
    }

    /// Leaves the probe unless this is the return of the call that was made from `caller`.
    pub(super) fn skip_other_calls(&mut self, caller: Word) {
        let tails = Vec::from_iter(self.points().iter().map(tail_of));
        let point = self.point_index();
        let mut is = |test: fn((TailKind, bool)) -> bool| {
            let table = tails.iter().map(|&tail| test(tail).into());
            self.code.lookup(table.collect(), point)
        };
        let is_shared = is(|tail| tail == (TailKind::Shared, false));
        let is_lost = is(|(kind, _)| kind == TailKind::Lost);
        // A call that an exception ended has left its record, at a place that the next may have.
        let now = self.return_address();
        let differs = self.code.binary(BinaryOp::Ne, now, caller);
        let is_other = self.code.binary(BinaryOp::And, differs, is_shared);
        self.code.when(is_other, |code| code.emit(SKIP));
        self.code.when(is_lost, |code| {
            code.emit(Op::Fault(Cause::ReturnUnseen));
            code.emit(SKIP);
        });
    }

    /// Right at a function's first and last instruction.
    fn return_address(&mut self) -> Word {
        match (self.host.register("lr"), self.host.register("sp")) {
            (Some(link), _) => self.code.input(Input::Register(link)),
            (None, Some(pointer)) => {
                let top = self.code.input(Input::Register(pointer));
                self.read_int(Place::at(Space::User, top), Int::U64)
            }
            (None, None) => Word::Imm(0),
        }
    }
}
