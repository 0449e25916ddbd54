//! Printing, and ending the script.

use super::{Builtin, Call};
use crate::check::{Checker, Place, Result, Value};
use crate::diagnostic::Severity;
use crate::format::{Conversion, Format, Piece, Style};
use crate::ir::{Action, AfterRead, BinaryOp, Data, Leaf, MapId, Op, Shape, Space, Word};
use crate::syntax::ast::{Expr, ExprKind, Operator};
use crate::types::{Arithmetic, Int, Type};

const MOST_ARGUMENTS: usize = 129;
const MOST_JOINED: u64 = 256;
const LONGEST_JOIN: u32 = 16 << 10;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["printf"],
        arity: 1..=MOST_ARGUMENTS,
        doc: r#"
            void printf(string format, ...)

            Prints as C's `printf` does, with flags, widths, precisions and length modifiers.
            The format is a literal. Asynchronous.

            | Conversion | Takes | Prints |
            |---|---|---|
            | `%d` `%i` `%u` `%o` `%x` `%X` `%c` `%p` | an integer or pointer | as in C |
            | `%f` | integers, joined by `+`, `-`, `*` and `/` | the result with decimals, worked out as it is printed |
            | `%s` | anything | as `print` does |
            | `%r` | a buffer | printable bytes as they are, others as `\xNN` |
            | `%rx`, `%rh` | a buffer | each byte as `\xNN`; as `NN` with spaces between |
            | `%gr` | an integer | the kernel's allocation flags by name |

            > begin { printf("%-6s|%04x|%d|%.1f%%\n", "ab", 255, -3, 2 / 3 * 100); }
            < ab    |00ff|-3|66.7%
        "#,
        lower: |c, call| send_formatted(c, call, Action::Printf),
    },
    Builtin {
        names: &["print"],
        arity: 1..=3,
        doc: r#"
            void print(value)
            void print(@map[, top[, divisor]])

            Prints a value and a newline, or a map: its `top` largest entries (0 for all), each
            divided by `divisor`. A value is copied when the probe runs. A map is read a moment
            later, so it may show later updates. When `clear` or `zero` of the same map follows in
            the probe, with no loop or other use of the map between, the two are one step and
            lose no update.

            > begin { print((1, "two")); @m["a"] = 10; @m["b"] = 30; print(@m, 1, 10); clear(@m); }
            < (1, two)
            < @m[b]: 3
        "#,
        lower: print,
    },
    Builtin {
        names: &["errorf"],
        arity: 1..=MOST_ARGUMENTS,
        doc: "
            void errorf(string format, ...)

            As `printf`, but prints an error with its place in the script. The script goes on.
        ",
        lower: |c, call| send_formatted(c, call, |format| Action::Message(Severity::Error, format)),
    },
    Builtin {
        names: &["warnf"],
        arity: 1..=MOST_ARGUMENTS,
        doc: "
            void warnf(string format, ...)

            As `errorf`, but prints a warning, which `--no-warnings` hides.
        ",
        lower: |c, call| {
            send_formatted(c, call, |format| Action::Message(Severity::Warning, format))
        },
    },
    Builtin {
        names: &["cat"],
        arity: 1..=MOST_ARGUMENTS,
        doc: r#"
            void cat(string format, ...)

            Prints up to `max_cat_bytes` of the file whose name the format gives. Asynchronous.

            > begin { cat("/proc/sys/kernel/%s", "ostype"); }
            < Linux
        "#,
        lower: |c, call| send_formatted(c, call, Action::Cat),
    },
    Builtin {
        names: &["system"],
        arity: 1..=MOST_ARGUMENTS,
        doc: "
            void system(string format, ...)

            Runs a shell command and prints its output. Other output waits until it ends. A string
            that came from a traced program reaches the shell as data, never as syntax.
            Asynchronous and unsafe.
        ",
        lower: |c, call| {
            call.require_unsafe(c)?;
            send_formatted(c, call, Action::System)
        },
    },
    Builtin {
        names: &["debugf"],
        arity: 1..=4,
        doc: "
            void debugf(string format, ...)

            Writes a line with up to three values to the kernel's trace pipe, from the probe itself.
        ",
        lower: debugf,
    },
    Builtin {
        names: &["time"],
        arity: 0..=1,
        doc: r#"
            void time([string format])

            Prints the wall-clock time by a `strftime(3)` format, `"%H:%M:%S\n"` by default. It is
            the time of printing; for the time of the event use `strftime`. Asynchronous.
        "#,
        lower: |c, call| {
            let format = call
                .get(0)
                .map(|format| c.literal_bytes(format, &call.role("format")))
                .transpose()?;
            let format = format.as_deref().unwrap_or(b"%H:%M:%S\n");
            c.code
                .send(Action::Time(format.into()), Vec::new(), Vec::new());
            Ok(Value::void())
        },
    },
    Builtin {
        names: &["join"],
        arity: 1..=2,
        doc: r#"
            void join(char **strings[, string separator])
            string join(char **strings[, string separator])

            Prints an array of strings that ends in a null pointer, such as `args.argv`, on one
            line. The separator is a space by default. After 256 strings or 16 KiB the line ends
            with `str_trunc_trailer`. Asynchronous. Where a value is wanted, as in `@[join(args.argv)]`,
            it gives the line and prints nothing; `max_strlen` then applies.
        "#,
        lower: join,
    },
    Builtin {
        names: &["exit"],
        arity: 0..=1,
        doc: r#"
            void exit([int status])

            Leaves the probe and ends tracing. `end` probes then run, and maps are printed.

            > interval:ms:1 { print("once"); exit(); }
            < once
        "#,
        lower: |c, call| {
            let status = call
                .get(0)
                .map(|status| c.scalar(status, &call.role("status")))
                .transpose()?;
            let status = status.map_or(Word::Imm(0), |(word, _)| word);
            c.code
                .send(Action::Exit, vec![Type::I64], vec![Leaf::Word(status)]);
            c.code.emit(Op::Return(Word::Imm(0)));
            Ok(Value::never())
        },
    },
];

