//! The tables' notation for fields.

use crate::nettrace::{Field, FieldType, Length};

#[rustfmt::skip]
pub const LABELS: &[(&str, &[&str])] = &[
    ("AdjustmentReason", &[
        "Warmup", "Initializing", "RandomMove", "ClimbingMove", "ChangePoint", "Stabilizing",
        "Starvation", "ThreadTimedOut", "CooperativeBlocking",
    ]),
    ("AllocationKind", &["Small", "Large", "Pinned"]),
    ("GCReason", &[
        "AllocSmall", "Induced", "LowMemory", "Empty", "AllocLarge", "OutOfSpaceSOH",
        "OutOfSpaceLOH", "InducedNotForced", "Stress", "InducedLowMemory", "InducedCompacting",
        "LowMemoryHost", "PMFullGC", "LowMemoryHostBlocking", "BGCTuningSOH", "BGCTuningLOH",
        "BGCStepping", "InducedAggressive",
    ]),
    ("GCType", &["Blocking", "Background", "Foreground"]),
    ("SampleType", &["Error", "External", "Managed"]),
    ("SuspendReason", &[
        "Other", "GC", "AppDomainShutdown", "CodePitching", "Shutdown", "Debugger", "GCPrep",
        "DebuggerSweep",
    ]),
];

/// Takes fields from the start of `text`, up to its end or a closing brace.
pub fn parse(text: &mut &str) -> Option<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    while !text.is_empty() && !skip(text, '}') {
        let name = word(text);
        skip(text, ':').then_some(())?;
        let mut ty = match skip(text, '{') {
            true => FieldType::Struct(parse(text)?),
            false => simple_type(word(text))?,
        };
        if skip(text, '=') {
            word(text);
        }
        if skip(text, '[') {
            let count = word(text);
            let index = fields.iter().position(|field| field.name == count)?;
            ty = FieldType::Array(Box::new(ty), Length::Field(index));
            skip(text, ']');
        }
        skip(text, ' ');
        fields.push(Field::new(name, ty));
    }
    Some(fields)
}

fn simple_type(name: &str) -> Option<FieldType> {
    Some(match name {
        "bool" => FieldType::Bool,
        "u8" => FieldType::U8,
        "u16" => FieldType::U16,
        "u32" => FieldType::U32,
        "u64" => FieldType::U64,
        "i32" => FieldType::I32,
        "i64" => FieldType::I64,
        "f64" => FieldType::F64,
        "ptr" => FieldType::Pointer,
        "guid" => FieldType::Guid,
        "text" => FieldType::Utf16,
        _ => return None,
    })
}

fn skip(text: &mut &str, mark: char) -> bool {
    text.strip_prefix(mark).map(|rest| *text = rest).is_some()
}

fn word<'a>(text: &mut &'a str) -> &'a str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric());
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    *text = rest;
    word
}
