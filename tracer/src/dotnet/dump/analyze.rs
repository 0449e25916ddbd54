//! Opens a dump, and feeds it commands.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use sonde_dumps::{Dump, Format, Next, Search, Session};
use sonde_report::script::for_terminal;
use sonde_stacks::file::open_regular;

use super::progress::Progress;
use crate::log::{Log, reason};
use crate::run;

/// The hidden tool that holds the DAC.
pub const HOST: &str = "dac-host";

#[derive(clap::Args)]
pub struct Reading {
    /// Give each answer as one line of JSON
    #[arg(long)]
    json: bool,
    /// Use this libmscordaccore.so, without checking that it matches
    #[arg(long, value_name = "FILE")]
    dac: Option<PathBuf>,
    /// Also look here for the runtime, assemblies and PDBs: a plain folder or a symbol cache
    #[arg(long, value_name = "DIR")]
    files: Vec<PathBuf>,
}

pub fn host(_: &[OsString]) -> Result<u8> {
    Ok(u8::from(sonde_dumps::serve_dac().is_err()))
}

pub fn open(path: &Path, search: Search) -> Result<Dump> {
    let name = path.display();
    let file = open_regular(path).map_err(|it| anyhow!("cannot open {name}: {}", reason(it)))?;
    Dump::new(file, search).with_context(|| name.to_string())
}

pub struct Runner {
    pub session: Session,
    pub progress: Rc<Progress>,
    format: Format,
    /// 1 once a command has failed.
    status: u8,
}

impl Reading {
    pub fn search(&self, dump: &Path) -> Search {
        let mut search = Search::around(dump);
        let given: Vec<_> = self.files.iter().flat_map(std::path::absolute).collect();
        search.folders.splice(..0, given.clone());
        search.caches.extend(given);
        search.dac = self.dac.clone();
        search
    }

    fn runner(&self, dump: Dump) -> Result<Runner> {
        crate::static_build::check_dac_can_load()?;
        let host = || {
            let mut command = Command::new("/proc/self/exe");
            command.arg0("sonde").args(["dotnet", HOST]);
            command
        };
        let progress = Rc::new(Progress::new());
        Ok(Runner {
            session: Session::new(dump, host, progress.clone())?,
            progress,
            format: if self.json {
                Format::Json
            } else {
                Format::Text
            },
            status: 0,
        })
    }

    pub fn diagnose(&self, dump: Dump) -> Result<u8> {
        let mut runner = self.runner(dump)?;
        runner.run("diagnose").map(|_| runner.status)
    }

    pub fn analyze(&self, path: &Path, commands: &[String]) -> Result<u8> {
        let mut runner = self.runner(open(path, self.search(path))?)?;
        for command in commands {
            if runner.run(command)? == Next::Exit {
                return Ok(runner.status);
            }
        }
        // A script that gives -c must not wait for input that it never meant to give.
        if io::stdin().is_terminal() && io::stdout().is_terminal() {
            return super::prompt::run(runner);
        }
        for line in commands
            .is_empty()
            .then(|| io::stdin().lock().split(b'\n'))
            .into_iter()
            .flatten()
        {
            if runner.run(&String::from_utf8_lossy(&line?))? == Next::Exit {
                break;
            }
        }
        Ok(runner.status)
    }
}

impl Runner {
    /// A command that fails is reported, and the session goes on.
    pub fn run(&mut self, line: &str) -> Result<Next> {
        self.progress.restart();
        let error = match self
            .session
            .run(line, self.format, &mut io::stdout().lock())
        {
            Ok(next) => return Ok(next),
            Err(error) => error,
        };
        if let Some(sonde_dumps::WriteError(error)) = error.downcast_ref() {
            self.status = run::status_after(error)?;
            return Ok(Next::Exit);
        }
        self.status = 1;
        Log::default().error(for_terminal(format!("{error:#}").as_bytes()));
        Ok(Next::Continue)
    }
}
