//! What a client can ask for. Nothing here changes what is traced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde::Deserialize;
use sonde_report::metrics::{self, Family};
use sonde_report::profile::Format;
use tokio::sync::Semaphore;

use super::job::{Name, Question};
use super::profiles::KEPT_FOR;
use super::{Agent, own_metrics};
use crate::report::now;

/// Less than Prometheus waits by default.
const TIME_TO_ANSWER: Duration = Duration::from_secs(8);

/// Each answer can take a CPU and some megabytes while it is made.
static WORKERS: Semaphore = Semaphore::const_new(2);

type Refusal = (StatusCode, String);

pub fn routes(agent: Arc<Agent>) -> Router {
    Router::new()
        .route("/", get(index))
        .route("/maps", get(maps))
        .route("/metrics", get(metrics_text))
        .route("/profile", get(past_profile))
        .route("/debug/pprof/profile", get(coming_profile))
        .with_state(agent)
}

async fn work<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    let turn = WORKERS.acquire().await;
    let done = tokio::task::spawn_blocking(|| (task(), turn).0);
    done.await.map_err(failed)
}

fn failed(error: impl ToString) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

impl Agent {
    /// Each job's answer, in the order of the jobs, or `None` for one that gave none in time.
    fn ask_all<T>(
        &self,
        question: fn(std::sync::mpsc::Sender<T>) -> Question,
    ) -> impl Iterator<Item = (Arc<super::Job>, Option<T>)> {
        let asked = Vec::from_iter(self.jobs().into_iter().map(|job| (job.ask(question), job)));
        let deadline = Instant::now() + TIME_TO_ANSWER;
        asked.into_iter().map(move |(answer, job)| {
            let patience = deadline.saturating_duration_since(Instant::now());
            (job, answer.recv_timeout(patience).ok())
        })
    }

    fn metrics(&self) -> Vec<Family> {
        let mut families = Vec::new();
        for (job, answer) in self.ask_all(Question::Metrics) {
            families.push(own_metrics::is_up(&job.work.name(), answer.is_some()));
            families.extend(answer.unwrap_or_else(|| job.last_metrics()));
        }
        families.extend(self.dotnet.iter().flat_map(|board| board.families()));
        families.extend(own_metrics::of_agent(self));
        families
    }

    fn profile_names(&self) -> Vec<String> {
        let jobs = self.jobs();
        let names = jobs.iter().flat_map(|job| &job.names);
        Vec::from_iter(names.filter_map(|name| match name {
            Name::Profile(name) => Some(name.clone()),
            Name::Metric(_) => None,
        }))
    }
}

async fn metrics_text(State(agent): State<Arc<Agent>>) -> Result<Response, Refusal> {
    let text = work(move || metrics::text(agent.metrics())).await?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}

async fn maps(State(agent): State<Arc<Agent>>) -> Result<Response, Refusal> {
    let page = work(move || {
        let mut families = agent.metrics();
        families.retain(
            |family| match family.name.strip_prefix(own_metrics::PREFIX) {
                Some(own) => {
                    own == "faults_total" && !family.is_zero() || own == "up" && family.is_zero()
                }
                None => family.name.starts_with("sonde_"),
            },
        );
        metrics::page(&families)
    });
    Ok(([(header::REFRESH, "2")], Html(page.await?)).into_response())
}

/// Frames that reload by themselves, so the page needs no script.
async fn index(State(agent): State<Arc<Agent>>) -> Html<String> {
    let graphs = agent.profile_names().into_iter().map(|name| {
        let link = format!("profile?name={name}");
        format!(
            "<p>The last minute of {name}: <a href='{link}&amp;format=html'>explore</a>, \
             <a href='{link}'>pprof</a></p>\
             <iframe title='{name}' src='{link}&amp;format=svg&amp;refresh=10'></iframe>"
        )
    });
    Html(format!(
        "<!doctype html><meta charset=utf-8><title>sonde</title><style>\
         :root {{ color-scheme: light dark; font: 14px system-ui, sans-serif }}\
         iframe {{ width: 100%; height: 60vh; border: 1px solid #8884; resize: vertical }}</style>\
         <h1>sonde</h1><p>Totals since the start: <a href=metrics>metrics</a></p>\
         <iframe title=Maps src=maps></iframe>{}",
        String::from_iter(graphs)
    ))
}

#[derive(Deserialize)]
struct Wanted {
    name: Option<String>,
    format: Option<String>,
    seconds: Option<u64>,
    /// Seconds after which a browser asks again.
    refresh: Option<u32>,
}

impl Wanted {
    fn resolve(&self, agent: &Agent, usual: u64) -> Result<(String, Format, Duration), Refusal> {
        let names = agent.profile_names();
        let name = names
            .iter()
            .find(|it| self.name.as_ref().is_none_or(|name| name == *it));
        let format = Format::named(self.format.as_deref().unwrap_or("pprof"));
        let length = Duration::from_secs(self.seconds.unwrap_or(usual));
        let bad = |text: String| Err((StatusCode::BAD_REQUEST, text + "\n"));
        match (name, format) {
            (None, _) if names.is_empty() => Err((
                StatusCode::NOT_FOUND,
                "Nothing collects stacks. Serve 'profile -F 19', for example.\n".into(),
            )),
            (None, _) => bad(format!("name is one of: {}", names.join(", "))),
            (_, None) => bad(format!(
                "format is one of: {}",
                Format::ALL.map(|it| it.1).join(", ")
            )),
            _ if length > KEPT_FOR => bad(format!("seconds is at most {}", KEPT_FOR.as_secs())),
            (Some(name), Some(format)) => Ok((name.clone(), format, length)),
        }
    }
}

async fn past_profile(
    State(agent): State<Arc<Agent>>,
    Query(wanted): Query<Wanted>,
) -> Result<Response, Refusal> {
    let (name, format, length) = wanted.resolve(&agent, 60)?;
    let mut response = profile(agent, name, format, now() - length.as_nanos() as u64).await?;
    if let Some(seconds) = wanted.refresh {
        response
            .headers_mut()
            .insert(header::REFRESH, seconds.max(1).into());
    }
    Ok(response)
}

/// As in Go's servers: the profile of the next so many seconds.
async fn coming_profile(
    State(agent): State<Arc<Agent>>,
    Query(wanted): Query<Wanted>,
) -> Result<Response, Refusal> {
    let (name, format, length) = wanted.resolve(&agent, 30)?;
    let asking = Arc::clone(&agent);
    work(move || asking.ask_all(Question::Stacks).count()).await?;
    let start = now();
    tokio::time::sleep(length).await;
    profile(agent, name, format, start).await
}

async fn profile(
    agent: Arc<Agent>,
    name: String,
    format: Format,
    since: u64,
) -> Result<Response, Refusal> {
    let bytes = work(move || {
        agent.ask_all(Question::Stacks).count();
        let mut bytes = Vec::new();
        format.write(&agent.profiles.since(&name, since)?, &mut bytes)?;
        anyhow::Ok(bytes)
    });
    let bytes = bytes.await?.map_err(failed)?;
    Ok(([(header::CONTENT_TYPE, format.media_type())], bytes).into_response())
}
