//! Values in a file, with the columns and keys that dotnet-counters writes.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use sonde_dotnet::counters::{Measure, Reading};
use sonde_dotnet::ipc::Runtime;
use sonde_report::script::Calendar;
use sonde_report::table::csv_cell;

use super::View;
use crate::dotnet::growing::GrowingFile;
use crate::dotnet::ps::Process;
use crate::log::Log;
use crate::report;

const MOST_UNWRITTEN: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    Csv,
    Json,
}

pub struct Export {
    file: GrowingFile,
    format: ExportFormat,
    unwritten: String,
    values: u64,
}

impl Export {
    pub fn create(path: &Path, format: ExportFormat, runtime: &Runtime) -> Result<Self> {
        let (ending, unwritten) = match format {
            ExportFormat::Csv => (
                "csv",
                "Timestamp,Provider,Counter Name,Counter Type,Mean/Increment\n".into(),
            ),
            ExportFormat::Json => {
                let name = json!(Process::of(runtime).title());
                let now = timestamp(Duration::from_nanos(report::now()));
                (
                    "json",
                    format!(r#"{{"TargetProcess":{name},"StartTime":"{now}","Events":["#),
                )
            }
        };
        let is_special = path == Path::new("-") || path.metadata().is_ok_and(|it| !it.is_file());
        let path = match is_special || path.extension().is_some_and(|it| it == ending) {
            true => path.into(),
            false => path.with_added_extension(ending),
        };
        let file = GrowingFile::create(&path)?;
        let (pid, path) = (runtime.id(), path.display());
        Log::default().write(&format!(
            "Recording process {pid} to {path}. Ctrl-C stops.\n"
        ));
        Ok(Self {
            file,
            format,
            unwritten,
            values: 0,
        })
    }
}

impl View for Export {
    fn add(&mut self, time: Duration, reading: Reading) -> io::Result<()> {
        let (time, label, value) = (timestamp(time), reading.label(), reading.value);
        let kind = match reading.measure {
            Measure::Value => "Metric",
            Measure::Rate(_) => "Rate",
        };
        self.unwritten += &match self.format {
            ExportFormat::Csv => {
                let name = match &*reading.tags {
                    "" => csv_cell(&label),
                    tags => csv_cell(&format!("{label}[{}]", tags.replace(',', ";"))),
                };
                format!(
                    "{time},{},{name},{kind},{value}\n",
                    csv_cell(&reading.provider)
                )
            }
            ExportFormat::Json => {
                let object = json!({
                    "timestamp": time, "provider": reading.provider, "name": label,
                    "tags": reading.tags, "counterType": kind, "meterTags": reading.meter_tags,
                    "instrumentTags": reading.instrument_tags, "value": value,
                });
                format!("{}\n{object}", if self.values == 0 { "" } else { "," })
            }
        };
        self.values += 1;
        match self.unwritten.len() {
            ..MOST_UNWRITTEN => Ok(()),
            _ => self.flush(),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match (std::mem::take(&mut self.unwritten).as_bytes(), self.format) {
            ([], _) => Ok(()),
            (bytes, ExportFormat::Csv) => self.file.append(bytes, b""),
            (bytes, ExportFormat::Json) => self.file.append(bytes, b"\n]}\n"),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        self.file.finish()?;
        let (path, values) = (self.file.path.display(), self.values);
        Log::default().write(&format!("Wrote {path} ({values} values)\n"));
        Ok(())
    }
}

pub fn timestamp(time: Duration) -> String {
    let mut text = Vec::new();
    Calendar::default().write_utc(&mut text, b"%Y-%m-%dT%H:%M:%S.%lZ", time);
    String::from_utf8_lossy(&text).into()
}
