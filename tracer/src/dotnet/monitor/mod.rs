//! `sonde dotnet monitor`: a sidecar with dotnet-monitor's routes, settings and rules.
//!
//! The server's thread never waits for a runtime. Each process, rule and operation has a thread of
//! its own, which reads what the runtime sends as soon as it comes.

mod addresses;
mod api;
mod artifact;
mod egress;
mod filter;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod operations;
mod rules;
mod section;
mod sessions;
mod sources;
mod startup;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use rustix::event::{PollFd, PollFlags, poll};
use sonde_dotnet::counters::{Selection, Settings};
use sonde_server::Access;

use self::egress::Egress;
use self::filter::Filter;
use self::operations::Operations;
use self::rules::{Rules, Surroundings};
use self::section::Section;
use self::sessions::Sessions;
use super::counters::{self, Board, Naming};
use super::roster::{Member, Roster, Source};
use crate::log::Log;
use crate::run::{Signals, notify};
use crate::tools::explain_usage;

const API_PORT: u16 = 52323;
const METRICS_PORT: u16 = 52325;
const SOCKET: &str = "dotnet-monitor.sock";
/// For operations to end in good order. Kubernetes kills a container after 30 s.
const TIME_TO_END: Duration = Duration::from_secs(25);

/// Serve the dumps, traces, logs and counters of .NET processes over HTTP, and collect them by rule.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet monitor")]
enum Verb {
    /// Run until stopped. Settings also come from dotnet-monitor's files and DOTNETMONITOR_ variables
    #[command(after_help = EXAMPLES)]
    Collect(Box<Arguments>),
    #[command(hide = true)]
    Resume { port: PathBuf },
}

#[derive(clap::Args)]
struct Arguments {
    /// Where every route is. Any other address than loopback needs a token [default: http://127.0.0.1:52323]
    #[arg(short, long, value_name = "URL", num_args = 1..)]
    urls: Vec<String>,
    /// Where only /metrics is [default: http://127.0.0.1:52325]
    #[arg(long = "metricUrls", alias = "metric-urls", value_name = "URL", num_args = 1..)]
    metric_urls: Vec<String>,
    /// Whether to keep counters for /metrics [default: true]
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    metrics: Option<String>,
    /// Listen at this socket for runtimes, rather than look for them
    #[arg(long, value_name = "PATH")]
    diagnostic_port: Option<String>,
    /// Settings in JSON, which override the usual files and the variables
    #[arg(long, value_name = "FILE")]
    configuration_file_path: Option<PathBuf>,
    /// Send no artifact to a client: each must go to a folder of Egress:FileSystem
    #[arg(long)]
    no_http_egress: bool,
    /// Make a token for this run, and print it
    #[arg(long, conflicts_with = "token_file")]
    temp_apikey: bool,
    #[arg(long, hide = true)]
    no_auth: bool,
    #[command(flatten)]
    access: Access,
}

const EXAMPLES: &str = "\
Examples:
    sonde dotnet monitor collect --temp-apikey
    sonde dotnet monitor collect --diagnostic-port /diag/port --token-file /etc/sonde/token";

/// What the routes, the rules and the operations share.
pub struct Monitor {
    roster: OnceLock<Arc<Roster>>,
    /// Where runtimes connect, in listen mode.
    port: Option<PathBuf>,
    /// One that the processes have at the same path.
    shared_folder: Option<PathBuf>,
    default_process: Vec<Filter>,
    selection: Selection,
    counters: Settings,
    board: Option<Board>,
    egresses: Vec<Arc<Egress>>,
    has_http_egress: bool,
    rules: Rules,
    operations: Operations,
    sessions: Sessions,
    signals: Signals,
}

pub fn syntax() -> clap::Command {
    Verb::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    match Verb::try_parse_from(words) {
        Ok(Verb::Collect(arguments)) => collect(*arguments),
        Ok(Verb::Resume { port }) => startup::stand_by(&port),
        Err(error) => explain_usage(&error),
    }
}

impl Arguments {
    fn settings(&self) -> Result<Section> {
        let mut root = sources::read(self.configuration_file_path.as_deref())?;
        let list = |urls: &[String]| (!urls.is_empty()).then(|| urls.join(";"));
        let flags = [
            ("Urls", list(&self.urls)),
            ("Metrics:Endpoints", list(&self.metric_urls)),
            ("Metrics:Enabled", self.metrics.clone()),
            ("DiagnosticPort:EndpointName", self.diagnostic_port.clone()),
            (
                "DiagnosticPort:ConnectionMode",
                self.diagnostic_port.as_ref().map(|_| "Listen".into()),
            ),
        ];
        for (path, value) in flags {
            value.into_iter().for_each(|value| root.set(path, value));
        }
        Ok(root)
    }
}

