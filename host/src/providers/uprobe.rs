//! `uprobe` and `uretprobe`: functions, instructions and source lines of programs and libraries.

use std::rc::Rc;

use sonde_dsl::ir::Space;
use sonde_dsl::probe::{Parameter, ProbeKind, ProbePoint, Signature, Target, UserSite};
use sonde_stacks::symbols::demangle;

use super::{Group, Listed, Provider, Request};
use crate::name::{Result, invalid, invalid_with, missing, nearest, number, split_offset};
use crate::user::{Binary, Function, sites};
use crate::{Machine, arch, convention, wildcard};

pub const UPROBE: Provider = Provider {
    name: "uprobe",
    aliases: &["u"],
    kind: ProbeKind::Uprobe,
    group: Group::User,
    expand,
    list,
    signature,
};

pub const URETPROBE: Provider = Provider {
    name: "uretprobe",
    aliases: &["ur"],
    kind: ProbeKind::Uretprobe,
    group: Group::None,
    signature: |_, _| Ok(convention::at_return(Space::User)),
    ..UPROBE
};

const FORCE: &str = "Use --unsafe to force attachment. WARNING: This option could lead to data corruption in the target process.";

/// The C library's resolvers that pick the kernel's code.
const IN_THE_VDSO: [&str; 2] = ["time", "gettimeofday"];

/// A name of the form `[file:][cpp:]function`.
struct Wanted<'a> {
    file: &'a str,
    demangled: bool,
    function: &'a str,
}

impl<'a> Wanted<'a> {
    /// `default_file` stands in where the name has none.
    fn parse(request: &'a Request<'_>, default_file: Option<&'a str>) -> Result<Self> {
        let (file, demangled, function) = match (&request.name.parts()[..], default_file) {
            (&[function], Some(file)) => (file, false, function),
            (&["cpp", function], Some(file)) => (file, true, function),
            (&[file, function], _) => (file, false, function),
            (&[file, "cpp", function], _) => (file, true, function),
            (&[_, language, _], _) => {
                return Err(invalid(format!("unsupported language type: {language}")));
            }
            _ => return Err(request.name.wrong_count("2 or 3")),
        };
        if function.is_empty() {
            return Err(invalid(format!(
                "{} should be attached to a function and/or address",
                request.name.provider
            )));
        }
        Ok(Self {
            file,
            demangled,
            function,
        })
    }

    fn functions<'b>(&self, binary: &'b Binary, pattern: &str) -> Vec<&'b Function> {
        if !self.demangled && !wildcard::is_pattern(pattern) && self.file != "*" {
            return binary.functions_named(pattern).iter().collect();
        }
        let matches_source_name = |name: &str| {
            demangle(name).is_some_and(|(name, _)| {
                wildcard::matches(
                    pattern,
                    if pattern.contains('(') {
                        &name
                    } else {
                        without_parameters(&name)
                    },
                )
            })
        };
        // A fragment is not where its function starts.
        let is_fragment = |name: &str| name.contains(".part.") || name.contains(".cold");
        let all = if self.file == "*" {
            binary.own_functions()
        } else {
            binary.all_functions()
        };
        let wanted = |function: &&Function| {
            let name = &function.name;
            !is_fragment(name)
                && (wildcard::matches(pattern, name) || self.demangled && matches_source_name(name))
        };
        all.iter().filter(wanted).collect()
    }

    fn name(&self, file: &str, function: &str) -> String {
        format!(
            "{file}:{}{function}",
            if self.demangled { "cpp:" } else { "" }
        )
    }
}

fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let opens_the_last_list = |character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        character == '(' && depth == 0
    };
    &name[..name.rfind(opens_the_last_list).unwrap_or(name.len())]
}

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    if let [file, "@", ref place @ ..] = request.name.parts()[..] {
        return at_line(request, file, place);
    }
    let settings = &request.machine.settings;
    let has_program = settings.pid.is_some() || settings.command.is_some();
    let mut wanted = Wanted::parse(request, has_program.then_some(""))?;
    let (pattern, offset) = split_offset(wanted.function)?;
    if offset.is_some() && request.kind == ProbeKind::Uretprobe {
        return Err(invalid("Offset not allowed"));
    }
    if let Some(address) = number(pattern) {
        return at_address(
            request,
            wanted.file,
            address.wrapping_add(offset.unwrap_or(0)),
        );
    }
    let offset = offset.unwrap_or(0);
    let is_exact = !wildcard::is_pattern(pattern) && !wildcard::is_pattern(wanted.file);
    let binaries = request
        .machine
        .binaries(&request.name.provider, wanted.file)?;
    // Where no symbol has the name, it may be that of a C++ or Rust function.
    if let ([(_, binary)], false) = (&binaries[..], wanted.demangled) {
        wanted.demangled = wanted.functions(binary, pattern).is_empty();
    }
    let mut points = Vec::new();
    for (file, binary) in &binaries {
        for function in wanted.functions(binary, pattern) {
            // The kernel would refuse all the others with it.
            if !is_exact && offset == 0 && binary.code(function).refuses_probe() {
                request.machine.warn(format!(
                    "Skipping {}: the kernel cannot put a probe on its first instruction",
                    function.name.escape_debug()
                ));
                continue;
            }
            let suffix = if offset == 0 {
                String::new()
            } else {
                format!("+{offset}")
            };
            let name = wanted.name(file, &function.name) + &suffix;
            match in_function(request, binary, function, offset, is_exact) {
                Ok(sites) => points.extend(
                    sites
                        .into_iter()
                        .map(|site| point(request, &name, function, site)),
                ),
                Err(error) if is_exact => return Err(error),
                Err(_) => {}
            }
        }
    }
    if let ([], [(_, binary)]) = (&points[..], &binaries[..]) {
        let known = binary
            .all_functions()
            .iter()
            .map(|function| &*function.name);
        let no_symbols = || {
            binary
                .all_functions()
                .is_empty()
                .then(|| "The file is stripped. Install its debug symbols.".into())
        };
        return Err(request
            .name
            .no_matches(nearest(pattern, known).or_else(no_symbols)));
    }
    Ok(points)
}

fn point(request: &Request<'_>, name: &str, function: &Function, site: UserSite) -> ProbePoint {
    let shown = demangle(&function.name).map(|(name, _)| name);
    request.point(
        name,
        Some(shown.as_ref().unwrap_or(&function.name)),
        Target::User(site),
    )
}

/// A function that `is_exact` was named in full, so the user hears what is odd about it.
fn in_function(
    request: &Request<'_>,
    binary: &Rc<Binary>,
    function: &Function,
    offset: u64,
    is_exact: bool,
) -> Result<Vec<UserSite>> {
    let (machine, Function { name, size, .. }) = (request.machine, function);
    let is_safe = !machine.settings.allow_unsafe;
    if function.is_resolver && offset == 0 {
        return in_implementations(request, binary, function);
    }
    if is_exact && is_safe && *size == 0 {
        let message = format!("Could not determine boundary for {name} (symbol has size 0).");
        return Err(invalid_with(message, FORCE.to_owned()));
    }
    if offset == 0 && request.kind == ProbeKind::Uretprobe {
        return sites::at_return(machine, binary, function)
            .map_err(|reason| missing(format!("{name} {reason}"), None));
    }
    if offset == 0 {
        return Ok(Vec::from_iter(sites::at_entry(binary, function)));
    }
    if request.kind == ProbeKind::Uretprobe {
        return Err(invalid(format!(
            "uretprobes cannot be attached at function offset. (address resolved to: {name}+{offset})"
        )));
    }
    if offset >= *size {
        return Err(invalid(format!(
            "Offset outside the function bounds ('{name}' size is {size})"
        )));
    }
    let address = function.address.wrapping_add(offset);
    if is_safe && !binary.code(function).has_instruction_at(address) {
        let message = format!("Could not add uprobe into middle of instruction: {name}+{offset}");
        return Err(invalid_with(message, FORCE.to_owned()));
    }
    Ok(Vec::from_iter(binary.site(address)))
}

