//! A system-wide tracer for Linux.

mod arguments;
mod completions;
mod containers;
mod directory;
mod doctor;
mod dotnet;
mod dotnet_names;
mod dtrace;
mod fmt;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod info;
mod limits;
mod list;
mod log;
mod lsp;
mod manual;
mod names;
mod privileges;
mod report;
mod run;
mod script;
mod serve;
mod static_build;
mod threads;
mod tools;
mod verbs;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::log::Log;
use crate::tools::Tool;

fn main() -> ExitCode {
    static_build::use_built_in_name_services();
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
    limits::require_descriptors()?;
    let name = words.first().and_then(|word| Path::new(word).file_name());
    let name = name.and_then(|name| name.to_str()).unwrap_or("sonde");
    if let Some(tool) = Tool::named(name) {
        return tool.main(words);
    }
    if let Some(tool) = dotnet::Tool::linked_as(name) {
        return tool.run(words);
    }
    #[cfg(feature = "fuzz")]
    if words.get(1).is_some_and(|verb| verb == "fuzz") {
        return Ok(fuzz::main(&words[2..]));
    }
    if name == "dtrace" {
        return dtrace::main(words);
    }
    // bpftrace has no verbs: there, any first word is a script's file.
    let verb = words.get(1).filter(|_| name != "bpftrace");
    let verb = verb.and_then(|verb| verb.to_str()).unwrap_or_default();
    if let Some(verb) = verbs::VERBS.iter().find(|known| known.name == verb) {
        return (verb.main)(&words[1..]);
    }
    match Tool::named(verb) {
        Some(tool) => tool.main(&words[1..]),
        None => tools::check_spelling(verb).and_then(|()| script::main(name, words)),
    }
}
