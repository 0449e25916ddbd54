//! `rawtracepoint`: the arguments of a tracepoint, before the kernel makes a record of them.

use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::{ProbeKind, ProbePoint, Signature, Target};
use sonde_dsl::types::Int;

use super::{Group, Listed, Provider, Request};
use crate::btf::{Module, Prototype};
use crate::name::Result;
use crate::{Machine, convention, wildcard};

pub const RAW_TRACEPOINT: Provider = Provider {
    name: "rawtracepoint",
    aliases: &["rt"],
    kind: ProbeKind::RawTracepoint,
    group: Group::Kernel,
    expand,
    list,
    signature,
};

/// Each tracepoint has a typedef of this name for its handlers.
const TYPEDEF: &str = "btf_trace_";

fn tracepoints(module: &Module) -> impl Iterator<Item = (&str, u32)> {
    let typedefs = module.typedefs();
    typedefs.filter_map(|(name, id)| Some((name.strip_prefix(TYPEDEF)?, id)))
}

fn matching<'a>(request: &'a Request<'_>) -> Result<Vec<(&'a Module, &'a str, u32)>> {
    let (module, event) = request.name.module_and_function()?;
    let types = &request.machine.types;
    types.require("rawtracepoint")?;
    let mut modules = types.modules(|name| wildcard::matches(module.unwrap_or("*"), name));
    if !wildcard::is_pattern(event) {
        let typedef = format!("{TYPEDEF}{event}");
        let found = modules.find_map(|module| Some((module, event, module.typedef(&typedef)?)));
        return Ok(Vec::from_iter(found));
    }
    let all =
        modules.flat_map(|module| tracepoints(module).map(move |(name, id)| (module, name, id)));
    Ok(all
        .filter(|(_, name, _)| wildcard::matches(event, name))
        .collect())
}

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let found = matching(request)?;
    if found.is_empty() {
        let known = request
            .machine
            .types
            .all()
            .flat_map(tracepoints)
            .map(|(name, _)| name);
        let (_, event) = request.name.module_and_function()?;
        return Err(request.name.no_matches(did_you_mean(event, known)));
    }
    let point = |(module, name, id): (&Module, &str, u32)| {
        let target = Target::RawTracepoint {
            name: name.into(),
            btf: Some(module.id(id)),
        };
        request.point(&format!("{}:{name}", module.name), None, target)
    };
    Ok(found.into_iter().map(point).collect())
}

/// The typedef does not name its parameters, but these functions do.
fn prototype<'a>(module: &'a Module, name: &str, typedef: u32) -> Option<Prototype<'a>> {
    let prefixes = ["__probestub_", "__traceiter_", "__bpf_trace_"];
    let function = prefixes
        .iter()
        .find_map(|prefix| module.function(&format!("{prefix}{name}")));
    let mut prototype = module.prototype(function.unwrap_or(typedef))?;
    // The first is the handler's own data.
    prototype.parameters = prototype.parameters.get(1..)?.into();
    Some(prototype)
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    let mut printers = crate::btf::Printers::default();
    let listed = |(module, name, id)| {
        let module: &Module = module;
        request.listed(format!("{}:{name}", module.name), || {
            Some(prototype(module, name, id)?.declarations(printers.of(module)?))
        })
    };
    Ok(matching(request)?.into_iter().map(listed).collect())
}

fn signature(machine: &Machine, point: &ProbePoint) -> std::result::Result<Signature, String> {
    let Target::RawTracepoint {
        name,
        btf: Some(id),
    } = &point.target
    else {
        return Ok(Signature::default());
    };
    let unknown = || format!("the kernel's BTF does not describe {}", point.name);
    let module = machine.types.of(id).ok_or_else(unknown)?;
    let parameters = prototype(module, name, id.id)
        .ok_or_else(unknown)?
        .parameters;
    let word = |index| {
        let (offset, int) = (8 * index as u32, Int::U64);
        convention::word(
            format!("arg{index}"),
            Input::Context { offset, int },
            Space::Either,
        )
    };
    Ok(Signature {
        positional: (0..parameters.len()).map(word).collect(),
        named: Some(module.in_slots(parameters)),
        ..Signature::default()
    })
}
