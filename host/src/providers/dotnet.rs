//! `dotnet:PROVIDER:EVENT[:KEYWORDS[:LEVEL[:ARGUMENTS]]]`.
//!
//! Each event of the runtime is a point of its own. Any other provider describes its events as
//! they arrive, so there one point keeps the pattern.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use sonde_dotnet::ipc::{RUNDOWN_PROVIDER, RUNTIME_PROVIDER, SAMPLE_PROVIDER};
use sonde_dotnet::manifest::{self, COSTLY_KEYWORDS, KnownEvent};
use sonde_dotnet::nettrace::{Field, FieldType, Reader};
use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::ir::Space;
use sonde_dsl::probe::{
    DotnetEvents, Location, Parameter, ProbeKind, ProbePoint, Signature, Target,
};
use sonde_dsl::types::{Enum, Int, Type};

use super::{Listed, Provider, Request};
use crate::name::{Result, invalid, invalid_with, number};
use crate::wildcard::{is_pattern, matches};

pub const DOTNET: Provider = Provider {
    name: "dotnet",
    kind: ProbeKind::Dotnet,
    expand,
    list,
    signature: |_, point| Ok(signature(point)),
    ..Provider::PLAIN
};

const SHORT_NAMES: [(&str, &str); 3] = [
    ("runtime", RUNTIME_PROVIDER),
    ("rundown", RUNDOWN_PROVIDER),
    ("sampler", SAMPLE_PROVIDER),
];
const VERBOSE: u8 = 5;

/// How a probe's name spells a provider.
pub fn short_name(provider: &str) -> &str {
    let known = SHORT_NAMES.iter().find(|(_, full)| *full == provider);
    known.map_or(provider, |(short, _)| short)
}

fn names(pattern: &str, provider: &str) -> bool {
    let spellings = [provider, short_name(provider)];
    (spellings.iter()).any(|it| matches(pattern, it) || pattern.eq_ignore_ascii_case(it))
}

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let (provider, event, options) = match &request.name.parts()[..] {
        [provider, event, options @ ..] if options.len() <= 3 && !provider.is_empty() => {
            (*provider, *event, Options::parse(options)?)
        }
        _ => {
            let hint = "For example, dotnet:runtime:GCStart. `sonde -l dotnet` lists more.";
            let message = "A dotnet probe is dotnet:PROVIDER:EVENT";
            return Err(invalid_with(message, hint.to_owned()));
        }
    };
    let is_replay = request.machine.settings.replay.is_some();
    let point = |provider: &str, event: &str, keywords, level| {
        let events = DotnetEvents {
            provider: provider.into(),
            event: event.into(),
            keywords: options.keywords.unwrap_or(keywords),
            level: options.level.unwrap_or(level),
            arguments: options.arguments.into(),
        };
        let name = format!("{}:{event}", short_name(provider));
        request.point(&name, Some(event), Target::Dotnet(events))
    };
    let of_provider = Vec::from_iter(manifest::events().filter(|it| names(provider, it.provider)));
    let mut found = Vec::from_iter(of_provider.iter().filter(|it| matches(event, it.name)));
    if !is_replay && is_pattern(provider) {
        // The sampler stops the program all the time, and the rundown comes only on request.
        found.retain(|it| ![RUNDOWN_PROVIDER, SAMPLE_PROVIDER].contains(&it.provider));
    }
    let is_cheap = |known: &&KnownEvent| known.keywords & COSTLY_KEYWORDS == 0;
    if !is_replay && found.iter().any(is_cheap) {
        found.retain(is_cheap);
    }

    let mut points = Vec::new();
    for known in found {
        points.push(match known.describes_itself {
            true if is_replay && is_pattern(provider) => continue,
            true if is_pattern(event) => point(known.provider, event, u64::MAX, VERBOSE),
            // Asking an EventSource for any one keyword hides its events that have none.
            true if known.keywords == 0 => point(known.provider, known.name, u64::MAX, known.level),
            _ => point(known.provider, known.name, known.keywords, known.level),
        });
    }
    points.dedup();
    match of_provider.first() {
        _ if is_pattern(provider) && is_replay => points.push(point(provider, event, 0, 0)),
        _ if !points.is_empty() => {}
        _ if is_pattern(provider) => {
            let hint = "A runtime switches a provider on only by its whole name.";
            return Err(request.name.no_matches(Some(hint.into())));
        }
        Some(known) if !known.describes_itself => {
            let hint = did_you_mean(event, of_provider.iter().map(|it| it.name));
            return Err(request.name.no_matches(hint));
        }
        known => {
            let provider = known.map_or(provider, |known| known.provider);
            points.push(point(provider, event, u64::MAX, VERBOSE));
        }
    }
    Ok(points)
}

/// What to switch on, in place of what sonde would choose.
struct Options<'a> {
    keywords: Option<u64>,
    level: Option<u8>,
    arguments: &'a str,
}

