//! Reading and comparing strings and bytes.

use super::{Builtin, Call};
use crate::check::{Checker, Origin, Place, Result, Value};
use crate::host::NameTable;
use crate::ir::{BinaryOp, Data, Op, Shape, Space, UnaryOp, Word};
use crate::syntax::ast::{Expr, ExprKind, Operator};
use crate::types::{Int, Type};

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["str"],
        arity: 1..=2,
        doc: r#"
            string str(char *text[, int size])

            Reads text up to its terminator: at most `size - 1` bytes, or else `max_strlen`. Text
            that `max_strlen` cut is printed with `str_trunc_trailer`. Of a string literal or a
            positional parameter it keeps `size` bytes.

            > begin { print(str(curtask.nsproxy.uts_ns.name.sysname, 4)); }
            < Lin
        "#,
        lower: string,
    },
    Builtin {
        names: &["buf"],
        arity: 1..=2,
        doc: r#"
            buffer buf(void *data, int length)
            buffer buf(array)

            Reads bytes, at most `max_strlen` of them. Print them with `%r`, `%rx` or `%rh`.

            > begin { printf("%rh\n", buf("hi!", 3)); }
            < 68 69 21
        "#,
        lower: buffer,
    },
    Builtin {
        names: &["strlen"],
        arity: 1..=1,
        doc: r#"
            uint64 strlen(text)

            The length in bytes. Here and below, text is a string, an array of characters or a
            pointer to characters.

            > begin { print(strlen("four")); }
            < 4
        "#,
        lower: |c, call| {
            let length = match text(c, call, &call[0])? {
                Data::Const(constant) => Word::Imm(c.code.bytes_of(constant).len() as u64),
                src => c.code.compute(|dst| Op::Length { dst, src }),
            };
            Ok(Value::word(Type::U64, length))
        },
    },
    Builtin {
        names: &["strncmp"],
        arity: 3..=3,
        doc: r#"
            int64 strncmp(text, text, int length)

            0 if the first `length` bytes are equal, else 1. To compare whole strings, use `==`.

            > begin { print((strncmp("mysqld", "mysql", 5), strncmp("mysqld", "mysql", 6))); }
            < (0, 1)
        "#,
        lower: |c, call| {
            let (left, right) = (text(c, call, &call[0])?, text(c, call, &call[1])?);
            let limit = Some(c.scalar(&call[2], &call.role("length"))?.0);
            let equal = c.code.compute(|dst| Op::Equal {
                dst,
                left,
                right,
                limit,
            });
            Ok(Value::word(Type::I64, c.code.with(BinaryOp::Xor, equal, 1)))
        },
    },
    Builtin {
        names: &["strstr"],
        arity: 2..=2,
        doc: r#"
            int64 strstr(text haystack, text needle)

            Where `needle` first occurs, or -1.

            > begin { print(strstr("/var/log", "log")); }
            < 5
        "#,
        lower: |c, call| {
            let (haystack, needle) = (text(c, call, &call[0])?, text(c, call, &call[1])?);
            Ok(Value::word(
                Type::I64,
                c.code.compute(|dst| Op::Find {
                    dst,
                    haystack,
                    needle,
                }),
            ))
        },
    },
    Builtin {
        names: &["glob"],
        arity: 2..=2,
        doc: r#"
            bool glob(text, string pattern)

            Tells whether the whole text matches a literal pattern. `*` is any bytes, `/` included,
            and `?` any one byte. `[a-z_]` is one of those bytes, and `[!a-z_]` any other.
            `\\` takes the next character as it is.

            > begin { print((glob("/lib/libc.so.6", "*/lib*.so.[0-9]"), glob("a.cpp", "*.c"))); }
            < (true, false)
        "#,
        lower: super::glob::glob,
    },
    Builtin {
        names: &["str_concat"],
        arity: 2..=2,
        doc: r#"
            string str_concat(text, text)

            The two joined, up to `max_strlen` bytes.

            > begin { print(str_concat("/proc/", comm)); }
            < /proc/sonde
        "#,
        lower: concatenate,
    },
    Builtin {
        names: &["memcmp"],
        arity: 3..=3,
        doc: "
            int32 memcmp(left, right, int length)

            Compares the first `length` bytes of two values, as they would lie in C: negative,
            zero or positive as the first byte that differs is lower in `left`, there is none, or
            it is higher.

            > begin { print(memcmp((1, 2), (1, 3), 2) < 0); }
            < true
        ",
        lower: compare_memory,
    },
    Builtin {
        names: &["bswap"],
        arity: 1..=1,
        doc: r#"
            uint bswap(int n)

            Reverses the bytes of `n`, at the width of its type.

            > begin { printf("%x\n", bswap((uint16)0x1234)); }
            < 3412
        "#,
        lower: |c, call| {
            let (word, Int { bytes, .. }) = c.scalar(&call[0], &call.role("argument"))?;
            let op = if bytes == 1 {
                UnaryOp::Wrap(Int::U8)
            } else {
                UnaryOp::SwapBytes(bytes)
            };
            Ok(Value::word(
                Type::Int(Int::new(bytes, false)),
                c.code.unary(op, word),
            ))
        },
    },
    Builtin {
        names: &["strerror"],
        arity: 1..=1,
        doc: "
            string strerror(int error)

            The description of an error number of either sign.

            > begin { print(strerror(-2)); }
            < No such file or directory
        ",
        lower: |c, call| {
            let (word, _) = c.scalar(&call[0], &call.role("argument"))?;
            let word = c.code.wrap(Int::I32, word);
            let sign = c.code.with(BinaryOp::Shr { signed: true }, word, 63);
            let flipped = c.code.binary(BinaryOp::Xor, word, sign);
            let magnitude = c.code.binary(BinaryOp::Sub, flipped, sign);
            Ok(name_of(c, NameTable::Errors, magnitude, "Unknown error"))
        },
    },
    Builtin {
        names: &["signal_name"],
        arity: 1..=1,
        doc: "
            string signal_name(int signal)

            The description of a signal.

            > begin { print(signal_name(9)); }
            < Killed
        ",
        lower: |c, call| {
            let (word, _) = c.scalar(&call[0], &call.role("argument"))?;
            Ok(name_of(c, NameTable::SignalDescriptions, word, "N/A"))
        },
    },
    Builtin {
        names: &["syscall_name"],
        arity: 1..=1,
        doc: "
            string syscall_name(int number)

            The name of a native syscall.
        ",
        lower: |c, call| {
            let (word, _) = c.scalar(&call[0], &call.role("argument"))?;
            Ok(name_of(c, NameTable::Syscalls, word, "Unknown syscall"))
        },
    },
];

