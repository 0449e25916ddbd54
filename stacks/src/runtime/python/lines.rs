//! CPython's three formats for the lines of a function's bytecode.

/// The line at a frame's position, or 0 for code that has none.
pub fn find(version: (u32, u32), table: &[u8], first_line: u32, position: u64) -> u32 {
    // It is negative until the first instruction has begun.
    let Ok(position) = u64::try_from(position as i32) else {
        return first_line;
    };
    let change = match version {
        (3, 9) => Some(by_starts(table, position)),
        (3, 10) => by_lengths(table, 2 * position),
        _ => by_locations(table, position / 2),
    };
    let line = change.and_then(|change| (i64::from(first_line) + change).try_into().ok());
    line.unwrap_or(0)
}

/// Pairs of the bytes up to a change of line, and the change.
fn by_starts(table: &[u8], offset: u64) -> i64 {
    let mut start = 0;
    let passed = table.as_chunks().0.iter().take_while(|[bytes, _]| {
        start += u64::from(*bytes);
        start <= offset
    });
    passed.map(|&[_, change]| i64::from(change as i8)).sum()
}

/// Pairs of the bytes that a line covers, and its change from the last.
fn by_lengths(table: &[u8], offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|&change| change != i8::MIN);
        end += u64::from(bytes);
        line += i64::from(change.unwrap_or(0));
        if offset < end {
            return change.map(|_| line);
        }
    }
    None
}

/// Entries of any length. Only the first byte of each has its top bit set, and holds the entry's
/// form and the number of instructions that it covers.
fn by_locations(table: &[u8], instruction: u64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += u64::from(entry[0] & 7) + 1;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        if instruction < end {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits to a byte, lowest first, with the sign in the lowest bit.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let number =
        (bytes[..=last].iter().rev()).fold(0, |number, byte| number << 6 | i64::from(byte & 63));
    Some(if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    })
}
