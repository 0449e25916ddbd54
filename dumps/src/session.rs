//! Runs lines of commands on a dump.

use std::cell::{Cell, OnceCell};
use std::io::Write;
use std::process;
use std::rc::Rc;

use anyhow::{Context as _, Result, bail, ensure};
use clap::{CommandFactory, Parser};

use crate::Observer;
use crate::commands::Command;
use crate::dump::Dump;
use crate::output::{Format, Output, Subject};
use crate::runtime::threads::Thread;
use crate::runtime::values::Object;
use crate::runtime::{Runtime, cached};

pub struct Session {
    pub(crate) dump: Rc<Dump>,
    host: fn() -> process::Command,
    observer: Rc<dyn Observer>,
    /// Started when a command first needs it, and again after the DAC has crashed.
    runtime: OnceCell<Runtime>,
    /// The number of the current thread.
    pub(crate) thread: Cell<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Continue,
    Exit,
}

/// What one command works with.
pub(crate) struct Context<'a> {
    pub session: &'a Session,
    /// From the command before it in the line.
    pub input: Option<Vec<Subject>>,
}

/// The words of one command. They have no program's name before them.
#[derive(Parser)]
#[command(multicall = true, disable_help_subcommand = true)]
pub(crate) struct Words {
    #[command(subcommand)]
    command: Command,
}

impl Session {
    /// `host` makes a command that calls [`crate::serve_dac`].
    pub fn new(
        dump: Dump,
        host: fn() -> process::Command,
        observer: Rc<dyn Observer>,
    ) -> Result<Self> {
        dump.runtime()?;
        let crashed = dump.core.threads.iter().position(|it| it.has_crashed());
        Ok(Self {
            thread: crashed.unwrap_or(0).into(),
            dump: dump.into(),
            host,
            observer,
            runtime: OnceCell::new(),
        })
    }

    /// Runs a command, or several with `|` between them. `--json` anywhere overrides `format`.
    pub fn run(&mut self, line: &str, format: Format, to: &mut dyn Write) -> Result<Next> {
        let mut stages = split(line);
        let words = stages.iter().flatten().flatten();
        let wants_json = words.clone().any(|word| is_json_flag(word));
        if stages.as_ref().is_some_and(|it| it.len() == 1) && words.count() == 0 {
            return Ok(Next::Continue);
        }
        (stages.iter_mut().flatten()).for_each(|words| words.retain(|it| !is_json_flag(it)));
        let commands = (stages.context("a quotation mark is not closed"))
            .and_then(|stages| stages.into_iter().map(parse).collect::<Result<Vec<_>>>());
        if let Ok([Command::Exit]) = commands.as_deref() {
            return Ok(Next::Exit);
        }
        let observer = self.observer.clone();
        let format = if wants_json { Format::Json } else { format };
        let mut output = Output::new(to, &*observer, format, line.trim())?;
        let mut outcome = commands.and_then(|commands| self.run_all(commands, &mut output));
        let mut warnings = self.runtime.get().map(Runtime::take_warnings);
        if let Some(Err(crash)) = self.runtime.get().map(|runtime| runtime.dac.check()) {
            (outcome, warnings, self.runtime) = (Err(crash), None, OnceCell::new());
        }
        let finished = output.finish(&warnings.unwrap_or_default(), outcome.as_ref().err());
        outcome.and(finished).map(|()| Next::Continue)
    }

    fn run_all(&self, commands: Vec<Command>, output: &mut Output) -> Result<()> {
        let last = commands.len() - 1;
        for (place, command) in commands.into_iter().enumerate() {
            let input = std::mem::replace(&mut output.piped, (place < last).then(Vec::new));
            command.run(
                &Context {
                    session: self,
                    input,
                },
                output,
            )?;
        }
        Ok(())
    }
}

