//! What a script prints: records and map rows, by their types, in bpftrace's text and JSON forms.

mod checks;
mod dtrace;
mod dynamic;
mod escape;
mod gfp;
mod map;
mod number;
mod output;
mod pcap;
mod printer;
mod printf;
mod shell;
mod stack;
mod time;
mod value;

pub use checks::{BenchResult, TestResult};
pub use dtrace::Consumer;
pub use escape::for_terminal;
pub use escape::{json_string, terminal_text};
pub(crate) use map::{Histogram, logarithmic_range, magnitude, statistic};
pub use map::{Screen, Selection, Views};
pub use output::Output;
pub use pcap::PcapWriter;
pub use printer::{OutputFormat, Printer, Problem};
pub use shell::ShellCommand;
pub use time::Calendar;
pub use value::{Notation, Values};

#[cfg(test)]
mod tests;
