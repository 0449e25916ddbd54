//! Rows as text, by a template, or as JSON. Rows that read the same are added up.

use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{Field, NamedFrame, StackRow, file_name};
use crate::profile::{Kind, printable};

/// What is shown of each frame beside its name.
#[derive(Debug, Clone, Copy, Default)]
pub struct FrameStyle {
    pub address: bool,
    pub offset: bool,
    pub module: bool,
}

impl FrameStyle {
    fn text(self, frame: &NamedFrame) -> String {
        let mut text = String::new();
        if self.address && frame.kind != Kind::Label {
            text += &format!("{:<16x} ", frame.address);
        }
        text += &frame.name;
        if let Some(offset) = frame.offset.filter(|_| self.offset) {
            text += &format!("+{offset:#x}");
            match file_name(&frame.module) {
                _ if !self.module => {}
                "" if frame.kind == Kind::Kernel => text += " [kernel]",
                "" => {}
                file => text += &format!(" [{}]", file.trim_matches(['[', ']'])),
            }
        }
        printable(&text).into()
    }
}

#[derive(Debug, Clone)]
pub enum Notation {
    /// The lines of a row. `{name}` is a field, and `{value}` the weight. A line with a stack is
    /// repeated for each frame, innermost first unless it is `{name:reversed}`. A line whose
    /// fields are all empty is left out.
    Template(Vec<String>),
    /// An object on each line, with the weight under this name.
    Json(&'static str),
}

/// The template with each `{name}` replaced by what `lookup` gives.
pub fn expand(template: &str, mut lookup: impl FnMut(&str) -> String) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
        text += &lookup(name);
        text += rest;
    }
    text
}

/// Holds the place of the weight until it is known. No printable text has it.
const WEIGHT: &str = "\0";

#[derive(Debug)]
pub struct Listing {
    notation: Notation,
    style: FrameStyle,
    weights: HashMap<String, u64>,
}

impl Listing {
    pub fn new(notation: Notation, style: FrameStyle) -> Self {
        let weights = HashMap::default();
        Self {
            notation,
            style,
            weights,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn add(&mut self, row: &StackRow) {
        let text = match &self.notation {
            Notation::Template(lines) => lines.iter().map(|line| self.lines(line, row)).collect(),
            Notation::Json(unit) => self.json(row, unit),
        };
        let weight = self.weights.entry(text).or_default();
        *weight = weight.saturating_add(row.weight);
    }

    fn lines(&self, template: &str, row: &StackRow) -> String {
        let (mut fields, mut empty_fields) = (0, 0);
        let mut frames = None;
        let line = expand(template, |spec| {
            let (name, order) = spec.split_once(':').unwrap_or((spec, ""));
            let text = match row.field(name) {
                _ if name == "value" => WEIGHT.into(),
                Some(Field::Number(number)) => number.to_string(),
                Some(Field::Text(text)) => text.clone(),
                Some(Field::Stack { frames: all, .. }) => {
                    frames = Some((all, order == "reversed"));
                    "\n".into()
                }
                None => String::new(),
            };
            fields += 1;
            empty_fields += usize::from(text.is_empty());
            text
        });
        match frames.zip(line.split_once('\n')) {
            Some(((frames, reversed), (before, after))) => {
                let line = |frame| format!("{before}{}{after}\n", self.style.text(frame));
                match reversed {
                    true => frames.iter().rev().map(line).collect(),
                    false => frames.iter().map(line).collect(),
                }
            }
            None if fields > 0 && fields == empty_fields => String::new(),
            None => line + "\n",
        }
    }

    fn json(&self, row: &StackRow, unit: &str) -> String {
        let mut text = String::from("{");
        for (name, field) in &row.fields {
            let value = match field {
                _ if matches!(&**name, "time" | "end_time") => continue,
                Field::Text(text) if text.is_empty() => continue,
                Field::Text(text) => json!(text),
                Field::Number(number) => json!(number),
                Field::Stack { frames, .. } => {
                    Value::from_iter(frames.iter().map(|frame| self.style.text(frame)))
                }
            };
            text += &format!("{}: {value}, ", json!(&**name));
        }
        text + &format!("\"{unit}\": {WEIGHT}}}\n")
    }

    /// Writes the rows so far, the heaviest last, and forgets them.
    pub fn write(&mut self, divisor: u64, out: &mut dyn Write) -> io::Result<()> {
        let mut rows: Vec<_> = self
            .weights
            .drain()
            .map(|(text, weight)| (weight, text))
            .collect();
        rows.sort_unstable();
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        for (weight, text) in rows {
            let weight = weight.saturating_add(divisor / 2) / divisor;
            out.write_all(text.replace(WEIGHT, &weight.to_string()).as_bytes())?;
        }
        out.flush()
    }
}
