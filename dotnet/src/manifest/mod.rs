//! The names and fields of events that are known ahead of any trace.
//!
//! A table has a `[provider]` line, then a line for each event: its id, name, latest version, the
//! level and the keyword (in hexadecimal) that switch it on, and its fields as `name:type`. An
//! older version of an event has a prefix of the fields. A type is a word, `{fields}`,
//! `type[count]` where `count` is an earlier field, or `type=labels`.
//!
//! Nothing is parsed until it is asked for.

mod fields;

use crate::nettrace::{EventType, Field};

const RUNTIME: &str = include_str!("runtime.txt");
const LIBRARIES: &str = include_str!("libraries.txt");

/// Keywords of the runtime that slow a program down greatly: with them each collection walks the
/// heap, or each allocation leaves its fast path.
pub const COSTLY_KEYWORDS: u64 = 0x10_0000 | 0x20_0000 | 0x40_0000 | 0x200_0000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KnownEvent {
    pub provider: &'static str,
    pub id: u32,
    pub name: &'static str,
    pub version: u32,
    pub level: u8,
    pub keywords: u64,
    /// A trace has its own description, and may have events of this provider that are not here.
    pub describes_itself: bool,
    fields: &'static str,
}

impl KnownEvent {
    fn parse(provider: &'static str, line: &'static str, describes_itself: bool) -> Option<Self> {
        let mut words = line.splitn(6, ' ');
        Some(Self {
            provider,
            id: words.next()?.parse().ok()?,
            name: words.next()?,
            version: words.next()?.parse().ok()?,
            level: words.next()?.parse().ok()?,
            keywords: u64::from_str_radix(words.next()?, 16).ok()?,
            describes_itself,
            fields: words.next().unwrap_or_default(),
        })
    }

    pub fn fields(&self) -> Vec<Field> {
        fields::parse(&mut { self.fields }).unwrap_or_default()
    }

    /// The name of the enumeration that a field holds, and the names of its values from 0 up.
    pub fn labels(&self, field: &str) -> Option<(&'static str, &'static [&'static str])> {
        let mut words = self.fields.split(' ');
        let ty = words.find_map(|word| word.strip_prefix(field)?.strip_prefix(':'))?;
        let (_, name) = ty.split_once('=')?;
        fields::LABELS.iter().copied().find(|(own, _)| *own == name)
    }
}

/// Every known event, with those of one provider together.
pub fn events() -> impl Iterator<Item = KnownEvent> {
    let tables = [(RUNTIME, false), (LIBRARIES, true)].into_iter();
    tables.flat_map(|(table, describes_itself)| {
        let sections = table.split("\n[").filter_map(|it| it.split_once("]\n"));
        sections.flat_map(move |(provider, lines)| {
            let parse = move |line| KnownEvent::parse(provider, line, describes_itself);
            lines.lines().filter_map(parse)
        })
    })
}

/// Whether an event is the runtime's `ExceptionThrown`.
pub fn is_throw(provider: &str, id: u32) -> bool {
    (provider, id) == (crate::ipc::RUNTIME_PROVIDER, 80)
}

pub fn event(provider: &str, id: u32) -> Option<KnownEvent> {
    events().find(|event| event.id == id && event.provider.eq_ignore_ascii_case(provider))
}

/// Gives a name and fields to a type of event that came without them.
pub fn complete(ty: &mut EventType) {
    if !ty.fields.is_empty() {
        return;
    }
    // The runtime's managed code writes some of its events, and names those that have no field.
    if let Some(known) = event(&ty.provider, ty.id).filter(|known| !known.describes_itself) {
        ty.name = known.name.into();
        ty.fields = known.fields();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ipc::RUNTIME_PROVIDER;
    use crate::nettrace::{FieldType, Length};

    #[test]
    fn every_line_is_an_event() {
        let lines = RUNTIME.lines().chain(LIBRARIES.lines());
        let rows = lines.filter(|line| line.starts_with(|c: char| c.is_ascii_digit()));
        assert_eq!(events().count(), rows.count());
        for known in events() {
            assert_eq!(event(known.provider, known.id), Some(known));
            let mut text = known.fields;
            let fields = fields::parse(&mut text).unwrap();
            assert_eq!(text, "", "{known:?}");
            let labelled = fields.iter().filter_map(|field| known.labels(&field.name));
            assert_eq!(labelled.count(), known.fields.matches('=').count());
        }
    }

    #[test]
    fn an_array_is_counted_by_its_sibling() {
        let fields = event(RUNTIME_PROVIDER, 18).unwrap().fields();
        let FieldType::Array(node, Length::Field(1)) = &fields[3].ty else {
            panic!("{fields:?}");
        };
        assert!(matches!(&**node, FieldType::Struct(fields) if fields[1].name == "Size"));
    }
}
