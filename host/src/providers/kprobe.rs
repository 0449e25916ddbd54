//! `kprobe` and `kretprobe`: any kernel function, seen through its registers.

use std::collections::BTreeSet;

use sonde_dsl::ir::Space;
use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};

use super::{Group, Listed, Provider, Request};
use crate::btf::{KERNEL, Printers};
use crate::kernel::{self, functions};
use crate::name::{Result, invalid, missing, nearest, number, split_offset};
use crate::{Machine, arch, convention, wildcard};

pub const KPROBE: Provider = Provider {
    name: "kprobe",
    aliases: &["k"],
    kind: ProbeKind::Kprobe,
    group: Group::Kernel,
    expand,
    list,
    signature: |_, _| Ok(convention::at_entry(arch::ARGUMENTS, Space::Either)),
};

pub const KRETPROBE: Provider = Provider {
    name: "kretprobe",
    aliases: &["kr"],
    kind: ProbeKind::Kretprobe,
    group: Group::None,
    signature: |_, _| Ok(convention::at_return(Space::Either)),
    ..KPROBE
};

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let machine = request.machine;
    let (module, function) = request.name.module_and_function()?;
    let (function, offset) = split_offset(function)?;
    if offset.is_some() && request.kind == ProbeKind::Kretprobe {
        return Err(invalid("Offset not allowed"));
    }
    if function.is_empty() {
        return Err(invalid(
            "kprobes should be attached to a function or an address",
        ));
    }
    if let Some(address) = number(function) {
        if !machine.settings.allow_unsafe {
            return Err(invalid("Probing by address requires --unsafe"));
        }
        let address = address.wrapping_add(offset.unwrap_or(0));
        return Ok(vec![request.point(
            &address.to_string(),
            None,
            Target::KernelAddress(address),
        )]);
    }
    functions::check_allowed(function)?;
    let found = if wildcard::is_pattern(function) || module.is_some_and(wildcard::is_pattern) {
        let found = matching(machine, module, function)?;
        found
            .into_iter()
            .map(|(module, name, _)| (module, name))
            .collect()
    } else {
        check_exists(request, module, function)?;
        BTreeSet::from([(module, function)])
    };
    let offset = offset.unwrap_or(0);
    let point = |(module, name): (Option<&str>, &str)| {
        let target = Target::KernelFunction {
            module: module.filter(|module| *module != KERNEL).map(Into::into),
            name: name.into(),
            offset,
        };
        let suffix = if offset == 0 {
            String::new()
        } else {
            format!("+{offset}")
        };
        request.point(&(qualified(module, name) + &suffix), Some(name), target)
    };
    Ok(found.into_iter().map(point).collect())
}

/// The module if the probe's name has one, the function, and the module in any case.
fn matching<'a>(
    machine: &'a Machine,
    module: Option<&str>,
    function: &str,
) -> Result<Vec<(Option<&'a str>, &'a str, &'a str)>> {
    let found = machine
        .traceable()?
        .matching(module.unwrap_or("*"), function);
    Ok(found
        .into_iter()
        .map(|(home, name)| (module.and(Some(home)), name, home))
        .collect())
}

fn qualified(module: Option<&str>, function: &str) -> String {
    module.map_or_else(|| function.into(), |module| format!("{module}:{function}"))
}

fn check_exists(request: &Request<'_>, module: Option<&str>, function: &str) -> Result<()> {
    let machine = request.machine;
    if let Some(module) = module.filter(|name| *name != KERNEL && !kernel::has_module(name)) {
        let probe = format!("{}:{module}:{function}", request.name.provider);
        let message = format!("specified module {module} in probe {probe} is not loaded");
        return Err(missing(
            message,
            format!("Load it with 'modprobe {module}'."),
        ));
    }
    // BTF answers far sooner than the kernel lists its functions.
    let mut modules = machine
        .types
        .modules(|name| module.is_none_or(|module| module == name));
    let trusts_btf = machine.settings.traceable_functions.is_none();
    if trusts_btf && modules.any(|module| module.function(function).is_some()) {
        return Ok(());
    }
    let is_traceable = !machine.quietly_lacks(function)
        && match matching(machine, module, function) {
            Ok(found) => !found.is_empty(),
            Err(error) if !trusts_btf => return Err(error),
            Err(_) => false,
        };
    if is_traceable {
        return Ok(());
    }
    machine.warn(format!(
        "{function} is not traceable (either non-existing, inlined, or marked as \"notrace\"); attaching to it will likely fail"
    ));
    if machine.settings.allow_unsafe {
        return Ok(());
    }
    Err(request.name.no_matches(suggest(machine, function)))
}

/// A function whose name is close, or the compiler's copy of this one: `name.isra.0`.
pub fn suggest(machine: &Machine, function: &str) -> Option<String> {
    if machine.is_quiet.get() {
        return None;
    }
    let Ok(traceable) = machine.traceable() else {
        let known = machine.types.all().flat_map(|module| module.functions());
        return nearest(function, known.map(|(name, _)| name));
    };
    match traceable.matching("*", &format!("{function}.*")).first() {
        Some((_, copy)) => Some(format!("Did you mean '{copy}'?")),
        None => nearest(function, traceable.all().map(|(_, name)| name)),
    }
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    let (module, function) = request.name.module_and_function()?;
    let mut printers = Printers::default();
    let mut describe = |name: &str, home: &str| {
        let module = request
            .machine
            .types
            .modules(|module| module == home)
            .next()?;
        let prototype = module.prototype(module.function(name)?)?;
        let printer = printers.of(module)?;
        if request.kind == ProbeKind::Kretprobe {
            return Some(vec![
                prototype
                    .result_declaration(printer)
                    .unwrap_or("void".into()),
            ]);
        }
        let parameters = prototype.parameters.iter().enumerate();
        Some(
            parameters
                .map(|(index, (_, id))| format!("{} arg{index}", printer.name(*id)))
                .collect(),
        )
    };
    let found = matching(request.machine, module, split_offset(function)?.0)?;
    let listed =
        |(module, name, home)| request.listed(qualified(module, name), || describe(name, home));
    Ok(found.into_iter().map(listed).collect())
}
