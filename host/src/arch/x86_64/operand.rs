//! The operands of USDT arguments, in the assembler's syntax: `%eax`, `$5`, `-8(%rbp,%rcx,4)`.

use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::Location;

use crate::arch::Site;
use crate::convention;

/// `None` for an operand that a probe cannot reach, such as a vector register.
pub fn locate(operand: &str, site: &Site<'_>) -> Option<Location> {
    if let Some(constant) = operand.strip_prefix('$') {
        return Some(Location::Constant(site.evaluate(constant)?.0));
    }
    if operand.starts_with('%') {
        return Some(match register(operand)? {
            (input, 0) => Location::Input(input),
            (input, shift) => Location::Shifted(input, shift),
        });
    }
    let (displacement, registers) = operand.split_once('(').unwrap_or((operand, ")"));
    let mut registers = registers.strip_suffix(')')?.split(',').map(str::trim);
    let (base, index, scale) = (registers.next()?, registers.next(), registers.next());
    let (value, has_symbol) = site.evaluate(displacement)?;
    let index = match index {
        Some(index) => Some((
            register(index)?.0,
            scale.map_or(Some(1), |scale| scale.parse().ok())?,
        )),
        None => None,
    };
    // At a probe the instruction pointer is the site, so it tells where the file was loaded.
    let (base, offset) = match base {
        "%rip" if !has_symbol => return None,
        "%rip" | "" => (convention::register("ip"), value.wrapping_sub(site.address)),
        base => (register(base)?.0, value),
    };
    Some(Location::Memory {
        base,
        index,
        offset: offset as i64,
        space: Space::User,
    })
}

/// The whole register, and how far up in it the named part starts.
fn register(name: &str) -> Option<(Input, u8)> {
    let name = name.strip_prefix('%')?;
    let (whole, shift) = match name.as_bytes() {
        [b'r', b'0'..=b'9', ..] => (name.trim_end_matches(['d', 'w', 'b', 'l']).to_owned(), 0),
        [letter @ b'a'..=b'd', b'l'] => (format!("{}x", *letter as char), 0),
        [letter @ b'a'..=b'd', b'h'] => (format!("{}x", *letter as char), 8),
        [b'r' | b'e', _, _] => (name[1..].to_owned(), 0),
        _ => (name.trim_end_matches('l').to_owned(), 0),
    };
    Some((Input::Register(super::register(&whole)?), shift))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(operand: &str) -> Option<Location> {
        let symbol = &|name: &str| (name == "table").then_some(0x5000);
        locate(
            operand,
            &Site {
                address: 0x1000,
                symbol,
            },
        )
    }

    fn memory(base: &str, index: Option<(&str, u8)>, offset: i64) -> Option<Location> {
        Some(Location::Memory {
            base: convention::register(base),
            index: index.map(|(name, scale)| (convention::register(name), scale)),
            offset,
            space: Space::User,
        })
    }

    #[test]
    fn registers_of_every_width() {
        for (part, whole) in [
            ("%rdi", "di"),
            ("%esi", "si"),
            ("%bx", "bx"),
            ("%al", "ax"),
            ("%sil", "si"),
            ("%r10d", "r10"),
        ] {
            assert_eq!(at(part), Some(Location::Input(convention::register(whole))));
        }
        assert_eq!(
            at("%ch"),
            Some(Location::Shifted(convention::register("cx"), 8))
        );
        assert_eq!(
            [at("%xmm0"), at("%fs:8"), at("absent(%rip)"), at("8(%rax")],
            [None, None, None, None]
        );
    }

    #[test]
    fn constants_and_memory() {
        assert_eq!(at("$-16"), Some(Location::Constant(-16i64 as u64)));
        assert_eq!(at("-20(%rbp)"), memory("bp", None, -20));
        assert_eq!(at("(%rax,%rdx,8)"), memory("ax", Some(("dx", 8)), 0));
        assert_eq!(at("8+table(%rip)"), memory("ip", None, 0x4008));
        assert_eq!(
            at("table-4(,%rcx,4)"),
            memory("ip", Some(("cx", 4)), 0x3ffc)
        );
    }
}
