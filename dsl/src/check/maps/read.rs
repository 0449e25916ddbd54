//! Keys, and reads of a map.

use super::Facts;
use crate::check::inference::{join, join_value};
use crate::check::value::Value;
use crate::check::{Checker, Result, Stop};
use crate::ir::{BinaryOp, Cause, Leaf, MapId, MapValue, Op, Word};
use crate::source::Span;
use crate::syntax::ast::{Expr, ExprKind, Name};
use crate::types::{Int, Type};

impl Checker<'_> {
    /// The map that `expr` names, if it is a map with no key written after it.
    pub fn as_whole_map(&mut self, expr: &Expr) -> Result<Option<MapId>> {
        self.through_parameters(expr, |this, expr| match &expr.kind {
            ExprKind::Map { name, key: None } => this.map_id(name).map(Some),
            _ => Ok(None),
        })
    }

    pub fn whole_map(&mut self, expr: &Expr, user: &str) -> Result<MapId> {
        self.as_whole_map(expr)?
            .ok_or_else(|| self.error_at(expr.span, format!("{user} expects a map")))
    }

    /// The map and the key of `@m[key]` or `@m`.
    pub fn as_entry(&mut self, expr: &Expr) -> Result<Option<(MapId, Vec<Leaf>)>> {
        self.through_parameters(expr, |this, expr| match &expr.kind {
            ExprKind::Map { name, key } => {
                let map = this.map_id(name)?;
                Ok(Some((map, this.key(map, key.as_deref())?)))
            }
            _ => Ok(None),
        })
    }

    pub fn has_key(&mut self, map: MapId) -> Result<bool> {
        self.map(map)
            .key
            .as_ref()
            .map(Option::is_some)
            .ok_or(Stop::Pending(Some(map)))
    }

    pub fn map_value(&mut self, map: MapId) -> Result<MapValue> {
        self.map(map).value.clone().ok_or(Stop::Pending(Some(map)))
    }

    /// Evaluates a key, and widens the map's key type to hold it.
    pub fn key(&mut self, map: MapId, key: Option<&Expr>) -> Result<Vec<Leaf>> {
        let key = key
            .map(|key| self.value(key).map(|value| (key, value)))
            .transpose()?;
        let Facts {
            name,
            key: old,
            key_spans,
            ..
        } = self.map(map);
        if let ([], Some((expr, _))) = (&key_spans[..], &key) {
            *key_spans = match &expr.kind {
                ExprKind::Tuple(parts) => parts.iter().map(|part| part.span).collect(),
                _ => vec![expr.span],
            };
        }
        let (name, old) = (name.clone(), old.clone());
        let ty = match (&old, &key) {
            (None | Some(None), None) => None,
            (None, Some((_, key))) => Some(key.ty.clone()),
            (Some(Some(old)), Some((expr, key))) => Some(join_value(old, key).ok_or_else(|| {
                self.error_at(expr.span, format!(
                    "Argument mismatch for {name}: trying to access with arguments: '{}' when map expects arguments: '{old}'",
                    key.ty
                ))
            })?),
            _ => return Err(self.error(format!("{name} is used both with and without a key"))),
        };
        if old.as_ref() != Some(&ty) {
            self.map(map).key = Some(ty.clone());
            self.walk.changed = true;
        }
        match key.zip(ty) {
            Some(((_, key), ty)) => Ok(self.widen(&key, &ty)?.leaves().to_vec()),
            None => Ok(Vec::new()),
        }
    }

    /// Widens the keys of `maps` to one type, and gives that.
    pub fn common_key(&mut self, maps: &[MapId]) -> Result<Option<Type>> {
        let mut common = self.key_type(maps[0])?;
        for &map in maps {
            let own = self.key_type(map)?;
            let joined = match (&common, &own) {
                (None, None) => Some(None),
                (Some(common), Some(own)) => join(common, own).map(Some),
                _ => None,
            };
            common = joined.ok_or_else(|| {
                let [first, other] = [maps[0], map].map(|map| self.map(map).name.clone());
                self.error(format!("{first} and {other} have different types of key"))
            })?;
        }
        for &map in maps {
            self.walk.changed |= self.map(map).key.replace(common.clone()) != Some(common.clone());
        }
        Ok(common)
    }

    /// The text of each part of the key, where the script first gives one.
    pub fn key_texts(&self, map: MapId) -> Vec<String> {
        self.texts_of(&self.maps.facts[map.index()].key_spans)
    }

    pub(super) fn texts_of(&self, spans: &[Span]) -> Vec<String> {
        spans
            .iter()
            .map(|&span| self.source_text(span).into())
            .collect()
    }

    /// The type that reading an entry gives.
    fn readable_type(&mut self, map: MapId) -> Result<Type> {
        use MapValue::{Average, Count, Max, Min, Plain, Sum};
        match self.map_value(map)? {
            Plain(ty) => Ok(ty),
            Count => Ok(Type::U64),
            Sum { signed } | Min { signed } | Max { signed } | Average { signed } => {
                Ok(Type::Int(Int::new(8, signed)))
            }
            other => {
                let name = self.map(map).name.clone();
                Err(self.error(format!(
                    "{name} holds {}() values, which can only be printed as a whole map",
                    other.function()
                )))
            }
        }
    }

    pub(in crate::check) fn entry_types(&mut self, map: MapId) -> Result<(Type, Type)> {
        match self.map(map).key.clone().ok_or(Stop::Pending(Some(map)))? {
            Some(key) => Ok((key, self.readable_type(map)?)),
            None => Err(self.error("A for loop expects a map with explicit keys (non-scalar map)")),
        }
    }

    /// The key type, which is what `typeof(@m)` gives for a map that has one.
    pub(in crate::check) fn key_type(&mut self, map: MapId) -> Result<Option<Type>> {
        self.map(map).key.clone().ok_or(Stop::Pending(Some(map)))
    }

    /// An entry's value, and 0 or 1 for whether it exists.
    pub fn get(&mut self, map: MapId, key: Vec<Leaf>, wants_found: bool) -> Result<(Value, Word)> {
        let ty = self.readable_type(map)?;
        let value = self.code.allocate(ty.shapes());
        let found = wants_found.then(|| self.code.reg());
        self.code.emit(Op::MapGet {
            map,
            key,
            value: value.clone(),
            found,
        });
        Ok((
            Value::of_leaves(ty, value).from(self.map(map).origin),
            found.map_or(Word::Imm(1), Word::Reg),
        ))
    }

    pub(in crate::check) fn read_map(&mut self, name: &Name, key: Option<&Expr>) -> Result<Value> {
        let map = self.map_id(name)?;
        let key = self.key(map, key)?;
        let (value, found) = self.get(map, key, self.options.report_missing_keys)?;
        let is_missing = self.code.with(BinaryOp::Eq, found, 0);
        self.code
            .when(is_missing, |code| code.emit(Op::Fault(Cause::MissingKey)));
        Ok(value)
    }

    /// The number in a map that a setting names.
    pub fn read_scalar_map(&mut self, name: &str) -> Result<Word> {
        let map = self
            .maps
            .ids
            .get(name)
            .copied()
            .ok_or_else(|| self.error(format!("Undefined map: {name}")))?;
        let key = self.key(map, None)?;
        let number = self.get(map, key, false)?.0.as_scalar();
        Ok(number
            .ok_or_else(|| self.error(format!("{name} must hold an integer")))?
            .0)
    }
}
