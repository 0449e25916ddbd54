//! `sonde serve`: scripts and tools that run until stopped, as metrics and profiles over HTTP.
//!
//! Each runs in the ordinary loop on a thread of its own, as a job. This thread starts the jobs and
//! replaces them on SIGHUP, and the server's asks them for their maps when a client does.

mod dotnet;
mod exporter;
mod job;
mod own_metrics;
mod profiles;
mod routes;
mod usage;

use std::ffi::OsString;
use std::sync::mpsc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{CommandFactory, Parser};
use sonde_server::{Access, Pusher, Server};
use tokio::signal::unix::{SignalKind, signal};

pub use self::exporter::{Exporter, ToolMaps};
use self::job::{Job, Work};
use self::profiles::{Profiles, Push};
use crate::dotnet::counters::Board;
use crate::log::Log;
use crate::run::{Signals, notify};
use crate::threads::lock;
use crate::tools::explain_usage;

/// How soon the end of the jobs is noticed.
const PAUSE: Duration = Duration::from_millis(500);

/// Run scripts and tools until stopped. Serve their maps to Prometheus, and their stacks as profiles.
///
/// SIGHUP reloads the scripts that have changed.
#[derive(Parser)]
#[command(bin_name = "sonde serve", after_help = EXAMPLES)]
struct Arguments {
    /// A script's file, a tool, or 'dotnet counters'. Quote each with its parameters or flags.
    #[arg(value_name = "SCRIPT|TOOL", required_unless_present = "programs")]
    operands: Vec<String>,
    /// Serve this script too
    #[arg(short = 'e', value_name = "PROGRAM")]
    programs: Vec<String>,
    /// HOST:PORT, or a port on loopback. Any other address than loopback needs a token.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9435")]
    listen: String,
    #[command(flatten)]
    access: Access,
    /// The most series of one map, or a tenth as many histograms; further keys share one series
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    max_series: usize,
    /// Send profiles to the Pyroscope at this URL
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// The application that they are stored as [default: sonde{host=HOSTNAME}]
    #[arg(long, value_name = "NAME{LABEL=VALUE}", requires = "push")]
    push_name: Option<String>,
    /// Let scripts use the functions that change the system
    #[arg(long = "unsafe")]
    allow_unsafe: bool,
}

const EXAMPLES: &str = "\
Examples:
    sonde serve biolatency runqlat 'syscount -L' 'profile -F 19'
    sonde serve -e 't:syscalls:sys_enter_read { @reads[comm] = count(); }'
    sonde serve runqlat 'dotnet counters -n Shop'
    sonde serve --listen 0.0.0.0:9435 --token-file /etc/sonde/token /etc/sonde/*.bt";

/// What the jobs and the routes share.
pub struct Agent {
    jobs: Mutex<Vec<Arc<Job>>>,
    profiles: Profiles,
    dotnet: Option<Arc<Board>>,
    most_series: usize,
    allow_unsafe: bool,
    /// How many reloads of a script have worked, and how many have not.
    reloads: Mutex<[u64; 2]>,
}

pub fn syntax() -> clap::Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let arguments = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => return explain_usage(&error),
    };
    let programs = arguments
        .programs
        .iter()
        .zip(1..)
        .map(|(text, number)| Work::program(text, number));
    let (mut works, mut counters) = (Vec::new(), None);
    for operand in &arguments.operands {
        match dotnet::Counters::of(operand) {
            None => works.push(Work::parse(operand)?),
            Some(Ok(_)) if counters.is_some() => bail!("dotnet counters is given twice"),
            Some(Ok(flags)) => counters = Some(flags),
            Some(Err(error)) => return explain_usage(&error),
        }
    }
    works.extend(programs);
    let server = Server::bind(&arguments.listen, &arguments.access)?;
    let agent = Arc::new(Agent {
        jobs: Mutex::default(),
        profiles: Profiles::new(push(&arguments)?),
        dotnet: counters.map(dotnet::Counters::start).transpose()?,
        most_series: arguments.max_series,
        allow_unsafe: arguments.allow_unsafe,
        reloads: Mutex::default(),
    });

    // First, or SIGHUP would be taken for a request to stop.
    let hangups = hangups(&server)?;
    let signals = Signals::catch([].into_iter())?;
    let served = (|| {
        for work in works {
            let job = agent.start(work, None)?;
            lock(&agent.jobs).push(job);
        }
        let url = server.url()?;
        server.start(routes::routes(Arc::clone(&agent)))?;
        Log::default().write(&format!("Serving {url}\n"));
        notify::send(notify::READY, Log::default());
        while !signals.stop_is_requested() && agent.has_work() {
            if hangups.recv_timeout(PAUSE).is_ok() {
                agent.reload();
            }
        }
        notify::send(notify::STOPPING, Log::default());
        Ok(())
    })();
    let jobs = agent.jobs();
    jobs.iter().for_each(|job| job.ask_to_stop());
    let status = jobs.iter().map(|job| job.wait()).fold(0, u8::max);
    served.map(|()| status)
}

fn push(arguments: &Arguments) -> Result<Option<Push>> {
    let Some(url) = &arguments.push else {
        return Ok(None);
    };
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let complain =
        |cause: &str| Log::default().warning(format_args!("cannot push profiles: {cause}"));
    Ok(Some(Push {
        pusher: Pusher::start(url, complain)?,
        name: arguments
            .push_name
            .clone()
            .unwrap_or(format!("sonde{{host={host}}}")),
    }))
}

fn hangups(server: &Server) -> Result<mpsc::Receiver<()>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let _inside = server.runtime().enter();
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            let _ = sender.try_send(());
        }
    });
    Ok(receiver)
}

impl Agent {
    fn jobs(&self) -> Vec<Arc<Job>> {
        lock(&self.jobs).clone()
    }

    fn has_work(&self) -> bool {
        self.dotnet.is_some() || self.jobs().iter().any(|job| job.is_running())
    }

    /// Returns once its probes are attached. Its names may be those of the job that it `replaces`.
    fn start(self: &Arc<Self>, work: Work, replaces: Option<&Arc<Job>>) -> Result<Arc<Job>> {
        let mut others = self.jobs();
        others.retain(|other| replaces.is_none_or(|old| !Arc::ptr_eq(old, other)));
        let name = work.name();
        ensure!(
            others.iter().all(|other| other.work.name() != name),
            "{name} is given twice"
        );
        Job::start(work, Arc::clone(self), move |names| {
            for other in &others {
                if let Some(taken) = names.iter().find(|name| other.names.contains(name)) {
                    bail!(
                        "{} has {taken} too: rename one of the maps",
                        other.work.name()
                    );
                }
            }
            Ok(())
        })
    }

    fn reload(self: &Arc<Self>) {
        for (index, old) in self.jobs().into_iter().enumerate() {
            let outcome = match old.work.read_again() {
                Ok(None) if old.is_running() => continue,
                Ok(work) => self.start(work.unwrap_or_else(|| old.work.clone()), Some(&old)),
                Err(error) => Err(error),
            };
            lock(&self.reloads)[usize::from(outcome.is_err())] += 1;
            match outcome {
                Ok(new) => {
                    lock(&self.jobs)[index] = new;
                    old.ask_to_stop();
                    old.wait();
                    Log::default().write(&format!("Reloaded {}\n", old.work.name()));
                }
                Err(error) => Log::default().error(format_args!("{error:#}. The old one goes on.")),
            }
        }
    }
}
