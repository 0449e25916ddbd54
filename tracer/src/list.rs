//! `-l`: the probes that a pattern or a script stands for.

use anyhow::Result;
use sonde_dsl::host::Host;
use sonde_dsl::source::{Source, Sources};
use sonde_host::Machine;

use crate::log::Log;
use crate::run::{self, Settings, Target};

pub fn matching(query: &str, settings: &Settings) -> Result<u8> {
    if query.contains('.') && !query.contains([':', '*']) {
        settings.log.warning(format_args!(
            "It appears that '{query}' is a filename but the file does not exist. \
             Treating '{query}' as a search pattern."
        ));
    }
    let query = match settings.host.replay {
        Some(_) if query.is_empty() => "dotnet",
        _ => query,
    };
    let machine = settings.machine(&Target::open(settings)?);
    print(&[query.into()], &machine, settings.log)
}

pub fn used_by(script: Source, settings: &Settings) -> Result<u8> {
    let machine = settings.machine(&Target::open(settings)?);
    let mut sources = Sources::default();
    match sonde_dsl::probe_patterns(script, &settings.compiler, &mut sources, &machine) {
        Ok(patterns) => print(&patterns, &machine, settings.log),
        Err(diagnostic) => {
            settings.log.diagnostic(&diagnostic, &sources);
            Ok(1)
        }
    }
}

fn print(queries: &[String], machine: &Machine, log: Log) -> Result<u8> {
    let mut text = String::new();
    for query in queries {
        let lines = machine.list(query, log.verbose);
        machine
            .take_warnings()
            .iter()
            .for_each(|warning| log.warning(warning));
        match lines {
            Ok(lines) => text.extend(lines.into_iter().map(|line| line + "\n")),
            Err(error) => {
                let hint = error.hint.map(|hint| format!("\nHINT: {hint}"));
                log.error(error.message + &hint.unwrap_or_default());
                return Ok(1);
            }
        }
    }
    run::print(&sonde_report::script::for_terminal(text.as_bytes()))
}
