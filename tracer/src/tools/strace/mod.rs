//! `sonde strace`: turns the tuples that `strace.bt` prints into strace's lines.

mod memory;
mod table;
mod text;

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::Map;
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;
use sonde_report::script::{Printer, Values};
use sonde_syscalls::{Call, Moment, Tally};

pub use self::memory::Blocked;
use self::memory::{Copies, Key};
pub use self::table::Table;
use self::text::{Prefix, Traced, Writer};
use super::flags::Flags;
use crate::run::Sink;

/// The script's `max_strlen`.
const LONGEST_STRING: u64 = 8192;
/// How often to look for threads that are blocked in a call.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Thread {
    copies: Copies,
    /// A call that was noted as it started: its number, arguments, time and stack.
    entered: Option<(i64, Call, u64, Vec<u8>)>,
    /// The call that it was in at the last look, if it has finished none since.
    blocked_in: Option<(i64, Call)>,
    /// The start of that call has been printed.
    is_shown: bool,
}

pub struct Strace {
    table: Table,
    writer: Writer,
    threads: HashMap<u32, Thread>,
    /// The processes given with `-p`.
    attached: Vec<u32>,
    is_whole_system: bool,
    follows: bool,
    writes_file: bool,
    shows_paths: bool,
    /// `None` with `-c`.
    last_look: Option<Instant>,
}

impl Strace {
    pub fn new(flags: &Flags) -> Result<Self> {
        let limit = flags.number("string-limit").unwrap_or_default();
        ensure!(
            limit <= LONGEST_STRING,
            "-s can be at most {LONGEST_STRING}"
        );
        let attached = flags.processes();
        let has_other_target = !attached.is_empty() || flags.is_set("cgroup");
        ensure!(
            !has_other_target || flags.command.is_none(),
            "give a command or another target, not both"
        );
        Ok(Self {
            table: Self::table(flags)?,
            writer: Writer {
                out: Vec::new(),
                is_json: flags.is_set("json"),
                timestamps: flags.number("timestamps").unwrap_or_default(),
                shows_durations: flags.is_set("syscall-times"),
                limit: limit as usize,
                prefix: Prefix::None,
                open_line: None,
            },
            threads: HashMap::default(),
            is_whole_system: attached.is_empty() && flags.command.is_none(),
            attached,
            follows: flags.is_set("follow-forks"),
            writes_file: flags.output.is_some(),
            shows_paths: flags.is_set("decode-fds"),
            last_look: (!flags.is_set("summary-only")).then(Instant::now),
        })
    }

    pub fn table(flags: &Flags) -> Result<Table> {
        Table::new(flags.text("expression").unwrap_or("all"))
    }

    fn choose_prefix(&mut self) {
        let may_be_several = self.follows || self.is_whole_system || self.attached.len() > 1;
        self.writer.prefix = match () {
            _ if may_be_several && self.writes_file => Prefix::Plain,
            _ if self.is_whole_system || self.threads.len() > 1 => Prefix::Bracketed,
            _ => Prefix::None,
        };
    }

    /// The layout of each tuple is in `strace.bt`.
    fn handle(&mut self, mut record: Record, values: &mut Values) {
        let (kind, tid) = (record.word(), record.word() as u32);
        let thread = self.threads.entry(tid).or_default();
        let moment = |word| {
            if word == 0 {
                Moment::Entry
            } else {
                Moment::Exit
            }
        };
        match kind {
            0 => {
                let (number, call) = numbered_call(&mut record);
                thread.entered = Some((number, call, record.word(), record.bytes().to_vec()));
            }
            1 => self.returned(tid, record, values),
            2 => thread.copies.add(
                Key::Bytes(moment(record.word()), record.word()),
                record.bytes(),
            ),
            3 => thread.copies.add(Key::Text(record.word()), record.bytes()),
            4 => thread
                .copies
                .add(Key::Count(record.word()), &record.word().to_ne_bytes()),
            5 => thread.copies.add(
                Key::Path(moment(record.word()), record.word() as i32),
                record.bytes(),
            ),
            6 => {
                self.choose_prefix();
                self.writer.signal(
                    tid,
                    record.word(),
                    record.word() as u32,
                    record.bytes(),
                    values,
                );
            }
            _ => self.exited(tid, record.word(), record.word() as i32, values),
        }
    }

    fn returned(&mut self, tid: u32, mut record: Record, values: &mut Values) {
        let (mut number, mut call) = numbered_call(&mut record);
        let (result, mut started, ended) = (record.word() as i64, 0, record.word());
        if self.follows
            && result > 0
            && self.table.signature(number).forks()
            && is_running(result as u32)
        {
            self.threads.entry(result as u32).or_default();
        }
        self.choose_prefix();
        let thread = self.threads.entry(tid).or_default();
        thread
            .copies
            .add(Key::Bytes(Moment::Exit, record.word()), record.bytes());
        match thread.entered.take() {
            // By now a call that leaves has other registers.
            Some((entered, arguments, time, _)) if entered == number || number == -1 => {
                (number, call, started) = (entered, arguments, time)
            }
            _ if number == -1 => return thread.copies.clear(),
            _ => {}
        }
        call.result = Some(result);
        let was_shown = thread
            .blocked_in
            .take()
            .is_some_and(|(blocked, _)| blocked == number)
            && thread.is_shown;
        let (name, signature) = (&self.table.name(number), self.table.signature(number));
        let traced = Traced {
            tid,
            name,
            signature,
            call,
            memory: &thread.copies,
            started,
            ended,
            stack: record.bytes(),
        };
        self.writer.call(&traced, was_shown, values);
        thread.copies.clear();
        thread.is_shown = false;
    }