impl<'a> Options<'a> {
    fn parse(parts: &[&'a str]) -> Result<Self> {
        let part = |index: usize| parts.get(index).copied().filter(|part| !part.is_empty());
        let keywords = |text| number(text).ok_or(invalid(format!("Invalid keywords: {text}")));
        let level = |text| match number(text) {
            Some(level @ 1..=5) => Ok(level as u8),
            _ => Err(invalid(format!(
                "Invalid level: {text}. It is from 1 to 5."
            ))),
        };
        Ok(Self {
            keywords: part(0).map(keywords).transpose()?,
            level: part(1).map(level).transpose()?,
            arguments: part(2).unwrap_or_default(),
        })
    }
}

fn signature(point: &ProbePoint) -> Signature {
    let Target::Dotnet(events) = &point.target else {
        return Signature::default();
    };
    let known =
        manifest::events().find(|it| it.provider == events.provider && it.name == events.event);
    Signature {
        named: known.map(|known| parameters(known.provider, &known.fields(), Some(known))),
        ..Signature::default()
    }
}

fn parameters(provider: &str, fields: &[Field], known: Option<KnownEvent>) -> Vec<Parameter> {
    let added = match known {
        _ if provider == SAMPLE_PROVIDER => &DotnetEvents::SAMPLE_FIELDS[..],
        Some(known) if manifest::is_throw(provider, known.id) => &[DotnetEvents::RETHROW_FIELD],
        _ => &[],
    };
    let added = Vec::from_iter(added.iter().map(|&name| Field::new(name, FieldType::U64)));
    let parameter = |field: &Field| Parameter {
        name: field.name.clone(),
        ty: match known.and_then(|known| known.labels(&field.name)) {
            Some((name, labels)) => Type::Enum(Arc::new(Enum {
                name: name.into(),
                int: Int::U32,
                variants: labels.iter().map(|&it| it.into()).zip(0..).collect(),
            })),
            None => type_of(&field.ty),
        },
        location: Location::Field(field.name.clone()),
        space: Space::User,
    };
    fields.iter().chain(&added).map(parameter).collect()
}

fn type_of(ty: &FieldType) -> Type {
    use FieldType::*;
    Type::Int(match ty {
        Bool | Bool8 => return Type::Bool,
        Utf16 | Utf8 | Guid => return Type::String(0),
        I8 | I16 | I32 => Int::new(ty.scalar_size(8).unwrap_or(4) as u8, true),
        U8 | U16 | U32 => Int::new(ty.scalar_size(8).unwrap_or(4) as u8, false),
        I64 | VarInt | DateTime => Int::I64,
        U64 | VarUInt | Pointer => Int::U64,
        _ => return Type::Dynamic,
    })
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    let part = |index: usize| request.name.parts.get(index).map_or("*", String::as_str);
    let events = match &request.machine.settings.replay {
        Some(path) => recorded(path).map_err(|it| invalid(format!("{}: {it}", path.display())))?,
        None => (manifest::events())
            .map(|it| ((it.provider.into(), it.name.into()), (it.id, it.fields())))
            .collect(),
    };
    let wanted = events.into_iter().filter(|((provider, event), _)| {
        names(part(0), provider) && matches(part(1), event) && !event.is_empty()
    });
    let listed = wanted.map(|((provider, event), (id, fields))| {
        request.listed(format!("{}:{event}", short_name(&provider)), || {
            let parameters = parameters(&provider, &fields, manifest::event(&provider, id));
            let describe = |(index, Parameter { name, ty, .. })| match (ty, fields.get(index)) {
                (Type::String(_), _) => format!("string {name}"),
                (Type::Dynamic, Some(field)) => format!("{} {name}", spelling(field)),
                (ty, _) => format!("{ty} {name}"),
            };
            Some(parameters.into_iter().enumerate().map(describe).collect())
        })
    });
    Ok(listed.collect())
}

/// Of a type that the language has no name for.
fn spelling(field: &Field) -> String {
    fn of(ty: &FieldType) -> String {
        match (ty, type_of(ty)) {
            (FieldType::F32 | FieldType::F64 | FieldType::Decimal, _) => "double".into(),
            (FieldType::Array(element, _), _) => of(element) + "[]",
            (FieldType::Struct(fields), _) => {
                let fields = fields
                    .iter()
                    .map(|it| format!("{} {}; ", of(&it.ty), it.name));
                format!("{{ {}}}", String::from_iter(fields))
            }
            (_, Type::String(_)) => "string".into(),
            (_, ty) => ty.to_string(),
        }
    }
    of(&field.ty)
}

/// The id and the fields of each event, by its provider and name.
type Events = BTreeMap<(String, String), (u32, Vec<Field>)>;

fn recorded(path: &Path) -> sonde_dotnet::Result<Events> {
    let mut reader = Reader::new(File::open(path).map_err(sonde_dotnet::Error::io("open it"))?);
    while reader.advance()? {}
    let types = reader.types().iter().cloned();
    Ok(types
        .map(|ty| ((ty.provider, ty.name), (ty.id, ty.fields)))
        .collect())
}