/// The address that a pointer or an integer holds, or at which an array or struct lies.
pub(super) fn address_in(c: &mut Checker, call: &Call, value: Value) -> Result<(Space, Word)> {
    let place = place_of(c, call, &value)?;
    Ok(c.address(place))
}

fn place_of(c: &Checker, call: &Call, value: &Value) -> Result<Place> {
    let pointed_at = || {
        value
            .as_scalar()
            .map(|(address, _)| Place::at(value.space, address))
    };
    let place = value.place().or_else(pointed_at);
    place.ok_or_else(|| {
        c.error(format!(
            "{}() expects a pointer, an integer or an array ({} provided)",
            call.name, value.ty
        ))
    })
}

pub(super) fn text(c: &mut Checker, call: &Call, argument: &Expr) -> Result<Data> {
    let mut value = c.operand(argument)?;
    if let Type::Pointer(_) = value.ty {
        value = read_string(c, call, value, None)?;
    }
    let message = || {
        format!(
            "{}() expects a string ({} provided)",
            call.name,
            value.shown_type()
        )
    };
    Ok(c.text(&value)
        .ok_or_else(|| c.error_at(argument.span, message()))?
        .0)
}

fn string(c: &mut Checker, call: &Call) -> Result<Value> {
    // `$1 + 2` is a position in the parameter's text, even when that text is a number.
    let value = match &call[0].kind {
        ExprKind::Binary(Operator::Add, left, right)
            if matches!(left.kind, ExprKind::Positional(_)) =>
        {
            let (text, skip) = (
                c.value(left)?.as_constant(),
                c.number(right, "The offset into a parameter")?,
            );
            text.and_then(|text| c.text_after(text, skip))
                .ok_or_else(|| c.error("The offset is past the end of the parameter"))?
        }
        _ => c.operand(&call[0])?,
    };
    // A field of a .NET event is never an address to read from, so this gives a number's digits.
    let value = match value.origin {
        Origin::Field(field) => c.event_field(field, &Type::String(0)),
        _ => value,
    };
    let size = call
        .get(1)
        .map(|size| c.scalar(size, &call.role("size")))
        .transpose()?;
    if let Some((Word::Imm(size), int)) = size
        && int.number(size) < 0
    {
        return Err(c.error("str() cannot use negative length"));
    }
    match (
        value
            .as_constant()
            .map(|constant| c.code.bytes_of(constant)),
        size,
    ) {
        (Some(text), None) => Ok(c.string(&text)),
        (Some(text), Some((Word::Imm(size), _))) => {
            Ok(c.string(&text[..text.len().min(size as usize)]))
        }
        _ => read_string(c, call, value, size.map(|(word, _)| word)),
    }
}

