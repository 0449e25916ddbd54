//! Stacks, and symbols in both directions.

use super::{Builtin, Call};
use crate::check::{Checker, Result, Value};
use crate::config::STACK_MODES;
use crate::ir::{BinaryOp, Data, Input, Leaf, Op, Shape, Space, Word};
use crate::types::{Int, Stack, StackMode, Type};

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["kstack", "stack"],
        arity: 0..=2,
        doc: "
            kstack kstack([mode][, int frames])

            The kernel stack, up to `frames` deep. `mode` is `bpftrace`, `perf` or `raw`, and
            overrides the `stack_mode` setting.

            > profile:hz:99 /pid == 0/ { @[kstack(perf, 3)] = count(); } interval:ms:50 { exit(); }
        ",
        lower: |c, call| stack(c, call, false),
    },
    Builtin {
        names: &["ustack", "dw_ustack"],
        arity: 0..=2,
        doc: "
            ustack ustack([mode][, int frames])

            The user stack, as for `kstack`, with `build_id` as a further mode. It needs no frame
            pointers: see [Stacks](stacks.md). `dw_ustack` is another name for it.
        ",
        lower: |c, call| stack(c, call, true),
    },
    Builtin {
        names: &["ksym", "sym"],
        arity: 1..=1,
        doc: r#"
            ksym_t ksym(address)

            The name of the kernel symbol at an address, looked up when it is printed.

            > begin { print(ksym(kaddr("vfs_read"))); }
            < vfs_read
        "#,
        lower: |c, call| {
            symbol(c, call, |_, address| {
                Value::word(Type::KernelSymbol, address)
            })
        },
    },
    Builtin {
        names: &["usym"],
        arity: 1..=1,
        doc: "
            usym_t usym(address)

            As `ksym`, for an address in the current process.
        ",
        lower: |c, call| symbol(c, call, user_symbol),
    },
    Builtin {
        names: &["kaddr"],
        arity: 1..=1,
        doc: "
            uint64 kaddr(string name)

            The address of a kernel symbol, at compile time.
        ",
        lower: |c, call| {
            let name = c.literal_text(&call[0], &call.role("name"))?;
            let address = c
                .host
                .kernel_symbol(&name)
                .ok_or_else(|| c.error(format!("Failed to resolve kernel symbol: {name}")))?;
            Ok(Value::word(Type::U64, Word::Imm(address)).pointing_into(Space::Kernel))
        },
    },
    Builtin {
        names: &["uaddr"],
        arity: 1..=1,
        doc: "
            T *uaddr(string name)

            The address of a symbol of the file that a uprobe or USDT probe is in, wherever that
            file was loaded. `T` is the unsigned integer of the symbol's size, or else `uint64`.
        ",
        lower: user_address,
    },
    Builtin {
        names: &["kptr"],
        arity: 1..=1,
        doc: "
            T *kptr(T *pointer)

            Says that a pointer is a kernel address. sonde can tell from the address itself, so
            this only saves that test.
        ",
        lower: |c, call| Ok(c.operand(&call[0])?.pointing_into(Space::Kernel)),
    },
    Builtin {
        names: &["uptr"],
        arity: 1..=1,
        doc: "
            T *uptr(T *pointer)

            As `kptr`, for a user address.
        ",
        lower: |c, call| Ok(c.operand(&call[0])?.pointing_into(Space::User)),
    },
];

fn stack(c: &mut Checker, call: &Call, user: bool) -> Result<Value> {
    let word = call.get(0).and_then(|first| c.as_keyword(first));
    let named = STACK_MODES
        .iter()
        .find(|(name, _)| Some(*name) == word.as_deref())
        .map(|(_, mode)| *mode);
    if named.is_none() && call.arguments.len() == 2 {
        return Err(c.error_at(
            call[0].span,
            "The stack mode must be bpftrace, perf, raw or build_id",
        ));
    }
    let mode = match named.unwrap_or(c.script.config.stack_mode) {
        StackMode::BuildId if !user && named.is_some() => {
            return Err(c.error("The build_id mode is only for ustack"));
        }
        StackMode::BuildId if !user => StackMode::Raw,
        mode => mode,
    };
    let frames = call.get(named.is_some().into());
    let limit: Option<u16> = frames
        .map(|frames| c.number(frames, &call.role("limit")))
        .transpose()?;
    let limit = limit.filter(|&limit| limit > 0).map(u32::from);
    let buf = c
        .code
        .fill(Shape::Stack { user, limit }, |dst| Op::Stack { dst });
    Ok(Value::data(
        Type::Stack(Stack { user, mode, limit }),
        Data::Buf(buf),
    ))
}

pub(super) fn user_symbol(c: &mut Checker, address: Word) -> Value {
    let space = c.code.input(Input::AddressSpace);
    Value::of_leaves(Type::UserSymbol, [space, address].map(Leaf::Word))
}

fn symbol(c: &mut Checker, call: &Call, at: fn(&mut Checker, Word) -> Value) -> Result<Value> {
    let value = c.value(&call[0])?;
    match value.as_scalar() {
        Some((address, _)) => Ok(at(c, address)),
        // Old scripts write `ksym(func)`.
        None if matches!(
            value.ty,
            Type::Interned(_) | Type::KernelSymbol | Type::UserSymbol
        ) =>
        {
            Ok(value)
        }
        None => Err(c.error(format!(
            "{}() expects an integer or pointer argument",
            call.name
        ))),
    }
}

fn user_address(c: &mut Checker, call: &Call) -> Result<Value> {
    let name = c.literal_text(&call[0], &call.role("name"))?;
    let point = c.point()?;
    if !point.kind.is_in_user_code() {
        return Err(c.error("uaddr() can only be used in uprobes, uretprobes and USDT probes"));
    }
    let symbol = c.host.user_symbol(point, &name).ok_or_else(|| {
        c.error(format!(
            "Could not resolve symbol {name} for {}",
            point.name
        ))
    })?;
    let bias = if symbol.relocated {
        super::probe::load_bias(c, call)?
    } else {
        Word::Imm(0)
    };
    let address = c.code.with(BinaryOp::Add, bias, symbol.address);
    let bytes = if matches!(symbol.size, 1 | 2 | 4) {
        symbol.size as u8
    } else {
        8
    };
    Ok(
        Value::word(Type::Int(Int::new(bytes, false)).pointer_to(), address)
            .pointing_into(Space::User),
    )
}
