//! Cases that need made-up records: hostile bytes, fixed stacks, and series across CPUs. The
//! end-to-end tests cover what a script can spell.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::format::Format;
use sonde_dsl::ir::{Map, MapValue, Program, Series, SeriesFold, SiteId};
use sonde_dsl::record::{Record, push_bytes, push_word};
use sonde_dsl::types::{Stack, StackMode, Type};

use super::*;
use crate::names::{Detail, Frame, Names, StackEnd, Symbols};

/// Every stack is an inlined call, its caller, and an unknown address.
struct Fixed;

impl Symbols for Fixed {
    fn stack(
        &mut self,
        _: bool,
        _: &[u8],
        detail: Detail,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) -> StackEnd {
        let caller = Frame {
            address: 0x4010,
            function: Some("ma\x1bin"),
            offset: 16,
            module: Some("/bin/app"),
            build_id: Some((&[0xab, 0x01], 0x1010)),
            ..Frame::default()
        };
        if detail == Detail::Source {
            let (function, source) = (Some("helper"), Some(("app.c", 7)));
            visit(&Frame {
                function,
                source,
                inlined: true,
                ..caller
            });
        }
        visit(&caller);
        visit(&Frame {
            address: 0x99,
            ..Frame::default()
        });
        StackEnd::Cut
    }

