//! Has a runtime write a dump, and makes it ours alone.

use std::fs::{File, Permissions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use sonde_dotnet::Error;
use sonde_dotnet::ipc::{Command, Payload, Runtime};
use sonde_dumps::Observer;
use sonde_procfs::Stat;
use sonde_report::script::for_terminal;

use super::progress::Progress;
use super::stage::{DUMP, REPORT, Stage, is_shared};
use crate::log::{Log, reason};
use crate::run::Signals;

const WRITE_DUMP: Command = Command { set: 1, id: 3 };
const PRIVATE: u32 = 0o600;

/// The numbers are the protocol's.
#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Kind {
    /// All memory, the program's files too
    Full = 4,
    /// All memory that files cannot supply. Every command works
    Heap = 2,
    /// Threads, stacks and exceptions
    Mini = 1,
    /// As Mini, without paths and messages
    Triage = 3,
}

#[derive(clap::Args)]
pub struct Request {
    #[arg(
        long = "type",
        value_name = "TYPE",
        ignore_case = true,
        default_value = "Full"
    )]
    kind: Kind,
    /// Have the runtime log its work, on the process's own standard output
    #[arg(long)]
    diag: bool,
    /// Also write FILE.crashreport.json, with the threads' stacks
    #[arg(long)]
    crashreport: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the runtime needs ptrace to write a dump, and is refused it: by a seccomp filter, or because a \
     debugger holds the process. `sonde dotnet diagnose` without -o, `gcdump` and `stack` need none"
)]
pub struct NoPtrace;

impl Request {
    pub fn of(kind: Kind) -> Self {
        Self {
            kind,
            diag: false,
            crashreport: false,
        }
    }

    /// Returns the dump, open for reading.
    pub fn save(&self, runtime: &Runtime, output: &Path) -> Result<File> {
        let cannot = |error| anyhow!("cannot write {}: {}", output.display(), reason(error));
        ensure!(!output.is_dir(), "{} is a directory", output.display());
        if is_standard_output(output) {
            ensure!(!io::stdout().is_terminal(), "a dump is not for a terminal");
            ensure!(
                !self.crashreport,
                "--crashreport needs a file's name after -o"
            );
        }
        let absolute = std::path::absolute(output).map_err(cannot)?;
        let folder = absolute.parent().filter(|_| is_replaceable(output));
        // A bad path is refused before the process is paused.
        folder
            .map(tempfile::tempfile_in)
            .transpose()
            .map_err(cannot)?;
        let stage = self.write(runtime, folder)?;
        let dump = deliver(&stage, DUMP, output).map_err(cannot)?;
        if self.crashreport {
            let path = output.with_added_extension("crashreport.json");
            deliver(&stage, REPORT, &path).context("cannot write the crash report")?;
        }
        let size = dump.metadata()?.len();
        Log::default().write(&format!("Wrote {} ({size} bytes)\n", output.display()));
        Ok(dump)
    }

    /// A dump that is gone once it is closed.
    pub fn unnamed(&self, runtime: &Runtime) -> Result<File> {
        (self.write(runtime, None)?.open(DUMP)).context("cannot read the runtime's dump")
    }

    /// The same, for a caller that goes on catching signals.
    pub fn unattended(
        &self,
        runtime: &Runtime,
        folder: Option<&Path>,
        signals: Signals,
    ) -> Result<File> {
        let stage = self.stage(runtime, folder, signals)?;
        stage.open(DUMP).context("cannot read the runtime's dump")
    }

    fn write(&self, runtime: &Runtime, preferred: Option<&Path>) -> Result<Stage> {
        let signals = Signals::catch(std::iter::empty())?;
        let stage = self.stage(runtime, preferred, signals);
        Signals::release();
        stage
    }

    /// A single-file program writes only Full dumps. One has all that a Heap dump would, but more
    /// secrets than the smaller kinds.
    fn stage(
        &self,
        runtime: &Runtime,
        preferred: Option<&Path>,
        signals: Signals,
    ) -> Result<Stage> {
        match self.stage_as_asked(runtime, preferred, signals) {
            Err(error) if error.to_string().contains("Only full dumps") => {
                ensure!(
                    matches!(self.kind, Kind::Heap),
                    "a single-file program writes only dumps of `--type Full`"
                );
                let full = Self {
                    kind: Kind::Full,
                    ..*self
                };
                full.stage_as_asked(runtime, preferred, signals)
            }
            Err(error)
                if error.to_string().contains("ptrace(ATTACH")
                    && error.to_string().contains("not permitted") =>
            {
                Err(NoPtrace.into())
            }
            outcome => outcome,
        }
    }