/// A resolver runs once, when a program starts. The calls go to the function that it picked.
fn in_implementations(
    request: &Request<'_>,
    binary: &Rc<Binary>,
    resolver: &Function,
) -> Result<Vec<UserSite>> {
    let name = &resolver.name;
    if IN_THE_VDSO.contains(&name.trim_start_matches('_')) {
        let message = format!("{name} runs in the kernel's vDSO, which takes no probes");
        return Err(missing(message, None));
    }
    let mut sites = Vec::new();
    for function in binary.implementations(resolver) {
        sites.extend(in_function(request, binary, &function, 0, false)?);
    }
    if sites.is_empty() {
        let message = format!("{name} only picks an implementation when a program starts");
        let hint = "Probe the implementation by its own name.".to_owned();
        return Err(missing(message, hint));
    }
    Ok(sites)
}

fn at_address(request: &Request<'_>, file: &str, address: u64) -> Result<Vec<ProbePoint>> {
    if wildcard::is_pattern(file) {
        return Err(invalid("Cannot use wildcards with absolute address"));
    }
    let machine = request.machine;
    let binary = machine
        .binaries(&request.name.provider, file)
        .map(|mut found| found.remove(0));
    if let Ok((file, binary)) = &binary
        && let Some(function) = binary.function_at(address)
    {
        let sites = in_function(request, binary, function, address - function.address, false)?;
        let name = format!("{file}:{address}");
        return Ok(sites
            .into_iter()
            .map(|site| point(request, &name, function, site))
            .collect());
    }
    // Without a function there is no telling where instructions start.
    let Some(any) = machine
        .any_file(file)
        .filter(|_| machine.settings.allow_unsafe)
    else {
        let message = format!("Could not resolve address: {}:{address:#x}", binary?.0);
        return Err(invalid_with(message, FORCE.to_owned()));
    };
    let name = format!("{}:{address}", any.name);
    machine.warn(format!(
        "Could not determine instruction boundary for {name} (binary appears stripped). Misaligned probes can lead to tracee crashes!"
    ));
    let site = UserSite {
        path: any.attach_path(),
        file_offset: binary
            .ok()
            .and_then(|(_, binary)| binary.file_offset(address))
            .unwrap_or(address),
        address,
        semaphore: None,
        on_return: request.kind == ProbeKind::Uretprobe,
        cheaper_after: 0,
        tail: None,
    };
    Ok(vec![request.point(&name, None, Target::User(site))])
}

