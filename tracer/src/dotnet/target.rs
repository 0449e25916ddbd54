//! The flags that choose a .NET process.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use sonde_dotnet::ipc::{Port, Runtime};

use super::ps::Process;
use crate::log::Log;

#[derive(Debug, clap::Args)]
#[group(id = "target", multiple = false)]
pub struct Target {
    /// The process, as `sonde dotnet ps` lists it
    #[arg(short = 'p', long, value_name = "PID")]
    pub process_id: Option<u32>,
    /// The process with this name or entry assembly
    #[arg(short, long)]
    pub name: Option<String>,
    /// Wait at this socket for a runtime to connect; with ",connect", connect to a runtime's socket
    #[arg(long, visible_alias = "dport", value_name = "PATH[,connect]")]
    pub diagnostic_port: Option<String>,
}

impl Target {
    /// One that connected to our port may still wait for [`Runtime::resume`].
    pub fn runtime(&self) -> Result<Runtime> {
        match (self.process_id, &self.name, &self.diagnostic_port) {
            (Some(pid), ..) => Ok(Runtime::find(pid)?),
            (_, Some(name), _) => named(name),
            (.., Some(port)) => match port.rsplit_once(',') {
                Some((path, mode)) if mode.eq_ignore_ascii_case("connect") => {
                    Ok(Runtime::at(path)?)
                }
                Some((path, mode)) if mode.eq_ignore_ascii_case("listen") => wait_at(path.as_ref()),
                Some((_, mode)) => bail!("a port's mode is connect or listen, not '{mode}'"),
                None => wait_at(port.as_ref()),
            },
            _ => bail!("name a process, with -p PID, -n NAME or --diagnostic-port PATH"),
        }
    }
}

fn named(name: &str) -> Result<Runtime> {
    let mut found = Process::all();
    found.retain(|process| process.is_named(name));
    if found.len() > 1 {
        let pids: Vec<_> = found.iter().map(|it| it.runtime.id().to_string()).collect();
        let pids = pids.join(", ");
        bail!("several .NET processes are named '{name}': choose one of {pids} with -p");
    }
    match found.pop() {
        Some(process) => Ok(process.runtime),
        None => bail!("no .NET process is named '{name}'. `sonde dotnet ps` lists them."),
    }
}

fn wait_at(path: &Path) -> Result<Runtime> {
    let port = Port::listen(path)?;
    let (variable, path) = (Port::VARIABLE, port.path().display());
    Log::default().write(&format!(
        "Waiting for a runtime. Start it with {variable}={path}\n"
    ));
    loop {
        if let Some(runtime) = port.accept(Duration::MAX)? {
            return Ok(runtime);
        }
    }
}
