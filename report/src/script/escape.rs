//! Keeps text from traced programs as text, in a terminal and in JSON.

const HEX: &[u8; 16] = b"0123456789abcdef";

pub fn hex_byte(out: &mut Vec<u8>, byte: u8) {
    out.extend([HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
}

/// `\xNN`.
pub fn escaped_byte(out: &mut Vec<u8>, byte: u8) {
    out.extend(b"\\x");
    hex_byte(out, byte);
}

pub fn is_printable(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte)
}

/// Appends `text` with `\xNN` for each byte that a terminal could take for a command: control
/// characters, their 8-bit forms, and invalid UTF-8. Line ends, tabs and zeros do no harm and stay.
#[inline]
pub fn terminal_text(out: &mut Vec<u8>, text: &[u8]) {
    // No early exit, so that the check is vectorised.
    if (text.iter()).fold(true, |plain, &byte| plain & is_printable(byte)) {
        out.extend_from_slice(text);
    } else {
        escape_controls(out, text);
    }
}

/// The same, for a message.
pub fn for_terminal(text: &[u8]) -> String {
    let mut out = Vec::new();
    terminal_text(&mut out, text);
    String::from_utf8_lossy(&out).into_owned()
}

fn escape_controls(out: &mut Vec<u8>, text: &[u8]) {
    for chunk in text.utf8_chunks() {
        let valid = chunk.valid();
        for (at, character) in valid.char_indices() {
            let bytes = &valid.as_bytes()[at..at + character.len_utf8()];
            let harmless =
                matches!(character, '\n' | '\t' | '\0') || valid[at..].starts_with("\r\n");
            if character.is_control() && !harmless {
                bytes.iter().for_each(|&byte| escaped_byte(out, byte));
            } else {
                out.extend_from_slice(bytes);
            }
        }
        (chunk.invalid().iter()).for_each(|&byte| escaped_byte(out, byte));
    }
}

fn is_plain_in_json(byte: u8) -> bool {
    is_printable(byte) & (byte != b'"') & (byte != b'\\')
}

/// Appends `text` as a JSON string. A byte that is not UTF-8 becomes the four characters `\xNN`.
pub fn json_string(out: &mut Vec<u8>, mut text: &[u8]) {
    out.push(b'"');
    while let Some(at) = text.iter().position(|&byte| !is_plain_in_json(byte)) {
        out.extend_from_slice(&text[..at]);
        text = &text[at..];
        let taken = json_character(out, text);
        text = &text[taken..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

/// Writes the first character of `text`, and returns its length.
fn json_character(out: &mut Vec<u8>, text: &[u8]) -> usize {
    let first = text[..text.len().min(4)].utf8_chunks().next();
    let Some(character) = first.and_then(|chunk| chunk.valid().chars().next()) else {
        out.push(b'\\');
        escaped_byte(out, text[0]);
        return 1;
    };
    match character {
        '"' | '\\' => out.extend([b'\\', text[0]]),
        '\n' => out.extend(b"\\n"),
        '\r' => out.extend(b"\\r"),
        '\t' => out.extend(b"\\t"),
        _ if character.is_control() => {
            out.extend(b"\\u00");
            hex_byte(out, character as u8);
        }
        _ => out.extend_from_slice(&text[..character.len_utf8()]),
    }
    character.len_utf8()
}

/// Makes a JSON string of whatever `write` appends.
pub fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    let start = out.len();
    write(out);
    if out[start..].iter().all(|&byte| is_plain_in_json(byte)) {
        out.push(b'"');
    } else {
        let text = out.split_off(start);
        out.pop();
        json_string(out, &text);
    }
}
