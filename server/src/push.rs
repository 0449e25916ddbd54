//! Sends profiles to Pyroscope's ingest API, from a short queue that nobody waits for.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Result, ensure};
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

const QUEUE_LENGTH: usize = 16;
const TIME_TO_ANSWER: Duration = Duration::from_secs(8);

struct Upload {
    name: String,
    /// Seconds since 1970.
    span: Range<u64>,
    pprof: Arc<[u8]>,
}

#[derive(Debug, Default)]
pub struct PushCounts {
    pub sent: AtomicU64,
    /// The store refused them, or did not answer.
    pub failed: AtomicU64,
    /// The queue was full.
    pub dropped: AtomicU64,
}

#[derive(Clone)]
pub struct Pusher {
    queue: SyncSender<Upload>,
    pub counts: Arc<PushCounts>,
}

impl Pusher {
    /// `url` may hold a user and a password. `complain` hears when uploads start to fail.
    pub fn start(url: &str, complain: impl Fn(&str) + Send + 'static) -> Result<Self> {
        let url = format!(
            "{}/ingest",
            url.trim_end_matches('/').trim_end_matches("/ingest")
        );
        let is_http = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        ensure!(
            url.parse().is_ok_and(is_http),
            "a profile store's URL starts with http:// or https://"
        );
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let tls = tls.unversioned_rustls_crypto_provider(crate::cryptography());
        let config = Agent::config_builder().tls_config(tls.build());
        let agent = Agent::from(
            config
                .timeout_global(Some(TIME_TO_ANSWER))
                .max_redirects(0)
                .build(),
        );

        let (queue, uploads) = mpsc::sync_channel::<Upload>(QUEUE_LENGTH);
        let counts = Arc::new(PushCounts::default());
        let pusher = Self {
            queue,
            counts: Arc::clone(&counts),
        };
        let mut was_failing = false;
        let send = move |Upload { name, span, pprof }| {
            let [from, until] = [span.start, span.end].map(|time| time.to_string());
            let query = [
                ("name", &*name),
                ("from", &from),
                ("until", &until),
                ("format", "pprof"),
            ];
            let failure = match agent.post(&url).query_pairs(query).send(&*pprof) {
                Ok(response) if response.status().is_success() => None,
                Ok(response) => Some(response.status().to_string()),
                Err(error) => Some(error.to_string()),
            };
            failure
                .iter()
                .filter(|_| !was_failing)
                .for_each(|it| complain(it));
            was_failing = failure.is_some();
            if was_failing {
                &counts.failed
            } else {
                &counts.sent
            }
            .fetch_add(1, Relaxed);
        };
        let thread = std::thread::Builder::new().name("sonde-push".into());
        thread.spawn(move || uploads.into_iter().for_each(send))?;
        Ok(pusher)
    }

    /// `name` is the application with its labels: `sonde{host=a}`.
    pub fn push(&self, name: String, span: Range<u64>, pprof: Arc<[u8]>) {
        if self.queue.try_send(Upload { name, span, pprof }).is_err() {
            self.counts.dropped.fetch_add(1, Relaxed);
        }
    }
}
