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

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use libbpf_rs::libbpf_sys::BPF_PROG_TYPE_RAW_TRACEPOINT;

    use crate::asm::{Alu, Builder, Control, Linkage};
    use crate::load::{Loaded, run_program};
    use crate::object::ProgramKind;

    #[test]
    fn jumps_pass_over_more_code_than_16_bits_reach() {
        let mut b = Builder::default();
        let entry = b.function("far", Linkage::Global, |b, [context]| {
            let skipped = b.load_word(context.at(0));
            let (total, entries) = (b.var(skipped), [(); 3].map(|()| b.label()));
            for (count, label) in (1..).zip(entries) {
                b.jump_if(skipped.equals(count), label);
            }
            for label in entries {
                (0..20_000).for_each(|_| b.update(total, Alu::Add, 1));
                b.bind(label);
            }
            b.ret(total);
        });
        let loaded = Loaded::new(b.finish().unwrap(), None).unwrap();
        let kind = ProgramKind::new(BPF_PROG_TYPE_RAW_TRACEPOINT);
        let program = loaded.program(entry, kind).unwrap();
        let results = [0, 1, 2, 3].map(|skipped| run_program(program.as_fd(), skipped).unwrap());
        assert_eq!(results, [60_000, 40_001, 20_002, 3]);
    }
}
