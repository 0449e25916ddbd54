//! What a rule does.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex_lite::{Captures, Regex};

use super::{Hold, Surroundings};
use crate::dotnet::monitor::Monitor;
use crate::dotnet::monitor::artifact::logs::{self, Logs};
use crate::dotnet::monitor::artifact::trace::Trace;
use crate::dotnet::monitor::artifact::{Artifact, USUAL_DURATION, counters, stacks};
use crate::dotnet::monitor::egress::Egress;
use crate::dotnet::monitor::operations::{Destination, Operation, Order, State};
use crate::dotnet::monitor::section::Section;
use crate::dotnet::roster::Member;
use crate::log::reason;

type ReadArtifact = fn(&Section, &Surroundings<'_>) -> Result<Artifact>;

/// `Execute` collects nothing.
const KINDS: [(&str, Option<ReadArtifact>); 7] = [
    ("CollectDump", Some(|settings, _| Artifact::dump(settings))),
    ("CollectGCDump", Some(|_, _| Ok(Artifact::GcDump))),
    (
        "CollectLiveMetrics",
        Some(|settings, _| counters::selection(settings).map(Artifact::LiveMetrics)),
    ),
    ("CollectLogs", Some(read_logs)),
    ("CollectStacks", Some(read_stacks)),
    ("CollectTrace", Some(read_trace)),
    ("Execute", None),
];

fn read_logs(settings: &Section, _: &Surroundings<'_>) -> Result<Artifact> {
    let format = settings
        .choice("Format", &logs::Format::ALL)?
        .unwrap_or(logs::Format::PlainText);
    Logs::of_settings(settings, "DefaultLevel", format).map(Artifact::Logs)
}

fn read_stacks(settings: &Section, _: &Surroundings<'_>) -> Result<Artifact> {
    Ok(Artifact::Stacks(
        settings
            .choice("Format", &stacks::Format::ALL)?
            .unwrap_or(stacks::Format::Json),
    ))
}

fn read_trace(settings: &Section, around: &Surroundings<'_>) -> Result<Artifact> {
    Ok(Artifact::Trace(match settings.at("Providers") {
        Some(_) => Trace::of_providers(settings)?,
        None => Trace::of_profiles(settings, around.counters)?,
    }))
}

pub struct Action {
    /// How later actions refer to it.
    name: String,
    is_awaited: bool,
    deed: Deed,
}

enum Deed {
    Collect {
        artifact: Artifact,
        duration: Duration,
        egress: Arc<Egress>,
    },
    Execute {
        words: Vec<String>,
        may_fail: bool,
    },
}

impl Action {
    pub fn read(section: &Section, around: &Surroundings<'_>) -> Result<Self> {
        let kind = section.needed_choice("Type", &KINDS)?;
        let none = section.empty_child("Settings");
        let settings = section.at("Settings").unwrap_or(&none);
        let deed = match kind {
            Some(read_artifact) => {
                let named =
                    |it: &Section| it.parsed("Egress", |name| Egress::named(around.egresses, name));
                Deed::Collect {
                    artifact: read_artifact(settings, around)?,
                    duration: settings.duration("Duration")?.unwrap_or(USUAL_DURATION),
                    egress: around
                        .or_default(Some(settings), "Actions", named)?
                        .with_context(|| settings.missing("Egress"))?,
                }
            }
            None => {
                let arguments = settings.parsed("Arguments", |text| {
                    shlex::split(text).ok_or("a quote is never closed")
                })?;
                Deed::Execute {
                    words: [
                        vec![settings.needed("Path")?.into()],
                        arguments.unwrap_or_default(),
                    ]
                    .concat(),
                    may_fail: settings.flag("IgnoreExitCode")?.unwrap_or(false),
                }
            }
        };
        Ok(Self {
            name: section.text("Name").unwrap_or_default().into(),
            is_awaited: section.flag("WaitForCompletion")?.unwrap_or(false),
            deed,
        })
    }
}

/// Each starts once the one before it has started, or has ended if it is awaited. A failure that is
/// known by then ends the list.
pub fn run_all(
    actions: &[Action],
    monitor: &Arc<Monitor>,
    member: &Arc<Member>,
    rule: &str,
    mut hold: Option<Hold>,
) -> Result<()> {
    let mut begun: Vec<(&str, Arc<Operation>)> = Vec::new();
    let outcome = actions.iter().try_for_each(|action| {
        match &action.deed {
            Deed::Collect {
                artifact,
                duration,
                egress,
            } => {
                // Only a session can be started in a runtime that waits.
                if !artifact.is_stream() {
                    hold = None;
                    member.once_started();
                }
                let (operation, _) = monitor.begin(Order {
                    member: Arc::clone(member),
                    artifact: artifact.clone(),
                    duration: Some(*duration),
                    destination: Destination::Egress(Arc::clone(egress)),
                    tags: vec![rule.into()],
                    is_of_rule: true,
                })?;
                begun.push((&action.name, Arc::clone(&operation)));
                // A runtime takes one request at a time, and a dump can outlast the next one's patience.
                operation.wait_until(|state| artifact.is_stream() && *state != State::Starting);
                if action.is_awaited {
                    hold = None;
                    file_of(&operation)?;
                }
            }
            Deed::Execute { words, may_fail } => {
                hold = None;
                let words = words.iter().map(|word| fill_in(word, member, &begun));
                execute(&words.collect::<Result<Vec<_>>>()?, *may_fail)?;
            }
        }
        Ok(())
    });
    drop(hold);
    for (_, operation) in begun {
        operation.wait_until(State::is_final);
    }
    outcome
}

fn file_of(operation: &Operation) -> Result<String> {
    match operation.wait_until(State::is_final) {
        State::Succeeded(Some(path)) => Ok(path.to_string_lossy().into()),
        _ => bail!("an action left no file, so those after it were not run"),
    }
}

/// The words are split first, so nothing that a process chooses can become an argument of its own.
fn fill_in(word: &str, member: &Member, begun: &[(&str, Arc<Operation>)]) -> Result<String> {
    let process = member.process();
    let value = |token: &str| {
        Ok(match token.split('.').collect::<Vec<_>>()[..] {
            ["Process", "ProcessId"] => member.runtime.id().to_string(),
            ["Process", "RuntimeId"] => process.uid(),
            ["Process", "Name"] => process.name.clone(),
            ["Process", "CommandLine"] => process.info.command_line.clone(),
            ["Monitor", "HostName"] => rustix::system::uname().nodename().to_string_lossy().into(),
            ["Monitor", "UnixTime"] => (crate::report::now() / 1_000_000_000).to_string(),
            ["Actions", name, "EgressPath"] => {
                let found = begun.iter().find(|it| it.0 == name);
                file_of(
                    &found
                        .with_context(|| format!("no earlier action is named {name}"))?
                        .1,
                )?
            }
            _ => bail!("$({token}) is not known"),
        })
    };
    let mut failure = None;
    let tokens = Regex::new(r"\$\(((?:Process|Monitor|Actions)\.[^)]*)\)")?;
    let filled = tokens.replace_all(word, |found: &Captures<'_>| {
        value(&found[1])
            .map_err(|error| failure = Some(error))
            .unwrap_or_default()
    });
    failure.map_or(Ok(filled.into()), Err)
}

fn execute(words: &[String], may_fail: bool) -> Result<()> {
    let mut command = Command::new(&words[0]);
    let status = command
        .args(&words[1..])
        .env_remove("SONDE_TOKEN")
        .stdin(Stdio::null())
        .status();
    let status = status.map_err(|error| anyhow!("cannot run {}: {}", words[0], reason(error)))?;
    ensure!(
        may_fail || status.success(),
        "{} ended with {status}",
        words[0]
    );
    Ok(())
}
