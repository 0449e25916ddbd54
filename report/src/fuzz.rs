//! Fuzzing targets: the profiles that `sonde report` reads, and the formats of `printf` and `time`.

use std::io::sink;
use std::time::Duration;

use sonde_dsl::ir::Program;
use sonde_dsl::record::{Record, push_bytes, push_word};
use sonde_dsl::types::{Int, Type};
use sonde_fuzz::{Target, keep, seeds};

use crate::names::{Detail, Frame, Names, StackEnd, Symbols};
use crate::profile::{Format, Kind, Profile, Span, read};
use crate::script::{Calendar, Notation, Values};

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "folded", seeds: || written(Format::Folded), run: profile, rounds: 100 },
    Target { name: "svg", seeds: || written(Format::Svg), run: profile, rounds: 50 },
    Target { name: "html", seeds: || written(Format::Html), run: profile, rounds: 50 },
    Target { name: "pprof", seeds: || written(Format::Pprof), run: profile, rounds: 300 },
    Target { name: "speedscope", seeds: || written(Format::Speedscope), run: profile, rounds: 200 },
    Target { name: "perf-script", seeds: perf_script, run: profile, rounds: 100 },
    Target { name: "printf", seeds: formats, run: printf, rounds: 1000 },
];

fn written(format: Format) -> Vec<Vec<u8>> {
    let mut profile = Profile::default();
    for (index, names) in (1..).zip(["main", "main;parse;read", "run;run"]) {
        let frames = names
            .split(';')
            .map(|it| profile.frame(it, Kind::Native, "app"));
        let frames = Vec::from_iter(frames);
        let (stack, thread) = (
            profile.stack(frames),
            profile.thread(7, 7 + index / 2, "app"),
        );
        let (first, last) = (u64::from(index) * 1_000_000, 5_000_000);
        profile.add(thread, stack, index.into(), Some(Span { first, last }));
    }
    let different = Profile::difference(&profile, &profile, false);
    let file = |profile| {
        let (mut file, mut plain) = (Vec::new(), Vec::new());
        format.write(profile, &mut file).unwrap();
        // No mutation gets past gzip's checksum.
        let mut source = &file[..];
        let mut source = crate::profile::decompressed(&mut source).unwrap();
        std::io::copy(&mut source, &mut plain).unwrap();
        without_program(plain)
    };
    let mut files = vec![file(&profile), file(&different)];
    if format == Format::Speedscope {
        files.extend(seeds::texts(&[r#"{"$schema":"https://www.speedscope.app/file-format-schema.json",
"shared":{"frames":[{"name":"a","file":"a.c"},{"name":"b"}]},"profiles":[{"type":"evented","name":"t",
"unit":"milliseconds","startValue":0,"endValue":9,"events":[{"type":"O","frame":0,"at":0},
{"type":"O","frame":1,"at":1.5},{"type":"C","frame":1,"at":4},{"type":"C","frame":0,"at":9}]}]}"#]));
    }
    files
}

/// A picture or a page is mostly its scripts and styles, which no reader looks at.
fn without_program(file: Vec<u8>) -> Vec<u8> {
    const LONGEST_KEPT: usize = 2000;
    let Ok(mut rest) = str::from_utf8(&file) else {
        return file;
    };
    let mut kept = String::new();
    while let Some(tag) = ["<script", "<style"]
        .iter()
        .filter_map(|it| rest.find(it))
        .min()
    {
        let start = tag + rest[tag..].find('>').unwrap() + 1;
        let ends = ["</script", "</style"].map(|it| rest[start..].find(it));
        let length = ends.into_iter().flatten().min().unwrap();
        kept += &rest[..start + if length < LONGEST_KEPT { length } else { 0 }];
        rest = &rest[start + length..];
    }
    (kept + rest).into()
}

fn perf_script() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "# captured on: today\nWeb Content 2  41/43 [001] 1200.000100:   250000 cpu-clock:ppp:
\tffffffff81000010 schedule+0x10 ([kernel.kallsyms])\n\t  55d0c2 f(int (*)(char))+0x12 (/opt/my app (deleted))
\t  55d000 [unknown] (/usr/lib/libc.so.6)\n\nsort 42 1201.5: 9 page-faults:\n\t 55d0c2 g (inlined)\n  sort.c:12\n\n",
        "   sort    42 1201.7:   250000 cpu-clock:ppp:      55d0c2 compare+0x12 (/usr/bin/sort)\n",
    ])
}

/// Whatever is read must also be fit to write, in one format or another.
fn profile(mut input: &[u8]) -> bool {
    let (format, ..) = Format::ALL[input.len() % Format::ALL.len()];
    let Ok(reading) = read(&mut input, None) else {
        return false;
    };
    let mut profile = reading.profile;
    keep(profile.functions());
    keep(format.write(&profile, &mut sink()));
    keep(format.write(&Profile::difference(&profile, &profile, true), &mut sink()));
    profile.divide(1000);
    true
}

struct Nameless;

impl Symbols for Nameless {
    fn stack(&mut self, _: bool, _: &[u8], _: Detail, _: &mut dyn FnMut(&Frame<'_>)) -> StackEnd {
        StackEnd::Lost
    }

    fn symbol(&mut self, _: Option<u64>, _: u64) -> Option<String> {
        None
    }

    fn frame(&mut self, _: Option<u64>, _: u64, _: &mut dyn FnMut(&Frame<'_>)) {}
}

impl Names for Nameless {
    fn symbols(&mut self) -> &mut dyn Symbols {
        self
    }

    fn user(&mut self, _: u64) -> Option<&[u8]> {
        None
    }

    fn cgroup_paths(&mut self, _: u64, _: &[u8]) -> &[u8] {
        b""
    }
}

fn formats() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "%d %-8lu %+5hhi %#012llx %o %X%%",
        "'%s' \"%-20.3s\" `%c` $((%d)) %p",
        "%.2f %r %rx %rh",
    ])
}

/// The input is the format, and also the values.
fn printf(input: &[u8]) -> bool {
    use sonde_dsl::format::{Format, Style};
    let word = u64::from_le_bytes(input.last_chunk().copied().unwrap_or_default());
    Calendar::default().write_utc(&mut Vec::new(), input, Duration::from_nanos(word));
    let Ok(format) = Format::parse(input) else {
        return false;
    };
    let (mut types, mut record) = (Vec::new(), Vec::new());
    for conversion in format.conversions() {
        use Style::{Buffer, EscapedBuffer, HexBuffer, Text};
        if matches!(conversion.style, Text | Buffer | EscapedBuffer | HexBuffer) {
            types.push(Type::String(64));
            push_bytes(&mut record, &input[..input.len().min(63)]);
        } else {
            types.push(Type::Int([Int::I64, Int::U64][input.len() % 2]));
            push_word(&mut record, word);
        }
    }
    let (program, mut names) = (Program::default(), Nameless);
    let mut values = Values::new(&program, &mut names);
    values.format(
        &mut Vec::new(),
        &format,
        &types,
        Record(&record),
        Notation::Terminal,
    );
    keep(values.shell_command(&format, &types, Record(&record)));
    true
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
