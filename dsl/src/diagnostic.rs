//! Errors and warnings about a script, in bpftrace's layout.

use std::fmt::{self, Write};

use crate::source::{Sources, Span};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Warning => "WARNING",
            Self::Error => "ERROR",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// The offending text, then each macro call that led to it. Empty when no text is at fault.
    pub spans: Vec<Span>,
    pub hint: Option<String>,
}

impl Diagnostic {
    pub fn new(severity: Severity, spans: Vec<Span>, message: impl Into<String>) -> Self {
        Self {
            severity,
            message: message.into(),
            spans,
            hint: None,
        }
    }

    pub fn error(span: Span, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, vec![span], message)
    }

    pub fn warning(span: Span, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, vec![span], message)
    }

    pub fn with_hint(mut self, hint: impl Into<Option<String>>) -> Self {
        self.hint = hint.into();
        self
    }

    /// The text to show, ending in a newline.
    pub fn render(&self, sources: &Sources) -> String {
        let severity = self.severity;
        let message = self.message.trim_end_matches('\n');
        let mut text = String::new();
        if self.spans.is_empty() {
            let _ = writeln!(text, "{severity}: {message}");
        }
        for (depth, &span) in self.spans.iter().enumerate() {
            let at = sources.locate(span);
            let message = if depth == 0 { message } else { "expanded from" };
            let _ = write!(text, "{at}: {severity}: {message}\n{}", at.excerpt());
        }
        if let Some(hint) = &self.hint {
            let _ = writeln!(text, "HINT: {hint}");
        }
        text
    }
}

/// "Did you mean ...?", when one of `known` is a slip of the fingers away from `word`.
pub fn did_you_mean<S: AsRef<str>>(
    word: &str,
    known: impl IntoIterator<Item = S>,
) -> Option<String> {
    let most_edits = (word.len() / 3).clamp(1, 3);
    let (_, nearest) = known
        .into_iter()
        .filter(|name| name.as_ref().len().abs_diff(word.len()) <= most_edits)
        .map(|name| (strsim::osa_distance(word, name.as_ref()), name))
        .filter(|(edits, _)| (1..=most_edits).contains(edits))
        // People drop letters more often than they add them.
        .min_by_key(|(edits, name)| {
            let name = name.as_ref();
            (*edits, std::cmp::Reverse(name.len()), name.to_owned())
        })?;
    Some(format!("Did you mean '{}'?", nearest.as_ref()))
}
