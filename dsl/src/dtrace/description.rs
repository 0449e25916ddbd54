//! Probe descriptions, and the four-part names that they match.

use std::fmt;

use crate::builtins::glob;
use crate::diagnostic::Diagnostic;
use crate::source::Span;

/// The part of a name with which a shortened description ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum LastPart {
    Provider,
    Module,
    Function,
    #[default]
    Name,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct ProbeName {
    pub provider: String,
    pub module: String,
    pub function: String,
    pub name: String,
}

#[derive(Debug, Clone)]
pub struct Description {
    /// Each part is a glob, or blank for any.
    pub parts: ProbeName,
    pub span: Span,
}

impl ProbeName {
    pub fn new(provider: &str, module: &str, function: &str, name: &str) -> Self {
        Self {
            provider: provider.into(),
            module: module.into(),
            function: function.into(),
            name: name.into(),
        }
    }

    /// The number in the ID column. Linux has no register of probes, so it comes from the name.
    pub fn id(&self) -> u32 {
        self.id_in(self.function.as_bytes())
    }

    /// The ID of the probe that differs from this one only in its function.
    pub fn id_in(&self, function: &[u8]) -> u32 {
        match (&*self.provider, &*self.name) {
            ("dtrace", "BEGIN") => 1,
            ("dtrace", "END") => 2,
            _ => {
                let provider = self.provider.trim_end_matches(|c: char| c.is_ascii_digit());
                let parts = [provider, &self.module, &self.name].map(str::as_bytes);
                let bytes = parts.into_iter().chain([function]).flatten();
                let fnv = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
                4 + bytes.fold(0x811c_9dc5, fnv) % 99_996
            }
        }
    }
}

impl fmt::Display for ProbeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            provider,
            module,
            function,
            name,
        } = self;
        write!(f, "{provider}:{module}:{function}:{name}")
    }
}

impl Description {
    pub fn parse(text: &str, last: LastPart, span: Span) -> Result<Self, Diagnostic> {
        let written: Vec<_> = text.split(':').collect();
        let Some(blanks) = (last as usize + 1).checked_sub(written.len()) else {
            let message = format!("invalid probe description \"{text}\": it has too many parts");
            return Err(Diagnostic::error(span, message));
        };
        let part = |index: usize| {
            let found = index.checked_sub(blanks).and_then(|at| written.get(at));
            found.copied().unwrap_or_default()
        };
        let parts = ProbeName::new(part(0), part(1), part(2), part(3));
        Ok(Self { parts, span })
    }
}

pub fn is_pattern(part: &str) -> bool {
    part.is_empty() || part.contains(['*', '?', '['])
}

/// Whether one part of a description covers `text`.
pub fn covers(part: &str, text: &str) -> bool {
    part.is_empty() || part == text || is_pattern(part) && glob::matches(part, text)
}

/// A pattern with no wildcard but `*` that covers all that `part` does.
pub fn widened(part: &str) -> String {
    match part.split_once('[') {
        _ if part.is_empty() => "*".into(),
        Some((start, _)) => start.replace('?', "*") + "*",
        None => part.replace('?', "*"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_are_the_shell_s() {
        for part in [
            "",
            "*",
            "pread64",
            "*read*",
            "?read[0-9]4",
            "[!a-c]read*",
            "p*d*4",
        ] {
            assert!(covers(part, "pread64"), "{part}");
            assert!(covers(&widened(part), "pread64"), "{part}");
        }
        for part in ["read*", "pread6", "pread64?", "[a-c]read64", "*5", "["] {
            assert!(!covers(part, "pread64"), "{part}");
        }
    }

    #[test]
    fn a_short_description_ends_at_its_flag_s_part() {
        let parsed = |text, last| {
            Description::parse(text, last, Span::default()).map(|it| it.parts.to_string())
        };
        assert_eq!(
            parsed("read:entry", LastPart::Name).unwrap(),
            "::read:entry"
        );
        assert_eq!(parsed("read", LastPart::Function).unwrap(), "::read:");
        assert_eq!(parsed("io", LastPart::Provider).unwrap(), "io:::");
        assert!(parsed("a:b:c", LastPart::Module).is_err());
    }
}
