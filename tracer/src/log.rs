//! Messages to the user, on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use sonde_dsl::diagnostic::{Diagnostic, Severity};
use sonde_dsl::source::Sources;
use sonde_report::script::for_terminal;

#[derive(Debug, Clone, Copy, Default)]
pub struct Log {
    /// `-q`: no status messages.
    pub quiet: bool,
    /// `-v`.
    pub verbose: bool,
    pub no_warnings: bool,
}

impl Log {
    /// Nothing can be done about a standard error that takes nothing, so that is not reported.
    pub fn write(self, text: &str) {
        let _ = io::stderr().write_all(text.as_bytes());
    }

    pub fn shows(self, severity: Severity) -> bool {
        severity == Severity::Error || !self.no_warnings
    }

    pub fn detail(self, message: impl Display) {
        if self.verbose {
            self.write(&format!("{message}\n"));
        }
    }

    pub fn warning(self, message: impl Display) {
        self.escaped(Severity::Warning, &format!("WARNING: {message}\n"));
    }

    pub fn error(self, message: impl Display) {
        self.escaped(Severity::Error, &format!("ERROR: {message}\n"));
    }

    pub fn diagnostic(self, diagnostic: &Diagnostic, sources: &Sources) {
        self.escaped(diagnostic.severity, &diagnostic.render(sources));
    }

    /// A message may name a traced program's files and functions.
    fn escaped(self, severity: Severity, text: &str) {
        self.rendered(severity, &for_terminal(text.as_bytes()));
    }

    /// Shows a message whose first line names its severity.
    pub fn rendered(self, severity: Severity, text: &str) {
        if !self.shows(severity) {
            return;
        }
        match text.split_once('\n').filter(|_| wants_colour()) {
            Some((headline, rest)) => {
                let colour = if severity == Severity::Error { 31 } else { 33 };
                self.write(&format!("\x1b[{colour}m{headline}\x1b[0m\n{rest}"));
            }
            None => self.write(text),
        }
    }
}

fn wants_colour() -> bool {
    match std::env::var("BPFTRACE_COLOR").as_deref() {
        Ok("always") => true,
        Ok("never") => false,
        _ => io::stdout().is_terminal() && io::stderr().is_terminal(),
    }
}

/// An I/O error in the C library's words, without Rust's "(os error 2)".
pub fn reason(error: impl Into<io::Error>) -> String {
    let text = error.into().to_string();
    let end = text.find(" (os error").unwrap_or(text.len());
    text[..end].to_owned()
}
