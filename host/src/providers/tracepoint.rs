//! `tracepoint`: the kernel's static events, with the fields that tracefs describes.

use std::io::ErrorKind;

use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::{Location, Parameter, ProbeKind, ProbePoint, Signature, Target};
use sonde_dsl::types::{Int, Type};

use super::{Group, Listed, Provider, Request};
use crate::btf::KernelTypes;
use crate::kernel::format::{self, Field};
use crate::kernel::tracefs::Tracefs;
use crate::name::{Result, invalid, invalid_with};
use crate::names::describe;
use crate::{Machine, syscalls, wildcard};

pub const TRACEPOINT: Provider = Provider {
    name: "tracepoint",
    aliases: &["t"],
    kind: ProbeKind::Tracepoint,
    group: Group::Kernel,
    expand,
    list,
    signature,
};

/// Categories and names. Only the directories that a wildcard calls for are read, and a name
/// without one is not checked.
fn candidates(tracefs: &Tracefs, category: &str, event: &str) -> Vec<(String, String)> {
    let matching = |directory: &str, pattern: &str| {
        if !wildcard::is_pattern(pattern) {
            return Vec::from_iter((!pattern.contains('/')).then(|| pattern.to_owned()));
        }
        let mut names = tracefs.directories(directory);
        names.retain(|name| wildcard::matches(pattern, name));
        names.sort();
        names
    };
    let mut categories = matching("events", category);
    // These are the records of ftrace's own tracers, not events.
    categories.retain(|category| category != "ftrace");
    let events = categories.iter().flat_map(|category| {
        let events = matching(&format!("events/{category}"), event);
        events.into_iter().map(|event| (category.clone(), event))
    });
    events.collect()
}

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let (category, event) = match request.name.parts()[..] {
        [event] if wildcard::is_pattern(event) => ("*", event),
        ["", _] | [_, ""] => return Err(invalid("tracepoint probe must have a target")),
        [category, event] => (category, event),
        _ => return Err(request.name.wrong_count("2")),
    };
    let tracefs = request.machine.tracefs()?;
    let dynamic = std::cell::LazyCell::new(|| tracefs.read("dynamic_events").unwrap_or_default());
    let mut points = Vec::new();
    for (category, event) in candidates(tracefs, category, event) {
        let path = format!("events/{category}/{event}");
        let Some(id) = read_id(tracefs, &path)? else {
            continue;
        };
        let target = syscall(tracefs, id, &category, &event)?.unwrap_or_else(|| {
            // Events that users define have no tracepoint behind them.
            let is_static = !matches!(
                &*category,
                "synthetic" | "user_events" | "user_events_multi"
            ) && !dynamic.contains(&format!(":{category}/{event}"));
            let raw = is_static.then(|| event.clone());
            Target::Tracepoint { id, raw }
        });
        request.machine.events.borrow_mut().insert(id, path);
        points.push(request.point(&format!("{category}:{event}"), None, target));
    }
    if points.is_empty() {
        return Err(request.name.no_matches(suggest(tracefs, category, event)));
    }
    Ok(points)
}

/// `None` when there is no event at `path`.
fn read_id(tracefs: &Tracefs, path: &str) -> Result<Option<u64>> {
    match tracefs.read(&format!("{path}/id")) {
        Ok(text) => Ok(text.trim().parse().ok()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let message = format!("cannot read tracefs: {}", describe(&error));
            Err(invalid_with(message, "Run as root.".to_owned()))
        }
        Err(_) => Ok(None),
    }
}

fn syscall(tracefs: &Tracefs, id: u64, category: &str, event: &str) -> Result<Option<Target>> {
    let (name, exit, other) = match (
        category,
        event
            .strip_prefix("sys_")
            .and_then(|rest| rest.split_once('_')),
    ) {
        ("syscalls", Some(("enter", name))) => (name, false, "exit"),
        ("syscalls", Some(("exit", name))) => (name, true, "enter"),
        _ => return Ok(None),
    };
    let other = read_id(tracefs, &format!("events/syscalls/sys_{other}_{name}"))?;
    Ok(other.map(|other| Target::Syscall {
        ids: if exit { [other, id] } else { [id, other] },
        name: name.into(),
        number: syscalls::all()
            .iter()
            .find(|s| s.event == name)
            .map(|s| s.number),
        exit,
    }))
}

