//! The rows of a map that is keyed by stacks, and what they become: a profile, text or JSON.

mod graph;
mod text;

use std::sync::Arc;

use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::{Map, MapValue};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

pub use text::{FrameStyle, Listing, Notation, expand};

use super::{Kind, printable};
use crate::names::{self, Detail, Language};
use crate::script::{self, Values};

/// One row, with its addresses named.
#[derive(Debug, Clone, Default)]
pub struct StackRow {
    /// The parts of the key. Only those of a record have names.
    pub fields: Vec<(Arc<str>, Field)>,
    pub weight: u64,
}

#[derive(Debug, Clone)]
pub enum Field {
    Number(i128),
    Text(String),
    /// The frames are innermost first.
    Stack {
        user: bool,
        frames: Vec<NamedFrame>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedFrame {
    pub name: String,
    pub kind: Kind,
    pub module: String,
    pub address: u64,
    /// From the start of the function, if there is one.
    pub offset: Option<u64>,
}

impl NamedFrame {
    pub fn new(frame: &names::Frame, user: bool) -> Self {
        let module = frame.module.unwrap_or_default();
        let is_managed = frame.language == Language::Managed;
        let placed = frame.function.filter(|_| is_managed).map(|name| {
            match frame.source.map(|(file, line)| (in_library(file), line)) {
                Some((file, 0)) => format!("{name} ({file})"),
                Some((file, line)) => format!("{name} ({file}:{line})"),
                None => name.into(),
            }
        });
        let (name, kind) = match (placed.as_deref().or(frame.function), file_name(module)) {
            // A runtime inlines a function in one tier and not in another, and it is the same call.
            (Some(name), _) if frame.inlined && !is_managed => (name.into(), Kind::Inlined),
            (Some(name), _) => (name.into(), kind_of(frame.language)),
            (None, "") => ("[unknown]".into(), Kind::Label),
            (None, file) => (format!("[{}]", file.trim_matches(['[', ']'])), Kind::Native),
        };
        Self {
            name,
            kind: if user { kind } else { Kind::Kernel },
            module: module.into(),
            address: frame.address,
            offset: frame
                .function
                .filter(|_| !frame.inlined && !is_managed)
                .map(|_| frame.offset),
        }
    }

    /// Stands where frames are missing.
    pub fn marker(name: &str) -> Self {
        Self {
            name: name.into(),
            kind: Kind::Label,
            module: String::new(),
            address: 0,
            offset: None,
        }
    }
}

fn kind_of(language: Language) -> Kind {
    match language {
        Language::C => Kind::Native,
        Language::Cpp => Kind::Cpp,
        Language::Rust => Kind::Rust,
        Language::Go => Kind::Go,
        Language::Jit | Language::Managed => Kind::Jit,
    }
}

/// The path of an installed package's file, from the package down. The rest would crowd out the name.
fn in_library(path: &str) -> &str {
    const LIBRARIES: [&str; 4] = [
        "/site-packages/",
        "/dist-packages/",
        "/node_modules/",
        "/gems/",
    ];
    let within = LIBRARIES
        .iter()
        .filter_map(|folder| path.rsplit_once(folder));
    let standard = (path.rsplit_once("/lib/python3.")).and_then(|(_, rest)| rest.split_once('/'));
    let shortest = (within.chain(standard).map(|(_, rest)| rest)).min_by_key(|rest| rest.len());
    shortest.unwrap_or(path)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The frames of a stack as a record holds it, innermost first.
pub fn name_frames(values: &mut Values, user: bool, leaf: &[u8]) -> Vec<NamedFrame> {
    /// What the kernel calls on the way from a tracepoint to a probe.
    const TRACING: [&str; 6] = [
        "bpf_prog_",
        "bpf_trace_run",
        "__bpf_trace_",
        "__traceiter_",
        "perf_trace_",
        "bpf_get_stack",
    ];
    let detail = match values.program.config.show_debug_info {
        true => Detail::Source,
        false => Detail::Function,
    };
    let mut frames = Vec::new();
    let mut visit = |frame: &names::Frame| frames.push(NamedFrame::new(frame, user));
    let end = values.names.symbols().stack(user, leaf, detail, &mut visit);
    frames.extend(end.mark().map(NamedFrame::marker));
    if !user {
        let is_tracing = |frame: &NamedFrame| TRACING.iter().any(|p| frame.name.starts_with(p));
        let innermost = &frames[..frames.len().min(6)];
        frames.drain(
            ..innermost
                .iter()
                .rposition(is_tracing)
                .map_or(0, |at| at + 1),
        );
    }
    frames
}

fn holds_stack(ty: &Type) -> bool {
    matches!(ty, Type::Stack(_)) || ty.parts().into_iter().any(holds_stack)
}

impl StackRow {
    /// Whether the map's key holds a stack and its value is a weight.
    pub fn can_read(map: &Map) -> bool {
        use MapValue::{Average, Count, Max, Min, Plain, Stats, Sum};
        let is_number = matches!(
            map.value,
            Plain(Type::Int(_))
                | Count
                | Sum { .. }
                | Min { .. }
                | Max { .. }
                | Average { .. }
                | Stats { .. }
        );
        is_number && map.key.as_ref().is_some_and(holds_stack)
    }

    /// `None` for a row whose value is negative, which no graph can show.
    pub fn read(map: &Map, row: &Row, values: &mut Values) -> Option<Self> {
        let weight = match (&map.value, &row.cell) {
            // Widths add up, and so do totals; means do not.
            (MapValue::Stats { .. }, &Cell::Mean { total, .. }) => (total as i64).into(),
            (value, cell) => script::magnitude(value, cell)?,
        };
        let mut decoded = Self {
            fields: Vec::new(),
            weight: weight.try_into().ok()?,
        };
        decoded.push(
            &Arc::default(),
            map.key.as_ref()?,
            &mut Record(&row.key),
            values,
        );
        Some(decoded)
    }

    fn push(&mut self, name: &Arc<str>, ty: &Type, record: &mut Record, values: &mut Values) {
        let field = match ty {
            Type::Tuple(parts) => {
                return parts
                    .iter()
                    .for_each(|ty| self.push(name, ty, record, values));
            }
            Type::Record(parts) => {
                return parts
                    .iter()
                    .for_each(|(name, ty)| self.push(name, ty, record, values));
            }
            Type::Int(int) => Field::Number(int.number(record.word())),
            Type::Stack(stack) => Field::Stack {
                user: stack.user,
                frames: name_frames(values, stack.user, record.bytes()),
            },
            _ => {
                let mut text = Vec::new();
                values.write(&mut text, ty, record, script::Notation::Raw);
                Field::Text(printable(&String::from_utf8_lossy(&text)).into())
            }
        };
        self.fields.push((name.clone(), field));
    }

    /// A wake-up from an interrupt has nothing to do with the thread that was interrupted, so this
    /// takes that thread out of the fields whose names start with `prefix`.
    pub fn blame_interrupts(&mut self, prefix: &str) {
        let is_entry = |frame: &NamedFrame| {
            // x86-64's entries, and arm64's.
            [
                "asm_sysvec_",
                "asm_common_interrupt",
                "fred_extint",
                "el0t_64_irq",
                "el1h_64_irq",
            ]
            .iter()
            .any(|entry| frame.name.starts_with(entry))
        };
        let Some(Field::Stack { frames, .. }) = self.field(&format!("{prefix}kernel")) else {
            return;
        };
        let Some(entry) = frames.iter().position(is_entry) else {
            return;
        };
        for (name, field) in &mut self.fields {
            match (name.strip_prefix(prefix), field) {
                (Some("kernel"), Field::Stack { frames, .. }) => frames.truncate(entry + 1),
                (Some("user"), Field::Stack { frames, .. }) => frames.clear(),
                (Some("comm"), field) => *field = Field::Text("[interrupt]".into()),
                (Some("tid"), field) => *field = Field::Number(0),
                _ => {}
            }
        }
    }

    fn field(&self, name: &str) -> Option<&Field> {
        let mut fields = self.fields.iter();
        fields.find_map(|(known, field)| (**known == *name).then_some(field))
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        match self.field(name)? {
            Field::Number(number) => (*number).try_into().ok(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_installed_files_lose_their_folders() {
        for (path, short) in [
            (
                "/venv/lib/python3.12/site-packages/flask/app.py",
                "flask/app.py",
            ),
            ("/usr/lib/python3.11/json/decoder.py", "json/decoder.py"),
            ("/app/node_modules/a/node_modules/b/index.js", "b/index.js"),
            ("/srv/shop/lib/basket.py", "/srv/shop/lib/basket.py"),
        ] {
            assert_eq!(super::in_library(path), short);
        }
    }
}
