//! Where a call starts, given a point at which it returns.

use sonde_dsl::probe::{Pairing, ProbeKind, ProbePoint, Target};

use crate::user::sites;
use crate::{Machine, arch, providers};

pub fn entry_of(machine: &Machine, point: &ProbePoint) -> Option<(ProbePoint, Pairing)> {
    let like_it = |kind: ProbeKind, target| ProbePoint {
        kind,
        name: (point.name).replacen(point.kind.type_name(), kind.type_name(), 1),
        function: point.function.clone(),
        target,
    };
    let named = |name: String| providers::expand(machine, &name).ok()?.pop();
    match (point.kind, &point.target) {
        (ProbeKind::Kretprobe, target) => {
            Some((like_it(ProbeKind::Kprobe, target.clone()), Pairing::Depth))
        }
        (ProbeKind::Fexit, target) => {
            Some((like_it(ProbeKind::Fentry, target.clone()), Pairing::Depth))
        }
        (ProbeKind::Uretprobe, Target::User(site)) if site.on_return || site.tail.is_some() => {
            let mut site = site.tail.as_ref().map_or(site, |it| &it.entry).clone();
            site.on_return = false;
            Some((
                like_it(ProbeKind::Uprobe, Target::User(site)),
                Pairing::Stack,
            ))
        }
        (ProbeKind::Uretprobe, Target::User(site)) => {
            let binary = machine.binaries.of(point)?;
            let function = binary.function_at(site.address)?;
            let pairing = match sites::is_go(&binary, function) {
                true => Pairing::Goroutine(arch::register(arch::GOROUTINE)?),
                false => Pairing::Stack,
            };
            let site = sites::at_entry(&binary, function)?;
            Some((like_it(ProbeKind::Uprobe, Target::User(site)), pairing))
        }
        (
            _,
            Target::Syscall {
                name, exit: true, ..
            },
        ) => {
            let entry = named(format!("tracepoint:syscalls:sys_enter_{name}"))?;
            Some((entry, Pairing::Thread))
        }
        (_, Target::Tracepoint { id, .. }) => {
            let path = machine.events.borrow().get(id)?.replace('/', ":");
            counterpart(&path.replacen("events", "tracepoint", 1), named)
        }
        (_, Target::RawTracepoint { name, .. }) => {
            counterpart(&format!("rawtracepoint:{name}"), named)
        }
        _ => None,
    }
}

/// Tracepoints come in pairs such as `softirq_entry` and `softirq_exit`.
fn counterpart(
    name: &str,
    named: impl Fn(String) -> Option<ProbePoint>,
) -> Option<(ProbePoint, Pairing)> {
    let stem = name.strip_suffix("_exit")?;
    if stem.ends_with(":sys") {
        return Some((named(format!("{stem}_enter"))?, Pairing::Thread));
    }
    let entry = named(format!("{stem}_entry")).or_else(|| named(format!("{stem}_enter")))?;
    Some((entry, Pairing::Depth))
}
