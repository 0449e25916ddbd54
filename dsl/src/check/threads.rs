//! Thread-local variables. `self.name` is a hidden map by thread, emptied as threads die.

use super::value::Value;
use super::{Checker, Chore, Result, leaves};
use crate::ir::{Input, MapId, Word};
use crate::syntax::ast::{Expr, ExprKind, Name, Operator};

impl Checker<'_> {
    /// Whether `owner` is `self`, and the script has not made that mean something else.
    pub(super) fn is_self(&mut self, owner: &Expr) -> bool {
        self.through_parameters(owner, |this, owner| {
            owner.as_name().is_some_and(|name| &*name.text == "self") && !this.is_defined("self")
        })
    }

    /// The name, if `target` is a thread-local variable.
    pub(super) fn as_thread_local<'e>(&mut self, target: &'e Expr) -> Option<&'e Name> {
        match &target.kind {
            ExprKind::Field(owner, name) if self.is_self(owner) => Some(name),
            _ => None,
        }
    }

    /// The key of the current thread's own variables.
    pub fn thread_key(&mut self) -> Word {
        let input = if self.keys_by_tid {
            Input::Tid
        } else {
            Input::Thread
        };
        self.code.input(input)
    }

    fn thread_entry(&mut self, name: &Name) -> Result<(MapId, Word)> {
        let map = self.thread_map(&format!("self.{}", name.text))?;
        Ok((map, self.thread_key()))
    }

    pub(super) fn read_thread_local(&mut self, name: &Name) -> Result<Value> {
        let (map, thread) = self.thread_entry(name)?;
        Ok(self.get(map, leaves(&[thread]), false)?.0)
    }

    /// Gives the old value, if there is an operator, and the new.
    pub(super) fn assign_thread_local(
        &mut self,
        name: &Name,
        operator: Option<Operator>,
        value: Result<Value>,
    ) -> Result<[Value; 2]> {
        let entry = self.thread_entry(name)?;
        self.require(Chore::Forget(entry.0));
        self.assign_own(entry, operator, value)
    }
}
