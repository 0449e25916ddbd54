//! Keeps the end of a session away from the first collection of `System.Diagnostics.Metrics`.
//!
//! That collection makes an event source, which takes a lock. The runtime holds the same lock while it
//! ends a session and waits for the collection. If the two meet, the process never again answers on
//! its diagnostics socket, and any thread that makes an event source hangs.

use std::time::{Duration, Instant};

use sonde_dotnet::ipc::SessionConfig;

const PROVIDER: &str = "System.Diagnostics.Metrics";
/// The events that show that the collector has been started, and that it is past the lock.
const STARTED: &str = "InitialInstrumentEnumerationComplete";
const COLLECTING: &str = "CollectionStart";
/// How long a request to stop may take to reach the runtime.
const LEAD: Duration = Duration::from_millis(300);
/// How late the collection may be.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct FirstCollection {
    interval: Duration,
    asked_at: Instant,
    started_at: Option<Instant>,
}

impl FirstCollection {
    /// Call this just before the session starts. `None` if it asks for no metrics.
    pub fn of(config: &SessionConfig) -> Option<Self> {
        let provider = config.providers.iter().find(|it| it.name == PROVIDER)?;
        let mut arguments = provider.arguments.split(';');
        let seconds = arguments.find_map(|it| it.strip_prefix("RefreshInterval=")?.parse().ok());
        Some(Self {
            interval: Duration::try_from_secs_f64(seconds.unwrap_or(1.0)).ok()?,
            asked_at: Instant::now(),
            started_at: None,
        })
    }

    /// Takes the stream's next bytes, in which an event is described before its first occurrence.
    pub fn has_passed(&mut self, bytes: &[u8]) -> bool {
        let holds = |name: &str| {
            let name = Vec::from_iter(name.encode_utf16().flat_map(u16::to_le_bytes));
            bytes.windows(name.len()).any(|it| it == name)
        };
        if self.started_at.is_none() && holds(STARTED) {
            self.started_at = Some(Instant::now());
        }
        holds(COLLECTING)
    }

    /// Whether a stop has to wait.
    pub fn is_near(&self) -> bool {
        let is_awaited = |start: Instant| start.elapsed().saturating_sub(PATIENCE) < self.interval;
        self.asked_at.elapsed() + LEAD >= self.interval && self.started_at.is_some_and(is_awaited)
    }
}

#[cfg(test)]
mod tests {
    use sonde_dotnet::ipc::Provider;

    use super::*;

    #[test]
    fn a_stop_waits_only_while_a_collector_is_about_to_run() {
        let bytes = |name: &str| Vec::from_iter(name.encode_utf16().flat_map(u16::to_le_bytes));
        for (seconds, is_near) in [(0.1, true), (3600.0, false)] {
            let mut provider = Provider::new(PROVIDER, 2, 4);
            provider.arguments = format!("SessionId=1;RefreshInterval={seconds};Metrics=a");
            let mut first = FirstCollection::of(&SessionConfig::new(vec![provider])).unwrap();
            assert!(!first.is_near());
            assert!(!first.has_passed(&bytes(STARTED)));
            assert_eq!(first.is_near(), is_near);
            assert!(first.has_passed(&bytes(COLLECTING)));
        }
    }
}