    /// Tries `preferred`, which saves a copy, and then the process's temporary folder.
    fn stage_as_asked(
        &self,
        runtime: &Runtime,
        preferred: Option<&Path>,
        signals: Signals,
    ) -> Result<Stage> {
        let pid = runtime.pid();
        let variables = runtime.environment()?.into_iter();
        let named = variables
            .filter(|it| it.0 == "TMPDIR")
            .map(|it| PathBuf::from(it.1))
            .find(|it| it.is_absolute());
        let temporary = named.unwrap_or("/tmp".into());
        let direct = preferred
            .filter(|it| is_shared(pid, it))
            .and_then(|it| Stage::new(pid, it).ok());
        let mut outcome = direct
            .map(|stage| self.ask(runtime, stage, signals))
            .transpose();
        let is_unreachable = |error: &Error| matches!(error, Error::Refused { message, .. } if message.contains("output file"));
        if outcome
            .as_ref()
            .map_or_else(is_unreachable, Option::is_none)
        {
            let stage = Stage::chosen_by_process(pid, &temporary).map_err(|error| {
                let (folder, why) = (for_terminal(temporary.as_os_str().as_encoded_bytes()), reason(error));
                anyhow!("cannot use the process's {folder}: {why}; name a file that it can write, with -o")
            })?;
            outcome = self.ask(runtime, stage, signals).map(Some);
        }
        ensure!(
            !signals.stop_is_requested(),
            "interrupted; the dump was removed"
        );
        match outcome {
            Ok(stage) => stage.context("the runtime wrote no dump"),
            Err(error) => bail!("{}", for_terminal(error.to_string().as_bytes())),
        }
    }

    /// Nothing can stop the runtime once it has begun, so Ctrl-C waits, to remove what it wrote.
    fn ask(&self, runtime: &Runtime, stage: Stage, signals: Signals) -> Result<Stage, Error> {
        // The runtime expands `%p` and the like.
        let path = stage.path.join(DUMP).to_string_lossy().replace('%', "%%");
        let flags = u32::from(self.diag) | u32::from(self.crashreport) << 2;
        let payload = Payload::default()
            .string(&path)
            .u32(self.kind as u32)
            .u32(flags);
        let progress = Progress::new();
        let (finished, waiting) = mpsc::channel();
        let reply = std::thread::scope(|scope| {
            scope.spawn(move || finished.send(runtime.request(WRITE_DUMP, &payload, None)));
            loop {
                let reply = waiting.recv_timeout(Duration::from_millis(100));
                undo_stop(runtime.pid());
                if let Ok(reply) = reply {
                    return reply;
                }
                let note = if signals.stop_is_requested() {
                    ", to be removed"
                } else {
                    ""
                };
                progress.show(|| format!("Writing the dump: {} MiB{note}", stage.size() >> 20));
            }
        });
        progress.clear();
        match reply?
            .payload
            .first_chunk()
            .map(|it| u32::from_le_bytes(*it))
        {
            Some(code @ 1..) => Err(Error::refused(code)),
            _ => Ok(stage),
        }
    }
}

/// The runtime's dump writer attaches with SIGSTOP, and now and then leaves one behind. The process
/// would then stay stopped, and never answer.
fn undo_stop(pid: u32) {
    if let Some(process) = Pid::from_raw(pid as i32)
        && Stat::read(pid).is_some_and(|stat| stat.state == 'T')
    {
        let _ = kill_process(process, Signal::CONT);
    }
}

/// Not a pipe, a device or a link, which are written through.
pub fn is_replaceable(path: &Path) -> bool {
    !is_standard_output(path) && !path.symlink_metadata().is_ok_and(|it| !it.is_file())
}

/// A container's user often may not open the pipe that it was given.
fn is_standard_output(path: &Path) -> bool {
    path == "-" || path == "/dev/stdout"
}

/// A new file takes the place of an old one, which others may have open.
fn deliver(stage: &Stage, name: &str, to: &Path) -> io::Result<File> {
    let mut file = stage.open(name)?;
    let private = Permissions::from_mode(PRIVATE);
    if !is_replaceable(to) {
        let mut out = match is_standard_output(to) {
            true => io::stdout().as_fd().try_clone_to_owned()?.into(),
            false => File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(PRIVATE)
                .open(to)?,
        };
        if out.metadata()?.is_file() {
            out.set_permissions(private)?;
        }
        io::copy(&mut file, &mut out)?;
        return Ok(file);
    }
    let is_ours = file.metadata()?.uid() == rustix::process::geteuid().as_raw();
    if is_ours && file.set_permissions(private).is_ok() && stage.move_out(name, to).is_ok() {
        return Ok(file);
    }
    let mut copy = tempfile::NamedTempFile::new_in(std::path::absolute(to)?.with_file_name(""))?;
    io::copy(&mut file, copy.as_file_mut())?;
    Ok(copy.persist(to)?)
}
