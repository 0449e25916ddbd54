//! C's preprocessing tokens.

use std::sync::Arc;

use super::Result;
use crate::diagnostic::Diagnostic;
use crate::source::Span;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Name,
    Number,
    Character,
    String,
    Punctuation,
}

#[derive(Debug, Clone)]
pub struct Token {
    pub kind: Kind,
    pub text: Arc<str>,
    /// For what a macro gave, the place of the macro's name.
    pub span: Span,
    pub after_space: bool,
    pub starts_line: bool,
    /// The name of a macro inside its own expansion, which is never expanded.
    pub frozen: bool,
}

impl Token {
    pub fn is(&self, text: &str) -> bool {
        *self.text == *text
    }

    /// Another token in the same place.
    pub fn respelled(&self, kind: Kind, text: &str) -> Token {
        Token {
            kind,
            text: text.into(),
            frozen: false,
            ..*self
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(self.span, message)
    }
}

/// Longer spellings come first. Any other character is a token by itself.
const OPERATORS: [&str; 23] = [
    "...", "<<=", ">>=", "##", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "->", "++", "--",
    "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=",
];

/// `text` begins at the start of `origin`.
pub fn tokenize(text: &str, origin: Span) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    let (mut after_space, mut starts_line) = (false, true);
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let start = origin.start as usize + text.len() - rest.len();
        let span = |length| Span::new(origin.file, start, start + length);
        let (kind, length) = match rest.as_bytes() {
            [b'\\', b'\n', ..] => (None, 2),
            [b'/', b'/', ..] => (None, rest.find('\n').unwrap_or(rest.len())),
            [b'/', b'*', ..] => match rest[2..].find("*/") {
                Some(inside) => (None, inside + 4),
                None => return Err(Diagnostic::error(span(2), "This comment is never closed")),
            },
            _ if first.is_whitespace() => (None, first.len_utf8()),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Some(Kind::Number), run(rest, b".")),
            [b'"', ..] => (Some(Kind::String), quoted(rest.as_bytes())),
            [b'\'', ..] => (Some(Kind::Character), quoted(rest.as_bytes())),
            [b'L', b'\'', ..] => (Some(Kind::Character), 1 + quoted(&rest.as_bytes()[1..])),
            // A macro's body may name the script's variables and maps.
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'@', ..] => {
                (Some(Kind::Name), run(rest, b"$@"))
            }
            _ => {
                let operator = OPERATORS
                    .iter()
                    .find(|&&operator| rest.starts_with(operator));
                let length = operator.map_or(first.len_utf8(), |operator| operator.len());
                (Some(Kind::Punctuation), length)
            }
        };
        if let Some(kind) = kind {
            tokens.push(Token {
                kind,
                text: rest[..length].into(),
                span: span(length),
                after_space,
                starts_line,
                frozen: false,
            });
        }
        after_space = kind.is_none();
        starts_line = first == '\n' || starts_line && after_space;
        rest = &rest[length..];
    }
    Ok(tokens)
}

/// The length of the letters, digits and `others` that `text` starts with.
fn run(text: &str, others: &[u8]) -> usize {
    let inside = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || others.contains(byte);
    text.bytes().take_while(inside).count()
}

/// A quote that is not closed runs to the end of its line: prose under `#if 0` has apostrophes.
fn quoted(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'\n' => break,
            b'\\' => at += 2,
            _ if byte == text[0] => return at + 1,
            _ => at += 1,
        }
    }
    at.min(text.len())
}

/// On one line, spaced as they were written.
pub fn spell(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        if token.after_space && !text.is_empty() {
            text.push(' ');
        }
        text += &token.text;
    }
    text
}
