//! What D's front end needs and the language cannot express. None of these is for scripts.

use super::{Builtin, Call};
use crate::check::{Checker, Result, Value};
use crate::dtrace::ProbeName;
use crate::ir::{BinaryOp, Input, Op, Shape, Space, Word};
use crate::probe::{Location, Parameter, ProbePoint, Target};
use crate::types::{Int, Type};

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["__d_argument"],
        arity: 1..=1,
        doc: "",
        lower: |c, call| {
            let number = c.number(&call[0], "The argument's number")?;
            as_word(c, number)
        },
    },
    Builtin {
        names: &["__d_typed_argument"],
        arity: 1..=1,
        doc: "",
        lower: |c, call| {
            let number = c.number(&call[0], "The argument's number")?;
            match parameter(c, number)? {
                Some(parameter) => c.parameter(&parameter),
                None => Err(c.error(format!("{} has no args[{number}]", c.point()?.name))),
            }
        },
    },
    // Linux's `openat` and its kin have a directory where other systems have the path. No string
    // can be read there, so the path that follows is what was meant.
    Builtin {
        names: &["__d_path_argument"],
        arity: 1..=1,
        doc: "",
        lower: |c, call| {
            let number: usize = c.number(&call[0], "The argument's number")?;
            let is_directory = parameter(c, number)?.is_some_and(|it| it.name.ends_with("dfd"));
            as_word(c, number + usize::from(is_directory))
        },
    },
    Builtin {
        names: &["__d_result"],
        arity: 0..=0,
        doc: "",
        lower: |c, _| {
            if let Target::Syscall { .. } = c.point()?.target {
                return Ok(Value::word(Type::I64, c.code.input(Input::SyscallResult)));
            }
            let result = c.signature()?.result.clone();
            widened(c, result)
        },
    },
    Builtin {
        names: &["__d_copy"],
        arity: 2..=2,
        doc: "",
        lower: copy,
    },
    Builtin {
        names: &["__d_id"],
        arity: 3..=3,
        doc: "",
        lower: id,
    },
    // The bucket of `quantize`: 63, plus or minus the number of bits in the value's magnitude.
    Builtin {
        names: &["__d_power"],
        arity: 1..=1,
        doc: "",
        lower: |c, call| {
            let (value, _) = c.scalar(&call[0], "The value")?;
            let code = &mut c.code;
            let sign = code.with(BinaryOp::Shr { signed: true }, value, 63);
            let with_sign = |code: &mut crate::check::Code, word| {
                let flipped = code.binary(BinaryOp::Xor, word, sign);
                code.binary(BinaryOp::Sub, flipped, sign)
            };
            let magnitude = with_sign(code, value);
            let overflow = code.with(BinaryOp::Shr { signed: false }, magnitude, 63);
            let magnitude = code.binary(BinaryOp::Sub, magnitude, overflow);
            let bits = super::aggregate::logarithmic_rank(code, magnitude, 0);
            let steps = with_sign(code, bits);
            Ok(Value::word(Type::U64, code.with(BinaryOp::Add, steps, 63)))
        },
    },
];

fn parameter(c: &Checker, number: usize) -> Result<Option<Parameter>> {
    let signature = c.signature()?;
    if let Some(found) = signature.in_order().nth(number) {
        return Ok(Some(found.clone()));
    }
    let mut location = signature.first_on_stack.clone();
    if let Some(Location::Memory { offset, .. }) = &mut location {
        *offset += 8 * (number - signature.positional.len()).min(1 << 16) as i64;
    }
    let like = signature.positional.first().cloned();
    Ok(like
        .zip(location)
        .map(|(like, location)| Parameter { location, ..like }))
}

fn as_word(c: &mut Checker, number: usize) -> Result<Value> {
    let parameter = parameter(c, number)?;
    widened(c, parameter)
}

/// As an `int64`; zero if there is no such number.
fn widened(c: &mut Checker, parameter: Option<Parameter>) -> Result<Value> {
    let Some(parameter) = parameter.filter(|it| it.ty.as_int().is_some()) else {
        return Ok(Value::word(Type::I64, Word::Imm(0)));
    };
    let word = c.parameter(&parameter)?.as_word().unwrap_or(Word::Imm(0));
    Ok(Value::word(Type::I64, word).pointing_into(parameter.space))
}

/// A pointer to a copy of some bytes, with a zero after them.
fn copy(c: &mut Checker, call: &Call) -> Result<Value> {
    const LARGEST: u64 = 32 << 10;
    let space = c.unevaluated(|c| c.value(&call[0]))?.space;
    let (address, _) = c.scalar(&call[0], "The address of copyin()")?;
    let (size, _) = c.scalar(&call[1], "The size of copyin()")?;
    let most = match size {
        Word::Imm(size) => size.min(LARGEST),
        Word::Reg(_) => c.script.config.max_strlen.into(),
    };
    let fits = c.code.with(BinaryOp::Lt { signed: false }, size, most);
    let length = c.code.select(fits, size, Word::Imm(most));
    let src = c.code.fill(Shape::Block(most as u32 + 1), |dst| Op::Read {
        dst,
        space,
        address,
        length,
    });
    let copy = c.code.compute(|dst| Op::AddressOf { dst, src });
    Ok(Value::word(Type::Int(Int::I8).pointer_to(), copy).pointing_into(Space::Kernel))
}

fn id(c: &mut Checker, call: &Call) -> Result<Value> {
    let mut part = |index| c.literal_text(&call[index], "A part of the name");
    let probe = ProbeName::new(&part(0)?, &part(1)?, "", &part(2)?);
    let has_function =
        probe.provider == "syscall" || probe.provider == "fbt" || c.point()?.kind.is_in_user_code();
    let id = |point: &ProbePoint| {
        let function = point.function.as_deref().filter(|_| has_function);
        u64::from(probe.id_in(function.unwrap_or_default().as_bytes()))
    };
    let (ids, index) = (c.points().iter().map(id).collect(), c.point_index());
    Ok(Value::word(Type::Int(Int::U32), c.code.lookup(ids, index)))
}
