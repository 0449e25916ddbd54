//! Sessions that do not undo each other.
//!
//! Two providers keep one filter for all sessions, and drop it when any of them ends. So when one
//! of ours ends while another lasts, a third session, which takes no events, sets the filter again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use sonde_dotnet::ipc::{Provider, Session, SessionConfig};

use super::artifact::{logs, trace};
use crate::dotnet::roster::Member;
use crate::dotnet::stream::Stream;
use crate::threads::lock;

#[derive(Default)]
pub struct Sessions(Mutex<Vec<(Arc<Member>, SharedFilters)>>);

type SharedFilters = Arc<Mutex<Filters>>;

/// Of one process.
#[derive(Default)]
struct Filters {
    /// Those of each session under way.
    wanted: Vec<Arc<Vec<Provider>>>,
    keeper: Option<Session>,
}

/// Lives as long as a session that has filters.
struct Claim {
    member: Arc<Member>,
    filters: SharedFilters,
    providers: Arc<Vec<Provider>>,
}

impl Sessions {
    /// It ends when its process does, too.
    pub fn start(
        &self,
        member: &Arc<Member>,
        config: &SessionConfig,
        duration: Option<Duration>,
        must_stop: impl Fn() -> bool + Send + 'static,
    ) -> Result<Stream> {
        let (claim, watched) = (self.claim(member, config), Arc::clone(member));
        Stream::unattended(&member.runtime, config, duration, move || {
            let _kept = &claim;
            must_stop() || watched.is_gone()
        })
    }

    fn claim(&self, member: &Arc<Member>, config: &SessionConfig) -> Option<Claim> {
        let has_filter =
            |it: &&Provider| [logs::PROVIDER, trace::REQUESTS_PROVIDER].contains(&&*it.name);
        // No event of either has this keyword.
        let silent = |it: &Provider| Provider {
            keywords: 1 << 40,
            ..it.clone()
        };
        let providers = Arc::new(Vec::from_iter(
            config.providers.iter().filter(has_filter).map(silent),
        ));
        providers.first()?;
        let mut all = lock(&self.0);
        all.retain(|(_, filters)| Arc::strong_count(filters) > 1);
        let found = all
            .iter()
            .find(|it| Arc::ptr_eq(&it.0, member))
            .map(|it| Arc::clone(&it.1));
        let filters = found.unwrap_or_else(|| {
            let new = Arc::default();
            all.push((Arc::clone(member), Arc::clone(&new)));
            new
        });
        drop(all);
        lock(&filters).wanted.push(Arc::clone(&providers));
        Some(Claim {
            member: Arc::clone(member),
            filters,
            providers,
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut filters = lock(&self.filters);
        filters
            .wanted
            .retain(|it| !Arc::ptr_eq(it, &self.providers));
        if let Some(Ok(mut rest)) = filters.keeper.take().map(Session::finish) {
            let _ = std::io::copy(&mut rest, &mut std::io::sink());
        }
        // As in the process, the latest filter of each provider is the one that counts.
        let mut latest = Vec::from_iter(
            filters
                .wanted
                .iter()
                .rev()
                .flat_map(|it| it.iter().cloned()),
        );
        latest.sort_by(|a, b| a.name.cmp(&b.name));
        latest.dedup_by(|a, b| a.name == b.name);
        if !latest.is_empty() {
            filters.keeper = self.member.runtime.start(&SessionConfig::new(latest)).ok();
        }
    }
}
