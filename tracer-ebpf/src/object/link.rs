//! Lays a program's functions end to end and fills in their references.

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::ir::SiteId;

use super::{FunctionRef, Insn, MapRef, Object, Reference};

/// An entry function and all that it calls.
#[derive(Debug)]
pub struct Linked {
    pub insns: Vec<Insn>,
    /// Each function with its first instruction, in order.
    pub functions: Vec<(u32, FunctionRef)>,
}

impl Object {
    /// `entry`, then each function that it can reach.
    pub fn reachable_from(&self, entry: FunctionRef) -> Vec<FunctionRef> {
        let (mut found, mut next) = (vec![entry], 0);
        while let Some(&function) = found.get(next) {
            for callee in self.function(function).callees() {
                if !found.contains(&callee) {
                    found.push(callee);
                }
            }
            next += 1;
        }
        found
    }

    /// The instructions of a program.
    pub fn length(&self, entry: FunctionRef) -> usize {
        let functions = self.reachable_from(entry).into_iter();
        functions.map(|each| self.function(each).insns.len()).sum()
    }

    /// Whether every chain of calls fits in the stack, as the oldest verifier counts.
    pub fn fits_stack(&self) -> bool {
        const STACK_BYTES: u32 = 512;
        /// The kernel keeps three registers there when it inlines `bpf_loop`.
        const CALLBACK_BYTES: u32 = 24;
        const FRAMES: u32 = 8;
        // The bytes and frames from each function down. It comes after those that it calls.
        let mut depths: Vec<[u32; 2]> = Vec::with_capacity(self.functions.len());
        for function in &self.functions {
            let mut references = function.references.iter();
            let calls_back = references.any(|(_, to)| matches!(to, Reference::Callback(_)));
            let bytes = function.stack_bytes + if calls_back { CALLBACK_BYTES } else { 0 };
            let below = |measure: usize| {
                let callees = function
                    .callees()
                    .map(|callee| depths[callee.0 as usize][measure]);
                callees.max().unwrap_or(0)
            };
            depths.push([bytes.max(1).next_multiple_of(32) + below(0), 1 + below(1)]);
        }
        depths
            .iter()
            .all(|&[bytes, frames]| bytes <= STACK_BYTES && frames <= FRAMES)
    }

    pub fn link(&self, entry: FunctionRef, map_fd: impl Fn(MapRef) -> i32) -> Linked {
        let (mut insns, mut functions) = (Vec::new(), Vec::new());
        for function in self.reachable_from(entry) {
            functions.push((insns.len() as u32, function));
            insns.extend(&self.function(function).insns);
        }
        for &(start, function) in &functions {
            for &(offset, reference) in &self.function(function).references {
                let at = start + offset;
                let distance_to = |callee| {
                    let found = functions.iter().find(|(_, function)| *function == callee);
                    found.map_or(0, |&(start, _)| start as i32 - at as i32 - 1)
                };
                let immediate = match reference {
                    Reference::Map(map) | Reference::Value(map, _) => map_fd(map),
                    Reference::Call(callee) | Reference::Callback(callee) => distance_to(callee),
                    Reference::Kernel(kfunc) => kfunc.btf_id as i32,
                };
                let insn: &mut Insn = &mut insns[at as usize];
                (insn.src, insn.immediate) = (reference.pseudo_register(), immediate);
                if let Reference::Value(_, offset) = reference {
                    insns[at as usize + 1].immediate = offset;
                }
            }
        }
        Linked { insns, functions }
    }
}

impl Reference {
    /// The source register that tells the kernel what the immediate means.
    pub(super) fn pseudo_register(self) -> u8 {
        (match self {
            Self::Map(_) => sys::BPF_PSEUDO_MAP_FD,
            Self::Value(..) => sys::BPF_PSEUDO_MAP_VALUE,
            Self::Call(_) => sys::BPF_PSEUDO_CALL,
            Self::Callback(_) => sys::BPF_PSEUDO_FUNC,
            Self::Kernel(_) => sys::BPF_PSEUDO_KFUNC_CALL,
        }) as u8
    }
}

impl Linked {
    /// The script text that an instruction came from.
    pub fn site_at(&self, object: &Object, insn: u32) -> Option<SiteId> {
        let &(start, function) = self.functions.iter().rfind(|&&(start, _)| start <= insn)?;
        object.function(function).site_at(insn - start)
    }
}
