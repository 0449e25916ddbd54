//! Finding an interpreter's functions in a file that has no symbols for them.

use std::ops::Range;

use foldhash::HashMap;

use crate::module::Module;
use crate::unwind::{Branch, arch};

/// No more of a function than this is read.
const LONGEST: u64 = 512 << 10;

/// The instructions of a function that jump or call to a fixed place outside it.
fn exits<'a>(module: &'a Module, function: &'a Range<u64>) -> impl Iterator<Item = Branch> + 'a {
    let code = module.code_at(function.start);
    let length = (function.end - function.start).min(LONGEST) as usize;
    arch::branches(&code[..code.len().min(length)], function.start)
        .filter(|branch| !function.contains(&branch.target))
}

/// The functions that one calls or ends in, in the order of its code.
pub fn callees(module: &Module, function: &Range<u64>) -> Vec<Range<u64>> {
    let callee = |Branch { target, .. }| {
        (module.frame_tables().function(target)).filter(|callee| callee.start == target)
    };
    exits(module, function).filter_map(callee).collect()
}

/// A function, and the part that the compiler moved away as seldom used. That runs in the same
/// frame, and is told from a function by being entered in the middle.
pub fn with_cold_part(module: &Module, function: Range<u64>) -> Vec<Range<u64>> {
    let mut entries = HashMap::<Range<u64>, u32>::default();
    for Branch { target, .. } in exits(module, &function).filter(|exit| !exit.is_call) {
        let known = entries.keys().find(|part| part.contains(&target)).cloned();
        let part = known.or_else(|| module.frame_tables().function(target));
        // The stubs of the PLT share one entry in the tables.
        if let Some(part) = part.filter(|part| {
            part.start != target && arch::stub_target(module.code_at(target), target).is_none()
        }) {
            *entries.entry(part).or_default() += 1;
        }
        if entries.len() > 8 {
            break;
        }
    }
    let cold = entries.into_iter().max_by_key(|(_, count)| *count);
    [function]
        .into_iter()
        .chain(cold.map(|(part, _)| part))
        .collect()
}
