//! What a process writes to `ILogger`, as text or JSON.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde_json::{Map, Value, json};
use sonde_dotnet::ipc::{Provider, SessionConfig};
use sonde_dotnet::nettrace::{Event, Ordered, Reader};
use sonde_report::profile::printable;

use super::{JSON_SEQUENCE, Job, RECORD_SEPARATOR};
use crate::dotnet::counters::timestamp;
use crate::dotnet::monitor::section::Section;
use crate::dotnet::trace::providers::ACTIVITIES;
use crate::log::Log;

pub const PROVIDER: &str = "Microsoft-Extensions-Logging";
const JSON_MESSAGES: u64 = 0x8;
/// By number, each with its tag in plain text.
const LEVELS: [(&str, &str); 7] = [
    ("Trace", "trce"),
    ("Debug", "dbug"),
    ("Information", "info"),
    ("Warning", "warn"),
    ("Error", "fail"),
    ("Critical", "crit"),
    ("None", "none"),
];
const MOST_SCOPE_BYTES: usize = 4 << 20;
const DEEPEST_SCOPE: usize = 32;
const INDENT: &str = "      ";

#[derive(Debug, Clone, Copy)]
pub enum Format {
    PlainText,
    Lines,
    Sequence,
}

impl Format {
    pub const ALL: [(&str, Self); 3] = [
        ("PlainText", Self::PlainText),
        ("NewlineDelimitedJson", Self::Lines),
        ("JsonSequence", Self::Sequence),
    ];

    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::PlainText => ("text/plain", "log.txt"),
            Self::Lines => ("application/x-ndjson", "log.ndjson"),
            Self::Sequence => (JSON_SEQUENCE, "log.json"),
        }
    }
}

#[derive(Clone)]
pub struct Logs {
    /// As the process takes them: `UseAppFilters;CATEGORY:LEVEL`.
    filters: String,
    pub format: Format,
}

pub fn providers(filters: &str) -> Vec<Provider> {
    let logs = Provider::new(PROVIDER, JSON_MESSAGES, 5)
        .with_arguments(format!("FilterSpecs=\"{filters}\""));
    vec![
        logs,
        Provider::new(ACTIVITIES.0, ACTIVITIES.1, ACTIVITIES.2),
    ]
}

fn level(section: &Section, path: &str) -> Result<Option<&'static str>> {
    section.choice(path, &LEVELS.map(|(name, _)| (name, name)))
}

impl Logs {
    /// Every category from `level` up, or with none, what the program itself has chosen.
    pub fn of_query(query: &Section, format: Format) -> Result<Self> {
        let filters = level(query, "level")?.map_or("UseAppFilters".into(), |it| format!("*:{it}"));
        Ok(Self { filters, format })
    }

    pub fn of_settings(section: &Section, level_key: &str, format: Format) -> Result<Self> {
        let usual = level(section, level_key)?.unwrap_or("Warning");
        let uses_theirs = section.flag("useAppFilters")?.unwrap_or(true);
        let mut filters = Vec::from_iter(uses_theirs.then(|| "UseAppFilters".to_owned()));
        for spec in section.list("filterSpecs") {
            ensure!(
                !spec.key.contains([';', ':', '"']),
                "{} is no category",
                spec.path
            );
            let level = level(section, &format!("filterSpecs:{}", spec.key))?;
            filters.push(format!("{}:{}", spec.key, level.unwrap_or(usual)));
        }
        if filters.is_empty() {
            filters.push(format!("*:{usual}"));
        }
        Ok(Self {
            filters: filters.join(";"),
            format,
        })
    }

