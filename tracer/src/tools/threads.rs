//! `sonde stack PID`: the stack of every thread of a process, now.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{CommandFactory, Parser};
use sonde_dsl::config::Config;
use sonde_report::names::{Detail, Language, Symbols};
use sonde_report::profile::rows::{Field, NamedFrame, StackRow};
use sonde_report::profile::{About, Format, Kind, Profile, Unit, printable};
use sonde_report::script::json_string;
use sonde_stacks::Processes;
use sonde_syscalls::{Call, Line};
use sonde_unprivileged::procfs;
use sonde_unprivileged::snapshot::{self, ThreadState};

use super::asleep::kernel_frames;
use super::explain_usage;
use super::strace::{Blocked, Table};
use crate::log::Log;
use crate::names::MachineSymbols;
use crate::run;

/// Print the stack of every thread of a process, with the frames of its language runtime.
///
/// It needs root or the process's owner, and root sees kernel frames too. Sleeping threads are left
/// asleep, and a running one is stopped only while it is unwound.
#[derive(Parser)]
#[command(bin_name = "sonde stack")]
struct Arguments {
    /// The process, or one of its threads to see only that
    #[arg(value_parser = clap::value_parser!(u32).range(1..), required_unless_present = "flag")]
    pid: Option<u32>,
    #[arg(short = 'p', long = "pid", hide = true, conflicts_with = "pid")]
    flag: Option<u32>,
    /// Print each distinct stack once, with the threads that have it
    #[arg(short, long, group = "format")]
    group: bool,
    /// Print folded stacks, with a count of threads
    #[arg(short, long, group = "format")]
    folded: bool,
    /// Print a JSON object for each thread
    #[arg(long, group = "format")]
    json: bool,
    /// Read no debug info: native frames get no lines, and none for inlined calls
    #[arg(short, long)]
    no_lines: bool,
}

#[derive(PartialEq)]
struct Frame {
    named: NamedFrame,
    function: String,
    source: Option<(String, u32)>,
    /// The language's runtime named it, and `named` has its line.
    is_managed: bool,
}

struct Thread {
    state: ThreadState,
    name: String,
    /// The system call that it is blocked in, as strace shows it.
    call: Option<String>,
    /// Innermost first.
    frames: Vec<Frame>,
}

pub fn syntax() -> clap::Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let arguments = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => return explain_usage(&error),
    };
    let id = arguments.pid.or(arguments.flag).unwrap_or_default();
    let Some(pid) = procfs::status_number(id, "Tgid") else {
        bail!("nothing is running with pid {id}");
    };
    ensure!(pid != std::process::id(), "{pid} is sonde itself");
    let processes = Processes::default();
    processes.on_warning(|text| Log::default().warning(text));
    let tids = if id == pid {
        procfs::threads(pid)
    } else {
        vec![id]
    };
    let states = snapshot::take(pid, &tids, &processes)
        .map_err(|reason| anyhow!("Cannot take the stacks: {reason}."))?;
    ensure!(!states.is_empty(), "process {pid} has exited");

    let table = Table::new("all")?;
    let calls = Vec::from_iter(states.iter().map(|state| describe_call(state, &table)));
    let mut symbols = MachineSymbols::new(processes, &Config::default(), Vec::new());
    let detail = match arguments.no_lines || arguments.folded {
        true => Detail::Function,
        false => Detail::Source,
    };
    let threads = Vec::from_iter(states.into_iter().zip(calls).map(|(state, call)| Thread {
        name: printable(&String::from_utf8_lossy(&state.name)).into(),
        frames: frames_of(&state, &mut symbols, detail),
        state,
        call,
    }));

    let mut out = Vec::new();
    if arguments.folded {
        Format::Folded.write(&profile_of(&threads), &mut out)?;
    } else if arguments.json {
        (threads.iter()).try_for_each(|thread| thread.write_json(pid, &mut out))?;
    } else {
        write_text(pid, &threads, arguments.group, &mut out)?;
    }
    let status = run::print(&String::from_utf8_lossy(&out))?;
    let mut is_complete = true;
    for ThreadState {
        tid, user_stack, ..
    } in threads.iter().map(|thread| &thread.state)
    {
        if let Err(reason) = user_stack {
            Log::default().warning(format_args!("Running thread {tid} has no stack: {reason}."));
            is_complete = false;
        }
    }
    Ok(status.max((!is_complete).into()))
}

fn describe_call(state: &ThreadState, table: &Table) -> Option<String> {
    let (number, arguments) = state.call?;
    let mut text = Vec::new();
    let mut line = Line {
        out: &mut text,
        call: &Call {
            arguments,
            result: None,
        },
        memory: &Blocked::open(state.tid, true),
        limit: 32,
    };
    line.start(&table.name(number), table.signature(number));
    // What the call will fill in is left out.
    let text = String::from_utf8_lossy(&text);
    let rest = if text.ends_with([' ', '(']) {
        "..."
    } else {
        ""
    };
    Some(format!("{}{rest})", printable(&text)))
}

