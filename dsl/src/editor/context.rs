//! Where a cursor is, from the text before it alone. That text need not parse.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A comment, a string or a directive.
    Prose,
    /// Where a probe is named.
    Heading,
    /// A `config` block.
    Settings,
    Code,
}

pub struct Context {
    pub place: Place,
    /// The word at the cursor, which may be empty. In a heading it is the probe's whole name.
    pub word: Range<usize>,
    /// Where the probe or macro starts.
    pub item_start: usize,
    /// The brackets that are open, outermost first. A slash stands for a predicate.
    open: Vec<u8>,
}

pub fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '@')
}

impl Context {
    pub fn at(text: &str, offset: usize) -> Self {
        let (mut open, mut item_start, mut is_in_prose) = (Vec::new(), 0, false);
        let (bytes, mut at) = (&text.as_bytes()[..offset], 0);
        while at < bytes.len() {
            let rest = &bytes[at..];
            let until = |end: &str| {
                memchr::memmem::find(&rest[1..], end.as_bytes()).map(|found| found + 1 + end.len())
            };
            let follows_blank = bytes[..at].last().is_none_or(u8::is_ascii_whitespace);
            let skipped = match (rest, &open[..]) {
                ([b'/', b'/', ..], _) | ([b'#', ..], []) => until("\n"),
                ([b'/', b'*', ..], _) if follows_blank || !open.is_empty() => until("*/"),
                ([b'"' | b'\'', ..], _) => quoted(rest),
                (&[byte, ..], within) => {
                    match (byte, within) {
                        (b'/', []) if follows_blank => open.push(byte),
                        (b'{', [b'/']) => open[0] = byte,
                        (b'{' | b'(' | b'[', _) => open.push(byte),
                        (b')', [.., b'(']) | (b']', [.., b'[']) => _ = open.pop(),
                        (b'}', _) => while open.pop().is_some_and(|bracket| bracket != b'{') {},
                        _ => {}
                    }
                    if open.is_empty() && matches!(byte, b'}' | b';') {
                        item_start = at + 1;
                    }
                    Some(1)
                }
                ([], _) => break,
            };
            is_in_prose = skipped.is_none();
            at += skipped.unwrap_or(rest.len());
        }
        let heading = text[item_start..offset]
            .split('{')
            .next()
            .unwrap_or_default();
        let last_line = heading
            .trim_end()
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start();
        let place = match open.is_empty() {
            _ if is_in_prose => Place::Prose,
            false if last_line.starts_with("config") => Place::Settings,
            true if !["macro ", "fn ", "let "]
                .iter()
                .any(|word| last_line.starts_with(word)) =>
            {
                Place::Heading
            }
            _ => Place::Code,
        };
        let is_outside = |c: char| match place {
            Place::Heading => c.is_ascii_whitespace() || matches!(c, ',' | '{' | '}' | ';' | '='),
            _ => !is_in_word(c),
        };
        let start = text[..offset].trim_end_matches(|c| !is_outside(c)).len();
        let end = text[offset..]
            .find(is_outside)
            .map_or(text.len(), |length| offset + length);
        Self {
            place,
            word: start..end,
            item_start,
            open,
        }
    }

    /// Text that ends the statement at the cursor, or its `whole` probe.
    pub fn closers(&self, whole: bool) -> String {
        let open = self
            .open
            .iter()
            .rev()
            .take_while(|&&bracket| whole || bracket != b'{');
        let closer = |bracket: &u8| match bracket {
            b'(' => ")",
            b'[' => "]",
            b'{' => "}",
            _ if whole => "/ {}",
            _ => "/",
        };
        let mut text: String = open.map(closer).collect();
        if !whole && self.open.contains(&b'{') {
            text.push(';');
        }
        text
    }
}

/// The length of the string or character that `text` starts with, if it ends. A line ends it too.
fn quoted(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        match *text.get(at)? {
            b'\\' => at += 2,
            byte if byte == text[0] || byte == b'\n' => return Some(at + 1),
            _ => at += 1,
        }
    }
}
