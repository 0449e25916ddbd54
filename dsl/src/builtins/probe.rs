//! What a probe knows of the place where it fired.

use super::{Builtin, Call};
use crate::check::{Checker, Origin, Repr, Result, Value};
use crate::ir::{Action, BinaryOp, EventField, Input, Op, Space, Word};
use crate::probe::{Location, ProbeKind, ProbePoint, Target};
use crate::types::Type;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["args"],
        arity: 0..=0,
        doc: "
            record args

            The arguments by name, with their types: `args.filename`. Tracepoints, raw tracepoints,
            fentry and fexit have them, and so do uprobes in files with debug info. `sonde -lv PROBE`
            lists them. A probe on a [return](language.md#at-a-return) also has those of the entry.
        ",
        lower: |_, _| Ok(Value::new(Type::Void, Repr::Arguments)),
    },
    Builtin {
        names: &["argN"],
        arity: 0..=0,
        doc: "
            int arg0
            int arg1

            The arguments by position, at kprobes, uprobes, USDT probes and raw tracepoints. Cast
            one to follow it: `(struct file *)arg0`. A kretprobe or uretprobe has those of the entry.
        ",
        lower: positional,
    },
    Builtin {
        names: &["sargN"],
        arity: 0..=0,
        doc: "
            uint64 sarg0
            uint64 sarg1

            The arguments that are passed on the stack, at kprobes and uprobes.
        ",
        lower: on_stack,
    },
    Builtin {
        names: &["retval"],
        arity: 0..=0,
        doc: "
            retval

            What the function returns. At fexit it has the function's type; at kretprobes and
            uretprobes it is a `uint64`, so cast it to compare with a negative number.
        ",
        lower: |c, call| match &c.signature()?.result {
            Some(result) => c.parameter(result),
            None => Err(unavailable(c, call)),
        },
    },
    Builtin {
        names: &["latency"],
        arity: 0..=0,
        doc: "
            uint64 latency

            The nanoseconds since the call began, in a probe on its
            [return](language.md#at-a-return).
        ",
        lower: |c, _| c.latency(),
    },
    Builtin {
        names: &["entry"],
        arity: 1..=1,
        doc: "
            T entry(T expression)

            In a probe on a [return](language.md#at-a-return), the value that the expression had
            when the call began: `entry(str(arg0))`, `entry(ustack)`. It is evaluated at every
            entry, and cannot use the probe's variables.
        ",
        lower: |c, call| c.at_entry(None, |c| c.value(&call[0])),
    },
    Builtin {
        names: &["probe"],
        arity: 0..=0,
        doc: "
            string probe

            The probe's full name, with wildcards filled in.

            > interval:ms:1 { print(probe); exit(); }
            < interval:ms:1
        ",
        lower: |c, _| {
            c.point()?;
            if has_unknown_events(c) {
                return Ok(c.event_field(EventField::Probe, &Type::String(0)));
            }
            let (points, index) = (c.points(), c.point_index());
            Ok(c.string_from(points.iter().map(|point| point.name.as_str()), index))
        },
    },
    Builtin {
        names: &["probetype"],
        arity: 0..=0,
        doc: "
            string probetype

            The probe's type, at compile time. `begin`, `end` and `self` are `special`.

            > begin { print(probetype); }
            < special
        ",
        lower: |c, _| {
            let name = c.point()?.kind.type_name();
            Ok(c.string(name.as_bytes()))
        },
    },
    Builtin {
        names: &["func"],
        arity: 0..=0,
        doc: "
            string func

            The name of the probed function. At a sampling probe it is the symbol of the
            interrupted kernel code.
        ",
        lower: function,
    },
    Builtin {
        names: &["reg"],
        arity: 1..=1,
        doc: r#"
            uint64 reg(string name)

            A register, at kprobes, uprobes, USDT and sampling probes. `"ip"` and `"sp"` work on
            every architecture.
        "#,
        lower: |c, call| {
            let name = c.literal_text(&call[0], &call.role("name"))?;
            Ok(Value::word(Type::U64, register(c, call, &name)?))
        },
    },
    Builtin {
        names: &["ctx"],
        arity: 0..=0,
        doc: "
            void *ctx

            The context that the kernel gave the probe. In an iterator it has the fields that
            `sonde -lv` lists, such as `ctx.task`.
        ",
        lower: |c, _| {
            Ok(match c.point()?.kind {
                ProbeKind::Iterator => Value::new(Type::Void, Repr::Arguments),
                kind => {
                    let has_registers = has_registers(kind) && !kind.is_sampled();
                    let ty = if has_registers { Checker::kernel_pointer("struct pt_regs") } else { Type::Void.pointer_to() };
                    Value::word(ty, c.code.input(Input::ContextAddress)).pointing_into(Space::Kernel)
                }
            })
        },
    },
    Builtin {
        names: &["override"],
        arity: 1..=1,
        doc: "
            void override(int result)

            Makes the kernel function at a kprobe return `result` without running. The kernel must
            allow error injection in that function. Unsafe.
        ",
        lower: |c, call| {
            if c.point()?.kind != ProbeKind::Kprobe {
                return Err(c.error("override() can only be used inside kprobes"));
            }
            call.require_unsafe(c)?;
            let (value, _) = c.scalar(&call[0], &call.role("result"))?;
            c.code.emit(Op::Override { value });
            Ok(Value::void())
        },
    },
    Builtin {
        names: &["unwatch"],
        arity: 1..=1,
        doc: "
            void unwatch(address)

            Removes the watchpoint on an address. Asynchronous.
        ",
        lower: |c, call| {
            let (address, _) = c.scalar(&call[0], &call.role("address"))?;
            super::output::send(c, Action::Unwatch, &[Value::word(Type::U64, address)])
        },
    },
];

fn unavailable(c: &Checker, call: &Call) -> crate::check::Stop {
    let kind = c.point().map_or("these", |point| point.kind.type_name());
    c.error(format!(
        "The {} builtin can not be used with '{kind}' probes",
        call.name
    ))
}

/// Whether a point stands for events whose names are known only as they arrive.
fn has_unknown_events(c: &Checker) -> bool {
    let is_open =
        |point: &ProbePoint| matches!(&point.target, Target::Dotnet(it) if it.has_wildcard());
    c.points().iter().any(is_open)
}

fn has_registers(kind: ProbeKind) -> bool {
    kind.is_in_user_code()
        || kind.is_sampled()
        || matches!(kind, ProbeKind::Kprobe | ProbeKind::Kretprobe)
}

pub(super) fn register(c: &mut Checker, call: &Call, name: &str) -> Result<Word> {
    if !has_registers(c.point()?.kind) {
        return Err(unavailable(c, call));
    }
    let register = c.host.register(name);
    let register = register.ok_or_else(|| {
        c.error(format!(
            "'{name}' is not a valid register on this architecture"
        ))
    })?;
    Ok(c.code.input(Input::Register(register)))
}

fn number_in_name(call: &Call) -> usize {
    let digits = call.name.trim_start_matches(|c: char| !c.is_ascii_digit());
    digits.parse().unwrap_or(usize::MAX)
}

fn positional(c: &mut Checker, call: &Call) -> Result<Value> {
    let signature = c.signature()?;
    if let Some(parameter) = signature.positional.get(number_in_name(call)) {
        return c.parameter(parameter);
    }
    if signature.positional.is_empty() && signature.named.is_none() && c.has_entry() {
        return c.at_entry(Some(call.name), |c| positional(c, call));
    }
    Err(match signature.positional.len() {
        0 if signature.named.is_some() => unavailable(c, call)
            .with_hint("Use args.NAME; 'sonde -lv PROBE' lists the names.".to_owned()),
        0 if c.point()?.kind != ProbeKind::Usdt => unavailable(c, call),
        count => c.error(format!(
            "{} has {count} arguments, so there is no {}",
            c.point()?.name,
            call.name
        )),
    })
}

fn on_stack(c: &mut Checker, call: &Call) -> Result<Value> {
    if c.signature()?.named.is_none() && c.has_entry() {
        return c.at_entry(Some(call.name), |c| on_stack(c, call));
    }
    let (
        Some(Location::Memory {
            base,
            index,
            offset,
            space,
        }),
        Ok(slot),
    ) = (
        c.signature()?.first_on_stack.clone(),
        u16::try_from(number_in_name(call)),
    )
    else {
        return Err(unavailable(c, call));
    };
    let offset = offset + 8 * i64::from(slot);
    c.fetch(
        &Location::Memory {
            base,
            index,
            offset,
            space,
        },
        &Type::U64,
    )
}

fn function(c: &mut Checker, call: &Call) -> Result<Value> {
    let kind = c.point()?.kind;
    if has_unknown_events(c) {
        return Ok(c.event_field(EventField::Name, &Type::String(0)));
    }
    let points = c.points();
    if let Some(names) = points
        .iter()
        .map(|point| point.function.as_deref())
        .collect::<Option<Vec<_>>>()
    {
        let index = c.point_index();
        return Ok(c.string_from(names, index).from(Origin::Function));
    }
    let address = register(c, call, "ip")?;
    Ok(match kind.is_in_user_code() {
        true => super::stack::user_symbol(c, address),
        false => Value::word(Type::KernelSymbol, address),
    })
}

/// The probed function as a symbol of this type, if it is of that kind.
pub(crate) fn function_symbol(c: &mut Checker, ty: &Type) -> Option<Value> {
    match (ty, c.point().ok()?.kind.is_in_user_code()) {
        (Type::UserSymbol, true) => {
            let address = probed_address(c)?;
            Some(super::stack::user_symbol(c, address))
        }
        (Type::KernelSymbol, false) => {
            let address = |point: &ProbePoint| c.host.kernel_symbol(point.function.as_ref()?);
            let addresses = c.points().iter().map(address).collect::<Option<_>>()?;
            let index = c.point_index();
            Some(Value::word(
                Type::KernelSymbol,
                c.code.lookup(addresses, index),
            ))
        }
        _ => None,
    }
}

/// Where a probe in user code was placed, in the current process.
fn probed_address(c: &mut Checker) -> Option<Word> {
    let input = match c.point().ok()?.kind {
        ProbeKind::Uretprobe => Input::FunctionAddress,
        _ => Input::Register(c.host.register("ip")?),
    };
    Some(c.code.input(input))
}

/// How far from its linked addresses the probed file was loaded.
pub(super) fn load_bias(c: &mut Checker, call: &Call) -> Result<Word> {
    let here = probed_address(c).ok_or_else(|| unavailable(c, call))?;
    let linked = |point: &ProbePoint| match &point.target {
        Target::User(site) => site.address,
        _ => 0,
    };
    let (addresses, index) = (c.points().iter().map(linked).collect(), c.point_index());
    let linked = c.code.lookup(addresses, index);
    Ok(c.code.binary(BinaryOp::Sub, here, linked))
}
