//! Keeps forward jumps within the 16 bits that they have.
//!
//! The code is cut into stretches. A jump that would pass over a whole stretch goes instead to an
//! island of jumps at the end of its own, and on from island to island.

use std::collections::BTreeMap;

use super::Label;
use super::inst::Inst;
use super::tidy::label_positions;

/// An instruction can become a dozen, and the verifier inlines helpers after that.
const STRETCH: usize = 1000;

pub(super) fn relay(code: Vec<Inst>, labels: &mut u32) -> Vec<Inst> {
    if code.len() <= 2 * STRETCH {
        return code;
    }
    let positions = label_positions(&code, *labels);
    let mut new_label = || Label(std::mem::replace(labels, *labels + 1));
    let mut relayed = Vec::with_capacity(code.len());
    // By final target, its stop on the next island.
    let mut stops = BTreeMap::<Label, Label>::new();
    let mut falls_through = true;
    for (position, mut inst) in code.into_iter().enumerate() {
        let is_far = |target: Label| positions[target.index()] / STRETCH > position / STRETCH + 1;
        if position % STRETCH == 0 && !stops.is_empty() {
            let beyond = new_label();
            relayed.extend(falls_through.then_some(Inst::Jump(beyond)));
            for (target, stop) in std::mem::take(&mut stops) {
                let next = match is_far(target) {
                    true => *stops.entry(target).or_insert_with(&mut new_label),
                    false => target,
                };
                relayed.extend([Inst::Label(stop), Inst::Jump(next)]);
            }
            relayed.push(Inst::Label(beyond));
        }
        if let Some(target) = inst.target_mut().filter(|target| is_far(**target)) {
            *target = *stops.entry(*target).or_insert_with(&mut new_label);
        }
        if !matches!(inst, Inst::Site(_)) {
            falls_through = inst.falls_through();
        }
        relayed.push(inst);
    }
    relayed
}