/// The format and the values of a call like `printf`, checked against each other.
pub(super) fn formatted(c: &mut Checker, call: &Call) -> Result<(Format, Vec<Value>)> {
    let text = c.literal_bytes(&call[0], &call.role("format"))?;
    let format =
        Format::parse(&text).map_err(|message| c.error(format!("{}: {message}", call.name)))?;
    if format
        .conversions()
        .any(|conversion| conversion.flags.column)
    {
        return Err(c.error(format!(
            "{}: only printa() takes conversions with an @",
            call.name
        )));
    }
    let (supplied, expected) = (call.arguments.len() - 1, format.conversions().count());
    if supplied != expected {
        let amount = if supplied < expected {
            "Not enough"
        } else {
            "Too many"
        };
        let name = call.name;
        return Err(c.error(format!("{name}: {amount} arguments for format string ({supplied} supplied, {expected} expected)")));
    }
    let pairs = format.conversions().zip(&call.arguments[1..]);
    let values =
        pairs.map(|(conversion, argument)| formatted_value(c, call, conversion.style, argument));
    let values = values.collect::<Result<_>>()?;
    Ok((format, values))
}

fn formatted_value(c: &mut Checker, call: &Call, style: Style, argument: &Expr) -> Result<Value> {
    if let (Style::Fixed, Some((arithmetic, left, right))) = (style, arithmetic(argument)) {
        let sides = [
            formatted_value(c, call, style, left)?,
            formatted_value(c, call, style, right)?,
        ];
        let types = sides.each_ref().map(|side| side.ty.clone());
        return Ok(Value::of_parts(
            Type::Formula(arithmetic, types.into()),
            &sides,
        ));
    }
    let mut value = c.value(argument)?;
    if style == Style::Text {
        if let Some(constant) = value.as_constant() {
            value = c.string(&c.code.bytes_of(constant));
        } else if let (Type::Array(..), Some((data, size))) =
            (&value.ty, value.place().and_then(|_| c.text(&value)))
        {
            value = Value::data(Type::String(size), data);
        }
    }
    if !matches!(style, Style::Text | Style::Fixed) {
        value = value.numeric();
    }
    c.at(argument.span, |c| {
        if style == Style::Text && matches!(value.ty, Type::Pointer(_)) {
            c.warn("%s prints this pointer as an address. For the text there, use str().");
        }
        check_fit(c, call, style, &value.shown_type())
    })?;
    Ok(value)
}

