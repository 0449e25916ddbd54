//! Functions on maps.

use super::output::send_for_map;
use super::{Builtin, Call};
use crate::check::{Checker, Result, Value};
use crate::ir::{Action, Leaf, MapId, MapValue, Op, Word};
use crate::syntax::ast::ExprKind;
use crate::types::Type;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["clear"],
        arity: 1..=1,
        doc: "
            void clear(@map)

            Removes every entry. Asynchronous.

            > begin { @kept = 1; @gone[1] = 2; clear(@gone); }
            < @kept: 1
        ",
        lower: |c, call| send_for_map(c, call, Action::Clear, &[]),
    },
    Builtin {
        names: &["pinned_has_key"],
        arity: 2..=2,
        doc: "
            bool pinned_has_key(string path, uint64 key)

            Whether a BPF hash map that another program has pinned, such as `/sys/fs/bpf/cgroups`, has
            this key now. The path is a literal, and the map's keys are 8 bytes long.
        ",
        lower: |c, call| {
            let path = c.literal_bytes(&call[0], &call.role("path"))?;
            let path = c.code.constant(&path);
            let (key, _) = c.scalar(&call[1], &call.role("key"))?;
            let found = c.code.compute(|dst| Op::PinnedHas { dst, path, key });
            Ok(Value::word(Type::Bool, found))
        },
    },
    Builtin {
        names: &["zero"],
        arity: 1..=1,
        doc: "
            void zero(@map)

            Sets every value to zero and keeps the keys. Asynchronous.

            > begin { @m[1] = 5; zero(@m); }
            < @m[1]: 0
        ",
        lower: |c, call| send_for_map(c, call, Action::Zero, &[]),
    },
    Builtin {
        names: &["delete"],
        arity: 1..=16,
        doc: r#"
            bool delete(@map, key)
            bool delete(@map[key], ...)
            bool delete(@scalar)

            Removes an entry, and tells whether it was there.

            > begin { @m[1, "a"] = 1; @m[2, "b"] = 2; delete(@m, (1, "a")); }
            < @m[2, b]: 2
        "#,
        lower: delete,
    },
    Builtin {
        names: &["has_key"],
        arity: 2..=2,
        doc: "
            bool has_key(@map, key)

            Tells whether the entry exists. Reading a missing entry gives zero, so this is how to
            tell the two apart.

            > begin { @m[1] = 0; print((has_key(@m, 1), has_key(@m, 2))); clear(@m); }
            < (true, false)
        ",
        lower: |c, call| {
            let (map, key) = keyed(c, call)?;
            let found = match c.map_value(map)? {
                // Their one word means nothing, but an engine can tell whether they exist.
                MapValue::Stats { .. }
                | MapValue::Deviation { .. }
                | MapValue::Quantiles
                | MapValue::Distinct
                | MapValue::Histogram { .. }
                | MapValue::LinearHistogram { .. } => {
                    let value = c.code.allocate(Type::U64.shapes());
                    c.code.compute(|found| Op::MapGet {
                        map,
                        key,
                        value,
                        found: Some(found),
                    })
                }
                _ => c.get(map, key, true)?.1,
            };
            Ok(Value::word(Type::Bool, found))
        },
    },
    Builtin {
        names: &["find"],
        arity: 3..=3,
        doc: r#"
            bool find(@map, key, $result)

            If the entry exists, copies its value to `$result` and gives true.

            > begin { @m[1] = "one"; let $v; if (find(@m, 1, $v)) { print($v); } clear(@m); }
            < one
        "#,
        lower: find,
    },
    Builtin {
        names: &["len"],
        arity: 1..=1,
        doc: "
            int64 len(@map)
            int64 len(stack)

            How many keys a map has, or how many frames a stack has.

            > begin { @m[1] = 1; @m[2] = 1; print(len(@m)); clear(@m); }
            < 2
        ",
        lower: length,
    },
    Builtin {
        names: &["is_scalar"],
        arity: 1..=1,
        doc: "
            bool is_scalar(@map)

            Tells, at compile time, whether the map has no key.
        ",
        lower: |c, call| {
            let map = c.whole_map(&call[0], "is_scalar()")?;
            Ok(Value::bool(!c.has_key(map)?))
        },
    },
];

fn require_keys(c: &mut Checker, call: &Call, map: MapId) -> Result<()> {
    if matches!(c.has_key(map), Ok(false)) {
        return Err(c.error(format!(
            "call to {}() expects a map with explicit keys (non-scalar map)",
            call.name
        )));
    }
    refuse_series(c, call, map)
}

fn refuse_series(c: &mut Checker, call: &Call, map: MapId) -> Result<()> {
    match c.map_value(map) {
        Ok(MapValue::Series(_)) => {
            Err(c.error(format!("{}() cannot be used on a tseries map", call.name)))
        }
        _ => Ok(()),
    }
}

/// The map and the key that are a call's first two arguments.
fn keyed(c: &mut Checker, call: &Call) -> Result<(MapId, Vec<Leaf>)> {
    let map = c.whole_map(&call[0], &format!("{}()", call.name))?;
    require_keys(c, call, map)?;
    Ok((map, c.key(map, Some(&call[1]))?))
}

fn delete(c: &mut Checker, call: &Call) -> Result<Value> {
    let whole = c.as_whole_map(&call[0])?;
    let mut entries = Vec::new();
    match (whole, call.arguments.len()) {
        (Some(_), 2) => entries.push(keyed(c, call)?),
        (Some(map), 1) if c.has_key(map)? => {
            let hint = "Give the key too, or use clear() to remove every entry.".to_owned();
            return Err(c.error("call to delete() with a single argument expects a map without explicit keys (scalar map)").with_hint(hint));
        }
        _ => {
            for argument in call.arguments {
                entries.push(
                    c.as_entry(argument)?
                        .ok_or_else(|| c.error_at(argument.span, "delete() expects a map"))?,
                );
            }
        }
    }
    let found = call.wanted.then(|| c.code.reg());
    for (map, key) in entries {
        refuse_series(c, call, map)?;
        c.code.emit(Op::MapDelete { map, key, found });
    }
    Ok(found.map_or_else(Value::void, |found| Value::word(Type::Bool, found.into())))
}

fn find(c: &mut Checker, call: &Call) -> Result<Value> {
    let ExprKind::Variable(name) = &call[2].kind else {
        return Err(c.error_at(
            call[2].span,
            "find() expects a variable to put the value in",
        ));
    };
    let (map, key) = keyed(c, call)?;
    let (value, condition) = c.get(map, key, true)?;
    let (then, stored) = c.apart(|c| c.store_variable(name, value));
    stored?;
    c.code.emit(Op::If {
        condition,
        then,
        otherwise: Vec::new(),
    });
    Ok(Value::word(Type::Bool, condition))
}

fn length(c: &mut Checker, call: &Call) -> Result<Value> {
    let length: Word = match c.as_whole_map(&call[0])? {
        Some(map)
            if !matches!(c.map_value(map), Ok(MapValue::Plain(Type::Stack(_))))
                || c.has_key(map)? =>
        {
            require_keys(c, call, map)?;
            c.code.compute(|dst| Op::MapLength { dst, map })
        }
        _ => {
            let value = c.value(&call[0])?;
            let (Type::Stack(_), Some(src)) = (&value.ty, value.as_data()) else {
                return Err(c.error("call to len() expects a map, ustack, or kstack"));
            };
            c.code.compute(|dst| Op::Length { dst, src })
        }
    };
    Ok(Value::word(Type::I64, length))
}
