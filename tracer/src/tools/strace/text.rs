//! strace's lines, or a JSON object for each.

use std::io::Write;

use sonde_report::names::Detail;
use sonde_report::script::{Values, json_string, terminal_text};
use sonde_syscalls::{Call, Line, Memory, Signature, error_name, signal_name};

/// Where ` = ` goes on a short line.
const RESULT_COLUMN: usize = 39;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    None,
    /// `[pid  1234] `
    Bracketed,
    /// `1234  `
    Plain,
}

pub struct Writer {
    pub out: Vec<u8>,
    pub is_json: bool,
    /// How many times `-t` was given.
    pub timestamps: u64,
    pub shows_durations: bool,
    pub limit: usize,
    pub prefix: Prefix,
    /// The thread whose blocked call ends the output so far, and how long that line is.
    pub open_line: Option<(u32, usize)>,
}

/// One call, with all that its text needs. Times are on the boot clock, and 0 if unknown.
pub struct Traced<'a> {
    pub tid: u32,
    pub name: &'a str,
    pub signature: &'a Signature,
    pub call: Call,
    pub memory: &'a dyn Memory,
    pub started: u64,
    pub ended: u64,
    /// The encoded user stack, or nothing.
    pub stack: &'a [u8],
}

impl Writer {
    pub fn close_open_line(&mut self, reason: &str) {
        if self.open_line.take().is_some() {
            let _ = writeln!(self.out, " <{reason} ...>");
        }
    }

