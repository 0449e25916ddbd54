//! Finds where each variable holds a value that will be read, and drops code whose result will not.
//!
//! Few variables are live at once, so sets are short lists and a sweep takes linear time.

use smallvec::SmallVec;

use super::Var;
use super::inst::Inst;

/// From one point to another, both included. Instruction `i` reads at `2i` and writes at `2i + 1`.
pub(super) type Range = (u32, u32);

#[derive(Debug, Clone, Default)]
pub(super) struct Life {
    /// Latest first. Empty for a variable that is never read.
    pub ranges: SmallVec<[Range; 2]>,
    pub reads: u32,
    pub outlives_call: bool,
}

type Set = SmallVec<[Var; 8]>;

/// One backward pass over the code.
struct Sweep<'a> {
    at_labels: &'a mut [Set],
    lives: Vec<Life>,
    live: Set,
    /// Whether a label's set grew after a backward jump had read it.
    stale: bool,
    read_labels: Vec<bool>,
}

/// The life of each variable, and those that can be read before they are assigned.
pub(super) fn analyse(code: &mut [Inst], vars: u32, labels: u32) -> (Vec<Life>, Set) {
    let mut at_labels = vec![Set::new(); labels as usize];
    loop {
        let mut sweep = Sweep {
            at_labels: &mut at_labels,
            lives: vec![Life::default(); vars as usize],
            live: Set::new(),
            stale: false,
            read_labels: vec![false; labels as usize],
        };
        let mut dead = Vec::new();
        for (position, inst) in code.iter().enumerate().rev() {
            if !sweep.step(inst, 2 * position as u32) {
                dead.push(position);
            }
        }
        if !sweep.stale {
            for position in dead {
                code[position] = Inst::Nothing;
            }
            let unassigned = sweep.live.clone();
            unassigned.iter().for_each(|&var| sweep.close(var, 0));
            return (sweep.lives, unassigned);
        }
    }
}

impl Sweep<'_> {
    fn open(&mut self, var: Var, end: u32) {
        if !self.live.contains(&var) {
            self.live.push(var);
            self.lives[var.index()].ranges.push((end, end));
        }
    }

    fn close(&mut self, var: Var, start: u32) {
        self.live.retain(|live| *live != var);
        if let Some(range) = self.lives[var.index()].ranges.last_mut() {
            range.0 = start;
        }
    }

    /// Steps back over an instruction, and tells whether it is needed.
    fn step(&mut self, inst: &Inst, reads_at: u32) -> bool {
        let writes_at = reads_at + 1;
        let at_target = inst.target().map_or_else(Set::new, |label| {
            self.read_labels[label.index()] = true;
            self.at_labels[label.index()].clone()
        });
        if !inst.falls_through() {
            for var in self.live.clone() {
                if !at_target.contains(&var) {
                    self.close(var, writes_at + 1);
                }
            }
        }
        at_target.iter().for_each(|&var| self.open(var, writes_at));

        if let Inst::Label(label) = inst {
            let known = &mut self.at_labels[label.index()];
            self.stale |= known.len() != self.live.len() && self.read_labels[label.index()];
            known.clone_from(&self.live);
        }
        let results = inst.results();
        if inst.is_pure() && !results.iter().any(|var| self.live.contains(var)) {
            return false;
        }
        for &var in results {
            // Only calls and atomics get here with a dead result, and it is a variable of its own.
            if self.live.contains(&var) {
                self.close(var, writes_at);
            }
        }
        if matches!(inst, Inst::Call { .. } | Inst::CompareExchange { .. }) {
            for var in &self.live {
                self.lives[var.index()].outlives_call = true;
            }
        }
        inst.each_read(|var| {
            self.lives[var.index()].reads += 1;
            self.open(var, reads_at);
        });
        true
    }
}
