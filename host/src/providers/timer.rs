//! `interval`, on one CPU, and `profile`, on each.

use sonde_dsl::probe::{ProbeKind, ProbePoint, Rate, Target};

use super::{Provider, Request};
use crate::name::{Result, invalid, invalid_with, number};

pub const INTERVAL: Provider = Provider {
    name: "interval",
    aliases: &["i"],
    kind: ProbeKind::Interval,
    expand,
    list: |request| match request.name.parts()[..] {
        [period] if number(period).is_some() => Ok(vec![request.listed("us:".into(), || None)]),
        _ => request.list_prefixes(["hz", "ms", "s", "us"]),
    },
    ..Provider::PLAIN
};

pub const PROFILE: Provider = Provider {
    name: "profile",
    aliases: &["p"],
    kind: ProbeKind::Profile,
    ..INTERVAL
};

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let provider = &request.name.provider;
    let read = |text| {
        number(text).ok_or_else(|| invalid(format!("Invalid rate of {provider} probe: {text}")))
    };
    let (unit, count) = match request.name.parts()[..] {
        [period] => match read(period)? {
            short @ ..1000 => {
                return Err(invalid(format!(
                    "Invalid rate of {provider} probe. Minimum is 1000 or 1us. Found: {short} nanoseconds"
                )));
            }
            nanoseconds => ("us", nanoseconds / 1000),
        },
        [unit, count] => (unit, read(count)?),
        _ => return Err(request.name.wrong_count("1 or 2")),
    };
    // The kernel keeps a period in 63 bits.
    let every = |scale: u64| Rate::Nanoseconds(count.saturating_mul(scale).min(i64::MAX as u64));
    let rate = match unit {
        "hz" => Rate::Hertz(count),
        "s" => every(1_000_000_000),
        "ms" => every(1_000_000),
        "us" => every(1_000),
        _ => {
            let message = format!("{unit} is not an accepted unit of time");
            return Err(invalid_with(message, "Use hz, s, ms or us.".to_owned()));
        }
    };
    if count == 0 {
        return Err(invalid(format!(
            "{provider} frequency should be a positive integer"
        )));
    }
    Ok(vec![request.point(
        &format!("{unit}:{count}"),
        None,
        Target::Timer(rate),
    )])
}