pub(super) fn check_fit(c: &Checker, call: &Call, style: Style, ty: &Type) -> Result<()> {
    let expected = match style {
        Style::Text => return Ok(()),
        Style::Fixed if ty.float_name().is_some() => None,
        Style::Buffer | Style::EscapedBuffer | Style::HexBuffer => {
            (!matches!(ty, Type::Buffer(_))).then_some("buffer")
        }
        _ => (ty.as_int().is_none() && *ty != Type::Dynamic).then_some("integer"),
    };
    expected.map_or(Ok(()), |expected| {
        Err(c.error(format!(
            "{}: this conversion expects a value of type {expected} ({ty} supplied)",
            call.name
        )))
    })
}

/// The operator and its sides, if `expr` is a step that output can take with no rounding.
pub(super) fn arithmetic(expr: &Expr) -> Option<(Arithmetic, &Expr, &Expr)> {
    let ExprKind::Binary(operator, left, right) = &expr.kind else {
        return None;
    };
    let arithmetic = match operator {
        Operator::Add => Arithmetic::Add,
        Operator::Subtract => Arithmetic::Subtract,
        Operator::Multiply => Arithmetic::Multiply,
        Operator::Divide => Arithmetic::Divide,
        _ => return None,
    };
    Some((arithmetic, left, right))
}

pub(super) fn send(c: &mut Checker, action: Action, values: &[Value]) -> Result<Value> {
    let types = values.iter().map(|value| value.ty.clone()).collect();
    c.code.send(
        action,
        types,
        values.iter().flat_map(Value::leaves).copied().collect(),
    );
    Ok(Value::void())
}

/// Sends an event about the map that is the call's first argument.
pub(super) fn send_for_map(
    c: &mut Checker,
    call: &Call,
    action: fn(MapId) -> Action,
    values: &[Value],
) -> Result<Value> {
    let map = c.whole_map(&call[0], &format!("{}()", call.name))?;
    for map in c.with_twin(map) {
        send(c, action(map), values)?;
    }
    Ok(Value::void())
}

fn send_formatted(c: &mut Checker, call: &Call, action: fn(Format) -> Action) -> Result<Value> {
    let (mut format, values) = formatted(c, call)?;
    // A character that the script spells is its own text, which is never escaped.
    let mut values = values.into_iter();
    let mut sent = Vec::new();
    for piece in &mut format.0 {
        let Piece::Conversion(Conversion { style, width, .. }) = *piece else {
            continue;
        };
        let value = values.next();
        match value.as_ref().and_then(|value| value.as_number()) {
            Some(byte) if style == Style::Character && width.is_none() => {
                *piece = Piece::Text(vec![byte as u8]);
            }
            _ => sent.extend(value),
        }
    }
    send(c, action(format), &sent)
}

fn debugf(c: &mut Checker, call: &Call) -> Result<Value> {
    let (format, values) = formatted(c, call)?;
    if format
        .conversions()
        .any(|conversion| conversion.style == Style::Fixed)
    {
        return Err(c.error("debugf() cannot print decimals"));
    }
    let format = c.literal_bytes(&call[0], &call.role("format"))?;
    let format = c.code.constant(&format);
    let mut arguments = Vec::new();
    for value in values {
        arguments.push(match value.as_scalar() {
            Some((word, _)) => Leaf::Word(word),
            None => Leaf::Data(
                c.text(&value)
                    .ok_or_else(|| c.error("debugf() prints only integers and strings"))?
                    .0,
            ),
        });
    }
    c.code.emit(Op::DebugPrint { format, arguments });
    Ok(Value::void())
}

