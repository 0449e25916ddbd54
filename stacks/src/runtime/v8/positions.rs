//! V8's tables from a place in code to a place in the source.

/// Seven bits a byte, lowest first.
pub fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    let folded = unsigned(bytes)?;
    Some((folded >> 1) as i64 ^ -((folded & 1) as i64))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Position(pub u64);

impl Position {
    /// The last one at or before an offset in the code.
    pub fn at(mut table: &[u8], offset: i64) -> Option<Self> {
        // The function's entry comes before its first instruction.
        let (mut reached, mut position, mut found) = (-1i64, 0u64, None);
        while let Some((step, change)) = signed(&mut table).zip(signed(&mut table)) {
            // The sign tells a statement from an expression.
            reached = reached.saturating_add(if step < 0 { !step } else { step });
            position = position.wrapping_add_signed(change);
            if reached > offset {
                break;
            }
            found = Some(Self(position));
        }
        found
    }

    pub fn in_script(self) -> Option<u32> {
        let is_external = self.0 & 1 != 0;
        (!is_external).then(|| (self.0 as u32 >> 1 & 0x3fff_ffff).checked_sub(1))?
    }

    /// Which inlined call it is in.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// The bytecode that baseline code was compiled from at an offset. `lengths` has the size of the
/// prologue and then of each bytecode's machine code; `sizes` is V8's table of bytecodes' lengths.
pub fn baseline_bytecode(
    mut lengths: &[u8],
    offset: u64,
    bytecode: &[u8],
    sizes: &[u8],
) -> Option<i64> {
    let row = sizes.len() / 3;
    let (mut end, mut current, mut next) = (unsigned(&mut lengths)?, -1, 0);
    while end <= offset {
        end = end.checked_add(unsigned(&mut lengths)?)?;
        current = next as i64;
        // The first four are prefixes that widen the operands of the next.
        next += usize::from(match usize::from(*bytecode.get(next)?) {
            prefix @ 0..4 => {
                let widened = usize::from(*bytecode.get(next + 1)?);
                sizes
                    .get((1 + prefix % 2) * row + widened)?
                    .checked_add(1)?
            }
            plain => *sizes.get(plain)?,
        });
    }
    Some(current)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_holds_until_the_next_entry() {
        // Offset 9 at entry, a statement at offset 99 from byte 4, an expression at 89 from byte 7.
        let table = [0, 40, 10, 0xe8, 0x02, 7, 39];
        let at = |offset| Position::at(&table, offset)?.in_script();
        assert_eq!(
            [-1, 3, 4, 6, 7, 50].map(at),
            [9, 9, 99, 99, 89, 89].map(Some)
        );
    }
}
