//! Maps: their inferred key and value types, and every way to read or write them.

use std::rc::Rc;

use foldhash::HashMap;

use super::guess::Waiting;
use super::inference::{join_aggregations, join_value};
use super::value::{Origin, Repr, Value};
use super::{Checker, Result, Stop};
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::ir::{BinaryOp, Cause, Leaf, Map, MapDeclaration, MapId, MapValue, Op, SiteId, Word};
use crate::syntax::ast::{Expr, ExprKind, Name, Operator};
use crate::types::{Int, Type};

/// The kinds in `let @m = KIND(n);`, and whether each evicts. The engine chooses per-CPU storage.
const KINDS: [(&str, bool); 5] = [
    ("hash", false),
    ("percpuhash", false),
    ("percpuarray", false),
    ("lruhash", true),
    ("percpulruhash", true),
];

#[derive(Default)]
pub struct Maps {
    ids: HashMap<Rc<str>, MapId>,
    facts: Vec<Facts>,
    /// Some probes were left out, and they may be the ones that assign a map.
    pub(super) may_lack_assignments: bool,
}

/// What the walks so far have learnt about a map.
struct Facts {
    name: Rc<str>,
    site: SiteId,
    /// `Some(None)` once it is known to have no key.
    key: Option<Option<Type>>,
    value: Option<MapValue>,
    origin: Origin,
    declaration: Option<MapDeclaration>,
    is_used: bool,
    is_assigned: bool,
    waiting: Waiting,
    twin: Option<MapId>,
}

impl Maps {
    fn add(&mut self, name: Rc<str>, site: SiteId) -> MapId {
        self.facts.push(Facts {
            name,
            site,
            key: None,
            value: None,
            origin: Origin::Computed,
            declaration: None,
            is_used: false,
            is_assigned: false,
            waiting: Waiting::default(),
            twin: None,
        });
        MapId(self.facts.len() as u32 - 1)
    }

    pub(super) fn start_walk(&mut self) {
        self.facts
            .iter_mut()
            .for_each(|facts| facts.waiting = Waiting::default());
    }

    pub(super) fn forget_types(&mut self) {
        for facts in &mut self.facts {
            (facts.key, facts.value) = (None, None);
            (facts.is_used, facts.is_assigned) = (false, false);
        }
    }
}

