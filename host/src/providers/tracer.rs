//! The probes that the tracer fires itself: `begin`, `end`, `self`, `test` and `bench`.

use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};

use super::{Provider, Request};
use crate::name::{Result, invalid, invalid_with};
use crate::wildcard;

pub const BEGIN: Provider = Provider {
    name: "begin",
    kind: ProbeKind::Begin,
    expand: bare,
    ..Provider::PLAIN
};

pub const END: Provider = Provider {
    name: "end",
    kind: ProbeKind::End,
    ..BEGIN
};

pub const TEST: Provider = Provider {
    name: "test",
    kind: ProbeKind::Test,
    expand: named,
    list: |request| request.list_prefixes(request.name.parts()),
    ..Provider::PLAIN
};

pub const BENCH: Provider = Provider {
    name: "bench",
    kind: ProbeKind::Bench,
    ..TEST
};

pub const SELF: Provider = Provider {
    name: "self",
    kind: ProbeKind::Signal,
    expand: signal,
    list: |request| {
        let wanted = wildcard::matches(&request.name.parts.join(":"), SIGNAL);
        Ok(Vec::from_iter(
            wanted.then(|| request.listed(SIGNAL.into(), || None)),
        ))
    },
    ..Provider::PLAIN
};

const SIGNAL: &str = "signal:SIGUSR1";

fn bare(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    match request.name.parts()[..] {
        [] | ["*"] => Ok(vec![request.point("", None, Target::None)]),
        _ => Err(request.name.wrong_count("0")),
    }
}

fn named(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    match request.name.parts()[..] {
        [""] => Err(invalid(format!(
            "{} probes must have a name",
            request.name.provider
        ))),
        [name] => Ok(vec![request.point(name, None, Target::Named(name.into()))]),
        _ => Err(request.name.wrong_count("1")),
    }
}

fn signal(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let problem = match request.name.parts()[..] {
        ["signal", "SIGUSR1"] => {
            return Ok(vec![request.point(
                SIGNAL,
                None,
                Target::Signal(libc::SIGUSR1),
            )]);
        }
        ["signal", other] => format!("{other} is not a supported signal"),
        [other, _] => format!("{other} is not a supported trigger"),
        _ => return Err(request.name.wrong_count("2")),
    };
    Err(invalid_with(problem, format!("Use self:{SIGNAL}.")))
}
