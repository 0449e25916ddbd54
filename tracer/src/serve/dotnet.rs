//! The operand `dotnet counters`: the counters of .NET processes, as they come and go.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use sonde_dotnet::counters::Selection;

use crate::arguments::split_command;
use crate::dotnet::counters::{self, Board, Naming};
use crate::dotnet::roster::{Roster, Source};

/// Serve the EventCounters and meters of every .NET process that this user can reach.
#[derive(Parser)]
#[command(bin_name = "sonde serve 'dotnet counters'")]
pub struct Counters {
    /// Only this process
    #[arg(short = 'p', long, value_name = "PID")]
    process_id: Option<u32>,
    /// Only the processes with this name or entry assembly; it can be repeated
    #[arg(short, long)]
    name: Vec<String>,
    /// EventSources and meters. EventCounters\NAME leaves out the meter of that name
    #[arg(long, value_name = "NAME[COUNTER,...],...", default_value = counters::USUAL)]
    counters: Selection,
    /// The seconds between values
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = counters::interval)]
    refresh_interval: f64,
    #[command(flatten)]
    limits: counters::Limits,
    /// Name the metrics as dotnet-monitor does
    #[arg(long)]
    original_names: bool,
}

impl Counters {
    /// Gives `None` for an operand that is something else.
    pub fn of(operand: &str) -> Option<Result<Self, clap::Error>> {
        match &split_command(operand)[..] {
            [group, rest @ ..] if group == "dotnet" && *rest.first()? == "counters" => {
                Some(Self::try_parse_from::<_, &OsString>(rest))
            }
            _ => None,
        }
    }

    pub fn start(self) -> Result<Arc<Board>> {
        let naming = match self.original_names {
            true => Naming::DotnetMonitor,
            false => Naming::Prometheus,
        };
        let settings = self.limits.every(self.refresh_interval);
        let board = Arc::new(Board::new(self.counters, settings, naming));
        let (shown, names) = (Arc::clone(&board), self.name);
        let source = self.process_id.map_or(Source::Everywhere, Source::Process);
        Roster::start(source, move |member| {
            if let Some(process) = member.once_started()
                && (names.is_empty() || names.iter().any(|name| process.is_named(name)))
            {
                shown.follow(&member, &process);
            }
        })?;
        Ok(board)
    }
}
