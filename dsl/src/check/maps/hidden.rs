//! The compiler's own maps. Their names have no `@`, and every macro can see them.

use crate::check::value::Value;
use crate::check::{Checker, Result, Stop, leaves};
use crate::ir::{MapDeclaration, MapId, MapValue, Word};
use crate::syntax::ast::{Expr, Operator};
use crate::types::Type;

impl Checker<'_> {
    /// A map whose types the compiler knows.
    pub fn hidden_map(&mut self, name: &str, key: Option<Type>, value: Type) -> Result<MapId> {
        let map = self.map_id(&self.name(name))?;
        let facts = self.map(map);
        (facts.key, facts.value) = (Some(key), Some(MapValue::Plain(value)));
        facts.is_assigned = true;
        Ok(map)
    }

    pub fn limit_map(&mut self, map: MapId, most_keys: u32) {
        let evicts = false;
        self.map(map).declaration = Some(MapDeclaration { most_keys, evicts });
    }

    /// A map by thread, whose value's type is inferred.
    pub(in crate::check) fn thread_map(&mut self, name: &str) -> Result<MapId> {
        let map = self.map_id(&self.name(name))?;
        self.map(map).key = Some(Some(Type::U64));
        Ok(map)
    }

    /// `entry = value`, or `entry operator= value`, in a map that no other thread writes at this
    /// key. Gives the old value, if there is an operator, and the new.
    pub(in crate::check) fn assign_own(
        &mut self,
        (map, key): (MapId, Word),
        operator: Option<Operator>,
        value: Result<Value>,
    ) -> Result<[Value; 2]> {
        self.map(map).is_assigned = true;
        if let Err(Stop::Pending(awaited)) = value {
            self.map(map).waiting.note(awaited == Some(map));
        }
        let (mut old, mut new) = (Value::void(), value?);
        if let Some(operator) = operator {
            old = match self.map(map).value {
                Some(_) => self.get(map, leaves(&[key]), false)?.0,
                None => Value::integer(0),
            };
            new = self.combine(operator, &old, &new)?;
        } else if new.is_literal_integer() && new.as_number() == Some(0) {
            self.code.delete(map, &[key]);
            return Ok([old, new]);
        }
        let new = self.admit(map, new)?;
        self.code.put(map, &[key], new.leaves().to_vec());
        Ok([old, new])
    }

    /// An argument that passes the hidden map `name` to a macro of the library.
    pub fn hidden_argument(&self, name: &str) -> std::rc::Rc<Expr> {
        let (name, key) = (self.name(name), None);
        self.argument(crate::syntax::ast::ExprKind::Map { name, key })
    }
}
