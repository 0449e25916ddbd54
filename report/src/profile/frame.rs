//! Frames: their names, languages and colours.

use std::borrow::Cow;
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;

/// What sort of code a frame is. It picks the frame's colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Native,
    Cpp,
    Rust,
    Go,
    /// Code that a runtime generated or interprets.
    Jit,
    Inlined,
    Kernel,
    /// Part of the stack that ended a wait.
    Waker,
    /// Not code: a command's name, a separator or a marker.
    Label,
}

/// The darkest and the lightest of a family of colours.
pub(super) type Shades = [[u8; 3]; 2];

pub(super) const BLOCKED_SHADES: Shades = [[104, 152, 232], [152, 192, 248]];

impl Kind {
    pub(super) const ALL: [Kind; 9] = {
        use Kind::*;
        [Native, Cpp, Rust, Go, Jit, Inlined, Kernel, Waker, Label]
    };

    /// The kind's name, its suffix in folded stacks, and its colours.
    #[rustfmt::skip]
    fn style(self) -> (&'static str, &'static str, Shades) {
        match self {
            Kind::Native => ("native", "", [[232, 104, 92], [248, 152, 132]]),
            Kind::Cpp => ("C++", "", [[222, 194, 62], [242, 222, 116]]),
            Kind::Rust => ("Rust", "", [[214, 128, 172], [236, 170, 202]]),
            Kind::Go => ("Go", "", [[70, 186, 160], [128, 216, 192]]),
            Kind::Jit => ("JIT", "_[j]", [[108, 190, 88], [160, 220, 130]]),
            Kind::Inlined => ("inlined", "_[i]", [[204, 168, 140], [228, 198, 172]]),
            Kind::Kernel => ("kernel", "_[k]", [[238, 148, 48], [250, 184, 98]]),
            Kind::Waker => ("waker", "_[w]", [[84, 196, 212], [144, 224, 232]]),
            Kind::Label => ("label", "", [[186, 190, 198], [208, 211, 217]]),
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.style().0
    }

    pub(super) fn suffix(self) -> &'static str {
        self.style().1
    }

    pub(super) fn shades(self) -> Shades {
        self.style().2
    }

    /// Splits a kind's suffix, such as `_[k]`, off a name.
    pub(super) fn strip_suffix(name: &str) -> Option<(&str, Kind)> {
        let mut marked = Self::ALL.into_iter().filter(|k| !k.suffix().is_empty());
        marked.find_map(|kind| Some((name.strip_suffix(kind.suffix())?, kind)))
    }

    /// The best guess from a function's name and the file that holds it, which may be empty.
    pub fn guess(name: &str, module: &str) -> Kind {
        const RUST_SIGNS: [&str; 5] = ["core::", "alloc::", "std::rt::", "std::sys::", "{{closure"];
        const C_SUFFIXES: [&str; 7] = [
            "cold",
            "isra",
            "part",
            "constprop",
            "lto_priv",
            "llvm",
            "so",
        ];
        let file = module.rsplit('/').next().unwrap_or_default();
        if file.starts_with("[kernel") || file.starts_with("vmlinu") || file.contains(".ko") {
            Kind::Kernel
        } else if is_placed(name) || (file.starts_with("perf-") && file.ends_with(".map")) {
            Kind::Jit
        } else if name.starts_with(['[', '-']) {
            Kind::Label
        } else if name.starts_with('<') || RUST_SIGNS.iter().any(|sign| name.contains(sign)) {
            Kind::Rust
        } else if name.contains("::") || name.split('.').next().is_some_and(|s| s.contains('(')) {
            Kind::Cpp
        } else {
            let is_go = |part: &str| {
                part.starts_with(|c: char| c.is_alphabetic() || c == '(')
                    && !C_SUFFIXES.contains(&part)
            };
            match name.split('.').nth(1) {
                Some(part) if is_go(part) && !name.contains('@') => Kind::Go,
                _ => Kind::Native,
            }
        }
    }
}

/// Whether a name ends as a runtime's frames do: ` (file:line)`.
fn is_placed(name: &str) -> bool {
    let parts = name.strip_suffix(')').and_then(|it| it.rsplit_once(':'));
    parts.is_some_and(|(start, line)| start.contains(" (") && line.parse::<u32>().is_ok())
}

/// A colour of the family that depends only on the name, so it is the same in every graph.
pub(super) fn shade([dark, light]: Shades, name: &str) -> [u8; 3] {
    let hash = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let amount = (name.bytes().fold(0x811c_9dc5, hash) >> 8) & 0xff;
    [0, 1, 2].map(|i| dark[i] + (u32::from(light[i] - dark[i]) * amount / 255) as u8)
}

/// The text with each character that a terminal or an XML reader would act on spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        match u8::try_from(c) {
            _ if !is_unsafe(c) => escaped.push(c),
            Ok(byte) => escaped += &format!("\\x{byte:02x}"),
            Err(_) => escaped.push(char::REPLACEMENT_CHARACTER),
        }
    }
    escaped.into()
}

#[derive(Debug, Clone)]
pub struct Frame {
    /// Never empty, and [`printable`].
    pub name: Arc<str>,
    pub kind: Kind,
    /// The program or library, or empty.
    pub module: Box<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameId(pub(super) u32);

impl FrameId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Frames {
    pub all: Vec<Frame>,
    ids_by_kind: [HashMap<Arc<str>, FrameId>; Kind::ALL.len()],
}

impl Frames {
    pub fn intern(&mut self, name: &str, kind: Kind, module: &str) -> FrameId {
        let ids = &mut self.ids_by_kind[kind as usize];
        if let Some(&id) = ids.get(name) {
            return id;
        }
        let name: Arc<str> = match printable(name).trim() {
            "" => "[unknown]".into(),
            name => name.into(),
        };
        *ids.entry(name.clone()).or_insert_with(|| {
            let module = printable(module).into();
            self.all.push(Frame { name, kind, module });
            FrameId(self.all.len() as u32 - 1)
        })
    }
}

impl Index<FrameId> for Frames {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.all[id.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn languages_are_told_from_names() {
        for (name, module, kind) in [
            ("main", "", Kind::Native),
            ("parse.constprop.0", "", Kind::Native),
            ("memcpy@GLIBC_2.14", "", Kind::Native),
            ("std::vector<int>::push_back", "", Kind::Cpp),
            ("<T as core::fmt::Debug>::fmt", "", Kind::Rust),
            ("net/http.(*conn).serve", "", Kind::Go),
            ("schedule", "[kernel.kallsyms]", Kind::Kernel),
            ("Shop.price (/srv/shop.py:12)", "", Kind::Jit),
            ("Ljava/lang/String;::hashCode", "/tmp/perf-7.map", Kind::Jit),
            ("[unknown]", "", Kind::Label),
        ] {
            assert_eq!(Kind::guess(name, module), kind, "{name}");
        }
    }
}
