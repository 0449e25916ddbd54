//! What every route takes from a request, and how it refuses one.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::body::Bytes;
use axum::extract::{FromRequest, Query, Request};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::dotnet::monitor::Monitor;
use crate::dotnet::monitor::filter::{self, Filter, Key};
use crate::dotnet::monitor::operations::TooMany;
use crate::dotnet::monitor::section::Section;
use crate::dotnet::roster::Member;

/// An error in the form of RFC 9457.
pub struct Problem(pub StatusCode, pub String);

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        let status = match error.is::<TooMany>() {
            true => StatusCode::TOO_MANY_REQUESTS,
            false => StatusCode::BAD_REQUEST,
        };
        Self(status, format!("{error:#}"))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let body = json!({ "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
        (
            status,
            [(header::CONTENT_TYPE, "application/problem+json")],
            body.to_string(),
        )
            .into_response()
    }
}

pub struct Asked {
    pub monitor: Arc<Monitor>,
    pub query: Section,
    /// Only a POST has one.
    pub body: Option<Section>,
    pub headers: HeaderMap,
}

impl FromRequest<Arc<Monitor>> for Asked {
    type Rejection = Problem;

    async fn from_request(request: Request, monitor: &Arc<Monitor>) -> Result<Self, Problem> {
        let (headers, uri) = (request.headers().clone(), request.uri().clone());
        let mut body = None;
        if request.method() == Method::POST {
            let bytes = Bytes::from_request(request, monitor).await;
            let bytes = bytes.map_err(|refusal| Problem(refusal.status(), refusal.body_text()))?;
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            let members: serde_json::Map<_, _> =
                serde_json::from_slice(bytes).context("the body is not a JSON object")?;
            body.insert(Section::default())
                .merge(members.into(), false)?;
        }
        let pairs =
            Query::<Vec<(String, String)>>::try_from_uri(&uri).context("the query is broken")?;
        let mut query = Section::default();
        for (key, value) in pairs.0 {
            query.child_mut(&key).merge(value.into(), false)?;
        }
        Ok(Self {
            monitor: Arc::clone(monitor),
            query,
            body,
            headers,
        })
    }
}

impl Asked {
    /// Runs what may wait for a runtime, apart from the server's own thread.
    pub async fn answer<T: IntoResponse + Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let outcome = tokio::task::spawn_blocking(|| work(self)).await;
        Ok(outcome.context("the request was given up")??)
    }

    /// From `pid`, `uid` and `name`.
    pub fn filters(&self) -> Result<Vec<Filter>> {
        let pid = self
            .query
            .number("pid", 0, i32::MAX)?
            .map(|it| it.to_string());
        let values = [
            (Key::Pid, pid.as_deref()),
            (Key::Uid, self.query.text("uid")),
            (Key::Name, self.query.text("name")),
        ];
        Ok(values
            .into_iter()
            .filter_map(|(key, value)| Some(Filter::exact(key, value?)))
            .collect())
    }

    /// The one process that is named, or else the default one.
    pub fn member(&self) -> Result<Arc<Member>> {
        let named = self.filters()?;
        let filters = if named.is_empty() {
            &self.monitor.default_process
        } else {
            &named
        };
        let mut members = self.monitor.members();
        members.retain(|member| filter::admit(filters, &member.process()));
        ensure!(
            members.len() < 2,
            "several processes fit: choose one of /processes with pid, uid or name"
        );
        match members.pop() {
            Some(member) => Ok(member),
            None if named.is_empty() => bail!("there is no default process"),
            None => bail!("no process has that pid, uid or name"),
        }
    }

    /// The format that `Accept` prefers. The first of `all` is the default.
    pub fn format<T: Copy>(
        &self,
        all: &[(&str, T)],
        names: fn(T) -> (&'static str, &'static str),
    ) -> Result<T, Problem> {
        let lists = self
            .headers
            .get_all(header::ACCEPT)
            .iter()
            .filter_map(|it| it.to_str().ok());
        let mut wishes = Vec::from_iter(lists.flat_map(|it| it.split(',')).map(|wish| {
            let mut parts = wish.split(';').map(str::trim);
            let media = parts.next().unwrap_or_default().to_lowercase();
            (
                media,
                parts
                    .find_map(|it| it.strip_prefix("q=")?.parse().ok())
                    .unwrap_or(1.0_f32),
            )
        }));
        if wishes.is_empty() {
            return Ok(all[0].1);
        }
        wishes.sort_by(|a, b| {
            b.1.total_cmp(&a.1)
                .then(a.0.contains('*').cmp(&b.0.contains('*')))
        });
        let formats = || all.iter().map(|it| it.1);
        let found = wishes.iter().filter(|it| it.1 > 0.0).find_map(|(wish, _)| {
            formats().find(|&format| match wish.strip_suffix('*') {
                Some(start) => start == "*/" || names(format).0.starts_with(start),
                None => names(format).0 == wish,
            })
        });
        found.ok_or_else(|| {
            let offered = Vec::from_iter(formats().map(|it| names(it).0)).join(", ");
            Problem(
                StatusCode::NOT_ACCEPTABLE,
                format!("Accept must allow one of {offered}"),
            )
        })
    }

    pub fn tags(&self) -> Vec<String> {
        let tags = self
            .query
            .text("tags")
            .unwrap_or_default()
            .split(',')
            .map(str::trim);
        let mut tags = Vec::from_iter(tags.filter(|it| !it.is_empty()).map(String::from));
        tags.sort();
        tags.dedup();
        tags
    }
}