fn at_line(request: &Request<'_>, file: &str, place: &[&str]) -> Result<Vec<ProbePoint>> {
    if request.kind == ProbeKind::Uretprobe {
        return Err(invalid("Source code location not allowed"));
    }
    if wildcard::is_pattern(file) {
        return Err(invalid("Cannot use wildcards with source code location"));
    }
    let numbers: Option<Vec<u64>> = place.iter().skip(1).map(|text| number(text)).collect();
    let (source, line, column) = match (place.first(), numbers.as_deref()) {
        (Some(source), Some(&[line])) => (source, line, None),
        (Some(source), Some(&[line, column])) => (source, line, Some(column)),
        _ => {
            return Err(invalid(
                "Invalid uprobe arguments, expected format: uprobe:TARGET@FILE:LINE[:COL]",
            ));
        }
    };
    let (file, binary) = request
        .machine
        .binaries(&request.name.provider, file)?
        .remove(0);
    let Some(info) = binary.debug_info() else {
        let message = format!(
            "No DWARF debug info found for '{file}', cannot attach by source code location"
        );
        return Err(missing(
            message,
            "Build it with -g, or give its debug files with --debuginfo.".to_owned(),
        ));
    };
    // A line has several statements, and a copy in each function that it was inlined into.
    let mut found: Vec<_> = info
        .statements(source, line, column)
        .into_iter()
        .filter_map(|at| Some((at, binary.function_at(at)?)))
        .collect();
    found.sort_unstable();
    found.dedup_by_key(|(_, function)| function.address);
    if found.is_empty() {
        return Err(missing(
            format!("No statement of {file} starts at {}", place.join(":")),
            None,
        ));
    }
    let at_statement = |(address, function)| {
        Some(point(
            request,
            &format!("{file}:{address}"),
            function,
            binary.site(address)?,
        ))
    };
    Ok(found.into_iter().filter_map(at_statement).collect())
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    let machine = request.machine;
    let wanted = Wanted::parse(request, Some("*"))?;
    let mut listed = Vec::new();
    for (file, binary) in machine.binaries(&request.name.provider, wanted.file)? {
        for function in wanted.functions(&binary, split_offset(wanted.function)?.0) {
            let shown = demangle(&function.name).filter(|_| wanted.demangled);
            let shown = shown.map_or(function.name.clone(), |(name, _)| format!("\"{name}\""));
            listed.push(request.listed(wanted.name(&file, &shown), || {
                if binary.debug_info().is_none() {
                    machine.warn(format!(
                        "No DWARF found for \"{file}\", cannot show parameter info"
                    ));
                }
                let is_entry = request.kind == ProbeKind::Uprobe;
                binary
                    .debug_info()
                    .filter(|_| is_entry)?
                    .declarations(function.address)
            }));
        }
    }
    Ok(listed)
}

/// The Go function that a point is in.
fn go_function<'a>(binary: &'a Binary, site: &UserSite) -> Option<&'a Function> {
    binary.go()?.find(site.address)?;
    binary.function_at(site.address)
}

fn signature(machine: &Machine, point: &ProbePoint) -> std::result::Result<Signature, String> {
    let binary = machine.binaries.of(point);
    let go = match (&point.target, &binary) {
        (Target::User(site), Some(binary)) => {
            go_function(binary, site).map(|function| (binary, function))
        }
        _ => None,
    };
    let registers = if go.is_some() {
        arch::GO_ARGUMENTS
    } else {
        arch::ARGUMENTS
    };
    let mut signature = convention::at_entry(registers, Space::User);
    let for_go = |index: i64| {
        let first = arch::FIRST_GO_STACK_ARGUMENT - arch::FIRST_STACK_ARGUMENT;
        convention::on_stack(first + 8 * index, Space::User)
    };
    if go.is_some() {
        signature.first_on_stack = Some(for_go(0));
    }
    // Go passes arguments in registers from 1.17, which added `spillArgs`, but not to assembly.
    if let Some((binary, function)) = go
        && (function.name.ends_with(".abi0")
            || ["runtime.spillArgs", "runtime.spillArgs.abi0"]
                .iter()
                .all(|name| binary.functions_named(name).is_empty()))
    {
        for (parameter, index) in signature.positional.iter_mut().zip(0..) {
            parameter.location = for_go(index);
        }
    }
    Ok(Signature {
        is_partial: true,
        ..signature
    })
}

/// The fields of `args`.
pub fn parameters(
    machine: &Machine,
    point: &ProbePoint,
) -> std::result::Result<Vec<Parameter>, String> {
    let none = || {
        format!(
            "no debuginfo found for {}; build it with -g, give its debug files with --debuginfo, or use arg0",
            point.name
        )
    };
    let (Target::User(site), Some(binary)) = (&point.target, machine.binaries.of(point)) else {
        return Err(none());
    };
    // A Go function's probe is a little way in.
    let go_entry = go_function(&binary, site)
        .filter(|function| sites::at_entry(&binary, function).as_ref() == Some(site));
    let address = go_entry.map_or(site.address, |function| function.address);
    binary
        .debug_info()
        .and_then(|info| info.parameters(address))
        .ok_or_else(none)
}
