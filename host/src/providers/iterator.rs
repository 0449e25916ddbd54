//! `iter`: a probe that runs once for each of the kernel's objects of one kind.

use std::path::Path;

use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::probe::{ProbeKind, ProbePoint, Signature, Target};

use super::{Group, Listed, Provider, Request};
use crate::btf::{Module, Printers};
use crate::name::{Result, missing};
use crate::{Machine, wildcard};

pub const ITERATOR: Provider = Provider {
    name: "iter",
    aliases: &["it"],
    kind: ProbeKind::Iterator,
    group: Group::Kernel,
    expand,
    list,
    signature,
};

/// An iterator is a function `bpf_iter_NAME` whose parameters are the fields of its context.
fn iterators(kernel: &Module) -> impl Iterator<Item = (&str, u32)> {
    kernel.functions().filter_map(|(name, id)| {
        let name = name.strip_prefix("bpf_iter_")?;
        kernel
            .structure_named(&format!("bpf_iter__{name}"))
            .and(Some((name, id)))
    })
}

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let (pattern, pin) = match request.name.parts()[..] {
        [pattern] => (pattern, None),
        [pattern, pin] => (pattern, Some(Path::new("/sys/fs/bpf").join(pin))),
        _ => return Err(request.name.wrong_count("1 or 2")),
    };
    let kernel = request.machine.types.require("iter")?;
    let found = match wildcard::is_pattern(pattern) {
        true => iterators(kernel)
            .filter(|(name, _)| wildcard::matches(pattern, name))
            .collect(),
        false => {
            let context = kernel.structure_named(&format!("bpf_iter__{pattern}"));
            let id = context.and(kernel.function(&format!("bpf_iter_{pattern}")));
            Vec::from_iter(id.map(|id| (pattern, id)))
        }
    };
    if found.is_empty() {
        let hint = did_you_mean(pattern, iterators(kernel).map(|(name, _)| name));
        return Err(missing(
            format!("iter {pattern} not available for your kernel version"),
            hint,
        ));
    }
    let point = |(name, btf_id): (&str, u32)| {
        let pin = pin.clone();
        request.point(
            name,
            None,
            Target::Iterator {
                name: name.into(),
                btf_id,
                pin,
            },
        )
    };
    Ok(found.into_iter().map(point).collect())
}

fn list(request: &Request<'_>) -> Result<Vec<Listed>> {
    let kernel = request.machine.types.require("iter")?;
    let pattern = request.name.parts.first().map_or("*", String::as_str);
    let mut printers = Printers::default();
    let listed = |(name, id): (&str, u32)| {
        request.listed(name.into(), || {
            let fields = kernel.prototype(id)?.declarations(printers.of(kernel)?);
            // The first is the iterator's own state.
            Some(fields.get(1..)?.into())
        })
    };
    let found = iterators(kernel).filter(|(name, _)| wildcard::matches(pattern, name));
    Ok(found.map(listed).collect())
}

fn signature(machine: &Machine, point: &ProbePoint) -> std::result::Result<Signature, String> {
    let (Target::Iterator { btf_id, .. }, Some(kernel)) = (&point.target, machine.types.kernel())
    else {
        return Ok(Signature::default());
    };
    let prototype = kernel.prototype(*btf_id);
    Ok(Signature {
        named: prototype.map(|prototype| kernel.in_slots(prototype.parameters)),
        ..Signature::default()
    })
}
