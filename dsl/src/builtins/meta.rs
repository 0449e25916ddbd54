//! What a script can ask while it is compiled.

use super::{Builtin, Call};
use crate::check::{Checker, Result, Stop, Value};
use crate::compile::NamedOption;
use crate::config::Reading;
use crate::diagnostic::{Diagnostic, Severity};
use crate::format::Piece;
use crate::ir::Word;
use crate::syntax::literal::{parse_bool, parse_signed};
use crate::types::{Int, Type};

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["getopt"],
        arity: 1..=3,
        doc: r#"
            bool getopt(string name)
            T getopt(string name, T default[, string description])

            An option given after `--` on the command line, as `--name=value` or, for a boolean,
            `--name`. The default is a boolean, an integer or a string, and fixes the type.
            `-- --help` lists the script's options.

            > begin { print((getopt("depth", 5), getopt("verbose"))); }
            < (5, false)
        "#,
        lower: option,
    },
    Builtin {
        names: &["config"],
        arity: 0..=0,
        doc: "
            record config

            The settings in force. A limit that is not set reads as 0.

            > begin { print(config.max_strlen); }
            < 1024
        ",
        lower: |c, _| {
            let readings = c.script.config.readings();
            let field = |(name, reading): (&str, Reading)| {
                let value = match reading {
                    Reading::Flag(flag) => Value::bool(flag),
                    Reading::Number(number) => Value::word(Type::U64, Word::Imm(number.into())),
                    Reading::Text(text) => c.string(text.as_bytes()),
                };
                (name.into(), value)
            };
            Ok(Value::record(readings.into_iter().map(field).collect()))
        },
    },
    Builtin {
        names: &["fail"],
        arity: 1..=17,
        doc: r#"
            void fail(string format, ...)

            Stops the compilation with an error, unless it stands in a branch that is known not to
            run. Its arguments are literals.

            > begin { if ($# > 0) { fail("expected no parameters, got %d", $#); } print("ok"); }
            < ok
        "#,
        lower: fail,
    },
    Builtin {
        names: &["is_literal"],
        arity: 1..=1,
        doc: "
            bool is_literal(expression)

            Tells whether the value is known at compile time.

            > begin { print((is_literal(1 + 2), is_literal(pid))); }
            < (true, false)
        ",
        lower: |c, call| c.unevaluated(|c| Ok(Value::bool(c.operand(&call[0])?.is_constant()))),
    },
    Builtin {
        names: &["has_field"],
        arity: 2..=2,
        doc: r#"
            bool has_field(subject, name)

            Tells whether a struct, a pointer to one, a record or `args` has this field. With
            `if comptime`, one script can serve kernels whose structs differ.

            > begin { print((has_field(curtask, pid), has_field(struct file, pid))); }
            < (true, false)
        "#,
        lower: |c, call| {
            let name = match c.as_keyword(&call[1]) {
                Some(word) => word.to_string(),
                None => c.literal_text(&call[1], &call.role("name"))?,
            };
            Ok(Value::bool(c.field_names(&call[0])?.contains(&name)))
        },
    },
    Builtin {
        names: &["has_probe"],
        arity: 1..=1,
        doc: r#"
            bool has_probe(string name)

            Tells whether a probe's name matches anything here. In a `comptime` predicate, it lets
            a script choose between probes.

            > begin { print((has_probe("t:sched:sched_switch"), has_probe("t:sched:nonsense"))); }
            < (true, false)
        "#,
        lower: |c, call| {
            let pattern = c.literal_text(&call[0], &call.role("name"))?;
            let points = c.host.expand_without_hints(&pattern).unwrap_or_default();
            let exists = points.iter().any(|point| c.host.supports(point.kind));
            Ok(Value::bool(c.host.take_warnings().is_empty() && exists))
        },
    },
    Builtin {
        names: &["kfunc_exist", "kfunc_allowed"],
        arity: 1..=1,
        doc: "
            bool kfunc_exist(string name)
            bool kfunc_allowed(string name)

            Tells whether the kernel has this function for BPF programs to call.
        ",
        lower: |c, call| {
            let name = c.literal_text(&call[0], &call.role("name"))?;
            Ok(Value::bool(c.host.has_kfunc(&name)))
        },
    },
];

fn option(c: &mut Checker, call: &Call) -> Result<Value> {
    let name = c.literal_text(&call[0], &call.role("name"))?;
    let default = call
        .get(1)
        .map(|default| c.value(default))
        .transpose()?
        .unwrap_or(Value::bool(false));
    let description = call
        .get(2)
        .map(|text| c.literal_text(text, &call.role("description")))
        .transpose()?;
    if !c.named_options.iter().any(|known| known.name == name) {
        c.named_options.push(NamedOption {
            name: name.clone(),
            description,
        });
    }
    let given = c
        .options
        .named
        .iter()
        .rfind(|(own, _)| *own == name)
        .map(|(_, value)| value.as_deref());
    let refuse = |problem: String| {
        let message = format!("program command line option --{name} {problem}");
        Stop::Fatal(Diagnostic::new(Severity::Error, Vec::new(), message).into())
    };
    let integer = |number: i128| {
        Value::word(
            Type::Int(Int::new(8, Int::I64.holds(number))),
            Word::Imm(number as u64),
        )
    };
    match (&default.ty, default.as_number(), given) {
        _ if !default.is_constant() => Err(c.error("The default of getopt() must be a literal")),
        (Type::Bool | Type::Interned(_), _, None) => Ok(default),
        (Type::Bool, _, Some(None)) => Ok(Value::bool(true)),
        (Type::Bool, _, Some(Some(text))) => parse_bool(text)
            .map(Value::bool)
            .ok_or_else(|| refuse(format!("expects true or false (value: {text})"))),
        (_, _, Some(None)) => Err(refuse(format!("requires a value: --{name}=VALUE"))),
        (Type::Interned(_), _, Some(Some(text))) => Ok(c.string(text.as_bytes())),
        (_, Some(number), None) => Ok(integer(number)),
        (_, Some(_), Some(Some(text))) => parse_signed(text)
            .map(integer)
            .ok_or_else(|| refuse(format!("invalid integer (value: {text})"))),
        _ => Err(c.error("The default of getopt() must be a boolean, an integer or a string")),
    }
}

fn fail(c: &mut Checker, call: &Call) -> Result<Value> {
    let (format, values) = super::output::formatted(c, call)?;
    let mut values = values.iter();
    let mut message = Vec::new();
    for piece in &format.0 {
        match piece {
            Piece::Text(text) => message.extend(text),
            Piece::Conversion(_) => match values
                .next()
                .map(|value| (value.as_number(), value.as_constant()))
            {
                Some((Some(number), _)) => message.extend(number.to_string().bytes()),
                Some((_, Some(text))) => message.extend(c.code.bytes_of(text).iter()),
                _ => return Err(c.error("The arguments of fail() must be literals")),
            },
        }
    }
    Err(c.error(String::from_utf8_lossy(&message)))
}
