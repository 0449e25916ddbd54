//! The routes that collect from a process, for the client or into a folder.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use sonde_server::{Download, Trusted};

use super::Answer;
use super::request::Asked;
use crate::dotnet::monitor::Monitor;
use crate::dotnet::monitor::artifact::logs::{self, Logs};
use crate::dotnet::monitor::artifact::trace::Trace;
use crate::dotnet::monitor::artifact::{Artifact, USUAL_DURATION, counters, stacks};
use crate::dotnet::monitor::egress::Egress;
use crate::dotnet::monitor::operations::{Destination, Operation, Order, Slot, State};

type Choose = fn(&Asked) -> Answer<Artifact>;

pub fn routes() -> Router<Arc<Monitor>> {
    let handler = |choose: Choose| {
        move |_: Trusted, asked: Asked| async move {
            let artifact = choose(&asked)?;
            asked.answer(|asked| collect(&asked, artifact)).await
        }
    };
    // A HEAD would pause the process for nothing.
    let reading = |choose| get(handler(choose)).head(async || StatusCode::METHOD_NOT_ALLOWED);
    let both = |choose| reading(choose).post(handler(choose));
    Router::new()
        .route("/dump", reading(|asked| Ok(Artifact::dump(&asked.query)?)))
        .route("/gcdump", reading(|_| Ok(Artifact::GcDump)))
        .route(
            "/stacks",
            reading(|asked| {
                asked
                    .format(&stacks::Format::ALL, stacks::Format::names)
                    .map(Artifact::Stacks)
            }),
        )
        .route("/trace", both(trace))
        .route("/logs", both(logs))
        .route("/livemetrics", both(live_metrics))
}

fn trace(asked: &Asked) -> Answer<Artifact> {
    Ok(Artifact::Trace(match &asked.body {
        Some(body) => Trace::of_providers(body)?,
        None => Trace::of_profiles(&asked.query, asked.monitor.counters)?,
    }))
}

fn logs(asked: &Asked) -> Answer<Artifact> {
    let format = asked.format(&logs::Format::ALL, logs::Format::names)?;
    Ok(Artifact::Logs(match &asked.body {
        Some(body) => Logs::of_settings(body, "logLevel", format)?,
        None => Logs::of_query(&asked.query, format)?,
    }))
}

fn live_metrics(asked: &Asked) -> Answer<Artifact> {
    Ok(Artifact::LiveMetrics(match &asked.body {
        Some(body) => counters::selection(body)?,
        None => asked.monitor.selection.clone(),
    }))
}

/// A client that goes away takes its operation with it.
struct Client {
    operation: Arc<Operation>,
    _slot: Slot,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.operation.cancel();
    }
}

fn collect(asked: &Asked, artifact: Artifact) -> Result<Response> {
    let Asked { monitor, query, .. } = asked;
    let duration = match query.number("durationSeconds", -1, i32::MAX)? {
        Some(seconds) => seconds.try_into().ok().map(Duration::from_secs),
        None => Some(USUAL_DURATION),
    };
    let (destination, download) = match query.parsed("egressProvider", |name| {
        Egress::named(&monitor.egresses, name)
    })? {
        Some(egress) => (Destination::Egress(egress), None),
        None => {
            ensure!(
                monitor.has_http_egress,
                "--no-http-egress is set, so egressProvider is needed"
            );
            let download = Download::through(monitor.scratch_file()?);
            (Destination::Client(download.clone()), Some(download))
        }
    };
    let media_type = artifact.format().0;
    let (operation, slot) = monitor.begin(Order {
        member: asked.member()?,
        artifact,
        duration,
        destination,
        tags: asked.tags(),
        is_of_rule: false,
    })?;
    let location = (header::LOCATION, format!("/operations/{}", operation.id));
    let Some(download) = download else {
        return Ok((StatusCode::ACCEPTED, [location]).into_response());
    };
    // Until the first byte is sent, a failure can still be told as one.
    match operation.wait_until(|state| operation.is_stream && *state != State::Starting) {
        State::Failed(cause) => bail!(cause),
        State::Cancelled => bail!("the operation was cancelled"),
        _ => {}
    }
    let headers = [
        location,
        (header::CONTENT_TYPE, media_type.into()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename={}", operation.file_name),
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    Ok((
        headers,
        download.body(Client {
            operation,
            _slot: slot,
        }),
    )
        .into_response())
}

impl Monitor {
    /// A container may have few places that it can write in.
    fn scratch_file(&self) -> Result<std::fs::File> {
        let folders = self
            .shared_folder
            .clone()
            .into_iter()
            .chain([std::env::temp_dir(), "/dev/shm".into()]);
        let file = folders
            .into_iter()
            .find_map(|folder| tempfile::tempfile_in(folder).ok());
        file.context("there is no folder to write in: set Storage:DefaultSharedPath or TMPDIR")
    }
}
