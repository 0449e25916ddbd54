//! What can go wrong around a run. Each fault gets the right result or a clear error, with nothing
//! left attached and the target unharmed.

mod files;
mod limits;
mod names;
mod signals;
mod targets;

use std::fs;

use crate::harness::*;

/// A process that echoes lines, and has shown that it runs.
fn echo() -> Process {
    let mut target = program("cat").spawn();
    answers(&mut target, "ready");
    target
}

#[track_caller]
fn answers(echo: &mut Process, line: &str) {
    echo.send_line(line);
    echo.wait_for(line);
}

/// `words` have spaces between.
fn tool(words: &str) -> Cmd {
    sonde(words.split(' '))
}
