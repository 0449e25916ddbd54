//! `sonde dotnet trace report`.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::Result;
use sonde_dotnet::nettrace::{Event, Ordered, Reader};
use sonde_report::profile::{Kind, printable};

use super::profile::{read_samples, to_profile};
use super::{read_file, warn_of_gaps};
use crate::run;

const NAME_WIDTH: usize = 90;

/// Sum up a trace, or print its events
#[derive(clap::Args)]
pub struct Arguments {
    file: PathBuf,
    #[command(subcommand)]
    report: Report,
}

#[derive(clap::Subcommand)]
enum Report {
    /// The methods that were on threads' stacks the longest, running or waiting
    #[command(name = "topN", alias = "topn")]
    Top(Top),
    /// How many events there are of each type
    Events,
    /// Every event with its fields, in the order of time
    Print,
}

#[derive(clap::Args)]
struct Top {
    /// How many methods to list
    #[arg(short, long, default_value = "5")]
    number: usize,
    /// Count what a method calls as its own too
    #[arg(long)]
    inclusive: bool,
    /// Show long names in full
    #[arg(short, long)]
    verbose: bool,
    /// Weigh the stacks of this event; `managed` is the samples that were in managed code
    #[arg(short, long)]
    event: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    read_file(&arguments.file, |mut reader| match &arguments.report {
        Report::Top(top) => run::print(&top.table(&mut reader)?),
        Report::Events => run::print(&count(&mut reader)?),
        Report::Print => print(reader),
    })
}

impl Top {
    fn table(&self, reader: &mut Reader<impl Read>) -> Result<String> {
        let samples = read_samples(reader, self.event.as_deref(), false)?;
        let profile = to_profile(&samples, reader, false);
        let mut functions = profile.functions();
        functions.retain(|function| function.frame.kind != Kind::Label);
        if self.inclusive {
            functions.sort_by_key(|function| std::cmp::Reverse(function.total));
        }
        functions.truncate(self.number);

        let names = functions.iter().map(|function| match &function.frame.name {
            name if self.verbose || name.chars().count() <= NAME_WIDTH => name.to_string(),
            name => name.chars().take(NAME_WIDTH - 3).chain(['.'; 3]).collect(),
        });
        let names: Vec<_> = (1..)
            .zip(names)
            .map(|(n, it)| format!("{n}. {it}"))
            .collect();
        let order = if self.inclusive {
            "Inclusive"
        } else {
            "Exclusive"
        };
        let title = format!("Top {} Functions ({order})", names.len());
        let widths = names.iter().chain([&title]).map(|it| it.chars().count());
        let width = widths.max().unwrap_or(0).min(4 * NAME_WIDTH);
        let mut text = format!("{title:width$}  Inclusive  Exclusive\n");
        let percent = |weight: u64| 100.0 * weight as f64 / profile.total() as f64;
        for (name, function) in names.iter().zip(&functions) {
            let [total, own] = [function.total, function.own].map(percent);
            writeln!(text, "{name:width$} {total:9.2}% {own:9.2}%")?;
        }
        Ok(text)
    }
}

fn count(reader: &mut Reader<impl Read>) -> Result<String> {
    let mut counts: Vec<u64> = Vec::new();
    while let Some(event) = reader.next_event()? {
        if counts.len() <= event.ty.index {
            counts.resize(event.ty.index + 1, 0);
        }
        counts[event.ty.index] += 1;
    }
    warn_of_gaps(reader);
    let mut named: BTreeMap<String, u64> = BTreeMap::new();
    for (ty, count) in reader.types().iter().zip(counts).filter(|it| it.1 > 0) {
        *named.entry(ty.full_name()).or_default() += count;
    }
    let row = |(name, count): (&String, &u64)| format!("{count:>10} {}\n", printable(name));
    Ok(named.iter().map(row).collect())
}

fn print(reader: Reader<impl Read>) -> Result<u8> {
    let mut out = BufWriter::with_capacity(1 << 16, run::open(None)?);
    let mut ordered = Ordered::new(reader);
    let mut line = String::new();
    let mut written = Ok(());
    while written.is_ok() && ordered.advance()? {
        line.clear();
        describe(
            &ordered.current(),
            ordered.reader().header().start_time,
            &mut line,
        )?;
        written = writeln!(out, "{}", printable(&line));
    }
    warn_of_gaps(ordered.reader());
    let written = written.and_then(|()| out.flush());
    written.map_or_else(|error| run::status_after(&error), |()| Ok(0))
}

/// The milliseconds since the start, the thread, the name and the fields.
fn describe(event: &Event<'_>, start: u64, line: &mut String) -> std::fmt::Result {
    let millis = event.time.wrapping_sub(start) as i64 as f64 / 1e6;
    write!(
        line,
        "{millis:12.4} {:>7} {}",
        event.thread,
        event.ty.full_name()
    )?;
    for (field, value) in event.values() {
        match value.as_text() {
            Some(text) => write!(line, " {}=\"{text}\"", field.name)?,
            None => write!(line, " {}={value}", field.name)?,
        }
    }
    if event.ty.fields.is_empty() && !event.payload.is_empty() {
        line.push(' ');
        (event.payload.iter()).try_for_each(|byte| write!(line, "{byte:02x}"))?;
    }
    Ok(())
}
