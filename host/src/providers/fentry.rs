//! `fentry` and `fexit`: kernel and BPF functions, with their arguments typed by BTF.

use sonde_dsl::probe::{ProbeKind, ProbePoint, Signature, Target};

use super::{Group, Listed, Provider, Request, kprobe};
use crate::btf::{Module, Printers};
use crate::kernel::{functions, programs};
use crate::name::{Result, invalid, missing, number};
use crate::{Machine, arch, wildcard};

pub const FENTRY: Provider = Provider {
    name: "fentry",
    aliases: &["f", "kfunc"],
    kind: ProbeKind::Fentry,
    group: Group::Kernel,
    expand,
    list,
    signature,
};

pub const FEXIT: Provider = Provider {
    name: "fexit",
    aliases: &["fr", "kretfunc"],
    kind: ProbeKind::Fexit,
    group: Group::None,
    ..FENTRY
};

/// Names, without the provider, and what to attach to.
fn bpf_functions(parts: &[&str]) -> Result<Vec<(String, programs::BpfFunction)>> {
    let (program, pattern) = match *parts {
        [pattern] | ["*", pattern] => (None, pattern),
        [id, pattern] => {
            let id = number(id).ok_or_else(|| invalid("bpf program id must be a number or '*'"))?;
            (Some(id), pattern)
        }
        _ => {
            return Err(invalid(
                "the 'bpf' variant of this probe requires a bpf program name and optional bpf program id",
            ));
        }
    };
    let found = programs::functions().into_iter().filter(|function| {
        program.is_none_or(|id| id == u64::from(function.program))
            && wildcard::matches(pattern, &function.name)
    });
    Ok(found
        .map(|found| (format!("bpf:{}:{}", found.program, found.name), found))
        .collect())
}

/// A probe inside one of these could wait for a lock that the probe it interrupted holds.
fn is_lock(name: &str) -> bool {
    !wildcard::is_pattern(name)
        && (name.starts_with("_raw_spin_") || name.ends_with("queued_spin_lock_slowpath"))
}

fn kernel_functions<'a>(request: &'a Request<'_>) -> Result<Vec<(&'a Module, &'a str, u32)>> {
    let machine = request.machine;
    let (module, function) = request.name.module_and_function()?;
    let module = module.unwrap_or("*");
    machine.types.require(&request.name.provider)?;
    functions::check_allowed(function)?;
    if is_lock(function) {
        let message = format!(
            "Tracing {function} with {} could hang the kernel: probes take these locks themselves",
            request.name.provider
        );
        return Err(missing(
            message,
            "Use a kprobe, which never interrupts another probe.".to_owned(),
        ));
    }
    let mut modules = machine
        .types
        .modules(|name| wildcard::matches(module, name));
    if !wildcard::is_pattern(function) && machine.settings.traceable_functions.is_none() {
        let found = modules.find_map(|module| Some((module, function, module.function(function)?)));
        return Ok(Vec::from_iter(found));
    }
    let mut traceable = machine.traceable()?.matching(module, function);
    let mut found = Vec::new();
    for module in modules {
        // Not every kernel makes trampolines for more arguments, and none for `...`.
        let is_simple = |id| {
            module.prototype(id).is_some_and(|prototype| {
                let parameters = prototype.parameters;
                parameters.len() <= arch::ARGUMENTS.len() && parameters.iter().all(|p| p.1 != 0)
            })
        };
        for (name, id) in module.functions() {
            if traceable.remove(&(module.name.as_str(), name)) && is_simple(id) && !is_lock(name) {
                found.push((module, name, id));
            }
        }
    }
    Ok(found)
}

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    if let ["bpf", ref parts @ ..] = request.name.parts()[..] {
        let point = |(name, found): (String, programs::BpfFunction)| {
            let (program, btf_id) = (found.program, found.btf_id);
            request.point(
                &name,
                Some(&found.name),
                Target::BpfFunction { program, btf_id },
            )
        };
        return Ok(bpf_functions(parts)?.into_iter().map(point).collect());
    }
    let found = kernel_functions(request)?;
    if found.is_empty() {
        let (_, function) = request.name.module_and_function()?;
        return Err(request
            .name
            .no_matches(kprobe::suggest(request.machine, function)));
    }
    let point = |(module, name, id): (&Module, &str, u32)| {
        let target = Target::Trampoline(module.id(id));
        request.point(&format!("{}:{name}", module.name), Some(name), target)
    };
    Ok(found.into_iter().map(point).collect())
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    if let ["bpf", ref parts @ ..] = request.name.parts()[..] {
        let found = bpf_functions(parts)?.into_iter();
        return Ok(found
            .map(|(name, _)| request.listed(name, || None))
            .collect());
    }
    let mut printers = Printers::default();
    let listed = |(module, name, id)| {
        let module: &Module = module;
        request.listed(format!("{}:{name}", module.name), || {
            let (prototype, printer) = (module.prototype(id)?, printers.of(module)?);
            let mut lines = prototype.declarations(printer);
            if request.kind == ProbeKind::Fexit {
                lines.extend(prototype.result_declaration(printer));
            }
            Some(lines)
        })
    };
    Ok(kernel_functions(request)?.into_iter().map(listed).collect())
}

fn signature(machine: &Machine, point: &ProbePoint) -> std::result::Result<Signature, String> {
    let Target::Trampoline(id) = &point.target else {
        return Err(format!("the arguments of {} are not available", point.name));
    };
    let unknown = || format!("the kernel's BTF does not describe {}", point.name);
    let module = machine.types.of(id).ok_or_else(unknown)?;
    let prototype = module.prototype(id.id).ok_or_else(unknown)?;
    let result = prototype.result.filter(|_| point.kind == ProbeKind::Fexit);
    let slots = prototype
        .parameters
        .into_iter()
        .chain(result.map(|id| ("retval", id)));
    let mut named = module.in_slots(slots);
    Ok(Signature {
        result: result.and_then(|_| named.pop()),
        named: Some(named),
        ..Signature::default()
    })
}
