//! A system-wide tracer for Linux.

mod arguments;
mod directory;
mod info;
mod limits;
mod list;
mod log;
mod privileges;
mod run;
mod script;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::log::Log;

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    let status = limits::with_deep_stack(|| {
        dispatch(&words).unwrap_or_else(|error| {
            Log::default().error(format_args!("{error:#}"));
            1
        })
    });
    ExitCode::from(status)
}

/// Does what the command line asks, and returns the exit status.
fn dispatch(words: &[OsString]) -> anyhow::Result<u8> {
    let name = words.first().and_then(|word| Path::new(word).file_name());
    let name = name.and_then(|name| name.to_str()).unwrap_or("sonde");
    script::main(name, words)
}