    /// Returns where the line starts.
    fn begin_line(&mut self, tid: u32, time: u64, values: &mut Values) -> usize {
        self.close_open_line("unfinished");
        let start = self.out.len();
        if self.is_json {
            let _ = write!(self.out, r#"{{"tid": {tid}"#);
            if time != 0 && self.timestamps > 0 {
                let time = values.wall_time(time);
                let _ = write!(
                    self.out,
                    r#", "time": {}.{:09}"#,
                    time.as_secs(),
                    time.subsec_nanos()
                );
            }
            return start;
        }
        let _ = match self.prefix {
            Prefix::None => Ok(()),
            Prefix::Bracketed => write!(self.out, "[pid {tid:5}] "),
            Prefix::Plain => write!(self.out, "{tid:<5} "),
        };
        let format: &[u8] = match self.timestamps {
            0 => return start,
            1 => b"%H:%M:%S ",
            2 => b"%H:%M:%S.%f ",
            _ => b"%s.%f ",
        };
        values.write_time(&mut self.out, format, Some(time).filter(|&time| time != 0));
        start
    }

    fn line<'a>(&'a mut self, call: &'a Call, memory: &'a dyn Memory) -> Line<'a> {
        Line {
            out: &mut self.out,
            call,
            memory,
            limit: self.limit,
        }
    }

    /// Adds `, "name": "TEXT"`, where `write` gives the text.
    fn json_text(&mut self, name: &str, write: impl FnOnce(&mut Self)) {
        let _ = write!(self.out, r#", "{name}": "#);
        let start = self.out.len();
        write(self);
        let text = self.out.split_off(start);
        json_string(&mut self.out, &text);
    }

    /// The start of a call that has not returned.
    pub fn blocked(&mut self, traced: &Traced, values: &mut Values) {
        if !self.is_json {
            let start = self.begin_line(traced.tid, traced.started, values);
            self.line(&traced.call, traced.memory)
                .start(traced.name, traced.signature);
            self.open_line = Some((traced.tid, self.out.len() - start));
        }
    }

    /// A whole call, or the rest of one whose start `was_shown`.
    pub fn call(&mut self, traced: &Traced, was_shown: bool, values: &mut Values) {
        if self.is_json {
            return self.json_call(traced, values);
        }
        let Traced {
            tid,
            name,
            signature,
            call,
            memory,
            ..
        } = traced;
        let mut width = 0;
        let mut start = self.out.len();
        match self.open_line {
            Some((open, length)) if was_shown && open == *tid => {
                (self.open_line, width) = (None, length)
            }
            _ if was_shown => {
                start = self.begin_line(*tid, traced.ended, values);
                let _ = write!(self.out, "<... {name} resumed>");
            }
            _ => {
                start = self.begin_line(*tid, traced.started, values);
                self.line(call, *memory).start(name, signature);
            }
        }
        self.line(call, *memory).finish(signature);
        width += self.out.len() - start;
        self.out
            .resize(self.out.len() + RESULT_COLUMN.saturating_sub(width), b' ');
        self.out.extend(b" = ");
        self.line(call, *memory).result(signature);
        if let Some(spent) = traced.duration().filter(|_| self.shows_durations) {
            let _ = write!(
                self.out,
                " <{}.{:06}>",
                spent / 1_000_000_000,
                spent / 1000 % 1_000_000
            );
        }
        self.out.push(b'\n');
        self.stack(traced.stack, values);
    }

    fn stack(&mut self, stack: &[u8], values: &mut Values) {
        if stack.is_empty() {
            return;
        }
        values
            .names
            .symbols()
            .stack(true, stack, Detail::Function, &mut |frame| {
                let function = frame
                    .function
                    .map(|name| format!("{name}+{:#x}", frame.offset));
                let text = format!(
                    " > {}({}) [{:#x}]",
                    frame.module.unwrap_or("?"),
                    function.unwrap_or_default(),
                    frame.address
                );
                terminal_text(&mut self.out, text.replace('\n', "\\n").as_bytes());
                self.out.push(b'\n');
            });
    }

    fn json_call(&mut self, traced: &Traced, values: &mut Values) {
        let Traced {
            name,
            signature,
            call,
            memory,
            ..
        } = traced;
        self.begin_line(traced.tid, traced.started, values);
        let _ = write!(self.out, r#", "syscall": "{name}""#);
        self.json_text("call", |writer| {
            let mut line = writer.line(call, *memory);
            line.start(name, signature);
            line.finish(signature);
        });
        if let Some(result) = call.result {
            let _ = write!(self.out, r#", "result": {result}"#);
        }
        if let Some(error) = call.error().and_then(error_name) {
            let _ = write!(self.out, r#", "error": "{error}""#);
        }
        if let Some(spent) = traced.duration().filter(|_| self.shows_durations) {
            let _ = write!(self.out, r#", "duration_ns": {spent}"#);
        }
        if !traced.stack.is_empty() {
            self.json_text("stack", |writer| writer.stack(traced.stack, values));
        }
        self.out.extend(b"}\n");
    }

    /// `details` is a `siginfo_t`.
    pub fn signal(
        &mut self,
        tid: u32,
        time: u64,
        signal: u32,
        details: &[u8],
        values: &mut Values,
    ) {
        let describe = |writer: &mut Self| {
            writer
                .line(&Call::default(), &super::memory::Copies::default())
                .signal_info(details)
        };
        let name = signal_name(signal).unwrap_or_default();
        self.begin_line(tid, time, values);
        if self.is_json {
            let _ = write!(self.out, r#", "signal": "{name}""#);
            self.json_text("details", describe);
            self.out.extend(b"}\n");
        } else {
            let _ = write!(self.out, "--- {name} ");
            describe(self);
            self.out.extend(b" ---\n");
        }
    }

    /// `status` is as `wait` gives it.
    pub fn exit(&mut self, tid: u32, time: u64, status: i32, values: &mut Values) {
        self.begin_line(tid, time, values);
        let dump = if libc::WCOREDUMP(status) {
            " (core dumped)"
        } else {
            ""
        };
        let code = libc::WEXITSTATUS(status);
        let _ = match (signal_name(libc::WTERMSIG(status) as u32), self.is_json) {
            (Some(signal), true) => writeln!(self.out, r#", "killed_by": "{signal}"}}"#),
            (None, true) => writeln!(self.out, r#", "exited_with": {code}}}"#),
            (Some(signal), false) => writeln!(self.out, "+++ killed by {signal}{dump} +++"),
            (None, false) => writeln!(self.out, "+++ exited with {code} +++"),
        };
    }
}

impl Traced<'_> {
    fn duration(&self) -> Option<u64> {
        self.ended
            .checked_sub(self.started)
            .filter(|_| self.started != 0)
    }
}
