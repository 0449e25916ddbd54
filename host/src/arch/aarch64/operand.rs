//! The operands of USDT arguments, in the assembler's syntax: `x0`, `5`, `[sp, 12]`, `[x0, x1, lsl 2]`.

use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::Location;

use crate::arch::Site;
use crate::convention;

/// `None` for an operand that a probe cannot reach, such as a vector register.
pub fn locate(operand: &str, site: &Site<'_>) -> Option<Location> {
    let Some(inside) = operand.strip_prefix('[') else {
        return match operand {
            "xzr" | "wzr" => Some(Location::Constant(0)),
            _ => (number(operand).map(Location::Constant)).or_else(|| {
                let whole = operand.strip_prefix('w').map(|number| format!("x{number}"));
                register(whole.as_deref().unwrap_or(operand)).map(Location::Input)
            }),
        };
    };
    let parts: Vec<_> = inside
        .strip_suffix(']')?
        .split(',')
        .map(str::trim)
        .collect();
    let (index, offset) = match parts[1..] {
        [] => (None, 0),
        [second] => match second.trim_start_matches('#').strip_prefix(":lo12:") {
            // The base has the rest of the address, and the loader moves files by whole pages.
            Some(sum) => (None, site.evaluate(sum)?.0 & 0xfff),
            None => match number(second) {
                Some(offset) => (None, offset),
                None => (Some((register(second)?, 1)), 0),
            },
        },
        [index, shift] => {
            let bits = number(shift.strip_prefix("lsl")?.trim()).filter(|bits| *bits <= 4)?;
            (Some((register(index)?, 1 << bits)), 0)
        }
        _ => return None,
    };
    Some(Location::Memory {
        base: register(parts[0])?,
        index,
        offset: offset as i64,
        space: Space::User,
    })
}

fn number(text: &str) -> Option<u64> {
    let text = text.trim_start_matches('#');
    match text.strip_prefix('-') {
        Some(magnitude) => crate::name::number(magnitude).map(u64::wrapping_neg),
        None => crate::name::number(text),
    }
}

fn register(name: &str) -> Option<Input> {
    (super::DWARF_REGISTERS.contains(&name)).then(|| convention::register(name))
}
