//! What a return probe asks about its call's entry.
//!
//! Each such expression is lowered into a second function, which becomes a probe on the entry.
//! [`super::pairing`] carries the values from there to the start of the return probe.

use std::rc::Rc;

use foldhash::HashMap;

use super::pairing::Call;
use super::probes::{SplitBy, Unit};
use super::value::Value;
use super::{Checker, Result, Stop};
use crate::ir::{self, BinaryOp, Dest, Function, Input, Leaf, Purpose, Reg, SiteId, Word};
use crate::ir::{Op, walk};
use crate::probe::{Pairing, ProbePoint};
use crate::syntax::ast::{Expr, ExprKind, Operator};
use crate::types::{Clock, Type};

const NOW: Input = Input::Time(Clock::Boot);

/// The entries of one unit's points.
pub struct Entries {
    pub points: Rc<[ProbePoint]>,
    /// For each of the unit's points, the index of its entry.
    pub indices: Vec<u64>,
    pub pairing: Pairing,
}

#[derive(Default)]
pub struct Entry {
    /// By unit.
    known: HashMap<usize, Rc<Entries>>,
    /// The entry probe's body so far. While that is being lowered, the return probe's.
    function: Function,
    saved: Vec<Saved>,
    /// While the entry is being lowered: how many of the live variables are the return probe's.
    foreign_variables: Option<usize>,
}

struct Saved {
    /// Of a value that is saved once, however often it is used.
    name: Option<String>,
    /// As the return probe has it.
    value: Value,
    dests: Vec<Dest>,
    source: Source,
}

enum Source {
    Leaves(Vec<Leaf>),
    /// The time, which the entry takes last. The return takes its own first, into this register.
    Clock(Reg),
}

impl Entry {
    pub(super) fn start_unit(&mut self) {
        (self.function, self.saved) = Default::default();
    }

    pub(super) fn is_being_lowered(&self) -> bool {
        self.foreign_variables.is_some()
    }

    pub(super) fn saved_count(&self) -> usize {
        self.saved.len()
    }

    /// Drops what was saved for code that was thrown away.
    pub(super) fn forget_saved(&mut self, keep: usize) {
        self.saved.truncate(keep);
    }
}

