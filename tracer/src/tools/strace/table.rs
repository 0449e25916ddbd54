//! This machine's syscalls by number, and the table that tells `strace.bt` what to copy for each.

use std::borrow::Cow;
use std::fmt::Write;

use anyhow::{Result, anyhow};
use sonde_syscalls::{Capture, Extent, Moment, Plan, Signature};

/// Added to the number of a 32-bit call, whose table we do not have.
const FIRST_32_BIT: i64 = 1 << 20;
const MOST_CAPTURES: usize = 8;
/// Four fields, and five for each capture.
const ROW_WIDTH: usize = 4 + 5 * MOST_CAPTURES;

#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    signature: &'static Signature,
    is_selected: bool,
}

pub struct Table {
    entries: Vec<Entry>,
    /// For numbers that have no entry.
    unknown: Entry,
}

impl Table {
    /// `expression` is that of `-e`.
    pub fn new(expression: &str) -> Result<Self> {
        let known = sonde_host::syscalls::all();
        let names: Vec<_> = known.iter().map(|call| call.name).chain([""]).collect();
        let mut selected =
            sonde_syscalls::select(expression, &names).map_err(|error| anyhow!(error))?;
        let is_selected = selected.pop().unwrap_or_default();
        let unknown = Entry {
            name: "",
            signature: &Signature::UNKNOWN,
            is_selected,
        };
        let mut entries = Vec::new();
        for (call, is_selected) in known.iter().zip(selected) {
            entries.resize(call.number as usize, unknown);
            let signature = sonde_syscalls::signature(call.name).unwrap_or(unknown.signature);
            entries.push(Entry {
                name: call.name,
                signature,
                is_selected,
            });
        }
        Ok(Self { entries, unknown })
    }

    fn entry(&self, number: i64) -> &Entry {
        self.entries.get(number as usize).unwrap_or(&self.unknown)
    }

    pub fn name(&self, number: i64) -> Cow<'static, str> {
        match self.entry(number).name {
            "" if number == -1 => "rt_sigreturn".into(),
            "" if number >= FIRST_32_BIT => format!("syscall32_{}", number - FIRST_32_BIT).into(),
            "" => format!("syscall_{number:#x}").into(),
            name => name.into(),
        }
    }

    pub fn signature(&self, number: i64) -> &'static Signature {
        self.entry(number).signature
    }

    pub fn is_selected(&self, number: i64) -> bool {
        self.entry(number).is_selected
    }

    /// The table as macros of the script. A row is a run of digits from `0` up, in base 64.
    pub fn macros(&self) -> String {
        let mut rows: Vec<_> = self
            .entries
            .iter()
            .chain([&self.unknown])
            .map(|entry| row(entry.signature, entry.is_selected))
            .collect();
        let mut choices = String::new();
        for (number, entry) in self.entries.iter().enumerate() {
            let Some(commands) = entry.signature.commands else {
                continue;
            };
            let (argument, mask) = (commands.argument, commands.mask);
            let _ = writeln!(
                choices,
                "  if ($row == {number}) {{\n    let $command = $arguments.{argument} & {mask:#x};"
            );
            for (command, form) in commands.cases {
                if form.plan() != entry.signature.plan() {
                    let _ = writeln!(
                        choices,
                        "    if ($command == {command:#x}) {{ $found = {}; }} // {}",
                        rows.len(),
                        form.name
                    );
                    rows.push(row(form, true));
                }
            }
            choices += "  }\n";
        }
        let digits: String = rows
            .concat()
            .iter()
            .map(|&digit| char::from(b'0' + digit))
            .collect();
        format!(
            "\n// ---- The table of syscalls\n\n\
             macro tracer_pid() {{ {} }}\n\
             macro numbers_of_32_bit_calls() {{ {FIRST_32_BIT} }}\n\
             macro unknown_row() {{ {} }}\n\
             macro plan_width() {{ {ROW_WIDTH} }}\n\
             macro plans() {{ {digits:?} }}\n\
             macro row_of_command($row, $arguments) {{\n  let $found = $row;\n{choices}  $found\n}}\n",
            std::process::id(),
            self.entries.len(),
        )
    }
}

/// The numbers are those of the enums in `strace.bt`.
fn row(signature: &Signature, is_selected: bool) -> Vec<u8> {
    let Plan {
        mut captures,
        needs_entry,
        descriptors,
        returns_descriptor,
    } = signature.plan();
    // The script has probes of its own for these.
    let is_exec = captures
        .iter()
        .any(|capture| capture.extent == Extent::Strings);
    captures.retain(|_| !is_exec);
    captures.sort_by_key(|capture| capture.moment == Moment::Exit);

    let flags = [
        is_selected,
        needs_entry,
        returns_descriptor,
        signature.commands.is_some(),
        signature.forks(),
        is_exec,
    ];
    let flags = (0..)
        .zip(flags)
        .map(|(bit, is_set)| u8::from(is_set) << bit)
        .sum();
    let at_entry = captures
        .iter()
        .filter(|capture| capture.moment == Moment::Entry)
        .count();
    let mut row = vec![
        flags,
        descriptors,
        at_entry as u8,
        (captures.len() - at_entry) as u8,
    ];
    row.extend(captures.iter().flat_map(fields));
    assert!(row.len() <= ROW_WIDTH, "{} copies too much", signature.name);
    row.resize(ROW_WIDTH, 0);
    row
}

fn fields(capture: &Capture) -> [u8; 5] {
    let (kind, other, size) = match capture.extent {
        Extent::Fixed(size) => (0, 0, size),
        Extent::Counted(count, size) => (1, count, size),
        Extent::Returned(size) => (2, 0, size),
        Extent::Sized(length) => (3, length, 0),
        Extent::SizedAt(length) => (4, length, 0),
        Extent::Bits => (5, 0, 0),
        Extent::Text | Extent::Strings | Extent::CountStrings => (6, 0, 0),
        Extent::Vectors(count) => (7, count, 0),
        Extent::Message => (8, 0, 0),
        Extent::CountEntries => (9, 0, 0),
    };
    [
        kind + 16 * u8::from(capture.needs_success),
        capture.argument,
        other,
        (size / 64) as u8,
        (size % 64) as u8,
    ]
}
