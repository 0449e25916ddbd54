//! Simplifies control flow. The verifier refuses a function that has unreachable code.

use super::Label;
use super::inst::Inst;

/// The index of each label's instruction.
pub(super) fn label_positions(code: &[Inst], labels: u32) -> Vec<usize> {
    let mut positions = vec![usize::MAX; labels as usize];
    for (position, inst) in code.iter().enumerate() {
        if let Inst::Label(label) = inst {
            positions[label.index()] = position;
        }
    }
    positions
}

/// Which instructions are among `starts`, or can run after one of them.
pub(super) fn reachable(code: &[Inst], labels: u32, mut starts: Vec<usize>) -> Vec<bool> {
    let positions = label_positions(code, labels);
    let mut reached = vec![false; code.len()];
    while let Some(start) = starts.pop() {
        for (inst, reached) in code[start..].iter().zip(&mut reached[start..]) {
            if std::mem::replace(reached, true) {
                break;
            }
            starts.extend(inst.target().map(|label| positions[label.index()]));
            if !inst.falls_through() {
                break;
            }
        }
    }
    reached
}

pub(super) fn tidy(code: &mut Vec<Inst>, labels: u32) {
    thread_jumps(code, labels);
    let mut reached = reachable(code, labels, vec![0]).into_iter();
    code.retain(|inst| reached.next() == Some(true) || matches!(inst, Inst::Site(_)));
    shorten_jumps(code, labels);
}

/// Sends each jump to a later jump straight to where that one leads.
fn thread_jumps(code: &mut [Inst], labels: u32) {
    let mut leads_to: Vec<Label> = (0..labels).map(Label).collect();
    let mut next_jump = None;
    for inst in code.iter_mut().rev() {
        if let Some(target) = inst.target_mut() {
            *target = leads_to[target.index()];
        }
        match *inst {
            Inst::Site(_) => {}
            Inst::Label(label) => leads_to[label.index()] = *next_jump.get_or_insert(label),
            Inst::Jump(target) => next_jump = Some(target),
            _ => next_jump = None,
        }
    }
}

/// Drops unused labels and jumps to the next instruction, and turns a branch over a jump into one
/// branch.
fn shorten_jumps(code: &mut Vec<Inst>, labels: u32) {
    let mut used = vec![false; labels as usize];
    for label in code.iter().filter_map(Inst::target) {
        used[label.index()] = true;
    }
    let mut kept: Vec<Inst> = Vec::with_capacity(code.len());
    for inst in code.drain(..) {
        match inst {
            Inst::Label(label) if !used[label.index()] => continue,
            Inst::Label(label) => {
                let before = |kept: &[Inst], end: usize| {
                    kept[..end]
                        .iter()
                        .rposition(|i| !matches!(i, Inst::Site(_)))
                };
                while let Some(last) = before(&kept, kept.len()) {
                    if kept[last].target() == Some(label) {
                        kept.remove(last);
                    } else if let Some(previous) = before(&kept, last)
                        && let (&Inst::Branch(test, over), &Inst::Jump(target)) =
                            (&kept[previous], &kept[last])
                        && over == label
                    {
                        kept[previous] = Inst::Branch(!test, target);
                        kept.remove(last);
                    } else {
                        break;
                    }
                }
            }
            Inst::Site(_) => drop(kept.pop_if(|last| matches!(last, Inst::Site(_)))),
            _ => {}
        }
        kept.push(inst);
    }
    *code = kept;
}