    pub fn collect(&self, job: &Job<'_>, out: &mut dyn Write) -> Result<()> {
        let config = SessionConfig {
            stacks: false,
            ..SessionConfig::new(providers(&self.filters))
        };
        // A scope may start on one thread, and have its messages on another.
        let mut events = Ordered::new(Reader::new(job.start(&config, job.duration)?));
        let mut scopes = Scopes::default();
        loop {
            match events.advance() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if error.would_block() => {
                    events.flush();
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            let event = events.current();
            match (&*event.ty.provider, &*event.ty.name) {
                (PROVIDER, "ActivityJsonStart") => scopes.open(&event),
                (PROVIDER, "ActivityJsonStop") => scopes.close(&event),
                (PROVIDER, "MessageJson") => {
                    let time = Duration::from_nanos(events.reader().header().unix_time(event.time));
                    let entry = Entry::of(&event, time, scopes.around(&event));
                    out.write_all(
                        match self.format {
                            Format::PlainText => entry.text(),
                            Format::Lines => format!("{}\n", entry.json()),
                            Format::Sequence => format!("{RECORD_SEPARATOR}{}\n", entry.json()),
                        }
                        .as_bytes(),
                    )?;
                }
                _ => {}
            }
        }
        if let lost @ 1.. = events.reader().lost() {
            Log::default().warning(format_args!(
                "process {} dropped {lost} events of its logs",
                job.member.runtime.id()
            ));
        }
        Ok(())
    }
}

type Object = Map<String, Value>;
type Activity = [u8; 16];

fn text(event: &Event<'_>, name: &str) -> String {
    event
        .value(name)
        .map(|it| it.to_string())
        .unwrap_or_default()
}

fn object(json: &str) -> Object {
    serde_json::from_str(json).unwrap_or_default()
}

/// Each open scope is an activity, which has the one around it as its related activity.
#[derive(Default)]
struct Scopes {
    open: HashMap<Activity, (Activity, String)>,
    bytes: usize,
}

impl Scopes {
    const OVERHEAD: usize = 64;

    fn open(&mut self, event: &Event<'_>) {
        self.close(event);
        if self.bytes > MOST_SCOPE_BYTES {
            // Most of them were never closed.
            *self = Self::default();
        }
        if event.activity != Activity::default() {
            let values = text(event, "ArgumentsJson");
            self.bytes += values.len() + Self::OVERHEAD;
            self.open
                .insert(event.activity, (event.related_activity, values));
        }
    }

    fn close(&mut self, event: &Event<'_>) {
        if let Some((_, values)) = self.open.remove(&event.activity) {
            self.bytes -= values.len() + Self::OVERHEAD;
        }
    }

    /// The outermost comes first.
    fn around(&self, event: &Event<'_>) -> Vec<Object> {
        let chain =
            std::iter::successors(self.open.get(&event.activity), |it| self.open.get(&it.0));
        let mut scopes = Vec::from_iter(chain.take(DEEPEST_SCOPE).map(|it| object(&it.1)));
        scopes.reverse();
        scopes
    }
}

struct Entry {
    time: String,
    level: (&'static str, &'static str),
    id: i64,
    name: String,
    category: String,
    message: String,
    exception: Option<String>,
    state: Object,
    scopes: Vec<Object>,
}

impl Entry {
    fn of(event: &Event<'_>, time: Duration, scopes: Vec<Object>) -> Self {
        let number = |name| event.value(name).and_then(|it| it.as_i64()).unwrap_or(0);
        let exception = object(&text(event, "ExceptionJson"));
        Self {
            time: timestamp(time).replace('T', " "),
            level: LEVELS[(number("Level") as usize).min(LEVELS.len() - 1)],
            id: number("EventId"),
            name: text(event, "EventName"),
            category: text(event, "LoggerName"),
            message: text(event, "FormattedMessage"),
            exception: exception
                .get("VerboseMessage")
                .and_then(Value::as_str)
                .map(String::from),
            state: object(&text(event, "ArgumentsJson")),
            scopes,
        }
    }

    fn json(mut self) -> Value {
        self.state
            .entry("Message")
            .or_insert(self.message.clone().into());
        let mut entry = json!({
            "Timestamp": self.time,
            "LogLevel": self.level.0,
            "EventId": self.id,
            "EventName": self.name,
            "Category": self.category,
            "Message": self.message,
            "State": self.state,
        });
        if let Some(exception) = self.exception {
            entry["Exception"] = exception.into();
        }
        if !self.scopes.is_empty() {
            entry["Scopes"] = self.scopes.into();
        }
        entry
    }

    /// Only an entry's first line has no indent, so a message cannot pass for another entry.
    fn text(&self) -> String {
        let name = if self.name.is_empty() {
            String::new()
        } else {
            format!("[{}]", self.name)
        };
        let head = format!(
            "{} {}: {}[{}]{name}",
            self.time, self.level.1, self.category, self.id
        );
        let scopes = self.scopes.iter().map(|scope| {
            let pairs = scope
                .iter()
                .map(|(key, value)| format!("{key}:{}", value.as_str().unwrap_or_default()));
            format!("=> {}", Vec::from_iter(pairs).join(", "))
        });
        let scopes = Vec::from_iter(scopes).join(" ");
        let parts = [
            &*scopes,
            &self.message,
            self.exception.as_deref().unwrap_or_default(),
        ];
        let lines = parts
            .into_iter()
            .flat_map(str::lines)
            .map(|line| format!("{INDENT}{}\n", printable(line)));
        format!("{}\n{}", printable(&head), String::from_iter(lines))
    }
}
