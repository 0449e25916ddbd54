//! A field whose type was known only when its event arrived.

use sonde_dsl::record::Record;
use sonde_dsl::types::DynamicKind;

use super::escape;
use super::value::Notation;

pub(super) fn write(out: &mut Vec<u8>, record: &mut Record, notation: Notation) {
    let [_number, _excess, kind] = [(); 3].map(|()| record.word());
    let text = record.bytes();
    match (DynamicKind::of(kind), notation) {
        (DynamicKind::Absent, _) => out.extend(b"null"),
        (DynamicKind::Text, Notation::Json) => escape::json_string(out, text),
        (DynamicKind::Text, _) => notation.traced_text(out, text),
        (DynamicKind::Literal, _) | (DynamicKind::Composite, Notation::Json) => out.extend(text),
        (DynamicKind::Composite, _) => as_record(out, text, notation),
    }
}

/// Turns compact JSON into the notation of records and arrays.
fn as_record(out: &mut Vec<u8>, mut json: &[u8], notation: Notation) {
    let space: &[u8] = if notation == Notation::Key { b"" } else { b" " };
    while let [first, rest @ ..] = json {
        json = match (first, rest.first()) {
            (b'"', _) => {
                let mut strings = serde_json::Deserializer::from_slice(json).into_iter::<String>();
                let Some(Ok(text)) = strings.next() else {
                    return;
                };
                let rest = &json[strings.byte_offset()..];
                out.extend(rest.starts_with(b":").then_some(b'.'));
                notation.traced_text(out, text.as_bytes());
                rest
            }
            (b'{', Some(b'}')) => {
                out.extend(b"{}");
                &rest[1..]
            }
            (&byte, _) => {
                let around: [&[u8]; 3] = match byte {
                    b'{' | b',' => [b"", &[byte], space],
                    b'}' => [space, b"}", b""],
                    b':' => [space, b"=", space],
                    _ => [b"", &[byte], b""],
                };
                around.into_iter().for_each(|part| out.extend(part));
                rest
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_becomes_a_record() {
        let mut out = Vec::new();
        let json = br#"{"a":1.5,"b":{"c":"x\":,}\u001b","d":{}},"e":[true,"y"]}"#;
        as_record(&mut out, json, Notation::Terminal);
        assert_eq!(
            String::from_utf8_lossy(&out),
            r#"{ .a = 1.5, .b = { .c = x":,}\x1b, .d = {} }, .e = [true, y] }"#
        );
    }
}
