//! The phases that take a finished draft to machine instructions.

use sonde_dsl::engine::EngineError;

use super::builder::Draft;
use super::encode::Encoder;
use super::inst::Inst;
use super::{Builder, Linkage, Var, allocate, far_jumps, liveness, tidy};
use crate::object::{Function, FunctionRef};

impl Builder {
    /// Starts a function, and returns the one that it interrupts.
    pub(super) fn begin_function<const N: usize>(&mut self) -> (Draft, [Var; N]) {
        let outer = std::mem::take(&mut self.draft);
        let parameters = std::array::from_fn(|_| self.unset());
        self.draft.code.extend(self.site.map(Inst::Site));
        self.push(Inst::Enter(parameters.into()));
        (outer, parameters)
    }

    pub(super) fn end_function(
        &mut self,
        outer: Draft,
        name: &str,
        linkage: Linkage,
        parameters: usize,
    ) -> FunctionRef {
        self.ret(0);
        let draft = std::mem::replace(&mut self.draft, outer);
        let Draft {
            mut code,
            vars,
            mut labels,
            deepest_stack,
            ..
        } = draft;
        self.draft.code.extend(self.site.map(Inst::Site));

        tidy::tidy(&mut code, labels);
        let (lives, unassigned) = liveness::analyse(&mut code, vars, labels);
        let (homes, slots) = allocate::allocate(&code, &lives);
        code.retain(|inst| !allocate::is_redundant(inst, &homes));
        tidy::tidy(&mut code, labels);
        let code = far_jumps::relay(code, &mut labels);

        let mut function = Function {
            name: name.into(),
            section: None,
            linkage,
            parameters,
            stack_bytes: deepest_stack + 8 * slots,
            insns: Vec::with_capacity(code.len()),
            references: Vec::new(),
            sites: Vec::new(),
        };
        let encoder = Encoder {
            function: &mut function,
            homes: &homes,
            slots_start: deepest_stack,
            labels: vec![0; labels as usize],
            jumps: Vec::new(),
            spare_holds: None,
        };
        if encoder.encode(&code, &unassigned).is_none() {
            self.refuse(EngineError::new(
                "This code is too long for one of the kernel's jumps",
            ));
        }
        let length = function.insns.len() as u32;
        function.sites.pop_if(|(start, _)| *start == length);
        self.object.add_function(function)
    }
}