impl Context<'_> {
    pub fn runtime(&self) -> Result<&Runtime> {
        let Session {
            dump,
            host,
            observer,
            runtime,
            ..
        } = self.session;
        cached(runtime, || {
            Runtime::new(dump.clone(), *host, observer.clone())
        })
    }

    /// The objects that were named or piped in, each with how it was found.
    pub fn objects(
        &self,
        named: &[u64],
    ) -> Result<impl Iterator<Item = Result<(Subject, Object)>>> {
        let runtime = self.runtime()?;
        let piped = self.input.as_deref().unwrap_or_default();
        ensure!(
            self.input.is_some() || !named.is_empty(),
            "give an object's address, or pipe objects in"
        );
        ensure!(
            piped.iter().all(|it| it.object.is_some()),
            "this command takes objects, and was given threads; dso and rooted give their objects"
        );
        let subjects = named
            .iter()
            .map(|&address| Subject::default().with(address));
        Ok(subjects.chain(piped.iter().copied()).map(|subject| {
            let address = subject.object.unwrap_or(0);
            let fault = || match runtime.dump.word(address) {
                Some(_) => format!("{address:x} is not the address of an object"),
                None => format!("the dump has no memory at {address:x}"),
            };
            Ok((subject, runtime.object(address).with_context(fault)?))
        }))
    }

    /// The threads that were named or piped in, or else the current one.
    pub fn threads(&self, named: &[usize]) -> Result<Vec<&Thread>> {
        let mut numbers = named.to_vec();
        for subject in self.input.iter().flatten() {
            numbers.push(
                subject
                    .thread
                    .context("this command takes threads, and was given objects")?
                    as usize,
            );
        }
        if self.input.is_none() && named.is_empty() {
            numbers.push(self.session.thread.get());
        }
        let mut seen = foldhash::HashSet::default();
        numbers.retain(|&number| seen.insert(number));
        let runtime = self.runtime()?;
        numbers.into_iter().map(|it| runtime.thread(it)).collect()
    }
}

fn is_json_flag(word: &str) -> bool {
    matches!(word, "--json" | "-json")
}

/// The words of each command, split as a shell would.
fn split(line: &str) -> Option<Vec<Vec<String>>> {
    let mut stages = Vec::new();
    let mut start = 0;
    let line = line.trim_start_matches('\u{feff}').trim();
    for (at, _) in line.match_indices('|').filter(|_| !line.starts_with('#')) {
        // A bar within quotation marks leaves what is before it unfinished.
        if let Some(words) = shlex::split(&line[start..at]) {
            stages.push(words);
            start = at + 1;
        }
    }
    stages.push(shlex::split(&line[start..])?);
    Some(stages)
}

/// Takes the debugger's spellings too: `!DumpHeap -stat` is `dumpheap --stat`.
fn parse(mut words: Vec<String>) -> Result<Command> {
    let name = words
        .first_mut()
        .context("a command is missing beside `|`")?;
    *name = name.trim_start_matches('!').to_lowercase();
    let all = Words::command();
    let Some(known) = all.find_subcommand(&name) else {
        bail!("there is no command `{name}`; `help` lists them");
    };
    if words[1..]
        .iter()
        .any(|word| matches!(&**word, "-h" | "--help" | "-?"))
    {
        return Ok(Command::help(words.swap_remove(0)));
    }
    for word in words.iter_mut().filter(|word| word.starts_with('-')) {
        let bare = word.trim_start_matches('-').to_lowercase();
        let is_named = |it: &clap::Arg| {
            it.get_long() == Some(&bare)
                || it
                    .get_all_aliases()
                    .is_some_and(|all| all.contains(&&*bare))
        };
        if known.get_arguments().any(is_named) {
            *word = format!("--{bare}");
        }
    }
    let explain = |error: clap::Error| {
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default();
        anyhow::anyhow!(
            "{}; see `help {}`",
            message.trim_start_matches("error: "),
            known.get_name()
        )
    };
    Ok(Words::try_parse_from(words).map_err(explain)?.command)
}

impl Session {
    /// The ways to finish the last word of `line`, and where that word starts. After `-type`,
    /// these are the types that earlier commands have named.
    pub fn completions(&self, line: &str) -> (usize, Vec<String>) {
        let start = line.rfind([' ', '|']).map_or(0, |at| at + 1);
        let stage = line[..start].rsplit('|').next().unwrap_or_default();
        let before: Vec<_> = stage.split_whitespace().collect();
        let all = Words::command();
        let mut choices: Vec<String> = match before[..] {
            [] | ["help"] => all
                .get_subcommands()
                .map(|it| it.get_name().into())
                .collect(),
            [.., "-type" | "--type"] => self
                .runtime
                .get()
                .map(Runtime::known_type_names)
                .unwrap_or_default(),
            [name, ..] => {
                let dashes = if line[start..].starts_with("--") {
                    "--"
                } else {
                    "-"
                };
                let arguments = all
                    .find_subcommand(name)
                    .into_iter()
                    .flat_map(|it| it.get_arguments());
                let flags = arguments.filter_map(clap::Arg::get_long).chain(["json"]);
                flags.map(|flag| format!("{dashes}{flag}")).collect()
            }
        };
        choices.retain(|choice| choice.starts_with(&line[start..]));
        choices.sort_unstable();
        choices.dedup();
        (start, choices)
    }
}
