//! What can be collected from a process, for a client or for a rule.

pub mod counters;
pub mod logs;
pub mod stacks;
pub mod trace;

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sonde_dotnet::counters::Selection;
use sonde_dotnet::ipc::SessionConfig;
use sonde_server::Download;

use super::Monitor;
use super::operations::Operation;
use super::section::Section;
use crate::dotnet::roster::Member;
use crate::dotnet::stream::Stream;
use crate::dotnet::{dump, gcdump};

pub const USUAL_DURATION: Duration = Duration::from_secs(30);
const BINARY: &str = "application/octet-stream";
const JSON_SEQUENCE: &str = "application/json-seq";
/// Starts each record of a JSON sequence.
const RECORD_SEPARATOR: char = '\x1e';

#[derive(Clone)]
pub enum Artifact {
    Dump(dump::Kind),
    GcDump,
    Stacks(stacks::Format),
    Trace(trace::Trace),
    Logs(logs::Logs),
    LiveMetrics(Selection),
}

/// Where an artifact goes.
pub trait Outlet: Write + Send {
    fn whole(&mut self, file: File) -> io::Result<()> {
        io::copy(&mut BufReader::with_capacity(1 << 18, file), self).map(drop)
    }
}

impl Outlet for super::egress::Writer {}

impl Outlet for Download {
    fn whole(&mut self, file: File) -> io::Result<()> {
        self.send_file(file)
    }
}

/// One run of an artifact's collector.
pub struct Job<'a> {
    pub monitor: &'a Monitor,
    pub operation: &'a Arc<Operation>,
    pub member: &'a Arc<Member>,
    /// `None` is until it is stopped.
    pub duration: Option<Duration>,
}

impl Job<'_> {
    fn start(&self, config: &SessionConfig, duration: Option<Duration>) -> Result<Stream> {
        let (operation, signals) = (Arc::clone(self.operation), self.monitor.signals);
        let must_stop = move || operation.must_stop() || signals.stop_is_requested();
        let stream = self
            .monitor
            .sessions
            .start(self.member, config, duration, must_stop)?;
        self.operation.has_started();
        Ok(stream)
    }
}

impl Artifact {
    pub fn dump(section: &Section) -> Result<Self> {
        use dump::Kind::{Full, Heap, Mini, Triage};
        let kinds = [
            ("Full", Full),
            ("Mini", Mini),
            ("WithHeap", Heap),
            ("Triage", Triage),
        ];
        Ok(Self::Dump(section.choice("type", &kinds)?.unwrap_or(Heap)))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Dump(_) => "dump",
            Self::GcDump => "gcdump",
            Self::Stacks(_) => "stacks",
            Self::Trace(_) => "trace",
            Self::Logs(_) => "logs",
            Self::LiveMetrics(_) => "livemetrics",
        }
    }

    /// Its media type, and the ending of its file.
    pub fn format(&self) -> (&'static str, &'static str) {
        match self {
            Self::Dump(_) => (BINARY, "core"),
            Self::GcDump => (BINARY, "gcdump"),
            Self::Stacks(format) => format.names(),
            Self::Trace(_) => (BINARY, "nettrace"),
            Self::Logs(logs) => logs.format.names(),
            Self::LiveMetrics(_) => (JSON_SEQUENCE, "metrics.json"),
        }
    }

    /// Whether it records for a time, and so can be stopped early.
    pub fn is_stream(&self) -> bool {
        matches!(self, Self::Trace(_) | Self::Logs(_) | Self::LiveMetrics(_))
    }

    /// For one process. A process has just one filter for the logs that it sends.
    pub fn most_at_once(&self) -> usize {
        match self {
            Self::Dump(_) | Self::GcDump | Self::Logs(_) => 1,
            _ => 3,
        }
    }

    pub fn collect(&self, job: &Job<'_>, mut out: Box<dyn Outlet>) -> Result<()> {
        if !self.is_stream() {
            job.operation.has_started();
        }
        match self {
            Self::Dump(kind) => {
                let (request, folder) = (
                    dump::Request::of(*kind),
                    job.monitor.shared_folder.as_deref(),
                );
                out.whole(request.unattended(&job.member.runtime, folder, job.monitor.signals)?)?;
            }
            Self::GcDump => {
                let snapshot = gcdump::take(&job.member.runtime, gcdump::DEFAULT_TIMEOUT, false)?;
                out.write_all(&snapshot.to_file()?)?;
            }
            Self::Stacks(format) => {
                out.write_all(&stacks::collect(&job.member.runtime, *format)?)?
            }
            Self::Trace(trace) => trace.collect(job, out)?,
            Self::Logs(logs) => logs.collect(job, &mut out)?,
            Self::LiveMetrics(selection) => counters::collect(selection, job, &mut out)?,
        }
        Ok(())
    }
}
