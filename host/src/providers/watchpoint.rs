//! `watchpoint`: the processor's breakpoints on memory.

use sonde_dsl::ir::Space;
use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};

use super::{Provider, Request};
use crate::name::{Result, invalid, invalid_with, number};
use crate::{arch, convention};

pub const WATCHPOINT: Provider = Provider {
    name: "watchpoint",
    aliases: &["w"],
    kind: ProbeKind::Watchpoint,
    expand,
    signature: |_, _| Ok(convention::at_entry(arch::ARGUMENTS, Space::Either)),
    ..Provider::PLAIN
};

fn expand(request: &Request<'_>) -> Result<Vec<ProbePoint>> {
    let [address, length, mode] = request.name.parts()[..] else {
        return Err(request.name.wrong_count("3"));
    };
    let address = match number(address) {
        None => {
            return Err(invalid(format!(
                "Invalid function/address argument: {address}"
            )));
        }
        Some(0) => return Err(invalid("watchpoint must be attached to a non-zero address")),
        Some(address) => address,
    };
    let Some(length @ (1 | 2 | 4 | 8)) = number(length) else {
        return Err(invalid("watchpoint length must be one of (1,2,4,8)"));
    };
    let mut letters: Vec<char> = mode.chars().collect();
    letters.sort_unstable();
    let mode = String::from_iter(letters);
    if !arch::WATCHPOINT_MODES.contains(&mode.as_str()) {
        let hint = format!("supported modes: {}", arch::WATCHPOINT_MODES.join(","));
        return Err(invalid_with(
            format!("invalid watchpoint mode: {mode}"),
            hint,
        ));
    }
    if mode != "x" && address % length != 0 {
        return Err(invalid(
            "a watchpoint's address must be a multiple of its length",
        ));
    }
    let target = Target::Watchpoint {
        address,
        length: length as u8,
        read: mode.contains('r'),
        write: mode.contains('w'),
        execute: mode.contains('x'),
    };
    Ok(vec![request.point(
        &format!("{address}:{length}:{mode}"),
        None,
        target,
    )])
}
