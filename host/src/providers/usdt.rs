//! `usdt`: the static probes that programs and libraries were built with.

use std::rc::Rc;

use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::ir::Space;
use sonde_dsl::probe::{Location, Parameter, ProbeKind, ProbePoint, Signature, Target, UserSite};
use sonde_dsl::types::{Int, Type};

use super::{Group, Listed, Provider, Request};
use crate::arch::{Site, operand};
use crate::name::{Result, invalid};
use crate::user::Binary;
use crate::{Machine, wildcard};

pub const USDT: Provider = Provider {
    name: "usdt",
    aliases: &["U"],
    kind: ProbeKind::Usdt,
    group: Group::User,
    expand,
    list,
    signature,
};

/// The files to look in, and patterns for the namespace and the name.
type Wanted<'a> = (Vec<(String, Rc<Binary>)>, &'a str, &'a str);

fn wanted<'a>(request: &'a Request<'_>, is_listing: bool) -> Result<Wanted<'a>> {
    let settings = &request.machine.settings;
    let (file, namespace, name) = match request.name.parts()[..] {
        [name] => ("", "*", name),
        [file, name] | [file, "", name] => (file, "*", name),
        [file, namespace, name] => (file, namespace, name),
        _ => return Err(request.name.wrong_count("2 or 3")),
    };
    let file = match file {
        "" if settings.pid.is_some() || !settings.residents.is_empty() || is_listing => "*",
        "" if settings.command.is_none() => {
            return Err(invalid(
                "usdt probe must specify at least path or pid to probe. To target all paths/pids set the path to '*'.",
            ));
        }
        file => file,
    };
    if name.is_empty() {
        return Err(invalid(
            "usdt probe must have a target function or wildcard",
        ));
    }
    Ok((request.machine.binaries("usdt", file)?, namespace, name))
}

/// Each site's name without the provider, its file, and its position among that file's notes.
fn sites<'a>(
    (binaries, namespace, name): &'a Wanted<'_>,
) -> impl Iterator<Item = (String, &'a Binary, usize)> {
    binaries.iter().flat_map(move |(file, binary)| {
        let notes = binary.notes().iter().enumerate();
        notes
            .filter(move |(_, note)| {
                wildcard::matches(namespace, &note.provider) && wildcard::matches(name, &note.name)
            })
            .map(move |(index, note)| {
                (
                    format!("{file}:{}:{}", note.provider, note.name),
                    &**binary,
                    index,
                )
            })
    })
}

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let wanted = wanted(request, false)?;
    let point = |(name, binary, index): (String, &Binary, usize)| {
        let note = &binary.notes()[index];
        let site = UserSite {
            semaphore: note
                .semaphore
                .and_then(|address| binary.file_offset(address)),
            ..binary.site(note.address)?
        };
        Some(request.point(&name, None, Target::User(site)))
    };
    let points: Vec<_> = sites(&wanted).filter_map(point).collect();
    if points.is_empty() {
        let (binaries, _, name) = &wanted;
        let mut known = binaries
            .iter()
            .flat_map(|(_, binary)| binary.notes())
            .map(|note| &note.name)
            .peekable();
        let hint = match known.peek() {
            Some(_) => did_you_mean(name, known),
            None => Some("It was built without USDT probes.".into()),
        };
        return Err(request.name.no_matches(hint));
    }
    Ok(points)
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    Ok(sites(&wanted(request, true)?)
        .map(|(name, ..)| request.listed(name, || None))
        .collect())
}

fn signature(machine: &Machine, point: &ProbePoint) -> std::result::Result<Signature, String> {
    let (Target::User(site), Some(binary)) = (&point.target, machine.binaries.of(point)) else {
        return Ok(Signature::default());
    };
    let note = binary
        .notes()
        .iter()
        .find(|note| note.address == site.address);
    let site = Site {
        address: site.address,
        symbol: &|name| Some(binary.symbol(name)?.address),
    };
    let arguments = note.into_iter().flat_map(|note| split(&note.arguments));
    let parameter = |(index, argument): (usize, &str)| {
        let unreadable = || {
            format!(
                "arg{index} of {} is in {argument}, which a probe cannot read",
                point.name
            )
        };
        Parameter {
            name: format!("arg{index}"),
            ty: Type::I64,
            location: locate(argument, &site)
                .unwrap_or_else(|| Location::Unavailable(unreadable())),
            space: Space::User,
        }
    };
    Ok(Signature {
        positional: arguments.enumerate().map(parameter).collect(),
        ..Signature::default()
    })
}

/// An operand may have spaces between its brackets.
fn split(arguments: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let separates = move |c: char| {
        is_inside = c == '[' || is_inside && c != ']';
        c.is_whitespace() && !is_inside
    };
    arguments.split(separates).filter(|word| !word.is_empty())
}

/// `[[-]BYTES[f]@]OPERAND`: the minus marks a signed integer, and the `f` a float.
fn locate(argument: &str, site: &Site<'_>) -> Option<Location> {
    let (size, operand) = argument.split_once('@').unwrap_or(("8", argument));
    let bytes @ (1 | 2 | 4 | 8) = size.trim_matches(['-', 'f']).parse().ok()? else {
        return None;
    };
    let int = Int::new(bytes, size.starts_with('-'));
    Some(Location::Narrow(
        Box::new(operand::locate(operand, site)?),
        int,
    ))
}