fn suggest(tracefs: &Tracefs, category: &str, event: &str) -> Option<String> {
    let all = candidates(tracefs, "*", "*");
    // Some syscalls' tracepoints have the kernel's own name for them.
    let renamed = syscalls::all().iter().find_map(|syscall| {
        let start = event.strip_suffix(syscall.name)?;
        matches!(start, "sys_enter_" | "sys_exit_").then(|| format!("{start}{}", syscall.event))
    });
    let wanted = renamed.as_deref().unwrap_or(event);
    if let Some((category, event)) = all.iter().find(|(_, known)| known == wanted) {
        return Some(format!("Did you mean '{category}:{event}'?"));
    }
    if category == "syscalls" && all.iter().all(|(known, _)| known != "syscalls") {
        return Some("This kernel was built without CONFIG_FTRACE_SYSCALLS.".into());
    }
    let names = all
        .iter()
        .map(|(category, event)| format!("{category}:{event}"));
    did_you_mean(&format!("{category}:{event}"), names)
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    let (category, event) = request.name.module_and_function()?;
    let tracefs = request.machine.tracefs()?;
    let text = tracefs.read("available_events").unwrap_or_default();
    let pattern = format!("{}:{event}", category.unwrap_or("*"));
    let describe = |name: &str| {
        let text = tracefs
            .read(&format!("events/{}/format", name.replace(':', "/")))
            .ok()?;
        let fields = format::fields(&text).filter(|field| !field.is_common());
        Some(fields.map(|field| field.declaration.into()).collect())
    };
    let names = text
        .lines()
        .filter(|name| wildcard::matches(&pattern, name));
    Ok(names
        .map(|name| request.listed(name.into(), || describe(name)))
        .collect())
}

fn signature(machine: &Machine, point: &ProbePoint) -> std::result::Result<Signature, String> {
    let id = match point.target {
        Target::Tracepoint { id, .. } => id,
        Target::Syscall { ids, exit, .. } => ids[usize::from(exit)],
        _ => return Ok(Signature::default()),
    };
    let path = machine
        .events
        .borrow()
        .get(&id)
        .cloned()
        .unwrap_or_default();
    let tracefs = machine.tracefs().map_err(|error| error.message)?;
    let text = tracefs.read(&format!("{path}/format")).map_err(|error| {
        format!(
            "cannot read the format of {}: {}",
            point.name,
            describe(&error)
        )
    })?;
    // The kernel overwrites the common fields before it runs a probe.
    let fields = format::fields(&text).filter(|field| !field.is_common());
    let types = &machine.types;
    let named = match point.target {
        Target::Syscall { exit, .. } => {
            fields.filter_map(|f| of_syscall(&f, exit, types)).collect()
        }
        _ => fields.map(|field| in_record(&field, types)).collect(),
    };
    Ok(Signature {
        named: Some(named),
        ..Signature::default()
    })
}

/// The format calls each argument an unsigned word. Its declaration knows better: `AT_FDCWD` is
/// -100, and the upper half of an `int`'s register may hold anything.
fn of_syscall(field: &Field<'_>, exit: bool, types: &KernelTypes) -> Option<Parameter> {
    // Newer kernels add copies of strings to the record, but only after probes have run.
    if field.type_name.starts_with("__data_loc") {
        return None;
    }
    let input = match field.offset.checked_sub(16) {
        None => Input::SyscallNumber,
        Some(_) if exit => Input::SyscallResult,
        Some(offset) => Input::SyscallArgument((offset / 8) as u8),
    };
    let declared = format::c_type(field.type_name, types).filter(|ty| ty.as_int().is_some());
    Some(Parameter {
        name: field.name.into(),
        ty: declared.unwrap_or(Type::U64),
        location: Location::Input(input),
        space: Space::User,
    })
}

fn in_record(field: &Field<'_>, types: &KernelTypes) -> Parameter {
    let offset = field.offset;
    let (ty, location, space) = match field.type_name.split_once(' ') {
        Some((marker @ ("__data_loc" | "__rel_loc"), data)) => {
            let element = format::c_type(data.trim_end_matches("[]"), types);
            let ty = element.unwrap_or(Type::Int(Int::U8)).pointer_to();
            let relative = marker == "__rel_loc";
            (ty, Location::Dynamic { offset, relative }, Space::Kernel)
        }
        _ => {
            let ty = field.stored_type(types);
            let location = match ty.as_int() {
                Some(int) => Location::Input(Input::Context { offset, int }),
                None => Location::InContext(offset),
            };
            (ty, location, Space::Either)
        }
    };
    Parameter {
        name: field.name.into(),
        ty,
        location,
        space,
    }
}
