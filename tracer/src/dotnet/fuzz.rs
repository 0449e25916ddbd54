//! The fuzzing target for response files, and the lists and durations in the tools' arguments.

use clap::Parser;
use sonde_dotnet::counters::Selection;
use sonde_fuzz::{keep, seeds};

use super::trace::providers::Choice;
use super::{duration, response_files};

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    choice: Choice,
}

pub fn lines() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "--providers \"My-Source:0xF:4:Key=a;Other=b,System.Runtime\"\r\n# why\n--profile gc-verbose",
        "--clrevents gc+jit --clreventlevel verbose",
        "00:01:02:03",
        "EventCounters\\System.Runtime[cpu-usage,time-in-gc],My.Meter",
    ])
}

pub fn line(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    keep(text.parse::<Selection>());
    let words = response_files::split(&text).unwrap_or_default();
    let arguments = Arguments::try_parse_from(["collect".into()].into_iter().chain(words));
    arguments.is_ok_and(|it| it.choice.providers(true).is_ok()) | duration::parse(&text).is_ok()
}
