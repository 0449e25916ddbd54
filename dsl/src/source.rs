//! Script text and positions in it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// One script or header.
#[derive(Debug, Clone)]
pub struct Source {
    /// The name that messages show: a path, or `stdin` for `-e`.
    pub name: String,
    /// Where imports and local headers are looked for.
    pub directory: Option<PathBuf>,
    pub text: Arc<str>,
}

impl Source {
    /// Drops a byte order mark and turns CRLF into LF, so nothing later sees either.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Self {
            name: name.into(),
            directory: None,
            text: text.replace("\r\n", "\n").into(),
        }
    }

    /// As [`Self::new`], for a file, whose lines may also end in CR alone.
    pub fn of_file(name: impl Into<String>, text: &str) -> Self {
        match text.contains('\n') {
            true => Self::new(name, text),
            false => Self::new(name, &text.replace('\r', "\n")),
        }
    }

    pub fn in_directory(self, directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: Some(directory.into()),
            ..self
        }
    }
}

/// An index into [`Sources`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct FileId(pub u32);

/// A range of bytes in one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(file: FileId, start: usize, end: usize) -> Self {
        Self {
            file,
            start: start as u32,
            end: end as u32,
        }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span {
            end: last.end,
            ..self
        }
    }
}

/// All the text of one compilation.
#[derive(Debug, Clone, Default)]
pub struct Sources(Vec<Source>);

impl Sources {
    pub fn add(&mut self, source: Source) -> FileId {
        self.0.push(source);
        FileId(self.0.len() as u32 - 1)
    }

    pub fn get(&self, file: FileId) -> &Source {
        &self.0[file.0 as usize]
    }

    pub fn locate(&self, span: Span) -> Location<'_> {
        let source = self.get(span.file);
        let text = &*source.text;
        let start = text.floor_char_boundary(span.start as usize);
        let end = text.floor_char_boundary(span.end as usize).max(start);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[end..].find('\n').map_or(text.len(), |at| end + at);
        let newlines = |text: &str| memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let line = newlines(&text[..start]) + 1;
        let column = text[line_start..start].chars().count() + 1;
        Location {
            file: &source.name,
            line,
            last_line: line + newlines(&text[start..end]),
            column,
            end_column: column + text[start..end].chars().count(),
            text: &text[line_start..line_end],
        }
    }
}

/// A span as people read it. Lines and columns count from 1. Displays as `file:1:9-20`.
#[derive(Debug, Clone, Copy)]
pub struct Location<'a> {
    pub file: &'a str,
    pub line: usize,
    pub last_line: usize,
    pub column: usize,
    /// One past the last character; meaningful for a span on one line.
    pub end_column: usize,
    /// The whole lines that the span touches.
    pub text: &'a str,
}

impl Location<'_> {
    /// The source lines, with tildes under the span when it is on one line. Ends in a newline.
    pub fn excerpt(&self) -> String {
        const MOST_LINES: usize = 8;
        const MOST_COLUMNS: usize = 400;
        let printable = |c: char| if c.is_control() && c != '\t' { '?' } else { c };
        let skipped = self.column.saturating_sub(MOST_COLUMNS);
        let visible = |line: &str| -> String {
            let window = line.chars().skip(skipped).take(2 * MOST_COLUMNS);
            window.map(printable).collect()
        };
        let lines = self.text.split('\n').take(MOST_LINES);
        let mut excerpt: String = lines.map(|line| visible(line) + "\n").collect();
        if self.line == self.last_line {
            // Tabs stay tabs, so the marks line up at any tab width.
            let lead = self.text.chars().take(self.column - 1).skip(skipped);
            excerpt.extend(lead.map(|c| if c == '\t' { c } else { ' ' }));
            excerpt += &"~".repeat((self.end_column - self.column).clamp(1, MOST_COLUMNS));
            excerpt.push('\n');
        }
        excerpt
    }
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, .. } = self;
        if self.line == self.last_line {
            write!(f, "{file}:{line}:{}-{}", self.column, self.end_column)
        } else {
            write!(f, "{file}:{line}-{}", self.last_line)
        }
    }
}
