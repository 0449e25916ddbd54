//! `sonde dotnet trace collect`.
//!
//! The file gets the runtime's own bytes, a whole block at a time and always with an end mark, so it
//! opens in other tools however the process or sonde ends.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sonde_dotnet::SpareRundown;
use sonde_dotnet::ipc::{DEFAULT_RUNDOWN, RUNDOWN_PROVIDER, Runtime, SessionConfig};
use sonde_dotnet::nettrace::{Appender, Reader};
use sonde_report::profile::printable;

use super::convert::{self, FileFormat};
use super::providers::{Choice, describe};
use super::stopping::StoppingEvent;
use crate::dotnet::background::Background;
use crate::dotnet::date_and_time;
use crate::dotnet::growing::GrowingFile;
use crate::dotnet::launch::{Subject, Watch};
use crate::dotnet::ps::Process;
use crate::dotnet::stream::Stream;
use crate::log::Log;
use crate::run;

/// A shorter trace is spared the cost of a second rundown, and a new process has time to start.
const SPARE_AFTER: Duration = Duration::from_secs(1);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

/// Record events until Ctrl-C or Enter, the end of --duration, or the end of the process
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// The file to write; `-` is standard output [default: NAME_DATE_TIME.nettrace]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the trace in this format, beside the nettrace file
    #[arg(long, ignore_case = true, default_value = "nettrace")]
    format: FileFormat,
    /// The most that the process holds for us; events past that are dropped
    #[arg(long, value_name = "MB", default_value = "256")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4095))]
    buffersize: u32,
    /// Whether to end with the names of methods, which stacks need [default: true, but for gc-collect]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    rundown: Option<bool>,
    #[command(flatten)]
    stopping: StoppingEvent,
    #[command(flatten)]
    watch: Watch,
}

/// Keeps what passes through, until it is known to be whole blocks.
struct Tap {
    stream: Stream,
    unwritten: Vec<u8>,
}

impl Read for Tap {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.unwritten.extend(&buffer[..count]);
        Ok(count)
    }
}

struct Recording {
    reader: Reader<Tap>,
    file: GrowingFile,
    events: u64,
    last_time: u64,
    last_thread: u64,
    /// When progress was last shown, if there is a terminal for it.
    shown_at: Option<Instant>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let config = arguments.config()?;
    let subject = arguments.watch.open()?;
    let path = (arguments.output.clone()).unwrap_or_else(|| default_path(&subject.runtime));
    let file = GrowingFile::create(&path)?;
    let converts = arguments.format != FileFormat::NetTrace;
    ensure!(
        !converts || file.is_regular(),
        "--format needs -o to name a file"
    );

    let stream = Stream::start(&subject, &config, arguments.watch.duration)?;
    let spare = (config.rundown != 0)
        .then(|| Spare::start(&subject.runtime, Some(&subject)))
        .transpose()?;
    let log = Log::default();
    for provider in &config.providers {
        log.write(&format!("Provider {}\n", printable(&describe(provider))));
    }
    let (pid, name) = (subject.runtime.id(), path.display());
    log.write(&format!(
        "Recording process {pid} to {name}. Ctrl-C stops.\n"
    ));

    let mut recording = Recording {
        shown_at: io::stderr().is_terminal().then(Instant::now),
        ..Recording::new(stream, file)
    };
    let recorded = recording.record(&arguments.stopping);
    if recording.shown_at.is_some() {
        log.write("\r\x1b[K");
    }
    let spare = spare.map(Spare::finish);
    let finished = recorded.and_then(|()| recording.finish(spare));
    if let Some(error) = finished.as_ref().err().and_then(|it| it.downcast_ref()) {
        return run::status_after(error);
    }
    finished?;
    log.write(&format!("Wrote {name} ({})\n", recording.size()));
    let status = subject.finish(recording.reader.get_ref().stream.was_stopped());
    if converts {
        convert::convert(&path, arguments.format, &path)?;
    }
    Ok(status)
}

/// Writes all of `stream`, which is a session of `runtime`, and shows no progress.
pub fn record(
    runtime: &Runtime,
    stream: Stream,
    needs_names: bool,
    stopping: &StoppingEvent,
    out: Box<dyn io::Write>,
) -> Result<()> {
    let spare = needs_names
        .then(|| Spare::start(runtime, None))
        .transpose()?;
    let mut recording = Recording::new(stream, GrowingFile::piped(out));
    recording.record(stopping)?;
    recording.finish(spare.map(Spare::finish))
}

