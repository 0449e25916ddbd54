//! The `dtrace` and `profile` providers.

use super::{Family, Finder, Found, Match, Refusal};
use crate::dtrace::description::{ProbeName, covers, is_pattern};

/// The timers that a wildcard matches. Any other comes into being when it is named.
const LISTED: [&str; 13] = [
    "profile-97",
    "profile-199",
    "profile-499",
    "profile-997",
    "profile-1999",
    "profile-4001",
    "profile-4999",
    "tick-1",
    "tick-10",
    "tick-100",
    "tick-500",
    "tick-1000",
    "tick-5000",
];

const UNITS: [(&str, &str, u64); 7] = [
    ("ns", "nsec", 1),
    ("us", "usec", 1_000),
    ("ms", "msec", 1_000_000),
    ("s", "sec", 1_000_000_000),
    ("m", "min", 60_000_000_000),
    ("h", "hour", 3_600_000_000_000),
    ("d", "day", 86_400_000_000_000),
];

fn has_blank_place(wanted: &ProbeName) -> bool {
    covers(&wanted.module, "") && covers(&wanted.function, "")
}

pub(super) fn of_the_tracer(finder: &Finder, wanted: &ProbeName) -> Found {
    if wanted.name == "ERROR" {
        return Err(Refusal::meaningless(
            "The ERROR probe",
            "A clause is never cut short here. A read that fails gives zero, and is reported at exit.",
        ));
    }
    let names = ["BEGIN", "END"].into_iter();
    let names = names.filter(|name| has_blank_place(wanted) && covers(&wanted.name, name));
    let found = |name| {
        Ok(Match {
            name: ProbeName::new("dtrace", "", "", name),
            family: Family::Tracer,
            points: finder.host.expand(name)?,
        })
    };
    names.map(found).collect()
}

pub(super) fn timers(finder: &Finder, wanted: &ProbeName) -> Found {
    let names = match is_pattern(&wanted.name) {
        true => &LISTED[..],
        false => &[&*wanted.name],
    };
    let mut matches = Vec::new();
    for name in names.iter().filter(|name| covers(&wanted.name, name)) {
        let (kind, rate) = match name.split_once('-') {
            _ if !has_blank_place(wanted) => continue,
            Some(("profile", rate)) => ("profile", rate),
            Some(("tick", rate)) => ("interval", rate),
            _ => continue,
        };
        let rate = in_our_words(rate).ok_or_else(|| Refusal {
            message: format!("{name} has no valid rate"),
            hint: Some("Write a number of hz, or a period in us, ms, s, m, h or d.".into()),
            is_absence: false,
        })?;
        matches.push(Match {
            name: ProbeName::new("profile", "", "", name),
            family: Family::Timer,
            points: finder.host.expand(&format!("{kind}:{rate}"))?,
        });
    }
    Ok(matches)
}

fn in_our_words(rate: &str) -> Option<String> {
    let unit = rate.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u64 = rate[..rate.len() - unit.len()]
        .parse()
        .ok()
        .filter(|&count| count > 0)?;
    let unit = unit.to_ascii_lowercase();
    if unit.is_empty() || unit == "hz" {
        return Some(format!("hz:{count}"));
    }
    let (.., scale) = UNITS
        .iter()
        .find(|(short, long, _)| unit == *short || unit == *long)?;
    let period = count.checked_mul(*scale).filter(|&period| period >= 1000)?;
    Some(format!("us:{}", period / 1000))
}
