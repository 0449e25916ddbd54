//! The messages of a running script, as text or as one JSON object a line.

use std::io::Write;

use sonde_dsl::format::Format;
use sonde_dsl::record::Record;
use sonde_dsl::source::Location;
use sonde_dsl::types::Type;

use super::escape::json_string;
use super::output::Output;
use super::time;
use super::value::{Notation, Values};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum OutputFormat {
    #[default]
    Text,
    Json,
}

/// Something that went wrong at a place in the script. As text these are diagnostics, which are
/// no part of the output.
#[derive(Debug, Clone, Copy)]
pub struct Problem<'a> {
    /// The JSON message's type.
    pub kind: &'a str,
    pub message: &'a [u8],
    /// The BPF helper that failed, and what it returned.
    pub helper: Option<(&'a str, i32)>,
    pub location: Location<'a>,
}

pub struct Printer<'a> {
    pub values: Values<'a>,
    pub output: Output,
    format: OutputFormat,
    /// The text of one message, on its way into a JSON string.
    scratch: Vec<u8>,
}

impl<'a> Printer<'a> {
    pub fn new(values: Values<'a>, output: Output, format: OutputFormat) -> Self {
        Self {
            values,
            output,
            format,
            scratch: Vec::new(),
        }
    }

    pub fn is_json(&self) -> bool {
        self.format == OutputFormat::Json && !self.output.is_capturing()
    }

    /// Holds back what is printed from now on, as text, for [`Printer::end_capture`].
    pub fn start_capture(&mut self) {
        self.output.start_capture();
    }

    pub fn is_capturing(&self) -> bool {
        self.output.is_capturing()
    }

    pub fn end_capture(&mut self) -> Vec<u8> {
        self.output.end_capture()
    }

    /// Starts a JSON message, up to its data.
    pub(super) fn open_message(&mut self, kind: &str) {
        for part in ["{\"type\": \"", kind, "\", \"data\": "] {
            self.output.buffer.extend_from_slice(part.as_bytes());
        }
    }

    /// Prints what `write` appends. In text, `ending` follows it.
    #[inline]
    pub(super) fn text_message(
        &mut self,
        kind: &str,
        ending: &[u8],
        write: impl FnOnce(&mut Values<'a>, &mut Vec<u8>, Notation),
    ) {
        if self.is_json() {
            self.scratch.clear();
            write(&mut self.values, &mut self.scratch, Notation::Raw);
            self.open_message(kind);
            json_string(&mut self.output.buffer, &self.scratch);
            self.output.buffer.extend(b"}\n");
        } else {
            write(
                &mut self.values,
                &mut self.output.buffer,
                Notation::Terminal,
            );
            self.output.buffer.extend_from_slice(ending);
        }
        self.output.flush_if_full();
    }

    pub fn printf(&mut self, format: &Format, arguments: &[Type], record: Record) {
        self.text_message("printf", b"", |values, out, notation| {
            values.format(out, format, arguments, record, notation);
        });
    }

    pub fn join(&mut self, text: &[u8]) {
        self.text_message("join", b"\n", |_, out, notation| {
            notation.traced_text(out, text)
        });
    }

    /// The time now, by a `strftime` format.
    pub fn time(&mut self, format: &[u8]) {
        self.text_message("time", b"", |values, out, _| {
            (values.calendar).write(out, format, time::MICROSECONDS, time::now());
        });
    }

    /// A file's contents. `trusted` says that the script alone chose the file.
    pub fn cat(&mut self, contents: &[u8], trusted: bool) {
        self.outside_text("cat", b"", contents, trusted);
    }

    /// What a `system()` command printed. `trusted` says that the script alone spelled it.
    pub fn command_output(&mut self, text: &[u8], trusted: bool) {
        self.outside_text("syscall", b"\n", text, trusted);
    }

    fn outside_text(&mut self, kind: &str, ending: &[u8], text: &[u8], trusted: bool) {
        self.text_message(kind, ending, |_, out, notation| {
            if trusted { Notation::Raw } else { notation }.traced_text(out, text);
        });
    }

    /// `print` of anything but a map.
    pub fn value(&mut self, ty: &Type, mut record: Record) {
        let (notation, ending) = if self.is_json() {
            self.open_message("value");
            (Notation::Json, "}\n")
        } else {
            (Notation::Terminal, "\n")
        };
        (self.values).write(&mut self.output.buffer, ty, &mut record, notation);
        self.verbatim(ending.as_bytes());
    }

    pub fn verbatim(&mut self, text: &[u8]) {
        self.output.buffer.extend_from_slice(text);
        self.output.flush_if_full();
    }

    /// Sets the maps that are printed at exit apart from what came before.
    pub fn end_of_events(&mut self) {
        if !self.is_json() {
            self.verbatim(b"\n\n");
        }
    }

    /// A JSON message that counts things, such as `lost_events`.
    pub fn json_count(&mut self, kind: &str, things: &str, count: u64) {
        let _ = writeln!(
            self.output.buffer,
            r#"{{"type": "{kind}", "count": {count}, "data": {{"{things}": {count}}}}}"#
        );
    }

    pub fn json_problem(&mut self, problem: &Problem) {
        let Location {
            file, line, column, ..
        } = problem.location;
        let out = &mut self.output.buffer;
        let _ = write!(out, r#"{{"type": "{}", "msg": "#, problem.kind);
        json_string(out, problem.message);
        if let Some((helper, result)) = problem.helper {
            let _ = write!(out, r#", "helper": "{helper}", "retcode": {result}"#);
        }
        out.extend(br#", "filename": "#);
        json_string(out, file.as_bytes());
        let _ = writeln!(out, r#", "line": {line}, "col": {column}}}"#);
        self.output.flush_if_full();
    }
}