impl Arguments {
    fn config(&self) -> Result<SessionConfig> {
        let needs_names = self.rundown.unwrap_or(self.choice.needs_names());
        let providers = self.choice.providers(needs_names)?;
        if let Some(name) = &self.stopping.provider {
            let is_on = providers
                .iter()
                .any(|it| it.name.eq_ignore_ascii_case(name));
            ensure!(
                is_on,
                "no event of {name} can stop the trace: add it to --providers"
            );
        }
        Ok(SessionConfig {
            buffer_mb: self.buffersize,
            rundown: if needs_names { DEFAULT_RUNDOWN } else { 0 },
            ..SessionConfig::new(providers)
        })
    }
}

impl Recording {
    fn new(stream: Stream, file: GrowingFile) -> Self {
        let unwritten = Vec::new();
        Self {
            reader: Reader::new(Tap { stream, unwritten }),
            file,
            events: 0,
            last_time: 0,
            last_thread: 0,
            shown_at: None,
        }
    }

    fn record(&mut self, stopping: &StoppingEvent) -> Result<()> {
        loop {
            let found = self.reader.advance();
            if self.reader.whole_bytes() > self.file.length {
                self.write_whole_blocks()?;
            }
            match found {
                Ok(true) => {
                    let event = self.reader.current();
                    self.events += 1;
                    self.last_time = self.last_time.max(event.time);
                    self.last_thread = event.thread;
                    if stopping.is(&event) {
                        self.reader.get_mut().stream.stop();
                    }
                }
                Ok(false) => return Ok(()),
                Err(error) if error.would_block() => self.show_progress(),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn write_whole_blocks(&mut self) -> io::Result<()> {
        let count = (self.reader.whole_bytes() - self.file.length) as usize;
        let ending = self.reader.header().end_mark();
        let unwritten = &mut self.reader.get_mut().unwritten;
        self.file
            .append(unwritten.drain(..count).as_slice(), ending)?;
        self.show_progress();
        Ok(())
    }

    fn show_progress(&mut self) {
        if self
            .shown_at
            .is_some_and(|at| at.elapsed() > PROGRESS_EVERY)
        {
            self.shown_at = Some(Instant::now());
            let is_stopping = self.reader.get_ref().stream.was_stopped();
            let state = if is_stopping { ". Stopping..." } else { "" };
            Log::default().write(&format!("\r{}{state}\x1b[K", self.size()));
        }
    }

    fn size(&self) -> String {
        format!(
            "{} events, {:.1} MB",
            self.events,
            self.file.length as f64 / 1e6
        )
    }

    /// `spare` is `None` if names are not wanted.
    fn finish(&mut self, spare: Option<Option<SpareRundown>>) -> Result<()> {
        let log = Log::default();
        let has_names = (self.reader.types().iter()).any(|ty| ty.provider == RUNDOWN_PROVIDER);
        if !self.reader.is_complete() {
            log.warning("the process did not end the session, so its last events may be missing");
        }
        if let Some(spare) = spare.filter(|_| !self.reader.is_complete() || !has_names) {
            match spare {
                Some(spare) if self.reader.header().version < 6 => {
                    let mut more =
                        Appender::new(self.file.length, self.last_time, self.last_thread);
                    spare.append_to(&mut more)?;
                    (self.file).append(&more.finish(), self.reader.header().end_mark())?;
                }
                _ => log.warning("the process did not list its methods, so frames may lack names"),
            }
        }
        self.file.finish()?;
        if let lost @ 1.. = self.reader.lost() {
            log.warning(format_args!(
                "the runtime dropped {lost} events when its buffer was full: raise --buffersize"
            ));
        }
        Ok(())
    }
}

/// The last rundown that was taken while the recording went on: one early, and one at a crash.
struct Spare {
    latest: Arc<Mutex<Option<SpareRundown>>>,
    timer: Background,
}

impl Spare {
    fn start(runtime: &Runtime, subject: Option<&Subject>) -> Result<Self> {
        let latest = Arc::new(Mutex::new(None));
        let (runtime, slot) = (runtime.clone(), latest.clone());
        let take = move || {
            // Without it the trace is as good as any other tool's, so a failure is not reported.
            if let Ok(mut slot) = slot.lock()
                && let Ok(rundown) = SpareRundown::take(&runtime)
            {
                *slot = Some(rundown);
            }
        };
        if let Some(subject) = subject {
            subject.before_crash(take.clone());
        }
        let timer = Background::start(|leash| _ = leash.holds_for(SPARE_AFTER).then(take))?;
        Ok(Self { latest, timer })
    }

    fn finish(self) -> Option<SpareRundown> {
        drop(self.timer);
        self.latest.lock().ok()?.take()
    }
}

fn default_path(runtime: &Runtime) -> PathBuf {
    let is_plain = |it: &char| it.is_alphanumeric() || "._-".contains(*it);
    let process = Process::of(runtime);
    let name: String = process.name.chars().filter(is_plain).take(64).collect();
    let name = name.trim_start_matches(['.', '-']);
    format!("{name}_{}.nettrace", date_and_time()).into()
}
