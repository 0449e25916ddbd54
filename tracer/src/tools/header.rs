//! The comment at the top of a tool's script. `docs/writing-tools.md` describes it.

use anyhow::{Context, Result, bail, ensure};

const KEYS: &[&str] = &[
    "argument",
    "banner",
    "column",
    "detail",
    "empty",
    "eventpipe",
    "example",
    "exclusive",
    "fallback",
    "flag",
    "footer",
    "frames",
    "histogram",
    "label",
    "match",
    "probe",
    "row",
    "scope",
    "shared",
    "stacks",
    "summary",
    "syscalls",
    "tail",
    "title",
    "unit",
    "use",
    "waker",
];

/// A line `// key: value`, or `// key if flag: value`.
#[derive(Debug, Clone, Copy)]
struct Entry {
    key: &'static str,
    condition: Option<&'static str>,
    value: &'static str,
}

#[derive(Debug)]
pub struct Header {
    /// The lines before the first entry. The first is the summary.
    pub description: String,
    entries: Vec<Entry>,
}

impl Header {
    pub fn parse(script: &'static str) -> Result<Self> {
        let (mut description, mut entries) = (String::new(), Vec::new());
        for line in script.lines().map_while(|line| line.strip_prefix("//")) {
            let line = line.strip_prefix(' ').unwrap_or(line);
            match Entry::parse(line) {
                Some(entry) => entries.push(entry),
                None if entries.is_empty() => description += &format!("{line}\n"),
                None => ensure!(line.is_empty(), "unknown header line '{line}'"),
            }
        }
        description.truncate(description.trim_end().len());
        Ok(Self {
            description,
            entries,
        })
    }

    pub fn summary(&self) -> &str {
        self.description.lines().next().unwrap_or_default()
    }

    /// The values of a key, leaving out those that depend on a flag that is not set.
    pub fn values(
        &self,
        key: &'static str,
        is_set: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = &'static str> {
        let applies = move |entry: &&Entry| {
            let holds = |word: &str| {
                word.strip_prefix('!')
                    .map_or_else(|| is_set(word), |flag| !is_set(flag))
            };
            entry.key == key
                && entry
                    .condition
                    .is_none_or(|words| words.split(' ').all(holds))
        };
        self.entries.iter().filter(applies).map(|entry| entry.value)
    }

    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &'static str> {
        self.entries
            .iter()
            .filter(move |entry| entry.key == key)
            .map(|entry| entry.value)
    }
}

impl Entry {
    fn parse(line: &'static str) -> Option<Self> {
        let (head, value) = line.split_once(':')?;
        let (key, condition) = head.split_once(" if ").unzip();
        let key = key.unwrap_or(head);
        KEYS.contains(&key).then(|| Self {
            key,
            condition,
            value: value.strip_prefix(' ').unwrap_or(value),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueKind {
    /// A whole number, zero or more.
    Number,
    Positive,
    Seconds,
    /// How many times a switch was given.
    Count,
    /// Process or thread ids, with commas between.
    Ids,
    /// In hexadecimal.
    Address,
    /// Whole numbers, with commas between.
    Numbers,
    Text,
    /// Part of a probe's name, which replaces `{flag}` in the script.
    Name,
    /// The name of a whole disk.
    Disk,
    /// A command line, in place of `-- COMMAND`.
    Command,
    /// An error's name or number.
    Errno,
    /// One of these words, which have commas between.
    Choice(&'static str),
    /// One of BCC's patterns for events.
    Probe,
}

/// `-F --frequency HZ:positive=49  Samples a second`, or for an argument, `name VALUE:kind  Help`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Parameter {
    pub name: &'static str,
    pub short: Option<char>,
    /// Another long name.
    pub alias: Option<&'static str>,
    pub is_positional: bool,
    /// What the help calls the value, and its kind. `None` for a switch.
    pub value: Option<(&'static str, ValueKind)>,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

impl Parameter {
    pub fn parse(line: &'static str) -> Result<Self> {
        let (syntax, help) = line.split_once("  ").unwrap_or((line, ""));
        let mut parameter = Self {
            help,
            ..Self::default()
        };
        for word in syntax.split_whitespace() {
            if let Some(long) = word.strip_prefix("--") {
                let (name, alias) = long.split_once('|').unzip();
                (parameter.name, parameter.alias) = (name.unwrap_or(long), alias);
            } else if let Some(short) = word.strip_prefix('-') {
                parameter.short = Some(short.parse().context("a short flag is one letter")?);
            } else if let Some((value_name, rest)) = word.split_once(':') {
                let (kind, default) = rest.split_once('=').unzip();
                let kind = match kind.unwrap_or(rest) {
                    "number" => ValueKind::Number,
                    "positive" => ValueKind::Positive,
                    "seconds" => ValueKind::Seconds,
                    "count" => ValueKind::Count,
                    "errno" => ValueKind::Errno,
                    words if words.contains(',') => ValueKind::Choice(words),
                    "numbers" => ValueKind::Numbers,
                    "address" => ValueKind::Address,
                    "ids" => ValueKind::Ids,
                    "text" => ValueKind::Text,
                    "name" => ValueKind::Name,
                    "disk" => ValueKind::Disk,
                    "command" => ValueKind::Command,
                    "probe" => ValueKind::Probe,
                    kind => bail!("unknown kind of value '{kind}'"),
                };
                (parameter.value, parameter.default) = (Some((value_name, kind)), default);
            } else {
                (parameter.name, parameter.is_positional) = (word, true);
            }
        }
        ensure!(!parameter.name.is_empty(), "no name in '{line}'");
        Ok(parameter)
    }
}
