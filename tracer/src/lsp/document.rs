//! An open file. The protocol counts lines from 0, and columns in UTF-16 units.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sonde_dsl::source::Source;

pub struct Document {
    pub uri: String,
    pub source: Source,
    /// It is a D program.
    pub is_d: bool,
    pub has_crlf: bool,
}

impl Document {
    pub fn new(uri: &str, language: &str, text: &str) -> Self {
        let path = uri
            .strip_prefix("file://")
            .map(|path| percent_decode_str(path).collect());
        let path = path.map(|bytes| PathBuf::from(OsString::from_vec(bytes)));
        let mut document = Self {
            source: Source {
                directory: path.and_then(|path| Some(path.parent()?.into())),
                ..Source::new(uri, "")
            },
            is_d: uri.ends_with(".d") || matches!(language, "d" | "dtrace"),
            uri: uri.into(),
            has_crlf: false,
        };
        document.set_text(text);
        document
    }

    pub fn set_text(&mut self, text: &str) {
        self.has_crlf = text.contains("\r\n");
        self.source.text = Source::new("", text).text;
    }

    /// A position past the end of its line, or of the text, means that end.
    pub fn offset(&self, position: &Value) -> Option<usize> {
        let (text, mut units) = (&*self.source.text, position["character"].as_u64()? as usize);
        let lines = text
            .split_inclusive('\n')
            .take(position["line"].as_u64()? as usize);
        let start: usize = lines.map(str::len).sum();
        let is_past = |c: char| {
            c == '\n'
                || units
                    .checked_sub(c.len_utf16())
                    .map(|left| units = left)
                    .is_none()
        };
        Some(
            text[start..]
                .find(is_past)
                .map_or(text.len(), |length| start + length),
        )
    }

    pub fn range(&self, bytes: Range<usize>) -> Value {
        let text = &*self.source.text;
        let position = |offset| {
            let before = &text[..text.floor_char_boundary(offset)];
            let line = before.rsplit('\n').next().unwrap_or_default();
            json!({ "line": before.matches('\n').count(), "character": line.encode_utf16().count() })
        };
        json!({ "start": position(bytes.start), "end": position(bytes.end) })
    }
}
