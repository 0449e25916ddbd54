//! `sonde dotnet stack report`: the first sample that the runtime takes of each thread.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser};
use foldhash::HashMap;
use sonde_dotnet::ipc::{Provider, Runtime, SAMPLE_PROVIDER, SessionConfig};
use sonde_dotnet::methods::Methods;
use sonde_dotnet::nettrace::Reader;
use sonde_dotnet::samples::{LAST_TO_TELL_MANAGED, MOST_FRAMES, is_in_managed_code};
use sonde_procfs::Status;
use sonde_report::profile::printable;

use super::target::Target;
use super::{duration, ps};
use crate::run;
use crate::tools::explain_usage;

/// On a busy machine the sampler may not get to run at once. Each try is four times as long.
const TRIES: u32 = 5;
const MOST_THREADS: usize = 1 << 16;

/// Print the managed stacks of a process.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet stack")]
enum Verb {
    /// Print the stack of each managed thread, the innermost frame first
    Report {
        #[command(flatten)]
        target: Target,
        /// How long to sample for, at first
        #[arg(long, value_parser = duration::parse, default_value = "10ms")]
        duration: Duration,
    },
    /// List the .NET processes
    Ps,
}

pub struct Sample {
    pub time: u64,
    is_managed: bool,
    pub stack: Vec<u64>,
}

/// A thread, as our /proc has it.
pub struct Task {
    tid: u64,
    pub name: String,
    state: String,
}

pub fn syntax() -> clap::Command {
    Verb::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    match Verb::try_parse_from(words) {
        Ok(Verb::Report { target, duration }) => {
            run::print(&Stacks::take(&target.runtime()?, duration)?.text()?)
        }
        Ok(Verb::Ps) => ps::list(),
        Err(error) => explain_usage(&error),
    }
}

/// What each managed thread was doing at about one moment.
pub struct Stacks {
    /// By the id that the thread has in its own namespace.
    pub threads: BTreeMap<u64, Sample>,
    pub tasks: HashMap<u64, Task>,
    pub methods: Methods,
    tells_managed: bool,
}

impl Stacks {
    pub fn take(runtime: &Runtime, duration: Duration) -> Result<Self> {
        // Before the sampler wakes or pauses any of them.
        let tasks = describe_threads(runtime.pid());
        let tries =
            (0..TRIES).map(|count| sample(runtime, duration.saturating_mul(4u32.pow(count))));
        let mut found = tries.filter(|it| !it.as_ref().is_ok_and(BTreeMap::is_empty));
        let Some(threads) = found.next().transpose()? else {
            bail!("the runtime took no sample: it has not started, or cannot pause its threads");
        };
        let mut methods = Methods::default();
        methods.refresh(runtime)?;
        let version = runtime.info()?.version;
        let major = version.split('.').next().and_then(|it| it.parse().ok());
        let tells_managed = major.is_none_or(|major: u32| major <= LAST_TO_TELL_MANAGED);

        Ok(Self {
            threads,
            tasks,
            methods,
            tells_managed,
        })
    }

    pub fn text(&self) -> Result<String> {
        let mut text = String::new();
        for (id, sample) in &self.threads {
            write!(text, "Thread ({id:#X}):")?;
            if let Some(Task { tid, name, state }) = self.tasks.get(id) {
                write!(text, " tid {tid}, {}, {state}", printable(name))?;
            }
            text += if sample.is_managed || !self.tells_managed {
                "\n"
            } else {
                "\n  [Native Frames]\n"
            };
            for &address in &sample.stack {
                let frame = self.methods.frame(address, sample.time);
                writeln!(
                    text,
                    "  {}",
                    printable(&frame.unwrap_or(format!("?!{address:#x}")))
                )?;
            }
            if sample.stack.len() == MOST_FRAMES {
                writeln!(text, "  [the runtime gives only {MOST_FRAMES} frames]")?;
            }
            text += "\n";
        }
        Ok(text)
    }
}

fn sample(runtime: &Runtime, duration: Duration) -> Result<BTreeMap<u64, Sample>> {
    let sampler = Provider::new(SAMPLE_PROVIDER, 0, 4);
    let session = runtime.start(&SessionConfig::new(vec![sampler]))?;
    std::thread::sleep(duration);
    let mut reader = Reader::new(session.finish()?);
    let mut threads = BTreeMap::new();
    while let Some(event) = reader.next_event()? {
        if event.ty.provider == SAMPLE_PROVIDER && threads.len() < MOST_THREADS {
            threads.entry(event.thread).or_insert_with(|| Sample {
                time: event.time,
                is_managed: is_in_managed_code(&event),
                stack: event.stack.iter().take(MOST_FRAMES).copied().collect(),
            });
        }
    }
    Ok(threads)
}

/// Each thread, by the id that it has in its own namespace.
fn describe_threads(pid: u32) -> HashMap<u64, Task> {
    let describe = |tid| {
        let status = Status::read(tid)?;
        let name = status.field("Name")?;
        let state = status.field("State")?.split(['(', ')']).nth(1)?;
        Some((
            status.inner_id()?.into(),
            Task {
                tid: tid.into(),
                name: name.into(),
                state: state.into(),
            },
        ))
    };
    let tids = sonde_procfs::threads(pid).into_iter();
    tids.filter_map(describe).collect()
}
