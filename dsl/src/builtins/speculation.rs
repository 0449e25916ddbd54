//! Output that waits to be committed or discarded.

use super::output::send;
use super::{Builtin, Call};
use crate::check::{Checker, Chore, Result, Value, leaves};
use crate::ir::{Action, BinaryOp, MapId, Op, Word};
use crate::types::Type;

/// Sets the ids that sonde makes apart from the pids and addresses that scripts use as ids.
const FIRST_ID: u64 = 1 << 62;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["speculate"],
        arity: 0..=1,
        doc: r#"
            void speculate([int id])

            Holds back what the rest of the block prints with `printf`, `print` of a value, `join`,
            `cat` and `time`, until `commit` or `discard` of the same id. Any integer is an id.
            With none, these three functions use an id of the current thread's own, which is
            discarded when the thread dies. See [Speculation](language.md#speculation).

            > begin { { speculate(); print("held"); } print("first"); commit(); }
            < first
            < held
        "#,
        lower: speculate,
    },
    Builtin {
        names: &["commit"],
        arity: 0..=1,
        doc: "
            void commit([int id])

            Prints all that is held under the id, in order and with no other output between. The id
            can then be used again.
        ",
        lower: |c, call| settle(c, call, Action::Commit),
    },
    Builtin {
        names: &["discard"],
        arity: 0..=1,
        doc: r#"
            void discard([int id])

            Forgets all that is held under the id.

            > begin { for $i : 1..3 { speculate($i); print($i); } discard(1); commit(1); commit(2); }
            < 2
        "#,
        lower: |c, call| settle(c, call, Action::Discard),
    },
    Builtin {
        names: &["speculation"],
        arity: 0..=0,
        doc: "
            uint64 speculation()

            A new id, which is never 0.

            > begin { print(speculation() != speculation()); }
            < true
        ",
        lower: |c, _| {
            let counter = counter(c)?;
            Ok(Value::word(Type::U64, next_id(&mut c.code, counter)))
        },
    },
];

fn counter(c: &mut Checker) -> Result<MapId> {
    c.hidden_map("speculation.count", None, Type::U64)
}

fn by_thread(c: &mut Checker) -> Result<(MapId, Word)> {
    let map = c.hidden_map("speculation.ids", Some(Type::U64), Type::U64)?;
    Ok((map, c.thread_key()))
}

fn next_id(code: &mut crate::check::Code, map: MapId) -> Word {
    let count = code.compute(|old| Op::MapUpdate {
        map,
        key: Vec::new(),
        op: BinaryOp::Add,
        operand: Word::Imm(1),
        old: Some(old),
    });
    code.with(BinaryOp::Add, count, FIRST_ID)
}

fn speculate(c: &mut Checker, call: &Call) -> Result<Value> {
    if call.wanted {
        return Err(c.error("speculate() must be a statement of its own"));
    }
    let id = match call.get(0) {
        Some(id) => c.scalar(id, &call.role("id"))?.0,
        None => {
            // Each speculation has a new id, so that a lost `discard` spoils no later one.
            let ((map, thread), counter) = (by_thread(c)?, counter(c)?);
            c.require(Chore::Abandon(map));
            let known = c.code.get_words(map, &[thread], 1)[0];
            let id = c.code.variable(known);
            let is_new = c.code.with(BinaryOp::Eq, known, 0);
            c.code.when(is_new, |code| {
                let new = next_id(code, counter);
                code.set(id, new);
                code.put(map, &[thread], leaves(&[new]));
            });
            id.into()
        }
    };
    c.code.speculation = Some(id);
    Ok(Value::void())
}

fn settle(c: &mut Checker, call: &Call, action: Action) -> Result<Value> {
    if let Some(id) = call.get(0) {
        let (id, _) = c.scalar(id, &call.role("id"))?;
        return send(c, action, &[Value::word(Type::U64, id)]);
    }
    let (map, thread) = by_thread(c)?;
    c.code.settle_speculation(map, thread, action);
    Ok(Value::void())
}