fn frames_of(state: &ThreadState, symbols: &mut dyn Symbols, detail: Detail) -> Vec<Frame> {
    let plain = |named: NamedFrame| Frame {
        function: named.name.clone(),
        source: None,
        is_managed: false,
        named,
    };
    let mut kernel = kernel_frames(&state.kernel_stack);
    if kernel.is_empty() && !state.wait_channel.is_empty() {
        kernel.push(NamedFrame {
            kind: Kind::Kernel,
            ..NamedFrame::marker(&state.wait_channel)
        });
    }
    let mut frames = Vec::from_iter(kernel.into_iter().map(plain));
    if let Ok(trace) = &state.user_stack {
        let end = symbols.stack(true, &trace.encode(), detail, &mut |frame| {
            let named = NamedFrame::new(frame, true);
            frames.push(Frame {
                function: frame.function.unwrap_or(&named.name).into(),
                source: frame.source.map(|(file, line)| (file.into(), line)),
                is_managed: frame.language == Language::Managed,
                named,
            });
        });
        frames.extend(end.mark().map(NamedFrame::marker).map(plain));
    }
    frames
}

fn profile_of(threads: &[Thread]) -> Profile {
    let mut profile = Profile::new(About {
        unit: Unit::Count,
        ..About::default()
    });
    for thread in threads {
        let frames = Vec::from_iter(thread.frames.iter().map(|frame| frame.named.clone()));
        let fields = vec![
            ("comm".into(), Field::Text(thread.name.clone())),
            ("user".into(), Field::Stack { user: true, frames }),
        ];
        StackRow { fields, weight: 1 }.add_to(&mut profile, false);
    }
    profile
}

fn write_text(pid: u32, threads: &[Thread], groups: bool, out: &mut Vec<u8>) -> Result<()> {
    let words = procfs::text(threads[0].state.tid, "cmdline").unwrap_or_default();
    writeln!(
        out,
        "Process {pid}: {}",
        printable(words.replace('\0', " ").trim_end())
    )?;
    let mut stacks: Vec<(&[Frame], Vec<&Thread>)> = Vec::new();
    for thread in threads {
        let is_same = |(frames, _): &&mut (&[Frame], _)| *frames == thread.frames;
        match groups.then(|| stacks.iter_mut().find(is_same)).flatten() {
            Some((_, members)) => members.push(thread),
            None => stacks.push((&thread.frames, vec![thread])),
        }
    }
    for (frames, members) in stacks {
        writeln!(out)?;
        for thread in members {
            writeln!(out, "{}", thread.heading())?;
        }
        for frame in frames {
            writeln!(out, "    {}", printable(&frame.text()))?;
        }
    }
    Ok(())
}

impl Frame {
    fn text(&self) -> String {
        let NamedFrame {
            name, kind, module, ..
        } = &self.named;
        let file_name = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let mut text = name.clone();
        if let Some((file, line)) = self.source.as_ref().filter(|_| !self.is_managed) {
            text += &format!(" ({}:{line})", file_name(file));
        }
        match (kind, file_name(module).trim_matches(['[', ']'])) {
            (Kind::Inlined, _) => text + " [inlined]",
            _ if self.is_managed => text,
            (Kind::Kernel, "") => text + " [kernel]",
            (Kind::Native, _) if name.starts_with('[') => {
                format!("{:#x} {text}", self.named.address)
            }
            (_, "") => text,
            (_, file) => format!("{text} [{file}]"),
        }
    }
}

impl Thread {
    fn activity(&self) -> &'static str {
        match self.state.state {
            'R' => "running",
            'D' => "in uninterruptible sleep",
            'T' => "stopped",
            't' => "stopped by a tracer",
            _ => "sleeping",
        }
    }

    fn heading(&self) -> String {
        let mut text = format!(
            "Thread {} ({}): {}",
            self.state.tid,
            self.name,
            self.activity()
        );
        if let Some(call) = &self.call {
            text += &format!(" in {call}");
        }
        if let Some(holder) = self.state.holder {
            text += &format!(", for a mutex that thread {holder} holds");
        }
        text
    }

    fn write_json(&self, pid: u32, out: &mut Vec<u8>) -> Result<()> {
        let field = |out: &mut Vec<u8>, name: &str, text: &str| {
            out.extend(format!(r#", "{name}": "#).bytes());
            json_string(out, text.as_bytes());
        };
        write!(out, r#"{{"pid": {pid}, "tid": {}"#, self.state.tid)?;
        field(out, "comm", &String::from_utf8_lossy(&self.state.name));
        field(out, "state", self.activity());
        if let Some(call) = &self.call {
            field(out, "syscall", call);
        }
        if let Some(holder) = self.state.holder {
            write!(out, r#", "holder": {holder}"#)?;
        }
        write!(out, r#", "frames": ["#)?;
        for (index, frame) in self.frames.iter().enumerate() {
            let kind = match frame.named.kind {
                _ if frame.is_managed => "runtime",
                Kind::Kernel => "kernel",
                Kind::Inlined => "inlined",
                Kind::Label => "marker",
                _ => "native",
            };
            let comma = if index > 0 { ", " } else { "" };
            write!(out, r#"{comma}{{"kind": "{kind}""#)?;
            field(out, "function", &frame.function);
            if !frame.named.module.is_empty() && !frame.is_managed {
                field(out, "module", &frame.named.module);
            }
            if let Some((file, line)) = &frame.source {
                field(out, "file", file);
                write!(out, r#", "line": {line}"#)?;
            }
            write!(out, "}}")?;
        }
        Ok(writeln!(out, "]}}")?)
    }
}