fn collect(mut arguments: Arguments) -> Result<u8> {
    let log = Log::default();
    ensure!(
        !arguments.no_auth,
        "--no-auth would give a process's memory to anyone who can connect: use --temp-apikey, --token-file or SONDE_TOKEN"
    );
    let root = arguments.settings()?;
    let monitor = Arc::new(Monitor::read(&root, !arguments.no_http_egress)?);
    if arguments.temp_apikey {
        let token = format!("{:032x}", u128::from_le_bytes(sonde_server::random()?));
        log.write(&format!("Authorization: Bearer {token}\n"));
        arguments.access.token = Some(token);
    }
    let servers = addresses::bind(&root, "Urls", API_PORT, &arguments.access)?;
    let metric_servers = match monitor.board {
        Some(_) => addresses::bind(&root, "Metrics:Endpoints", METRICS_PORT, &arguments.access)?,
        None => Vec::new(),
    };
    for path in root.unread() {
        log.warning(format_args!("the setting {path} is not used"));
    }
    if !servers.iter().all(|server| server.has_token()) {
        log.write("Dumps, traces and logs need a token: give --temp-apikey, --token-file or SONDE_TOKEN.\n");
    }

    if let Some(folder) = &monitor.shared_folder {
        super::dump::sweep(folder);
    }
    let source = match &monitor.port {
        Some(path) => Source::Port(startup::listen(path)?),
        None => Source::Everywhere,
    };
    let host = Arc::clone(&monitor);
    let roster = Roster::start(source, move |member| host.welcome(&member))?;
    monitor.roster.get_or_init(|| roster);
    for (servers, routes, what) in [
        (metric_servers, api::only_metrics(), "Metrics at"),
        (servers, api::all(), "Serving"),
    ] {
        for server in servers {
            let url = server.url()?;
            server.start(routes.clone().with_state(Arc::clone(&monitor)))?;
            log.write(&format!("{what} {url}\n"));
        }
    }
    notify::send(notify::READY, log);
    monitor.run_until_stopped();
    Ok(0)
}

impl Monitor {
    fn read(root: &Section, has_http_egress: bool) -> Result<Self> {
        let shared = root.text("Storage:DefaultSharedPath").map(Path::new);
        let port = Self::port(root, shared)?;
        let folder = root
            .text("Storage:DumpTempFolder")
            .map(Path::new)
            .or(shared);
        let folder = folder.or(port.as_deref().and_then(Path::parent));
        let most =
            |name, usual| anyhow::Ok(root.number(name, 1, i32::MAX as u32)?.unwrap_or(usual));
        let counters = Settings {
            interval_seconds: root
                .parsed("GlobalCounter:IntervalSeconds", counters::interval)?
                .unwrap_or(5.0),
            most_series: most("GlobalCounter:MaxTimeSeries", 10_000)?,
            most_histograms: most("GlobalCounter:MaxHistograms", 500)?,
        };
        let none = root.empty_child("Metrics");
        let metrics = root.at("Metrics").unwrap_or(&none);
        let selection = artifact::counters::selection(metrics)?;
        let naming = match metrics.flag("OriginalNames")? {
            Some(true) => Naming::DotnetMonitor,
            _ => Naming::Prometheus,
        };
        let egresses = Egress::read_all(root)?;
        Ok(Self {
            roster: OnceLock::new(),
            shared_folder: folder.map(std::path::absolute).transpose()?,
            port,
            default_process: root
                .list("DefaultProcess:Filters")
                .into_iter()
                .map(Filter::read)
                .collect::<Result<_>>()?,
            board: (metrics.flag("Enabled")?.unwrap_or(true))
                .then(|| Board::new(selection.clone(), counters, naming)),
            selection,
            counters,
            rules: Rules::read(&Surroundings {
                root,
                egresses: &egresses,
                counters,
            })?,
            egresses,
            has_http_egress,
            operations: Operations::default(),
            sessions: Sessions::default(),
            signals: Signals::catch(std::iter::empty())?,
        })
    }

    fn port(root: &Section, shared: Option<&Path>) -> Result<Option<PathBuf>> {
        let short = root.text("DiagnosticPort");
        let listens = root.choice(
            "DiagnosticPort:ConnectionMode",
            &[("Connect", false), ("Listen", true)],
        )?;
        if !listens.unwrap_or(short.is_some()) {
            return Ok(None);
        }
        let named = root
            .text("DiagnosticPort:EndpointName")
            .or(short)
            .map(PathBuf::from);
        let path = named.or(shared.map(|folder| folder.join(SOCKET)));
        let path = path.context(
            "listen mode needs DiagnosticPort:EndpointName or Storage:DefaultSharedPath",
        )?;
        Ok(Some(std::path::absolute(path)?))
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.roster.wait().members()
    }

    fn welcome(self: &Arc<Self>, member: &Arc<Member>) {
        if let Some(port) = &self.port {
            startup::release(self, member, port);
        }
        let Some(process) = member.once_started() else {
            return;
        };
        self.rules.start(self, member, &process, None);
        if let Some(board) = self
            .board
            .as_ref()
            .filter(|_| filter::admit(&self.default_process, &process))
        {
            board.follow(member, &process);
        }
    }

    fn run_until_stopped(&self) {
        while !self.signals.stop_is_requested() {
            let _ = poll(
                &mut [PollFd::from_borrowed_fd(
                    self.signals.waker(),
                    PollFlags::IN,
                )],
                None,
            );
            self.signals.take().count();
        }
        notify::send(notify::STOPPING, Log::default());
        while !self.operations.are_over() && self.signals.time_since_stop() < Some(TIME_TO_END) {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.port
            .iter()
            .for_each(|path| _ = std::fs::remove_file(path));
    }
}
