//! The prompt, with history and completion.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use sonde_dumps::Next;

use super::analyze::Runner;
use crate::log::Log;
use crate::run::Signals;

struct Completer<'a>(&'a RefCell<Runner>);

impl rustyline::completion::Completer for Completer<'_> {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.0.borrow().session.completions(&line[..cursor]))
    }
}

impl rustyline::hint::Hinter for Completer<'_> {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completer<'_> {}
impl rustyline::validate::Validator for Completer<'_> {}
impl rustyline::Helper for Completer<'_> {}

fn history_file() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").filter(|it| !it.is_empty());
    let state =
        (named.map(PathBuf::from)).or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    std::fs::create_dir_all(state.join("sonde")).ok()?;
    Some(state.join("sonde/dump-history"))
}

pub fn run(runner: Runner) -> Result<u8> {
    let progress = runner.progress.clone();
    let runner = RefCell::new(runner);
    let settings = Config::builder()
        .completion_type(CompletionType::List)
        .auto_add_history(true);
    let mut editor =
        Editor::<_, FileHistory>::with_config(settings.max_history_size(1000)?.build())?;
    // After the editor, which installs a handler of its own.
    progress.interrupts.set(Some(Signals::note(libc::SIGINT)?));
    editor.set_helper(Some(Completer(&runner)));
    // Where nothing can be written, the history lasts for the session.
    let history = history_file();
    let _ = history.as_ref().map(|file| editor.load_history(file));
    Log::default().write("Type `diagnose` for a first look, `help` for the commands, or `exit`.\n");
    loop {
        let line = match editor.readline("> ") {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(0),
            Err(error) => return Err(error.into()),
        };
        let _ = history.as_ref().map(|file| editor.append_history(file));
        let _came_too_late = progress.is_interrupted();
        if runner.borrow_mut().run(&line)? == Next::Exit {
            return Ok(0);
        }
    }
}
