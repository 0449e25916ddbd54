//! Clocks, CPUs and cgroups.

use super::task::input;
use super::{Builtin, Call};
use crate::check::{Checker, Origin, Result, Value};
use crate::ir::{BinaryOp, Input, Leaf, Word};
use crate::types::{Clock, Type};

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["nsecs"],
        arity: 0..=1,
        doc: "
            uint64 nsecs([clock])

            Nanoseconds on a clock: `boot` (the default), `monotonic` (which stands still while
            the machine is suspended), `tai`, or `sw_tai` (the boot clock plus the TAI clock's
            offset when sonde started, for kernels before 6.1).

            > begin { $start = nsecs; print(nsecs >= $start); }
            < true
        ",
        lower: nanoseconds,
    },
    Builtin {
        names: &["elapsed"],
        arity: 0..=0,
        doc: "
            uint64 elapsed

            Nanoseconds since tracing began.

            > interval:ms:10 { print(elapsed >= 10ms); exit(); }
            < true
        ",
        lower: |c, _| {
            let (now, start) = (
                c.code.input(Input::Time(Clock::Boot)),
                c.code.input(Input::StartTime),
            );
            Ok(Value::word(
                Type::U64,
                c.code.binary(BinaryOp::Sub, now, start),
            ))
        },
    },
    Builtin {
        names: &["strftime"],
        arity: 2..=2,
        doc: r#"
            timestamp strftime(string format, int nanoseconds)

            A time from `nsecs` as a wall-clock time, for printing or as a key. The format is a
            literal for `strftime(3)`, with `%f` for microseconds.

            > begin { printf("%s\n", strftime("%H:%M:%S.%f", nsecs)); }
        "#,
        lower: |c, call| {
            let format = interned(c, call, 0, "format")?;
            let time = c.value(&call[1])?;
            let word = time
                .as_scalar()
                .filter(|_| time.as_number().is_none_or(|number| number >= 0));
            let (word, _) = word.ok_or_else(|| {
                c.error_at(
                    call[1].span,
                    "strftime() expects a time that is a non-negative integer",
                )
            })?;
            let clock = if let Origin::Clock(clock) = time.origin {
                clock
            } else {
                Clock::Boot
            };
            Ok(Value::of_leaves(
                Type::Timestamp(clock),
                [format, word].map(Leaf::Word),
            ))
        },
    },
    Builtin {
        names: &["jiffies"],
        arity: 0..=0,
        doc: "
            uint64 jiffies

            The kernel's count of timer ticks.
        ",
        lower: |c, _| input(c, Input::Jiffies),
    },
    Builtin {
        names: &["rand"],
        arity: 0..=0,
        doc: "
            uint64 rand

            A pseudo-random number of 32 bits.

            > begin { print(rand % 6 < 6); }
            < true
        ",
        lower: |c, _| input(c, Input::Random),
    },
    Builtin {
        names: &["cpu"],
        arity: 0..=0,
        doc: "
            uint64 cpu

            The CPU that the probe runs on.
        ",
        lower: |c, _| input(c, Input::Cpu),
    },
    Builtin {
        names: &["numaid"],
        arity: 0..=0,
        doc: "
            uint64 numaid

            That CPU's NUMA node.
        ",
        lower: |c, _| input(c, Input::NumaNode),
    },
    Builtin {
        names: &["ncpus"],
        arity: 0..=0,
        doc: "
            uint64 ncpus

            How many CPUs the machine can have.

            > begin { print(cpu < ncpus); }
            < true
        ",
        lower: |c, _| Ok(Value::word(Type::U64, Word::Imm(c.host.cpu_count().into()))),
    },
    Builtin {
        names: &["cgroupid"],
        arity: 1..=1,
        doc: "
            uint64 cgroupid(string path)

            The id of the cgroup at a path, at compile time. Compare it with `cgroup`.
        ",
        lower: |c, call| {
            let path = c.literal_text(&call[0], &call.role("path"))?;
            let id = c
                .host
                .cgroup_id(&path)
                .map_err(|message| c.error(message))?;
            Ok(Value::word(Type::U64, Word::Imm(id)))
        },
    },
    Builtin {
        names: &["cgroup_path"],
        arity: 1..=2,
        doc: "
            cgroup_path_t cgroup_path(int id[, string hierarchies])

            The path of a cgroup, looked up when it is printed. `hierarchies` is a literal that
            may have wildcards; version 2 is called `unified`.
        ",
        lower: |c, call| {
            let (id, _) = c.scalar(&call[0], &call.role("id"))?;
            let filter = match call.get(1) {
                Some(_) => interned(c, call, 1, "filter")?,
                None => Word::Imm(c.code.constant(b"*").0.into()),
            };
            Ok(Value::of_leaves(
                Type::CgroupPath,
                [filter, id].map(Leaf::Word),
            ))
        },
    },
];

fn interned(c: &mut Checker, call: &Call, index: usize, role: &str) -> Result<Word> {
    let text = c.literal_bytes(&call[index], &call.role(role))?;
    Ok(Word::Imm(c.code.constant(&text).0.into()))
}

fn nanoseconds(c: &mut Checker, call: &Call) -> Result<Value> {
    let name = call
        .get(0)
        .map(|clock| c.as_keyword(clock).unwrap_or_default());
    let (read, offset, meant) = match name.as_deref() {
        None | Some("boot") => return input(c, Input::Time(Clock::Boot)),
        Some("monotonic") => (Clock::Monotonic, 0, Clock::Monotonic),
        Some("tai") => (Clock::Tai, 0, Clock::Tai),
        Some("sw_tai") => (Clock::Boot, c.host.tai_offset(), Clock::Tai),
        Some(_) => {
            return Err(
                c.error("Invalid timestamp mode: it must be boot, monotonic, tai or sw_tai")
            );
        }
    };
    let time = c.code.input(Input::Time(read));
    Ok(Value::word(Type::U64, c.code.with(BinaryOp::Add, time, offset)).from(Origin::Clock(meant)))
}