    fn exited(&mut self, tid: u32, time: u64, status: i32, values: &mut Values) {
        self.choose_prefix();
        let thread = self.threads.remove(&tid).unwrap_or_default();
        let blocked = thread
            .blocked_in
            .filter(|_| thread.is_shown)
            .map(|(number, call)| (number, call, 0, Vec::new()));
        if let Some((number, call, started, stack)) = thread.entered.or(blocked) {
            let (name, signature) = (&self.table.name(number), self.table.signature(number));
            let traced = Traced {
                tid,
                name,
                signature,
                call,
                memory: &thread.copies,
                started,
                ended: 0,
                stack: &stack,
            };
            self.writer.call(&traced, thread.is_shown, values);
        }
        self.writer.exit(tid, time, status, values);
    }

    /// The probes report a call when it returns. One that is still the same at two looks in a row
    /// is shown now, since it may be why the program hangs.
    fn look_for_blocked(&mut self, values: &mut Values) {
        for &pid in &self.attached {
            let others = self.follows.then(|| sonde_procfs::threads(pid));
            let others = others.into_iter().flatten();
            for tid in others.chain([pid]).filter(|&tid| is_running(tid)) {
                self.threads.entry(tid).or_default();
            }
        }
        self.choose_prefix();
        for (&tid, thread) in self
            .threads
            .iter_mut()
            .filter(|(_, thread)| !thread.is_shown)
        {
            let now = Blocked::call_of(tid).filter(|(number, _)| self.table.is_selected(*number));
            if let Some((number, call)) = now.filter(|_| now == thread.blocked_in) {
                let (name, signature) = (&self.table.name(number), self.table.signature(number));
                let memory = &Blocked::open(tid, self.shows_paths);
                let started = thread.entered.as_ref().map_or(0, |entered| entered.2);
                self.writer.blocked(
                    &Traced {
                        tid,
                        name,
                        signature,
                        call,
                        memory,
                        started,
                        ended: 0,
                        stack: &[],
                    },
                    values,
                );
                thread.is_shown = true;
            }
            thread.blocked_in = now;
        }
    }

    fn hand_over(&mut self, printer: &mut Printer) {
        printer.verbatim(&self.writer.out);
        self.writer.out.clear();
    }
}

/// Not a zombie, whose exit has been or will be reported.
fn is_running(tid: u32) -> bool {
    std::fs::read_link(format!("/proc/{tid}/exe")).is_ok()
}

fn numbered_call(record: &mut Record) -> (i64, Call) {
    (
        record.word() as i64,
        Call {
            arguments: std::array::from_fn(|_| record.word()),
            result: None,
        },
    )
}

impl Sink for Strace {
    fn value(&mut self, _: &Type, record: Record, printer: &mut Printer) {
        self.handle(record, &mut printer.values);
        self.hand_over(printer);
    }

    fn idle(&mut self, printer: &mut Printer) {
        if !self.is_whole_system
            && self
                .last_look
                .is_some_and(|last| last.elapsed() >= LOOK_EVERY)
        {
            self.last_look = Some(Instant::now());
            self.look_for_blocked(&mut printer.values);
            self.hand_over(printer);
        }
    }

    fn takes(&self, map: &Map) -> bool {
        map.name == "@calls"
    }

    fn map(&mut self, _: &Map, rows: Vec<Row>, _: &mut Values) -> Result<()> {
        let mut tallies = BTreeMap::<i64, Tally>::new();
        for Row { key, cell } in rows {
            let mut key = Record(&key);
            let (number, has_failed) = (key.word() as i64, key.word() != 0);
            if let (Cell::Mean { count, total }, true) = (cell, self.table.is_selected(number)) {
                let tally = tallies.entry(number).or_default();
                tally.name = self.table.name(number).into();
                tally.calls += count;
                tally.errors += if has_failed { count } else { 0 };
                tally.nanoseconds += total;
            }
        }
        let mut tallies: Vec<_> = tallies.into_values().collect();
        let table = sonde_syscalls::summary(&mut tallies);
        if !self.writer.is_json {
            self.writer.out.extend(table.bytes());
            return Ok(());
        }
        for Tally {
            name,
            calls,
            errors,
            nanoseconds,
        } in tallies
        {
            writeln!(
                self.writer.out,
                r#"{{"syscall": "{name}", "calls": {calls}, "errors": {errors}, "total_ns": {nanoseconds}}}"#
            )?;
        }
        Ok(())
    }

    fn last_words(&mut self, printer: &mut Printer) {
        self.writer.close_open_line("detached");
        self.hand_over(printer);
    }
}