impl Checker<'_> {
    /// Whether the probe fires as a call returns.
    pub fn has_entry(&self) -> bool {
        let is_return = |point| self.host.entry_of(point).is_some();
        !self.entry.is_being_lowered() && self.unit.points.first().is_some_and(is_return)
    }

    fn entries(&mut self) -> Result<Rc<Entries>> {
        if self.entry.is_being_lowered() {
            return Err(self.error("This cannot be used inside entry()"));
        }
        if let Some(known) = self.entry.known.get(&self.unit.id) {
            return Ok(known.clone());
        }
        self.point()?;
        let (mut points, mut indices, mut pairings) = (Vec::new(), Vec::new(), Vec::new());
        for point in self.points().iter() {
            let (entry, pairing) = self.host.entry_of(point).ok_or_else(|| {
                let hint = "Use a kretprobe, uretprobe or fexit probe, or a tracepoint such as sys_exit_read.";
                self.error(format!("{} does not fire at the end of a call", point.name))
                    .with_hint(hint.to_owned())
            })?;
            // The return instructions of one function are next to each other.
            if points.last() != Some(&entry) {
                points.push(entry);
            }
            indices.push(points.len() as u64 - 1);
            pairings.push(pairing);
        }
        pairings.dedup();
        let [pairing] = pairings[..] else {
            self.unit.split_by = SplitBy::Pairing;
            return Err(Stop::Split);
        };
        let entries = Rc::new(Entries {
            points: points.into(),
            indices,
            pairing,
        });
        self.entry.known.insert(self.unit.id, entries.clone());
        Ok(entries)
    }

    /// Runs `lower` as part of the entry probe.
    fn in_entry<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let unit = Unit {
            points: self.entries()?.points.clone(),
            signature: self.unit.entry_signature.clone(),
            ..self.unit.clone()
        };
        let own = std::mem::replace(&mut self.unit, unit);
        let result = self.in_entry_function(lower);
        self.unit = own;
        if let Err(Stop::Split) = result {
            self.unit.split_by = SplitBy::EntrySignature;
        }
        result
    }

    /// Adds what `lower` emits to the entry probe's body.
    fn in_entry_function<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let speculation = self.code.speculation.take();
        let (loops, returning) = (
            std::mem::take(&mut self.walk.loops),
            self.walk.returning.take(),
        );
        self.entry.foreign_variables = Some(self.variables.live.len());
        self.code.swap_function(&mut self.entry.function);
        let result = self.in_scope(lower);
        self.code.swap_function(&mut self.entry.function);
        self.entry.foreign_variables = None;
        (self.walk.loops, self.walk.returning) = (loops, returning);
        self.code.speculation = speculation;
        result
    }

    /// Tests those conditions of the return probe's predicate that only ask which thread this is,
    /// so that nothing is saved for the calls of others.
    fn skip_other_threads(&mut self, predicate: &Expr) {
        if let ExprKind::Binary(Operator::And, left, right) = &predicate.kind {
            self.skip_other_threads(left);
            return self.skip_other_threads(right);
        }
        let recoveries = self.walk.recoveries;
        // It is checked as dead code, so that its errors and events do not count again.
        let (test, passes) = self.branch(true, |this| {
            Ok(Value::word(Type::Bool, this.condition(predicate)?))
        });
        let mut is_lasting = true;
        walk(&test, &mut |inst| {
            use Input::{GlobalPid, GlobalTid, Pid, Tid};
            is_lasting &= matches!(
                inst.op,
                Op::Copy { .. }
                    | Op::Unary { .. }
                    | Op::Binary { .. }
                    | Op::If { .. }
                    | Op::Input {
                        input: Pid | Tid | GlobalPid | GlobalTid,
                        ..
                    }
            );
        });
        // A part that failed to check is missing from the code.
        let is_whole = is_lasting && self.walk.recoveries == recoveries;
        if let Some(passes) = passes
            .ok()
            .and_then(|value| value.as_word())
            .filter(|_| is_whole)
        {
            self.code.append(test);
            self.code.unless(passes, Op::Return(Word::Imm(0)));
        }
    }

    pub(super) fn require_at_hand(&self, variable: usize, name: &str) -> Result<()> {
        match self.entry.foreign_variables {
            Some(count) if variable < count => Err(self.error(format!(
                "{name} belongs to the return probe, so entry() cannot use it"
            ))),
            _ => Ok(()),
        }
    }

    fn saved(&self, name: Option<&str>) -> Option<&Saved> {
        let is_it = |saved: &&Saved| name.is_some() && saved.name.as_deref() == name;
        self.entry
            .saved
            .iter()
            .find(is_it)
            .filter(|_| !self.entry.is_being_lowered())
    }

    /// The value that `lower` gives at the call's entry.
    pub fn at_entry(
        &mut self,
        name: Option<&str>,
        lower: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        if let Some(saved) = self.saved(name) {
            return Ok(saved.value.clone());
        }
        let there = self.in_entry(|this| {
            let value = lower(this)?;
            this.settle(value)
        })?;
        let dests = self.code.allocate(there.ty.shapes());
        let mut value =
            Value::of_leaves(there.ty.clone(), dests.clone()).pointing_into(there.space);
        if let super::Origin::Clock(_) = there.origin {
            value.origin = there.origin;
        }
        self.entry.saved.push(Saved {
            name: name.map(Into::into),
            value: value.clone(),
            dests,
            source: Source::Leaves(there.leaves().to_vec()),
        });
        Ok(value)
    }

    pub fn latency(&mut self) -> Result<Value> {
        const NAME: Option<&str> = Some("latency");
        if let Some(saved) = self.saved(NAME) {
            return Ok(saved.value.clone());
        }
        self.entries()?;
        let (since, elapsed) = (self.code.reg(), self.code.reg());
        let value = Value::word(Type::U64, elapsed.into());
        self.entry.saved.push(Saved {
            name: NAME.map(Into::into),
            value: value.clone(),
            dests: vec![Dest::Reg(since)],
            source: Source::Clock(elapsed),
        });
        Ok(value)
    }

    /// Once the return probe is lowered: puts the start before it, and gives the entry probe.
    pub(super) fn finish_entry(
        &mut self,
        site: SiteId,
        predicate: Option<&Expr>,
    ) -> Result<Option<ir::Probe>> {
        let caller = self.save_caller()?;
        let saved = std::mem::take(&mut self.entry.saved);
        if saved.is_empty() {
            return Ok(None);
        }
        let entries = self.entries()?;
        let types = saved.iter().map(|saved| saved.value.ty.clone());
        let call = Call::new(self, entries.clone(), types.collect())?;
        let asked = std::mem::take(&mut self.entry.function.code);
        if let Some(predicate) = predicate {
            self.in_entry_function(|this| this.skip_other_threads(predicate));
        }
        let body = self.in_entry(|this| {
            this.skip_unless_followed()?;
            this.code.append(asked);
            let leaves = saved.iter().flat_map(|saved| match &saved.source {
                Source::Leaves(leaves) => leaves.clone(),
                Source::Clock(_) => vec![Leaf::Word(this.code.input(NOW))],
            });
            let leaves = leaves.collect();
            call.enter(this, leaves);
            Ok(this.code.take_function())
        })?;

        let own = self.code.swap_block(Vec::new());
        let clock = saved
            .iter()
            .find_map(|saved| match (&saved.source, &saved.dests[..]) {
                (&Source::Clock(elapsed), &[Dest::Reg(since)]) => Some((elapsed, since)),
                _ => None,
            });
        let now = clock.map_or(Word::Imm(0), |_| self.code.input(NOW));
        call.leave(
            self,
            saved.into_iter().flat_map(|saved| saved.dests).collect(),
        );
        if let Some(caller) = caller {
            self.skip_other_calls(caller);
        }
        if let Some((elapsed, since)) = clock {
            let difference = self.code.binary(BinaryOp::Sub, now, since.into());
            self.code.set(elapsed, difference);
        }
        self.code.append(own);
        Ok(Some(ir::Probe {
            points: entries.points.to_vec(),
            body,
            site,
            purpose: Purpose::Entry,
        }))
    }
}
