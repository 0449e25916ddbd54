//! A nettrace file, of dotnet-monitor's profiles or of any providers.

use anyhow::{Context, Result, ensure};
use sonde_dotnet::counters::{Counters, Settings};
use sonde_dotnet::ipc::{DEFAULT_RUNDOWN, Provider, SessionConfig};

use super::{Job, Outlet, counters, logs};
use crate::dotnet::counters::USUAL;
use crate::dotnet::monitor::section::{Section, choose};
use crate::dotnet::trace::{self, StoppingEvent, providers};

pub const REQUESTS_PROVIDER: &str = "Microsoft-Diagnostics-DiagnosticSource";
const USUAL_PROFILES: &str = "Cpu, Http, Metrics, GcCollect";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Profile {
    Cpu,
    Http,
    Logs,
    Metrics,
    GcCollect,
}

const PROFILES: [(&str, Profile); 5] = [
    ("Cpu", Profile::Cpu),
    ("Http", Profile::Http),
    ("Logs", Profile::Logs),
    ("Metrics", Profile::Metrics),
    ("GcCollect", Profile::GcCollect),
];

impl Profile {
    fn providers(self, settings: Settings) -> Result<Vec<Provider>> {
        Ok(match self {
            Self::Cpu => providers::profile("cpu-sampling")?.providers().collect(),
            Self::GcCollect => providers::profile("gc-collect")?.providers().collect(),
            Self::Http => providers::profile("http")?
                .providers()
                .chain([requests()])
                .collect(),
            Self::Logs => logs::providers("*:Debug"),
            Self::Metrics => {
                Counters::new(counters::parse(USUAL)?, settings, String::new())
                    .session()
                    .providers
            }
        })
    }
}

/// Each request's address, status and duration. A process has one such filter for all sessions, so
/// traces and triggers use the same.
pub fn requests() -> Provider {
    const IN: &str = "Microsoft.AspNetCore/Microsoft.AspNetCore.Hosting.HttpRequestIn";
    const OUT: &str = "HttpHandlerDiagnosticListener/System.Net.Http.HttpRequestOut";
    const ID: &str = "ActivityId=*Activity.Id";
    const TIME: &str = "ActivityDuration=*Activity.Duration.Ticks";
    let filters = [
        format!("{IN}.Start@Activity1Start:-{ID};Request.Method;Request.Host;Request.Path"),
        format!("{IN}.Stop@Activity1Stop:-{ID};{TIME};Request.Path;Response.StatusCode"),
        format!("{OUT}@Event:-"),
        format!("{OUT}.Start@Activity2Start:-{ID};Request.Method;Request.RequestUri"),
        format!("{OUT}.Stop@Activity2Stop:-{ID};{TIME};Response.StatusCode"),
    ];
    Provider::new(REQUESTS_PROVIDER, 0x2, 5)
        .with_arguments(format!("FilterAndPayloadSpecs=\"{}\"", filters.join("\n")))
}

#[derive(Clone)]
pub struct Trace {
    config: SessionConfig,
    stopping: StoppingEvent,
}

impl Trace {
    pub fn of_profiles(section: &Section, settings: Settings) -> Result<Self> {
        let parse = |text: &str| -> Result<Vec<_>, String> {
            text.split(',')
                .map(|name| choose(name, &PROFILES))
                .collect()
        };
        let profiles = section.parsed("profile", parse)?;
        let profiles = profiles
            .or_else(|| parse(USUAL_PROFILES).ok())
            .unwrap_or_default();
        let mut all = Vec::new();
        for (_, profile) in PROFILES.iter().filter(|it| profiles.contains(&it.1)) {
            all = profile
                .providers(settings)?
                .into_iter()
                .try_fold(all, providers::merge)?;
        }
        let has_stacks = profiles
            .iter()
            .any(|it| matches!(it, Profile::Cpu | Profile::Http));
        Ok(Self::new(
            SessionConfig::new(all),
            has_stacks,
            StoppingEvent::default(),
        ))
    }

    pub fn of_providers(section: &Section) -> Result<Self> {
        let mut all = section.list("providers").into_iter().map(provider);
        let all = all.try_fold(Vec::new(), |all, new| providers::merge(all, new?))?;
        ensure!(!all.is_empty(), section.missing("providers"));
        let mut config = SessionConfig::new(all);
        for name in ["bufferSizeInMB", "BufferSizeMegabytes"] {
            config.buffer_mb = section.number(name, 1, 1024)?.unwrap_or(config.buffer_mb);
        }
        let fields = section.list("StoppingEvent:PayloadFilter").into_iter();
        let stopping = StoppingEvent {
            provider: section.text("StoppingEvent:ProviderName").map(String::from),
            event: section.text("StoppingEvent:EventName").map(String::from),
            fields: fields
                .filter_map(|it| Some((it.key.clone(), it.value()?.into())))
                .collect(),
        };
        Ok(Self::new(
            config,
            section.flag("requestRundown")?.unwrap_or(true),
            stopping,
        ))
    }

    fn new(config: SessionConfig, needs_names: bool, stopping: StoppingEvent) -> Self {
        let rundown = if needs_names { DEFAULT_RUNDOWN } else { 0 };
        Self {
            config: SessionConfig { rundown, ..config },
            stopping,
        }
    }

    pub fn collect(&self, job: &Job<'_>, out: Box<dyn Outlet>) -> Result<()> {
        let stream = job.start(&self.config, job.duration)?;
        trace::record(
            &job.member.runtime,
            stream,
            self.config.rundown != 0,
            &self.stopping,
            out,
        )
    }
}

fn provider(section: &Section) -> Result<Provider> {
    let keywords = section.parsed("keywords", |text| {
        match text.to_lowercase().strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok(),
            None => text.parse::<i64>().ok().map(i64::cast_unsigned),
        }
        .context("it must be a number, such as 0x1F")
    })?;
    let level = section.parsed("eventLevel", providers::level)?;
    let mut arguments = Vec::new();
    for argument in section.list("arguments") {
        let (key, value) = (&argument.key, argument.value().unwrap_or_default());
        ensure!(
            !key.contains('"') && !value.contains('"'),
            "the runtime cannot take the quote in {}",
            argument.path
        );
        arguments.push(format!("\"{key}\"=\"{value}\""));
    }
    let provider = Provider::new(
        section.needed("name")?,
        keywords.unwrap_or(!0),
        level.unwrap_or(5),
    );
    Ok(provider.with_arguments(arguments.join(";")))
}