fn read_string(c: &mut Checker, call: &Call, value: Value, size: Option<Word>) -> Result<Value> {
    let longest = c.longest_string().size();
    let own_size = match &value.ty {
        Type::Array(_, 1..) => value.ty.size().saturating_add(1),
        _ if value.is_string() => value.ty.size(),
        _ => longest,
    };
    let capacity = match size {
        Some(Word::Imm(size)) => size.clamp(1, own_size.min(longest).into()) as u32,
        _ => own_size.min(longest),
    };
    let limit = match size {
        Some(size @ Word::Reg(_)) => {
            // A size of 0 or less gives nothing.
            let is_positive = c
                .code
                .binary(BinaryOp::Lt { signed: true }, Word::Imm(0), size);
            let limit = c.code.with(BinaryOp::Sub, size, 1);
            c.code.binary(BinaryOp::Mul, limit, is_positive)
        }
        _ => Word::Imm((capacity - 1).into()),
    };
    let place = match value.is_string().then(|| c.text(&value)).flatten() {
        Some((data, _)) => Place::in_copy(data),
        None => place_of(c, call, &value)?,
    };
    Ok(Value::data(
        Type::String(capacity),
        c.read_bytes(place, Shape::Text(capacity - 1), limit),
    ))
}

/// `length` bytes of a string, of an array, or from an address; and the most that there can be.
pub(super) fn bytes(
    c: &mut Checker,
    call: &Call,
    source: Value,
    length: Word,
) -> Result<(Data, u32)> {
    let longest = c.script.config.max_strlen;
    let capacity = if let Word::Imm(length) = length {
        length.min(longest.into()) as u32
    } else {
        longest
    };
    let place = match source.is_string().then(|| c.text(&source)).flatten() {
        Some((src, _)) => Place::in_copy(Data::Buf(
            c.code
                .fill(Shape::Block(capacity.max(1)), |dst| Op::Assign { dst, src }),
        )),
        None => place_of(c, call, &source)?,
    };
    let length = match length {
        Word::Imm(_) => Word::Imm(capacity.into()),
        Word::Reg(_) => {
            let is_positive = c
                .code
                .binary(BinaryOp::Lt { signed: true }, Word::Imm(0), length);
            c.code.binary(BinaryOp::Mul, length, is_positive)
        }
    };
    Ok((
        c.read_bytes(place, Shape::Bytes(capacity.max(1)), length),
        capacity.max(1),
    ))
}

fn buffer(c: &mut Checker, call: &Call) -> Result<Value> {
    let source = c.operand(&call[0])?;
    let length = match (call.get(1), &source.ty) {
        (Some(length), _) => match c.scalar(length, &call.role("length"))? {
            (Word::Imm(length), int) if int.number(length) < 0 => {
                return Err(c.error("buf() cannot use negative length"));
            }
            (length, _) => length,
        },
        (None, Type::Array(..)) => Word::Imm(source.ty.size().into()),
        (None, ty) => {
            return Err(c.error(format!(
                "buf() expects a length argument for non-array type {ty}"
            )));
        }
    };
    let (data, capacity) = bytes(c, call, source, length)?;
    Ok(Value::data(Type::Buffer(capacity), data))
}

fn concatenate(c: &mut Checker, call: &Call) -> Result<Value> {
    let (first, second) = (text(c, call, &call[0])?, text(c, call, &call[1])?);
    let ty = c.longest_string();
    let dst = c.code.fill(Shape::Text(ty.size() - 1), |dst| Op::Assign {
        dst,
        src: first,
    });
    c.code.emit(Op::Append { dst, src: second });
    Ok(Value::data(ty, Data::Buf(dst)))
}

fn compare_memory(c: &mut Checker, call: &Call) -> Result<Value> {
    let (left, right) = (c.value(&call[0])?, c.value(&call[1])?);
    let (length, _) = c.scalar(&call[2], &call.role("length"))?;
    let longest = left.ty.size().max(right.ty.size()).into();
    let images = [c.image(&left)?, c.image(&right)?];
    let (result, counter) = (c.code.variable(Word::Imm(0)), c.code.reg());
    let body = c.code.block(|code| {
        let is_over = code.binary(BinaryOp::Le { signed: false }, length, counter.into());
        code.when(is_over, |code| code.emit(Op::Break));
        let [left, right] = images.map(|image| {
            code.compute(|dst| Op::Get {
                dst,
                src: Data::Buf(image),
                offset: counter.into(),
                int: Int::U8,
            })
        });
        code.emit(Op::Binary {
            dst: result,
            op: BinaryOp::Sub,
            left,
            right,
        });
        code.when(result.into(), |code| code.emit(Op::Break));
    });
    c.code.emit(Op::Range {
        counter,
        start: Word::Imm(0),
        end: Word::Imm(longest),
        body,
    });
    Ok(Value::word(Type::Int(Int::I32), result.into()))
}

fn name_of(c: &mut Checker, table: NameTable, number: Word, unknown: &str) -> Value {
    let names = c.host.names(table);
    let count = names.len() as u64;
    let is_known = c.code.with(BinaryOp::Lt { signed: false }, number, count);
    let index = c.code.select(is_known, number, Word::Imm(count));
    c.string_from(
        names
            .iter()
            .map(|name| name.as_deref().unwrap_or(unknown))
            .chain([unknown]),
        index,
    )
}