fn print(c: &mut Checker, call: &Call) -> Result<Value> {
    if c.as_whole_map(&call[0])?.is_none() {
        if let Some(extra) = call.get(1) {
            return Err(c.error_at(
                extra.span,
                "print() takes more than one argument only for a whole map",
            ));
        }
        let value = c.value(&call[0])?;
        return send(c, Action::Print, &[value]);
    }
    let mut limits = [Word::Imm(0); 2];
    for (limit, argument) in limits.iter_mut().zip(&call.arguments[1..]) {
        *limit = c.scalar(argument, &call.role("top and divisor"))?.0;
    }
    send_for_map(
        c,
        call,
        |map| Action::PrintMap(map, AfterRead::Keep),
        &limits.map(|word| Value::word(Type::U64, word)),
    )
}

fn join(c: &mut Checker, call: &Call) -> Result<Value> {
    let array = c.operand(&call[0])?;
    let (space, array) = super::strings::address_in(c, call, array)?;
    let separator = call
        .get(1)
        .map(|separator| c.literal_bytes(separator, &call.role("separator")))
        .transpose()?;
    let separator = Data::Const(c.code.constant(separator.as_deref().unwrap_or(b" ")));
    let trailer = Data::Const(
        c.code
            .constant(c.script.config.str_trunc_trailer.as_bytes()),
    );

    // The spare bytes are for the last separator and the trailer.
    let line = c
        .code
        .fill(Shape::Text(LONGEST_JOIN + 256), |dst| Op::Assign {
            dst,
            src: Data::EMPTY,
        });
    let counter = c.code.reg();
    let (body, ()) = c.apart(|c| {
        let offset = c.code.with(BinaryOp::Mul, counter.into(), 8);
        let slot = c.code.binary(BinaryOp::Add, array, offset);
        let address = c.read_int(Place::at(space, slot), Int::U64);
        let is_end = c.code.with(BinaryOp::Eq, address, 0);
        c.code.when(is_end, |code| code.emit(Op::Break));
        c.code.when(counter.into(), |code| {
            code.emit(Op::Append {
                dst: line,
                src: separator,
            })
        });

        let used = c.code.compute(|dst| Op::Length {
            dst,
            src: Data::Buf(line),
        });
        let room = c
            .code
            .binary(BinaryOp::Sub, Word::Imm(LONGEST_JOIN.into()), used);
        let has_room = c
            .code
            .binary(BinaryOp::Lt { signed: true }, Word::Imm(0), room);
        let is_within = c
            .code
            .with(BinaryOp::Lt { signed: false }, counter.into(), MOST_JOINED);
        let goes_on = c.code.binary(BinaryOp::And, has_room, is_within);
        let limit = c.code.binary(BinaryOp::Mul, room, goes_on);
        let space = if space == Space::User {
            space
        } else {
            Space::Either
        };
        let piece = c.read_bytes(Place::at(space, address), Shape::Text(LONGEST_JOIN), limit);
        c.code.emit(Op::Append {
            dst: line,
            src: piece,
        });
        let length = c.code.compute(|dst| Op::Length { dst, src: piece });
        let is_cut = c.code.binary(BinaryOp::Eq, length, limit);
        c.code.when(is_cut, |code| {
            code.emit(Op::Append {
                dst: line,
                src: trailer,
            });
            code.emit(Op::Break);
        });
    });
    c.code.emit(Op::Range {
        counter,
        start: Word::Imm(0),
        end: Word::Imm(MOST_JOINED + 1),
        body,
    });
    if call.wanted {
        let ty = c.longest_string();
        let src = Data::Buf(line);
        let text = c.code.fill(ty.shapes()[0], |dst| Op::Assign { dst, src });
        return Ok(Value::data(ty, Data::Buf(text)));
    }
    send(
        c,
        Action::Join,
        &[Value::data(
            Type::String(LONGEST_JOIN + 257),
            Data::Buf(line),
        )],
    )
}
