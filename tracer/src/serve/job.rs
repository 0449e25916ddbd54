//! One script or tool, running on a thread of its own.

use std::ffi::OsString;
use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use rustix::event::{EventfdFlags, eventfd};
use sonde_dsl::source::Source;
use sonde_report::metrics::Family;

use super::{Agent, Exporter, lock};
use crate::arguments::split_command;
use crate::log::Log;
use crate::run::Settings;
use crate::tools::{self, Tool};
use crate::{limits, script};

/// A job that is stuck, as on a full pipe, must not collect questions without end.
const MOST_WAITING: usize = 32;

#[derive(Clone)]
pub enum Work {
    /// With its name and flags.
    Tool(Tool, Vec<OsString>),
    Script {
        source: Source,
        path: Option<PathBuf>,
        parameters: Vec<OsString>,
    },
}

impl Work {
    pub fn parse(operand: &str) -> Result<Self> {
        let mut words = match Path::new(operand).is_file() && Tool::named(operand).is_none() {
            true => vec![operand.into()],
            false => split_command(operand),
        };
        let first = words
            .first()
            .context("an empty word is no script or tool")?;
        if let Some(tool) = first.to_str().and_then(Tool::named) {
            return Ok(Self::Tool(tool, words));
        }
        let path = PathBuf::from(words.remove(0));
        tools::check_spelling(&path.to_string_lossy())?;
        Ok(Self::Script {
            source: script::read_script(&path)?,
            path: Some(path),
            parameters: words,
        })
    }

    /// The `number`th script on the command line, from 1.
    pub fn program(text: &str, number: u32) -> Self {
        let number = if number > 1 {
            number.to_string()
        } else {
            String::new()
        };
        Self::Script {
            source: Source::new(format!("script{number}"), text),
            path: None,
            parameters: Vec::new(),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Tool(_, words) => words[0].to_string_lossy().into(),
            Self::Script { source, .. } => source.name.clone(),
        }
    }

    /// The work as its file has it now, if that may differ.
    pub fn read_again(&self) -> Result<Option<Self>> {
        let mut new = self.clone();
        let Self::Script {
            source,
            path: Some(path),
            ..
        } = &mut new
        else {
            return Ok(None);
        };
        let old = std::mem::replace(source, script::read_script(path)?);
        let reads_files = ["import \"", "#include \""]
            .iter()
            .any(|it| old.text.contains(it));
        Ok((reads_files || old.text != source.text).then_some(new))
    }

    fn run(&self, exporter: Exporter<'_>, allow_unsafe: bool) -> Result<u8> {
        let mut settings = Settings::default();
        match self {
            Self::Tool(tool, words) => tool.serve(words, exporter),
            Self::Script {
                source, parameters, ..
            } => {
                settings.compiler.environment = script::environment();
                settings.compiler.allow_unsafe = allow_unsafe;
                script::add_parameters(&mut settings.compiler, parameters.iter());
                exporter.run(source.clone(), settings, None)
            }
        }
    }
}

/// What a job serves. No two may be the same.
#[derive(PartialEq, Eq)]
pub enum Name {
    Metric(String),
    Profile(String),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Metric(name) => f.write_str(name),
            Self::Profile(name) => write!(f, "the profile {name}"),
        }
    }
}

pub enum Question {
    Metrics(Sender<Vec<Family>>),
    /// Put the stacks so far in the store of profiles, and then say so.
    Stacks(Sender<()>),
}

/// What a job's thread shares with the others.
pub struct Mailbox {
    /// Readable while `has_mail`.
    pub bell: OwnedFd,
    pub has_mail: AtomicBool,
    pub must_stop: AtomicBool,
    pub questions: Mutex<Vec<Question>>,
    /// The metrics as they were when the job ended.
    pub last_metrics: Mutex<Vec<Family>>,
}

pub struct Job {
    pub work: Work,
    pub names: Vec<Name>,
    mailbox: Arc<Mailbox>,
    thread: Mutex<Option<JoinHandle<u8>>>,
}

impl Job {
    /// `check` can refuse the names of its metrics and profiles, before anything is loaded.
    pub fn start(
        work: Work,
        agent: Arc<Agent>,
        check: impl Fn(&[Name]) -> Result<()> + Send + 'static,
    ) -> Result<Arc<Self>> {
        let mailbox = Arc::new(Mailbox {
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            has_mail: AtomicBool::new(false),
            must_stop: AtomicBool::new(false),
            questions: Mutex::default(),
            last_metrics: Mutex::default(),
        });
        let (attached, names) = mpsc::channel();
        let (its_work, its_mailbox) = (work.clone(), Arc::clone(&mailbox));
        let run = move || {
            let name = its_work.name();
            let exporter = Exporter::new(&name, &agent, &its_mailbox, &check, attached.clone());
            let status = its_work
                .run(exporter, agent.allow_unsafe)
                .unwrap_or_else(|error| {
                    Log::default().error(format_args!("{name}: {error:#}"));
                    1
                });
            lock(&its_mailbox.questions).clear();
            status
        };
        let thread = std::thread::Builder::new().stack_size(limits::STACK_BYTES as usize);
        let thread = Mutex::new(Some(thread.spawn(run)?));
        let names = names
            .recv()
            .map_err(|_| anyhow!("{} did not start", work.name()))?;
        Ok(Arc::new(Self {
            work,
            names,
            mailbox,
            thread,
        }))
    }

    pub fn is_running(&self) -> bool {
        lock(&self.thread)
            .as_ref()
            .is_some_and(|thread| !thread.is_finished())
    }

    /// The answer never comes if the job has ended.
    pub fn ask<T>(&self, question: fn(Sender<T>) -> Question) -> Receiver<T> {
        let (sender, answer) = mpsc::channel();
        let mut questions = lock(&self.mailbox.questions);
        if self.is_running() && questions.len() < MOST_WAITING {
            questions.push(question(sender));
            self.ring();
        }
        answer
    }

    pub fn last_metrics(&self) -> Vec<Family> {
        lock(&self.mailbox.last_metrics).clone()
    }

    pub fn ask_to_stop(&self) {
        self.mailbox.must_stop.store(true, SeqCst);
        self.ring();
    }

    /// Returns the exit status.
    pub fn wait(&self) -> u8 {
        let thread = lock(&self.thread).take();
        thread.map_or(0, |thread| thread.join().unwrap_or(1))
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.mailbox.bell, &1u64.to_ne_bytes());
        self.mailbox.has_mail.store(true, SeqCst);
    }
}
