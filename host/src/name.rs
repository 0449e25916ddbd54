//! A probe's name, cut into its parts, and the errors that it can earn.

use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::host::ProbeError;

pub type Result<T> = std::result::Result<T, ProbeError>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// From `label=kprobe:...`: it replaces the name that the `probe` builtin gives.
    pub label: Option<String>,
    pub provider: String,
    /// What follows the provider, without quotes. An `@` is a part of its own.
    pub parts: Vec<String>,
}

impl Name {
    pub fn parse(text: &str) -> Self {
        let mut parts = Vec::new();
        let mut part = String::new();
        let mut quoted = false;
        let mut characters = text.trim().chars();
        while let Some(character) = characters.next() {
            match character {
                '"' => quoted = !quoted,
                '\\' if quoted => part.extend(characters.next()),
                ':' if !quoted => parts.push(std::mem::take(&mut part)),
                '@' if !quoted => parts.extend([std::mem::take(&mut part), "@".into()]),
                _ => part.push(character),
            }
        }
        parts.push(part);
        let first = parts.remove(0);
        let (label, provider) = match first.split_once('=') {
            Some((label, provider)) => (Some(label.trim().into()), provider.trim().into()),
            None => (None, first),
        };
        Self {
            label,
            provider,
            parts,
        }
    }

    pub fn parts(&self) -> Vec<&str> {
        self.parts.iter().map(String::as_str).collect()
    }

    /// The parts of `[module:]function`.
    pub fn module_and_function(&self) -> Result<(Option<&str>, &str)> {
        match self.parts()[..] {
            [function] | ["", function] => Ok((None, function)),
            [module, function] => Ok((Some(module), function)),
            _ => Err(self.wrong_count("1 or 2")),
        }
    }

    pub fn wrong_count(&self, expected: &str) -> ProbeError {
        let (provider, found) = (&self.provider, self.parts.len());
        invalid(format!(
            "{provider} probe type requires {expected} arguments, found {found}"
        ))
    }

    pub fn no_matches(&self, hint: Option<String>) -> ProbeError {
        let (provider, parts) = (&self.provider, self.parts.join(":"));
        missing(format!("No matches for {provider} {parts}"), hint)
    }
}

/// The name is wrong on any machine.
pub fn invalid(message: impl Into<String>) -> ProbeError {
    ProbeError {
        missing: false,
        message: message.into(),
        hint: None,
    }
}

pub fn invalid_with(message: impl Into<String>, hint: impl Into<Option<String>>) -> ProbeError {
    ProbeError {
        hint: hint.into(),
        ..invalid(message)
    }
}

/// The name might work on another machine.
pub fn missing(message: impl Into<String>, hint: impl Into<Option<String>>) -> ProbeError {
    ProbeError {
        missing: true,
        ..invalid_with(message.into() + ".", hint)
    }
}

/// A suggestion from among very many names. A slip leaves one end of a name as it was.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let (bytes, half) = (word.as_bytes(), word.len().saturating_sub(1) / 2);
    let (start, end) = (&bytes[..half], &bytes[bytes.len() - half..]);
    let is_near =
        |name: &&str| name.as_bytes().starts_with(start) || name.as_bytes().ends_with(end);
    did_you_mean(word, known.filter(is_near))
}

/// Cuts `function+offset` in two. A `+` before anything but a digit is part of a C++ operator.
pub fn split_offset(text: &str) -> Result<(&str, Option<u64>)> {
    match text.rsplit_once('+') {
        Some((function, _)) if function.trim_end_matches('+').ends_with("operator") => {
            Ok((text, None))
        }
        Some((function, offset)) => match number(offset) {
            Some(offset) => Ok((function, Some(offset))),
            None => Err(invalid(format!("Invalid offset: {offset}"))),
        },
        None => Ok((text, None)),
    }
}

/// An integer as the language spells one: `0x10`, `1_000`, `1e6`, `10ms`.
pub fn number(text: &str) -> Option<u64> {
    sonde_dsl::parse_integer(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_protect_separators() {
        let name = Name::parse(r#"mine=u:"/a:b":cpp:"A::\"f""#);
        assert_eq!(name.label.as_deref(), Some("mine"));
        assert_eq!(name.provider, "u");
        assert_eq!(name.parts, ["/a:b", "cpp", "A::\"f"]);
        assert_eq!(Name::parse("u:a@b.c:3").parts, ["a", "@", "b.c", "3"]);
    }

    #[test]
    fn an_operator_is_not_an_offset() {
        assert_eq!(split_offset("f+0x10"), Ok(("f", Some(16))));
        assert_eq!(split_offset("A::operator++"), Ok(("A::operator++", None)));
        assert!(split_offset("f+").is_err());
    }
}
