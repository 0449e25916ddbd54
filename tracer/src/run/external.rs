//! What a script does to the world outside: `cat`, `system` and `skboutput`.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Result, anyhow};
use sonde_dsl::ir::{Action, Program};
use sonde_report::script::{PcapWriter, ShellCommand, for_terminal};

use super::OutputFile;
use super::child::{Tie, prepare_to_execute};
use crate::log::reason;

/// Up to `most` bytes of a file. The name may come from a traced program, so a FIFO or a terminal
/// gives only what it has ready.
pub fn read_file(name: &[u8], most: u32) -> Result<Vec<u8>, String> {
    let mut contents = Vec::new();
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.open(OsStr::from_bytes(name));
    match file.and_then(|file| file.take(most.into()).read_to_end(&mut contents)) {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(format!(
            "failed to open file '{}' ({})",
            for_terminal(name),
            reason(error)
        )),
        _ => Ok(contents),
    }
}

/// Runs a command to its end, and returns all that it printed to either stream.
pub fn run_command(command: &ShellCommand) -> io::Result<(Vec<u8>, ExitStatus)> {
    let (mut reader, writer) = io::pipe()?;
    let mut shell = Command::new("/bin/sh");
    shell
        .arg0("sh")
        .arg("-c")
        .arg(OsStr::from_bytes(&command.script))
        .arg("sh");
    shell.args(command.arguments.iter().map(|text| OsStr::from_bytes(text)));
    shell.stdout(writer.try_clone()?).stderr(writer);
    let prepare = || {
        prepare_to_execute(Tie::Tied);
        Ok(())
    };
    // SAFETY: `prepare_to_execute` makes only async-signal-safe calls.
    let mut process = unsafe { shell.pre_exec(prepare) }.spawn()?;
    // It holds our copies of the pipe's writing end.
    drop(shell);
    let mut output = Vec::new();
    let read = reader.read_to_end(&mut output);
    let status = process.wait()?;
    read.map(|_| (output, status))
}

/// The pcap files that a program writes, by name.
pub struct Captures<'a>(HashMap<&'a str, PcapWriter<BufWriter<OutputFile>>>);

fn capture_failed(name: &str, error: io::Error) -> anyhow::Error {
    anyhow!("Failed to write pcap file '{name}': {}", reason(error))
}

impl<'a> Captures<'a> {
    pub fn create(program: &'a Program) -> Result<Self> {
        let mut files = HashMap::new();
        for event in &program.events {
            if let Action::Packet(name) = &event.action
                && !files.contains_key(name.as_str())
            {
                let file = OutputFile::reserve(Path::new(name))
                    .and_then(|file| PcapWriter::new(BufWriter::new(file)));
                files.insert(
                    name.as_str(),
                    file.map_err(|error| capture_failed(name, error))?,
                );
            }
        }
        Ok(Self(files))
    }

    pub fn write(&mut self, name: &str, time: Duration, length: u32, bytes: &[u8]) -> Result<()> {
        let written = self
            .0
            .get_mut(name)
            .map(|file| file.packet(time, length, bytes));
        written
            .unwrap_or(Ok(()))
            .map_err(|error| capture_failed(name, error))
    }

    pub fn flush(&mut self) -> Result<()> {
        (self.0.iter_mut())
            .try_for_each(|(name, file)| file.flush().map_err(|error| capture_failed(name, error)))
    }
}
