//! What the writer has to remember to keep a script well typed.

use super::Writer;

pub const PREAMBLE: &str = "struct mixed { char a; unsigned short b; int c : 5; unsigned d : 19; \
    long e; char name[6]; short pair[2]; }\n";

pub const INTEGERS: [&str; 8] = [
    "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
];

/// Types that mix with each other.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    /// With the type that every value is cast to, if there is one.
    Int(Option<&'static str>),
    Bool,
    Text,
    /// A string that the script spells.
    Literal,
    Buffer,
    /// `uint16[4]`.
    Array,
    /// `struct mixed`.
    Struct,
    Address,
    Tuple(Vec<Kind>),
    /// The fields are `f0`, `f1` and so on.
    Record(Vec<Kind>),
}

impl Kind {
    /// Whether a value of `other` may stand where this is wanted.
    pub fn accepts(&self, other: &Kind) -> bool {
        matches!(
            (self, other),
            (Kind::Int(None), Kind::Int(_)) | (Kind::Text, Kind::Literal)
        ) || self == other
    }

    /// Adds the suffix that leads to each part that `wanted` accepts.
    pub fn paths(&self, wanted: &Kind, prefix: String, paths: &mut Vec<String>) {
        if let Kind::Tuple(parts) | Kind::Record(parts) = self {
            let letter = if matches!(self, Kind::Record(_)) {
                "f"
            } else {
                ""
            };
            for (index, part) in parts.iter().enumerate() {
                part.paths(wanted, format!("{prefix}.{letter}{index}"), paths);
            }
        }
        if wanted.accepts(self) {
            paths.push(prefix);
        }
    }
}

#[derive(Debug, Clone)]
pub struct Variable {
    pub name: String,
    pub kind: Kind,
    pub can_assign: bool,
}

impl Variable {
    pub fn fixed(name: &str, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            can_assign: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Key {
    None,
    Thread,
    Of(Kind),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Plain(Kind),
    /// Only ever added to.
    Counter,
    /// An aggregation's call, with `_` for its operand, and whether a probe can read the result.
    Aggregation(&'static str, bool),
}

/// An engine lays a map out by all that the script does with it, so each map has its own habits.
#[derive(Debug, Clone)]
pub struct Map {
    pub name: String,
    pub key: Key,
    pub content: Content,
    pub is_read: bool,
    pub is_deleted_from: bool,
    /// Looped over, or measured.
    pub is_listed: bool,
    pub is_reset: bool,
}

impl Map {
    pub fn readable(&self) -> Option<Kind> {
        match &self.content {
            Content::Plain(kind) => Some(kind.clone()),
            Content::Counter | Content::Aggregation(_, true) => Some(Kind::Int(None)),
            Content::Aggregation(_, false) => None,
        }
    }
}

const AGGREGATIONS: [(&str, bool); 15] = [
    ("count()", true),
    ("count()", true),
    ("sum(_)", true),
    ("min(_)", true),
    ("max(_)", true),
    ("avg(_)", true),
    ("stats(_)", false),
    ("stddev(_)", false),
    ("quantiles(_)", false),
    ("distinct(_)", false),
    ("hist(_)", false),
    ("hist(_, 2)", false),
    ("hist(_, 5)", false),
    ("lhist(_, 0, 100, 7)", false),
    ("lhist(_, 10, 10000, 10)", false),
];

impl Writer {
    pub(super) fn kind(&mut self, depth: u32) -> Kind {
        let parts = |this: &mut Self| {
            (0..this.rng.u8(2..5))
                .map(|_| this.kind(depth - 1))
                .collect()
        };
        match self.rng.u8(..22) {
            0..4 => Kind::Int(Some(self.pick(&INTEGERS))),
            4 => Kind::Bool,
            5 | 6 if depth > 0 => Kind::Tuple(parts(self)),
            7 if depth > 0 => Kind::Record(parts(self)),
            8 => Kind::Literal,
            9..13 if self.uses_bytes => Kind::Text,
            13..16 if self.uses_bytes => {
                self.pick(&[Kind::Buffer, Kind::Array, Kind::Struct, Kind::Address])
            }
            _ => Kind::Int(None),
        }
    }

    pub(super) fn add_map(&mut self) {
        let key = match self.rng.u8(..8) {
            0 | 1 => Key::None,
            2 => Key::Thread,
            3 => Key::Of(Kind::Tuple(vec![self.kind(1), self.kind(0)])),
            _ => Key::Of(self.kind(1)),
        };
        let content = match self.rng.u8(..7) {
            0..3 => Content::Plain(self.kind(2)),
            3 => Content::Counter,
            _ => {
                let (call, readable) = self.pick(&AGGREGATIONS);
                Content::Aggregation(call, readable)
            }
        };
        let map = Map {
            name: self.name("@m"),
            is_read: self.rng.bool(),
            is_deleted_from: self.one_in(3),
            is_listed: key != Key::None && self.one_in(3),
            is_reset: self.rng.bool(),
            key,
            content,
        };
        if map.key != Key::None && self.one_in(6) {
            // Large enough never to fill: which key goes then is an engine's own business.
            let kind = self.pick(&["hash", "lruhash"]);
            self.line(format!("let {} = {kind}(4096);", map.name));
        }
        self.maps.push(map);
    }

    /// The index of a map that suits.
    pub(super) fn map_where(&mut self, suits: impl Fn(&Map) -> bool) -> Option<usize> {
        let suiting: Vec<_> = (0..self.maps.len())
            .filter(|&map| suits(&self.maps[map]))
            .collect();
        self.rng.choice(suiting)
    }

    /// Keys are often from a small set, so that they meet again.
    pub(super) fn key(&mut self, map: usize, depth: u32) -> Option<String> {
        match self.maps[map].key.clone() {
            Key::None => None,
            Key::Thread => Some("tid".into()),
            Key::Of(Kind::Int(None)) if self.rng.bool() => {
                Some(format!("({} & 3)", self.integer(depth)))
            }
            Key::Of(kind) => Some(self.expression(&kind, depth)),
        }
    }

    pub(super) fn entry(&mut self, map: usize, depth: u32) -> String {
        let name = self.maps[map].name.clone();
        self.key(map, depth)
            .map_or(name.clone(), |key| format!("{name}[{key}]"))
    }

    /// The arguments of `delete` and `has_key`.
    pub(super) fn map_and_key(&mut self, map: usize, depth: u32) -> String {
        let name = self.maps[map].name.clone();
        self.key(map, depth)
            .map_or(name.clone(), |key| format!("{name}, {key}"))
    }
}