    fn frame(&mut self, _: Option<u64>, address: u64, visit: &mut dyn FnMut(&Frame<'_>)) {
        visit(&Frame {
            address,
            ..Frame::default()
        });
    }
}

impl Names for Fixed {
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

fn leaf(bytes: &[u8]) -> Vec<u8> {
    let mut record = Vec::new();
    push_bytes(&mut record, bytes);
    record
}

fn printed(format: OutputFormat, print: impl FnOnce(&mut Printer)) -> String {
    let (program, mut names) = (Program::default(), Fixed);
    let output = Output::new(Box::new(io::sink()));
    let mut printer = Printer::new(Values::new(&program, &mut names), output, format);
    print(&mut printer);
    String::from_utf8(printer.output.buffer).expect("output is always UTF-8")
}

fn value(format: OutputFormat, ty: Type, bytes: &[u8]) -> String {
    printed(format, |printer| printer.value(&ty, Record(&leaf(bytes))))
}

#[test]
fn a_terminal_gets_no_commands() {
    let shown = |text| value(OutputFormat::Text, Type::String(64), text);
    assert_eq!(shown(b"\x1b[2J\x07\x7f"), "\\x1b[2J\\x07\\x7f\n");
    assert_eq!(shown("é\u{9b}".as_bytes()), "é\\xc2\\x9b\n");
    assert_eq!(shown(b"\xff\xe2\x82"), "\\xff\\xe2\\x82\n");
    assert_eq!(shown(b"a\tb\r\nc\rd"), "a\tb\r\nc\\x0dd\n");
}

#[test]
fn any_two_bytes_make_valid_json() {
    for pair in 0..=u16::MAX {
        let text = pair.to_le_bytes();
        let line = value(OutputFormat::Json, Type::String(3), &text);
        let message: serde_json::Value = serde_json::from_str(&line).unwrap();
        if let Ok(text) = str::from_utf8(&text) {
            assert_eq!(message["data"], text);
        }
        assert!(!line.trim_end().contains(char::is_control), "{line:?}");
    }
}

#[test]
fn each_stack_mode() {
    let shown = |mode| {
        let stack = Stack {
            user: true,
            mode,
            limit: None,
        };
        value(OutputFormat::Text, Type::Stack(stack), &[])
    };
    assert_eq!(
        shown(StackMode::Bpftrace),
        "\n        [inlined] helper@app.c:7\n        ma\\x1bin+16\n        0x99\n        [cut]\n\n"
    );
    assert_eq!(
        shown(StackMode::Perf),
        "\n\t4010 helper (inlined)\n\t4010 ma\\x1bin+16 (/bin/app)\n\t99 0x99 ([unknown])\n\t[cut]\n\n"
    );
    assert_eq!(shown(StackMode::Raw), "\n4010\n99\n[cut]\n\n");
    assert_eq!(shown(StackMode::BuildId), "\nab01 0x1010\n99\n[cut]\n\n");
}

#[test]
fn a_series_folds_every_cpu_and_forgets_old_intervals() {
    let words = |words: &[i64]| {
        let mut record = Vec::new();
        words
            .iter()
            .for_each(|&word| push_word(&mut record, word as u64));
        record
    };
    let row = |cpu, interval: i64, value, weight| Row {
        key: words(&[interval % 4, cpu]),
        cell: Cell::Leaves(words(&[interval, value, weight])),
    };
    let rows = [
        row(0, 100, -8, 1),
        row(1, 100, 2, 2),
        row(0, 102, 9, 1),
        row(1, 98, 77, 1),
    ];
    let points = |fold| {
        let (interval, intervals) = (1_000_000_000, 4);
        let map = Map {
            key_texts: Vec::new(),
            name: "@".into(),
            key: None,
            value: MapValue::Series(Series {
                interval,
                intervals,
                fold,
                signed: true,
            }),
            declaration: None,
            site: SiteId(0),
        };
        let text = printed(OutputFormat::Text, |printer| {
            printer.map(&map, &rows, Selection::default())
        });
        let last_words = text
            .lines()
            .skip(3)
            .take(4)
            .filter_map(|line| line.rsplit(' ').next());
        last_words
            .take_while(|word| !word.starts_with('v'))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(points(SeriesFold::Sum), "-6 - 9");
    assert_eq!(points(SeriesFold::Average), "-2 - 9");
    assert_eq!(points(SeriesFold::Min), "-8 - 9");
    assert_eq!(points(SeriesFold::Last), "2 - 9");
}

#[test]
fn rows_sort_as_their_values_and_keys_compare() {
    // Few values and long shared prefixes, so that ties go deep into the key.
    let text = |n: i64| {
        format!(
            "{}{}",
            "a".repeat(n as usize % 17),
            ["", "b", "ab"][n as usize % 3]
        )
    };
    let mut entries: Vec<_> = (0..3000)
        .map(|n| (n % 5 - 2, text(n), n * 7919 % 3001 - 1500))
        .collect();
    let row = |(value, text, number): &(i64, String, i64)| {
        let mut key = leaf(text.as_bytes());
        push_word(&mut key, *number as u64);
        Row {
            key,
            cell: Cell::Word(*value as u64),
        }
    };
    let rows: Vec<_> = entries.iter().map(row).collect();
    let map = Map {
        key_texts: Vec::new(),
        name: "@".into(),
        key: Some(Type::Tuple([Type::String(32), Type::I64].into())),
        value: MapValue::Sum { signed: true },
        declaration: None,
        site: SiteId(0),
    };
    entries.sort();
    for (top, shown) in [(0, 3000), (700, 700), (9999, 3000)] {
        let line = |(value, text, number): &_| format!("@[{text}, {number}]: {value}\n");
        let expected: String = entries[3000 - shown..].iter().map(line).collect();
        let print = |printer: &mut Printer| {
            printer.start_capture();
            printer.map(&map, &rows, Selection { top, divisor: 0 });
        };
        assert!(printed(OutputFormat::Text, print) == expected, "top {top}");
    }
}

fn command(format: &str, text: &str) -> Result<ShellCommand, String> {
    let format = Format::parse(format.as_bytes()).unwrap();
    let (program, record) = (Program::default(), leaf(text.as_bytes()));
    Values::new(&program, &mut Fixed).shell_command(&format, &[Type::String(99)], Record(&record))
}

#[test]
fn a_string_reaches_the_shell_as_one_word_of_data() {
    let formats = [
        "printf '<%%s>' %s",
        "printf '<%%s>' '%s'",
        "printf '<%%s>' \"%s\"",
        "printf '<%%s>' \"$(printf %%s '%s')\"",
        "printf '<%%s>' \"`printf %%s %s`\"",
        ": \"it's\" \\' $((1+(2))); f() { printf '<%%s>' %s; }; f other",
    ];
    let texts = [
        "",
        "a  b",
        "*",
        "$(echo ran)",
        "`echo ran`",
        "'; echo ran; '",
        "\"; echo ran; \"",
        "a\\\nb",
    ];
    for (format, text) in formats
        .iter()
        .flat_map(|format| texts.map(|text| (format, text)))
    {
        let ShellCommand { script, arguments } = command(format, text).unwrap();
        let words = [b"-c".to_vec(), script, b"sh".to_vec()]
            .into_iter()
            .chain(arguments);
        let words: Vec<_> = words
            .map(|word| OsStr::from_bytes(&word).to_owned())
            .collect();
        let output = Command::new("sh").args(&words).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            format!("<{text}>"),
            "{words:?}"
        );
    }
}

#[test]
fn shell_arithmetic_takes_only_numbers() {
    assert!(command("echo $((%s + 1))", "41").is_ok());
    assert!(command("echo $((%s + 1))", "a[$(echo ran)]").is_err());
}

#[test]
fn a_capture_has_the_pcap_layout() {
    let mut file = Vec::new();
    let mut writer = PcapWriter::new(&mut file).unwrap();
    writer
        .packet(Duration::new(7, 5_000), 60, b"E\0\0<")
        .unwrap();
    let words: Vec<_> = file
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .collect();
    assert_eq!(
        words,
        [
            0xa1b2_c3d4,
            0x4_0002,
            0,
            0,
            65_535,
            101,
            7,
            5,
            4,
            60,
            0x3c00_0045
        ]
    );
}
