//! The `syscall` and `fbt` providers.

use super::{Family, Finder, Found, Match, Refusal, ends, quoted};
use crate::diagnostic::did_you_mean;
use crate::dtrace::description::{ProbeName, covers, is_pattern, widened};
use crate::host::NameTable;
use crate::probe::{ProbeKind, ProbePoint, Target};

pub const KERNEL: &str = "vmlinux";

/// Other systems' names for the kernel's own module.
pub fn in_linux_words(module: &str) -> &str {
    match module {
        "unix" | "genunix" | "kernel" | "freebsd" | "mach_kernel" => KERNEL,
        other => other,
    }
}

pub(super) fn syscalls(finder: &Finder, wanted: &ProbeName) -> Found {
    if !covers(in_linux_words(&wanted.module), KERNEL) && !covers(&wanted.module, "") {
        return Ok(Vec::new());
    }
    let table = finder.host.names(NameTable::Syscalls);
    let mut matches = Vec::new();
    for (end, at_return) in ends(wanted) {
        let events = format!(
            "t:syscalls:sys_{}_",
            if at_return { "exit" } else { "enter" }
        );
        let expand = |pattern: &str| finder.host.expand(&format!("{events}{pattern}"));
        // A few tracepoints have the kernel's own name for their syscall, such as `newstat`.
        let is_plain = !is_pattern(&wanted.function);
        let direct = is_plain
            .then(|| expand(&quoted(&wanted.function)).ok())
            .flatten();
        for mut point in direct.map_or_else(|| expand("*"), Ok)? {
            let Target::Syscall { name, number, .. } = &point.target else {
                continue;
            };
            let known = number.and_then(|number| table.get(number as usize)?.as_ref());
            let function = known.unwrap_or(name);
            if covers(&wanted.function, function) || wanted.function == *name {
                let name = ProbeName::new("syscall", "", function, end);
                point.function = Some(name.function.clone());
                matches.push(Match {
                    name,
                    family: Family::Syscall { at_return },
                    points: vec![point],
                });
            }
        }
    }
    if matches.is_empty() {
        let hint = did_you_mean(&wanted.function, table.iter().flatten());
        return Err(Refusal::absent("", hint));
    }
    matches.sort_by(|left, right| left.name.function.cmp(&right.name.function));
    Ok(matches)
}

/// Only fentry knows the types of arguments. Kprobes attach to many functions far faster.
pub(super) fn in_the_kernel(finder: &Finder, wanted: &ProbeName) -> Found {
    let module = in_linux_words(&wanted.module);
    let mut matches = Vec::new();
    for (end, at_return) in ends(wanted) {
        if !finder.host.supports(ProbeKind::Kprobe) {
            return Err(Refusal::absent(
                "this kernel cannot probe its functions",
                "It was built without CONFIG_KPROBES.".to_owned(),
            ));
        }
        let kinds = match finder.wants_types {
            true => ["fentry", "fexit"],
            false => ["kprobe", "kretprobe"],
        };
        let expand = |module: &str| {
            let (kind, function) = (kinds[usize::from(at_return)], widened(&wanted.function));
            (finder.host).expand(&format!("{kind}:{}:{}", quoted(module), quoted(&function)))
        };
        // Looking in every module means reading the list of all functions.
        let is_likely_ours = module.is_empty() && !is_pattern(&wanted.function);
        let ours = is_likely_ours.then(|| expand(KERNEL).ok()).flatten();
        for point in ours.map_or_else(|| expand(&widened(module)), Ok)? {
            let name = ProbeName::new("fbt", module_of(&point), function_of(&point), end);
            if covers(module, &name.module) && covers(&wanted.function, &name.function) {
                let process = None;
                matches.push(Match {
                    name,
                    family: Family::Code { at_return, process },
                    points: vec![point],
                });
            }
        }
    }
    matches.sort_by(|left, right| left.name.function.cmp(&right.name.function));
    Ok(matches)
}

fn module_of(point: &ProbePoint) -> &str {
    let module = match &point.target {
        Target::KernelFunction { module, .. } => module.as_deref(),
        Target::Trampoline(id) => id.module.as_deref(),
        _ => None,
    };
    module.unwrap_or(KERNEL)
}

pub fn function_of(point: &ProbePoint) -> &str {
    point.function.as_deref().unwrap_or_default()
}
