//! The functions at an address in code from Maglev, V8's quick optimiser.
//!
//! It records no positions. But wherever the code can be deoptimised, a translation describes the
//! interpreted frames that it would turn into: one for each inlined function.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::layout::MaglevLayout;
use super::positions::unsigned;

const MOST_INSTRUCTIONS: usize = 512;
/// The first two operations begin an interpreted frame, and the next two that of a builtin.
const INTERPRETED: u8 = 2;
const JAVASCRIPT: u8 = 4;
/// A count of entries, their widths, and two words that do not matter here.
const TABLE_HEADER: usize = 16;

/// One interpreted frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Scope {
    pub bytecode_offset: i64,
    /// The index of the function among the literals.
    pub function: u64,
}

/// Each call's return address with its deoptimisation point, from the table after the code.
pub fn calls(layout: &MaglevLayout, table: &[u8]) -> Option<Vec<(u64, usize)>> {
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |sum, &byte| sum << 8 | usize::from(byte))
    };
    let header = table.get(layout.call_count..)?.first_chunk::<8>()?;
    let (count, widths) = (number(&header[..4]), number(&header[4..]));
    let [registers, address, point] = [1, 4, 7].map(|shift| widths >> shift & 7);
    if widths & 1 == 0 {
        return Some(Vec::new());
    }
    let entries = table
        .get(TABLE_HEADER..)?
        .chunks_exact(2 * address + point + 1 + registers);
    let entry = |entry: &[u8]| {
        let index = number(&entry[address..][..point]).checked_sub(1)?;
        Some((number(&entry[..address]) as u64, index))
    };
    Some(entries.take(count).filter_map(entry).collect())
}

/// The first deoptimisation point that the code meets from `offset` on: a call, or a branch to one
/// of `exits`.
pub fn next_point(
    code: &[u8],
    mut offset: u64,
    calls: &[(u64, usize)],
    exits: &[u64],
) -> Option<usize> {
    for _ in 0..MOST_INSTRUCTIONS {
        let rest = code.get(offset as usize..)?;
        let next = Decoder::with_ip(64, rest, offset, DecoderOptions::NONE).decode();
        let exit = || {
            exits
                .iter()
                .position(|&exit| exit == next.near_branch_target())
        };
        offset = next.next_ip();
        let point = match next.flow_control() {
            FlowControl::Next => None,
            FlowControl::Call | FlowControl::IndirectCall => at_return(calls, offset),
            FlowControl::ConditionalBranch => exit(),
            FlowControl::UnconditionalBranch => {
                offset = next.near_branch_target();
                exit()
            }
            _ => return None,
        };
        if point.is_some() {
            return point;
        }
    }
    None
}

pub fn at_return(calls: &[(u64, usize)], offset: u64) -> Option<usize> {
    calls
        .iter()
        .find(|call| call.0 == offset)
        .map(|call| call.1)
}

/// An operation's code, and its first three operands.
type Operation = (u8, [u64; 3]);

fn take(layout: &MaglevLayout, bytes: &mut &[u8]) -> Option<Operation> {
    let code = *bytes.split_off_first()?;
    let repeat = layout.operand_counts.len() as u8 - 1;
    let Some(&count) = layout.operand_counts.get(usize::from(code)) else {
        // A short form of the last operation.
        return Some((repeat, [u64::from(code - repeat - 1), 0, 0]));
    };
    let mut operands = [0; 3];
    for index in 0..usize::from(count) {
        let value = unsigned(bytes)?;
        if let Some(operand) = operands.get_mut(index) {
            *operand = value;
        }
    }
    Some((code, operands))
}

/// The lowest bit is the sign.
fn signed(raw: u64) -> i64 {
    (raw >> 1) as i64 * if raw & 1 == 0 { 1 } else { -1 }
}

/// Outermost first. A translation can say that its next operations are as in an earlier one.
pub fn scopes(layout: &MaglevLayout, translations: &[u8], start: usize) -> Option<Vec<Scope>> {
    let repeat = layout.operand_counts.len() as u8 - 1;
    let mut own = translations.get(start..)?;
    let (_, [back, _, frames]) = take(layout, &mut own)?;
    let mut basis = &translations[start.checked_sub(back as usize)?..];
    take(layout, &mut basis)?;
    let (mut scopes, mut frames, mut repeats) = (Vec::new(), signed(frames), 0);
    while frames > 0 {
        let earlier = take(layout, &mut basis);
        let mut operation = (repeat, [repeats, 0, 0]);
        if repeats == 0 {
            operation = take(layout, &mut own)?;
        }
        if operation.0 == repeat {
            repeats = operation.1[0].checked_sub(1)?;
            operation = earlier?;
        }
        let (code, [offset, function, _]) = operation;
        frames -= i64::from(code < JAVASCRIPT);
        if code < INTERPRETED {
            scopes.push(Scope {
                bytecode_offset: signed(offset),
                function: signed(function).try_into().ok()?,
            });
        }
    }
    Some(scopes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translation_takes_operations_from_its_basis() {
        let layout = MaglevLayout {
            call_count: 0,
            // Frames, then: begin, a value, repeat.
            operand_counts: &[2, 2, 2, 2, 3, 1, 1],
        };
        let basis = [4, 0, 4, 4, 1, 6, 0, 5, 9, 1, 14, 2];
        let later = [4, 12, 4, 4, 7 + 2, 1, 1 << 1 | 1, 4];
        let all = [&basis[..], &later].concat();
        let scope = |(bytecode_offset, function)| Scope {
            bytecode_offset,
            function,
        };
        assert_eq!(
            scopes(&layout, &all, 0).unwrap(),
            [(3, 0), (7, 1)].map(scope)
        );
        assert_eq!(
            scopes(&layout, &all, 12).unwrap(),
            [(3, 0), (-1, 2)].map(scope)
        );
    }
}
