//! What each event asks user space to do.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::Result;
use sonde_dsl::diagnostic::{Diagnostic, Severity};
use sonde_dsl::engine::Row;
use sonde_dsl::format::Format;
use sonde_dsl::ir::{Action, AfterRead, CONTAINERS, Event, MapId};
use sonde_dsl::record::{Record, push_bytes};
use sonde_dsl::types::Type;
use sonde_report::script::{Notation, Problem, Screen, Selection};

use super::session::Session;
use super::{Buffering, external};
use crate::log::reason;
use crate::{containers, directory};

/// The most printed events between two looks at the clock, the signals and the target.
const BATCH: u32 = 8192;

const TIME_FOR_QUEUED_COMMANDS: Duration = Duration::from_secs(1);

impl Session<'_> {
    /// Handles a batch of events. Returns whether none is left.
    pub(super) fn handle_events(&mut self) -> Result<bool> {
        let is_unbuffered = self.settings.buffering == Buffering::None;
        let mut budget = BATCH;
        while budget > 0 {
            let committed = self.committed.next_event();
            let Some((id, mut record)) = committed.or_else(|| self.engine.next_event()) else {
                return Ok(true);
            };
            budget -= 1;
            // Whatever the script does after `exit` is not shown.
            let Some(event) = self
                .program
                .events
                .get(id.index())
                .filter(|_| self.exit.is_none())
            else {
                continue;
            };
            match &event.action {
                Action::Printf(format) => self.printer.printf(format, &event.arguments, record),
                Action::Print => {
                    let ty = event.arguments.first().unwrap_or(&Type::Void);
                    self.sink.value(ty, record, &mut self.printer);
                }
                Action::Join => self.printer.join(record.bytes()),
                Action::Time(format) => self.printer.time(format),
                Action::Packet(file) => {
                    let time = self.printer.values.wall_time(record.word());
                    (self.captures).write(file, time, record.word() as u32, record.bytes())?;
                }
                Action::Hold(held) => self.held.add(record.word(), *held, record),
                Action::Commit => self.committed = self.held.settle(record.word()),
                Action::Discard => _ = self.held.settle(record.word()),
                _ => {
                    // These use the engine, which the record is borrowed from, and can be slow.
                    let leaves = record.0.to_vec();
                    self.act(event, Record(&leaves))?;
                    budget = budget.saturating_sub(BATCH / 16);
                }
            }
            if is_unbuffered {
                self.printer.output.flush();
            }
        }
        Ok(false)
    }

    /// Handles every event that has been sent. No probe may be live.
    pub(super) fn drain(&mut self) -> Result<()> {
        while !self.handle_events()? {}
        Ok(())
    }

    fn act(&mut self, event: &Event, mut record: Record) -> Result<()> {
        match event.action {
            Action::PrintMap(map, after) if event.arguments.is_empty() => {
                let rows = self.take_rows(map, after)?;
                self.views.collect(map, rows, after != AfterRead::Keep);
            }
            Action::Table(ref table) => {
                let screen = self.screen();
                (self.views).table(&mut self.printer, table, event, record, screen);
            }
            Action::HeatMap(map) => {
                let screen = self.screen();
                (self.views).heat_map(&mut self.printer, map, event.site, screen);
            }
            Action::NewCgroup => self.name_cgroup(record.word(), record.bytes())?,
            Action::PrintMap(map, after) => {
                let (top, divisor) = (record.word(), record.word());
                self.print_map(map, after, Some(Selection { top, divisor }))?;
            }
            Action::Clear(map) => _ = self.read_map(map, AfterRead::Clear)?,
            Action::Zero(map) => _ = self.read_map(map, AfterRead::Zero)?,
            Action::Unwatch => self.engine.unwatch(record.word()),
            Action::Exit => self.exit = Some(record.word() as u8),
            Action::Message(severity, ref format) => self.message(severity, format, event, record),
            Action::Cat(ref format) => self.cat(format, event, record),
            Action::System(_) if self.is_out_of_patience() => self.skipped_commands += 1,
            Action::System(ref format) => self.system(format, event, record),
            Action::Printf(_)
            | Action::Print
            | Action::Join
            | Action::Time(_)
            | Action::Hold(_)
            | Action::Commit
            | Action::Discard
            | Action::Packet(_) => {}
        }
        Ok(())
    }

    fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        if after != AfterRead::Keep {
            self.views.emptied(map);
        }
        self.take_rows(map, after)
    }

    fn take_rows(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        let rows = self.engine.read_map(map, after)?;
        if after != AfterRead::Keep {
            self.sink.emptied(map, &rows, &mut self.printer.values);
        }
        Ok(rows)
    }

    /// Where live views are redrawn, if anywhere.
    fn screen(&self) -> Option<Screen> {
        let is_elsewhere = self.settings.output.is_some() || self.settings.prints_to_stderr;
        super::screen()
            .filter(|_| !is_elsewhere && !self.printer.is_json() && !self.printer.is_capturing())
    }

    fn containers(&self) -> Option<MapId> {
        let position = self
            .program
            .maps
            .iter()
            .position(|map| map.name == CONTAINERS);
        position.map(|index| MapId(index as u32))
    }

    /// Tells the probes which containers there are, if they ask.
    pub(super) fn name_cgroups(&mut self) -> Result<()> {
        for (id, path) in self.containers().iter().flat_map(|_| directory::cgroups()) {
            self.name_cgroup(id, &path)?;
        }
        Ok(())
    }

    fn name_cgroup(&mut self, id: u64, path: &[u8]) -> Result<()> {
        let container =
            containers::of_cgroup(containers::host_root(), &String::from_utf8_lossy(path));
        if let Some((map, container)) = self.containers().zip(container) {
            let mut names = Vec::new();
            for name in [container.name, container.id, container.pod] {
                push_bytes(&mut names, name.as_bytes());
            }
            self.engine.supply(map, id, Record(&names))?;
        }
        Ok(())
    }

    /// `selection` is there when the script asked for the map.
    pub(super) fn print_map(
        &mut self,
        id: MapId,
        after: AfterRead,
        selection: Option<Selection>,
    ) -> Result<()> {
        let map = &self.program.maps[id.index()];
        let rows = self.read_map(id, after)?;
        match selection {
            _ if self.sink.takes(map) && after == AfterRead::Clear => {
                self.sink.emptied_map(map, rows, &mut self.printer.values)?;
            }
            _ if self.sink.takes(map) => self.sink.map(map, rows, &mut self.printer.values)?,
            Some(selection) => self.printer.requested_map(map, &rows, selection),
            None => self.printer.map(map, &rows, Selection::default()),
        }
        Ok(())
    }

    /// `errorf` and `warnf`.
    fn message(&mut self, severity: Severity, format: &Format, event: &Event, record: Record) {
        self.errors += u64::from(severity == Severity::Error);
        if !self.settings.log.shows(severity) {
            return;
        }
        let is_json = self.printer.is_json();
        let notation = if is_json {
            Notation::Raw
        } else {
            Notation::Terminal
        };
        let mut text = Vec::new();
        (self.printer.values).format(&mut text, format, &event.arguments, record, notation);
        let spans = self.program.spans(event.site);
        let location = self.sources.locate(spans[0]);
        if is_json {
            return self.printer.json_problem(&Problem {
                kind: if severity == Severity::Error {
                    "errorf"
                } else {
                    "warnf"
                },
                message: &text,
                helper: None,
                location,
            });
        }
        // The call itself says no more than the message does, so only its callers are quoted.
        let text = String::from_utf8_lossy(text.strip_suffix(b"\n").unwrap_or(&text));
        let mut rendered = format!("{location}: {severity}: {text}\n");
        if spans.len() > 1 {
            rendered +=
                &Diagnostic::new(severity, spans[1..].into(), "expanded from").render(self.sources);
        }
        self.tell(severity, &rendered);
    }

    /// A script can queue commands far faster than they run, and Ctrl-C must not wait for them all.
    fn is_out_of_patience(&self) -> bool {
        !self.is_ending && self.signals.time_since_stop() > Some(TIME_FOR_QUEUED_COMMANDS)
    }

    fn cat(&mut self, format: &Format, event: &Event, record: Record) {
        let mut name = Vec::new();
        (self.printer.values).format(&mut name, format, &event.arguments, record, Notation::Raw);
        match external::read_file(&name, self.program.config.max_cat_bytes) {
            Ok(contents) => self.printer.cat(&contents, is_all_the_scripts(event)),
            Err(message) => self.complain(&message),
        }
    }

    fn system(&mut self, format: &Format, event: &Event, record: Record) {
        let command = match self
            .printer
            .values
            .shell_command(format, &event.arguments, record)
        {
            Ok(command) => command,
            Err(message) => return self.complain(&message),
        };
        if self.settings.buffering != Buffering::Full {
            self.printer.output.flush();
        }
        let (output, status) = match external::run_command(&command) {
            Ok(outcome) => outcome,
            Err(error) => return self.complain(&format!("failed to run sh: {}", reason(error))),
        };
        if status.success() || !output.is_empty() {
            self.printer
                .command_output(&output, is_all_the_scripts(event));
        }
        match (status.code(), status.signal()) {
            (Some(code @ 1..), _) => self.complain(&format!("command exited with code {code}")),
            (_, Some(signal)) => self.complain(&format!("command was killed by signal {signal}")),
            _ => {}
        }
    }

    /// Reports an action that failed. The run goes on.
    pub(super) fn complain(&mut self, message: &str) {
        self.tell(Severity::Error, &format!("ERROR: {message}\n"));
    }

    pub(super) fn diagnose(&mut self, diagnostic: &Diagnostic) {
        self.tell(diagnostic.severity, &diagnostic.render(self.sources));
    }

    /// Shows a message after the output that came before it, or as part of a test's output.
    pub(super) fn tell(&mut self, severity: Severity, text: &str) {
        if self.printer.is_capturing() {
            self.printer.verbatim(text.as_bytes());
        } else {
            self.printer.output.flush();
            self.settings.log.rendered(severity, text);
        }
    }
}

/// Whether nothing that was traced went into the event's arguments.
fn is_all_the_scripts(event: &Event) -> bool {
    (event.arguments.iter()).all(|ty| matches!(ty, Type::Interned(_)))
}
