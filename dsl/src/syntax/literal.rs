//! The values of integer and string literals.

const DURATIONS: [(&str, u64); 7] = [
    ("ns", 1),
    ("us", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
    ("d", 86_400_000_000_000),
];

/// An unsigned integer as scripts write it: `0x1f`, `017`, `1_000`, `2e3`, `5UL` or `100ms`.
pub fn parse_integer(text: &str) -> Result<u64, String> {
    let invalid = || format!("invalid integer: {text}");
    let too_large = || format!("integer is too large for 64 bits: {text}");
    let lower = text.replace('_', "").to_ascii_lowercase();
    let (radix, rest) = match lower.as_bytes() {
        [b'0', b'x', ..] => (16, &lower[2..]),
        [b'0', b'b', ..] => (2, &lower[2..]),
        [b'0', b'0'..=b'9', ..] => (8, &lower[1..]),
        _ => (10, &lower[..]),
    };
    let end = rest.find(|c: char| !c.is_digit(radix));
    let (digits, suffix) = rest.split_at(end.unwrap_or(rest.len()));
    if digits.is_empty() {
        return Err(invalid());
    }
    let scale = if let Some(exponent) = suffix.strip_prefix('e') {
        let exponent = exponent.parse().map_err(|_| invalid())?;
        10u64.checked_pow(exponent).ok_or_else(too_large)?
    } else if matches!(suffix, "" | "u" | "l" | "ul" | "lu" | "ll" | "ull" | "llu") {
        1
    } else {
        let unit = DURATIONS.iter().find(|(unit, _)| *unit == suffix);
        unit.ok_or_else(invalid)?.1
    };
    let value = u64::from_str_radix(digits, radix).map_err(|_| too_large())?;
    value.checked_mul(scale).ok_or_else(too_large)
}

/// An integer from the command line, which may have a sign.
pub fn parse_signed(text: &str) -> Option<i128> {
    match text.strip_prefix('-') {
        Some(digits) => {
            let number = -i128::from(parse_integer(digits).ok()?);
            (number >= i64::MIN.into()).then_some(number)
        }
        None => parse_integer(text).ok().map(i128::from),
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    }
}

/// The bytes of a string or character literal, given with its quotes.
pub fn unescape(quoted: &str) -> Result<Vec<u8>, String> {
    let mut rest = &quoted.as_bytes()[1..quoted.len() - 1];
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        if let Some(b'0'..=b'7') = rest.first() {
            bytes.push(escaped_number(&mut rest, 8, 3)?);
            continue;
        }
        bytes.push(match rest.split_off_first().copied().unwrap_or(b'\\') {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'a' => 0x07,
            b'b' => 0x08,
            b'v' => 0x0b,
            b'f' => 0x0c,
            b'e' => 0x1b,
            b'x' => escaped_number(&mut rest, 16, 2)?,
            b'\n' => continue,
            byte @ (b'"' | b'\'' | b'\\') => byte,
            other => {
                return Err(format!(
                    "invalid escape character '\\{}'",
                    other.escape_ascii()
                ));
            }
        });
    }
    Ok(bytes)
}

fn escaped_number(rest: &mut &[u8], radix: u32, most_digits: usize) -> Result<u8, String> {
    let digits = rest
        .iter()
        .take(most_digits)
        .map_while(|&byte| char::from(byte).to_digit(radix));
    let (count, value) = digits.fold((0, 0), |(count, value), digit| {
        (count + 1, value * radix + digit)
    });
    *rest = &rest[count..];
    let byte = u8::try_from(value).ok().filter(|_| count > 0);
    byte.ok_or_else(|| "an escape sequence must give one byte".to_owned())
}