impl Checker<'_> {
    pub(super) fn declare_maps(&mut self) -> Result<()> {
        for declaration in &self.script.map_declarations {
            let (name, kind) = (&declaration.name, &declaration.kind);
            let Some(&(_, evicts)) = KINDS.iter().find(|(known, _)| *known == &*kind.text) else {
                let hint = "Valid map types: hash, lruhash, percpuhash, percpulruhash".to_owned();
                return Err(self
                    .error_at(kind.span, format!("Invalid bpf map type: {}", kind.text))
                    .with_hint(hint));
            };
            let size = &declaration.most_keys;
            let most_keys = self
                .number(size, "A map's size")
                .map_err(|stop| match stop {
                    Stop::Pending(_) => {
                        self.error_at(size.span, "A map's size must be an integer literal")
                    }
                    other => other,
                })?;
            if most_keys == 0 || self.maps.ids.contains_key(&name.text) {
                return Err(self.error_at(
                    name.span,
                    format!("{} must be declared once, with room for a key", name.text),
                ));
            }
            let map = self.mention_map(name)?;
            self.map(map).declaration = Some(MapDeclaration { most_keys, evicts });
        }
        Ok(())
    }

    fn map(&mut self, map: MapId) -> &mut Facts {
        &mut self.maps.facts[map.index()]
    }

    /// The map of this name, which now counts as used.
    pub(super) fn map_id(&mut self, name: &Name) -> Result<MapId> {
        let map = self.mention_map(name)?;
        self.map(map).is_used = true;
        Ok(map)
    }

    pub(super) fn mention_map(&mut self, name: &Name) -> Result<MapId> {
        let frame = &self.frames[self.frame];
        if frame.call.is_some() {
            return frame.map(&name.text).ok_or_else(|| {
                let text = &name.text;
                let message = format!("Unhygienic access to map: {text}. Pass it into the macro.");
                self.error_at(name.span, message)
            });
        }
        if let Some(&map) = self.maps.ids.get(&name.text) {
            return Ok(map);
        }
        let site = self.at(name.span, |this| this.code.site());
        let map = self.maps.add(name.text.clone(), site);
        self.maps.ids.insert(name.text.clone(), map);
        Ok(map)
    }

    /// A name that is aggregated into both with and without a key stands for two maps.
    fn aggregated_map(&mut self, map: MapId, has_key: bool) -> MapId {
        let Facts {
            name,
            key,
            value,
            twin,
            ..
        } = &self.maps.facts[map.index()];
        let differs = key.as_ref().is_some_and(|key| key.is_some() != has_key);
        match twin {
            _ if !differs || matches!(value, Some(MapValue::Plain(_))) => map,
            Some(twin) => *twin,
            None => {
                let twin = self.maps.add(name.clone(), self.code.site());
                self.map(twin).is_assigned = true;
                self.map(map).twin = Some(twin);
                twin
            }
        }
    }

    /// The map, and the other one of its name if there is one.
    pub fn with_twin(&self, map: MapId) -> impl Iterator<Item = MapId> + use<> {
        std::iter::once(map).chain(self.maps.facts[map.index()].twin)
    }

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
        let Facts { name, key: old, .. } = self.map(map);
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

    pub(super) fn entry_types(&mut self, map: MapId) -> Result<(Type, Type)> {
        match self.map(map).key.clone().ok_or(Stop::Pending(Some(map)))? {
            Some(key) => Ok((key, self.readable_type(map)?)),
            None => Err(self.error("A for loop expects a map with explicit keys (non-scalar map)")),
        }
    }

    /// The key type, which is what `typeof(@m)` gives for a map that has one.
    pub(super) fn key_type(&mut self, map: MapId) -> Result<Option<Type>> {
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

    pub(super) fn read_map(&mut self, name: &Name, key: Option<&Expr>) -> Result<Value> {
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

    pub(super) fn assign_map(
        &mut self,
        name: &Name,
        key: Option<&Expr>,
        value: &Expr,
    ) -> Result<()> {
        let map = self.map_id(name)?;
        self.map(map).is_assigned = true;
        let value = self.operand(value).and_then(|result| match result.repr {
            Repr::Aggregate(_) => Ok(result),
            _ => self.at(value.span, |this| this.settle(result)),
        });
        if let Err(Stop::Pending(awaited)) = value {
            self.map(map).waiting.note(awaited == Some(map));
        }
        let map = match &value {
            Ok(Value {
                repr: Repr::Aggregate(_),
                ..
            }) => self.aggregated_map(map, key.is_some()),
            // It may turn out to be an aggregation, which need not agree about having a key.
            Err(_)
                if self
                    .has_key(map)
                    .is_ok_and(|has_key| has_key != key.is_some()) =>
            {
                return value.map(drop);
            }
            _ => map,
        };
        // Either half may give a type that the other is waiting for.
        let key = self.key(map, key);
        let value = self.admit(map, value?)?;
        let key = key?;
        match value.repr {
            Repr::Aggregate(aggregate) => match (self.map_value(map)?, aggregate.operand) {
                (MapValue::Series(series), value) => {
                    crate::builtins::record_in_series(self, map, key, series, value)?
                }
                (_, value) => self.code.emit(Op::Aggregate { map, key, value }),
            },
            _ => self.code.emit(Op::MapSet {
                map,
                key,
                value: value.leaves().to_vec(),
            }),
        }
        Ok(())
    }

    /// Widens the map's value type to hold `value`, and converts it.
    fn admit(&mut self, map: MapId, value: Value) -> Result<Value> {
        let new = match &value.repr {
            Repr::Aggregate(aggregate) => aggregate.kind.clone(),
            _ => MapValue::Plain(value.ty.clone()),
        };
        let facts = &mut self.maps.facts[map.index()];
        let joined = match (&facts.value, &new) {
            (None, _) => Some(new.clone()),
            (Some(MapValue::Plain(old)), MapValue::Plain(_)) => {
                join_value(old, &value).map(MapValue::Plain)
            }
            (Some(old), _) => join_aggregations(old, &new),
        };
        let Some(joined) = joined else {
            let (name, old) = (
                facts.name.clone(),
                facts.value.as_ref().map(describe).unwrap_or_default(),
            );
            return Err(self.error(format!(
                "Type mismatch for {name}: trying to assign value of type '{}' when map already has a type '{old}'",
                describe(&new)
            )));
        };
        if matches!(value.origin, Origin::Clock(_)) && facts.origin == Origin::Computed {
            facts.origin = value.origin;
            self.walk.changed = true;
        }
        self.walk.changed |= facts.value.replace(joined.clone()).as_ref() != Some(&joined);
        Ok(match &joined {
            MapValue::Plain(ty) => self.widen(&value, ty)?,
            _ => value,
        })
    }

    /// `@m[key] operator= operand`, as one atomic step. Gives the old and new values if `wanted`.
    pub(super) fn update_map(
        &mut self,
        name: &Name,
        key: Option<&Expr>,
        operator: Operator,
        operand: &Value,
        wanted: bool,
    ) -> Result<[Value; 2]> {
        let map = self.map_id(name)?;
        self.map(map).is_assigned = true;
        let key = self.key(map, key);
        let ty = match self.map(map).value.clone() {
            Some(MapValue::Plain(ty)) => ty,
            _ => Value::integer(0).ty,
        };
        let Some((op, word, result_type)) = self.plan(operator, &ty, operand)? else {
            let spelling = operator.spelling();
            return Err(self.error(format!("Type mismatch for '{spelling}': it can not be used on expressions of types '{ty}' and '{}'", operand.ty)));
        };
        let ty = self.admit(map, Value::word(result_type, Word::Imm(0)))?.ty;
        let key = key?;

        let old = self.code.reg();
        let new = self.code.reg();
        let update = self.code.block(|code| {
            code.emit(Op::MapUpdate {
                map,
                key: key.clone(),
                op,
                operand: word,
                old: wanted.then_some(old),
            });
            if wanted {
                code.emit(Op::Binary {
                    dst: new,
                    op,
                    left: old.into(),
                    right: word,
                });
            }
        });
        // Only `++` and `--` give values, so a division never has to.
        if matches!(op, BinaryOp::Div { .. } | BinaryOp::Rem { .. }) {
            let by_zero = self.code.block(|code| {
                code.emit(Op::Fault(Cause::DivisionByZero));
                code.emit(Op::MapSet {
                    map,
                    key,
                    value: vec![Leaf::Word(Word::Imm(1))],
                });
            });
            self.code.emit(Op::If {
                condition: word,
                then: update,
                otherwise: by_zero,
            });
        } else {
            self.code.append(update);
        }
        Ok([old, new].map(|reg| {
            if wanted {
                Value::word(ty.clone(), reg.into())
            } else {
                Value::void()
            }
        }))
    }

    /// Makes integers of the maps that have no value type and that `pick` accepts. Tells whether
    /// there was one.
    pub(super) fn guess_map_values(&mut self, pick: fn(Waiting) -> bool) -> bool {
        let untyped = self
            .maps
            .facts
            .iter_mut()
            .filter(|facts| facts.value.is_none() && pick(facts.waiting));
        untyped
            .map(|facts| facts.value = Some(MapValue::Plain(Value::integer(0).ty)))
            .count()
            > 0
    }

    /// With a key, a map that is never assigned prints nothing and can be looped over.
    pub(super) fn guess_map_keys(&mut self) -> bool {
        let untyped = self
            .maps
            .facts
            .iter_mut()
            .filter(|facts| facts.key.is_none());
        untyped
            .map(|facts| facts.key = Some(Some(Value::integer(0).ty)))
            .count()
            > 0
    }

    pub(super) fn finish_maps(&mut self) -> Vec<Map> {
        let all = std::mem::take(&mut self.maps.facts);
        let assigned: Vec<_> = all
            .iter()
            .filter(|facts| facts.is_assigned)
            .map(|facts| &facts.name)
            .collect();
        let is_sound = !super::has_error(&self.walk.diagnostics) && !self.maps.may_lack_assignments;
        for facts in all
            .iter()
            .filter(|facts| is_sound && !facts.is_assigned)
            .take(super::MOST_DIAGNOSTICS)
        {
            let span = self.code.spans(facts.site).next().unwrap_or_default();
            if !facts.is_used && facts.declaration.is_some() {
                self.report(Diagnostic::warning(
                    span,
                    format!("Unused map: {}", facts.name),
                ));
            } else if facts.is_used && facts.declaration.is_none() {
                let hint = did_you_mean(&facts.name, &assigned);
                self.report(
                    Diagnostic::error(span, format!("Undefined map: {}", facts.name))
                        .with_hint(hint),
                );
            }
        }
        let map = |facts: &Facts| Map {
            name: facts.name.to_string(),
            key: facts.key.clone().flatten(),
            value: facts.value.clone().unwrap_or(MapValue::Count),
            declaration: facts.declaration,
            site: facts.site,
        };
        all.iter().map(map).collect()
    }
}

fn describe(value: &MapValue) -> String {
    match value {
        MapValue::Plain(ty) => ty.to_string(),
        MapValue::Histogram { bits: bits @ 1.. } => format!("hist_t({bits})"),
        MapValue::LinearHistogram { min, max, step } => format!("lhist_t({min}, {max}, {step})"),
        MapValue::Series(series) => format!(
            "tseries_t({}, {}, {:?})",
            series.interval, series.intervals, series.fold
        ),
        other => format!("{}_t", other.function()),
    }
}
