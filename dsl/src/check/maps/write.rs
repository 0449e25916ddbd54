//! Assignments to a map, which also teach its type.

use crate::check::inference::{join_aggregations, join_value};
use crate::check::value::{Origin, Repr, Value};
use crate::check::{Checker, Result, Stop};
use crate::ir::{BinaryOp, Cause, Leaf, MapId, MapValue, Op, Word};
use crate::syntax::ast::{Expr, Name, Operator};
use crate::types::Type;

impl Checker<'_> {
    pub(in crate::check) fn assign_map(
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
    pub(super) fn admit(&mut self, map: MapId, value: Value) -> Result<Value> {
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
    pub(in crate::check) fn update_map(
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
            Some(MapValue::Plain(Type::Dynamic)) => Type::I64,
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
