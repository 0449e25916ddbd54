//! dotnet-monitor's routes. A handler that takes [`Trusted`] needs the token on loopback too.

mod artifacts;
mod request;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use sonde_report::metrics;
use sonde_server::Trusted;

use self::request::{Asked, Problem};
use super::operations::{Operation, State};
use super::{Monitor, filter};

type Answer<T = Json<Value>> = Result<T, Problem>;

/// For the addresses that Prometheus is given.
pub fn only_metrics() -> Router<Arc<Monitor>> {
    let lacking = async || {
        Problem(
            StatusCode::NOT_FOUND,
            "there is no such route at this address".into(),
        )
    };
    Router::new()
        .route("/metrics", get(metrics_text))
        .fallback(lacking)
}

pub fn all() -> Router<Arc<Monitor>> {
    let in_process = async || {
        Problem::from(anyhow!(
            "this needs dotnet-monitor's code inside the process, and sonde loads none"
        ))
    };
    only_metrics()
        .merge(artifacts::routes())
        .route("/processes", get(processes))
        .route("/process", get(process))
        .route("/env", get(environment))
        .route("/info", get(info))
        .route("/collectionrules", get(rules))
        .route("/collectionrules/{name}", get(rule))
        .route("/operations", get(operations))
        .route("/operations/{id}", get(operation).delete(end_operation))
        .route("/exceptions", get(in_process).post(in_process))
        .route("/parameters", axum::routing::post(in_process))
}

async fn metrics_text(asked: Asked) -> Answer<Response> {
    let board = asked
        .monitor
        .board
        .as_ref()
        .context("metrics are turned off")?;
    Ok((
        [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
        metrics::text(board.families()),
    )
        .into_response())
}

async fn processes(asked: Asked) -> Answer {
    let list = |Asked { monitor, .. }| {
        let all = Vec::from_iter(monitor.members().iter().map(|member| member.process()));
        let fits = |process| filter::admit(&monitor.default_process, process);
        let has_default = all.iter().filter(|it| fits(it)).count() == 1;
        Ok(Json(Value::from_iter(all.iter().map(|process| {
            let mut row = process.identifier();
            row["isDefault"] = (has_default && fits(process)).into();
            row
        }))))
    };
    asked.answer(list).await
}

/// A command line can hold secrets, and /proc may hide it from the client.
async fn process(_: Trusted, asked: Asked) -> Answer {
    let describe = |asked: Asked| {
        let process = asked.member()?.process();
        let (mut row, info) = (process.identifier(), &process.info);
        row["commandLine"] = json!(info.command_line);
        row["operatingSystem"] = json!(info.os);
        row["processArchitecture"] = json!(info.architecture);
        row["managedEntryPointAssemblyName"] = json!(info.assembly);
        Ok(Json(row))
    };
    asked.answer(describe).await
}

async fn environment(_: Trusted, asked: Asked) -> Answer {
    asked
        .answer(|asked| {
            Ok(Json(Value::from_iter(
                asked.member()?.runtime.environment()?,
            )))
        })
        .await
}

async fn info(Asked { monitor, .. }: Asked) -> Json<Value> {
    let capabilities = [
        ("call_stacks", true),
        ("exceptions", false),
        ("http_egress", monitor.has_http_egress),
        ("metrics", monitor.board.is_some()),
        ("parameters", false),
    ];
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "runtimeVersion": null,
        "diagnosticPortMode": if monitor.port.is_some() { "Listen" } else { "Connect" },
        "diagnosticPortName": monitor.port.as_ref().map(|it| it.to_string_lossy()),
        "capabilities": capabilities.map(|(name, enabled)| json!({ "name": name, "enabled": enabled })),
    }))
}

async fn rules(asked: Asked) -> Answer {
    let list = |asked: Asked| {
        let runs = asked.monitor.rules.runs_for(&asked.member()?);
        Ok(Json(Value::from_iter(
            runs.iter().map(|run| (run.name(), run.summary())),
        )))
    };
    asked.answer(list).await
}

async fn rule(Path(name): Path<String>, asked: Asked) -> Answer {
    let describe = move |asked: Asked| {
        let runs = asked.monitor.rules.runs_for(&asked.member()?);
        let run = runs
            .iter()
            .find(|run| run.name().eq_ignore_ascii_case(&name));
        Ok(Json(
            run.with_context(|| format!("the process has no rule '{name}'"))?
                .details(),
        ))
    };
    asked.answer(describe).await
}

async fn operations(_: Trusted, asked: Asked) -> Answer {
    let tags = asked.tags();
    let is_wanted = |operation: &Arc<Operation>| {
        let fits = |key| {
            let value = &operation.process[key];
            let value = value.as_str().map_or(value.to_string(), String::from);
            asked
                .query
                .text(key)
                .is_none_or(|wanted| wanted.eq_ignore_ascii_case(&value))
        };
        ["pid", "uid", "name"].into_iter().all(fits)
            && tags.iter().all(|tag| operation.tags.contains(tag))
    };
    let all = asked.monitor.operations.all().into_iter().filter(is_wanted);
    Ok(Json(Value::from_iter(
        all.map(|it| it.summary(&it.state())),
    )))
}

fn find(asked: &Asked, id: &str) -> Result<Arc<Operation>> {
    let found = asked
        .monitor
        .operations
        .all()
        .into_iter()
        .find(|it| it.id.eq_ignore_ascii_case(id));
    found.context("there is no such operation")
}

async fn operation(
    _: Trusted,
    Path(id): Path<String>,
    asked: Asked,
) -> Answer<(StatusCode, Json<Value>)> {
    let operation = find(&asked, &id)?;
    let state = operation.state();
    let (mut status, mut code) = (operation.summary(&state), StatusCode::OK);
    (status["resourceLocation"], status["error"]) = (Value::Null, Value::Null);
    match state {
        State::Succeeded(path) => {
            status["resourceLocation"] = json!(path.as_ref().map(|it| it.to_string_lossy()));
            code = StatusCode::CREATED;
        }
        State::Failed(message) => status["error"] = json!({ "code": "400", "message": message }),
        _ => {}
    }
    Ok((code, Json(status)))
}

async fn end_operation(_: Trusted, Path(id): Path<String>, asked: Asked) -> Answer<StatusCode> {
    let end = || {
        let operation = find(&asked, &id)?;
        if asked.query.flag("stop")?.unwrap_or(false) {
            ensure!(
                operation.stop(),
                "the operation has ended, or cannot be stopped early"
            );
            return Ok(StatusCode::ACCEPTED);
        }
        ensure!(operation.cancel(), "the operation has ended");
        Ok(StatusCode::OK)
    };
    Ok(end()?)
}
