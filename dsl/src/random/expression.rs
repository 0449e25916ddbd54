//! Random expressions. Each can be used as an operand without more parentheses.

use super::Writer;
use super::model::{Content, INTEGERS, Key, Kind};

const INT: Kind = Kind::Int(None);

/// Longer than `struct mixed` from any of its first 16 bytes.
const MEMORY: &str = r#"(int8 *)"ab\x80\xffthe quick\xfe brown fox jumps over the lazy dog\x7f and runs off into the woods""#;

impl Writer {
    pub(super) fn expression(&mut self, kind: &Kind, depth: u32) -> String {
        let inner = depth.saturating_sub(1);
        if (depth == 0 && !self.one_in(5) || self.one_in(5))
            && let Some(known) = self.variable(kind)
        {
            return known;
        }
        if depth > 0
            && self.one_in(6)
            && let Some(stored) = self.stored(kind, inner)
        {
            return stored;
        }
        if depth > 0 && self.one_in(8) {
            let condition = self.condition(inner);
            let [first, second] = [(); 2].map(|()| self.expression(kind, inner));
            return match self.one_in(4) {
                true => format!("(if ({condition}) {{ {first} }} else {{ {second} }})"),
                false => format!("({condition} ? {first} : {second})"),
            };
        }
        match kind {
            Kind::Int(None) if depth == 0 => self.number(),
            Kind::Int(None) => self.arithmetic(inner),
            Kind::Int(Some(int)) => format!("(({int}){})", self.integer(depth)),
            Kind::Bool if depth == 0 => format!("(($r & {}) != 0)", 1 << self.rng.u8(..20)),
            Kind::Bool => self.test(inner),
            Kind::Text if depth > 0 => self.text(inner),
            Kind::Text if self.one_in(4) => "comm".into(),
            Kind::Text | Kind::Literal => self.literal(),
            Kind::Buffer => format!(
                "buf({}, ({} & 31))",
                self.address(inner),
                self.integer(inner)
            ),
            Kind::Array => format!("((uint16[4])(uint64){})", self.integer(inner)),
            Kind::Struct => format!("(*(struct mixed *){})", self.address(inner)),
            Kind::Address => format!("ntop((uint32){})", self.integer(inner)),
            Kind::Tuple(parts) => {
                let parts: Vec<_> = parts
                    .iter()
                    .map(|part| self.expression(part, inner))
                    .collect();
                format!("({})", parts.join(", "))
            }
            Kind::Record(fields) => {
                let field = |(index, kind)| format!("f{index} = {}", self.expression(kind, inner));
                let mut fields: Vec<_> = fields.iter().enumerate().map(field).collect();
                self.rng.shuffle(&mut fields);
                format!("({})", fields.join(", "))
            }
        }
    }

    pub(super) fn integer(&mut self, depth: u32) -> String {
        self.expression(&INT, depth)
    }

    pub(super) fn condition(&mut self, depth: u32) -> String {
        self.expression(&Kind::Bool, depth)
    }

    fn variable(&mut self, wanted: &Kind) -> Option<String> {
        let mut paths = Vec::new();
        for variable in &self.variables {
            variable
                .kind
                .paths(wanted, variable.name.clone(), &mut paths);
        }
        self.rng.choice(paths)
    }

    fn stored(&mut self, wanted: &Kind, depth: u32) -> Option<String> {
        let is_pure = self.is_pure;
        let map = self.map_where(|map| map.is_read && !is_pure)?;
        let mut paths = Vec::new();
        self.maps[map]
            .readable()?
            .paths(wanted, String::new(), &mut paths);
        let path = self.rng.choice(paths)?;
        Some(self.entry(map, depth) + &path)
    }

    /// Mostly at the edge of some type.
    fn number(&mut self) -> String {
        let power = 1u64 << self.pick(&[1, 3, 5, 6, 7, 8, 15, 16, 31, 32, 63]);
        match self.rng.u8(..10) {
            0..3 => self.rng.u8(..5).to_string(),
            3 => power.to_string(),
            4 => (power - 1).to_string(),
            5 => format!("(-{power})"),
            6 => format!("(-{})", self.rng.u8(1..10)),
            7 => format!("{:#x}", self.rng.u64(..) >> self.rng.u8(..64)),
            8 => format!("(({})($r >> {}))", self.pick(&INTEGERS), self.rng.u8(..64)),
            _ => self
                .pick(&["pid", "tid", "0xffffffffffffffff", "1000"])
                .into(),
        }
    }

    fn arithmetic(&mut self, depth: u32) -> String {
        let left = self.integer(depth);
        match self.rng.u8(..20) {
            0..7 => {
                let operator = self.pick(&["+", "+", "-", "*", "&", "|", "^"]);
                format!("({left} {operator} {})", self.integer(depth))
            }
            7 | 8 => format!(
                "({left} {} {})",
                self.pick(&["/", "%"]),
                self.divisor(depth)
            ),
            9 => format!(
                "({left} {} {})",
                self.pick(&["<<", ">>"]),
                self.rng.u8(..64)
            ),
            10 => format!(
                "({left} {} ({} & 127))",
                self.pick(&["<<", ">>"]),
                self.integer(depth)
            ),
            11 | 12 => format!("(({}){left})", self.pick(&INTEGERS)),
            13 => format!("({}{left})", self.pick(&["-", "~"])),
            14 => format!("bswap(({}){left})", self.pick(&INTEGERS)),
            15 => format!("((uint8){})", self.condition(depth)),
            16 if !self.is_pure => self.step(depth).unwrap_or(left),
            17.. if self.uses_bytes => self.measure(depth),
            _ => left,
        }
    }

    /// Never the literal 0, which is refused.
    pub(super) fn divisor(&mut self, depth: u32) -> String {
        match self.rng.bool() {
            true => self
                .pick(&["1", "2", "3", "8", "1000", "(-1)", "(-7)", "4294967296"])
                .into(),
            false => format!("(({}){})", self.pick(&INTEGERS), self.integer(depth)),
        }
    }

    /// An integer that changes or counts something.
    fn step(&mut self, depth: u32) -> Option<String> {
        let target = match self.rng.u8(..3) {
            0 => {
                let map = self.map_where(|map| map.is_listed)?;
                return Some(format!("len({})", self.maps[map].name));
            }
            1 => {
                let map = self.map_where(|map| map.is_read && map.content == Content::Counter)?;
                self.entry(map, depth)
            }
            _ => self.assignable(|kind| *kind == INT)?.name,
        };
        Some(
            self.pick(&["(_++)", "(_--)", "(++_)", "(--_)"])
                .replace('_', &target),
        )
    }

    /// An integer that comes from bytes.
    fn measure(&mut self, depth: u32) -> String {
        let text = self.expression(&Kind::Text, depth);
        match self.rng.u8(..7) {
            0 => format!("strlen({text})"),
            1 => format!("strstr({text}, {})", self.expression(&Kind::Text, depth)),
            2 => {
                let other = self.expression(&Kind::Text, depth);
                format!(
                    "strncmp({text}, {other}, ((uint64){} & 31))",
                    self.integer(depth)
                )
            }
            3 => format!(
                "{}[(($r ^ (uint64){}) % 5)]",
                self.expression(&Kind::Array, depth),
                self.integer(depth)
            ),
            4 => format!("(*({} *){})", self.pick(&INTEGERS), self.address(depth)),
            _ => {
                let field = self.pick(&["a", "b", "c", "d", "e", "pair[1]", "name[($r & 3)]"]);
                format!("{}.{field}", self.expression(&Kind::Struct, depth))
            }
        }
    }

    fn test(&mut self, depth: u32) -> String {
        let choice = self.rng.u8(..12);
        let map = match choice {
            _ if self.is_pure => None,
            0 => self
                .map_where(|map| map.is_read && map.key != Key::None)
                .map(|map| ("has_key", map)),
            1 => self
                .map_where(|map| map.is_deleted_from)
                .map(|map| ("delete", map)),
            _ => None,
        };
        if let Some((function, map)) = map {
            return format!("{function}({})", self.map_and_key(map, depth));
        }
        let (kind, operator) = match choice {
            2 => return format!("(!{})", self.condition(depth)),
            3 => return format!("((bool){})", self.integer(depth)),
            4 | 5 => (Kind::Bool, self.pick(&["&&", "||"])),
            6..9 => (self.kind(1), self.pick(&["==", "!="])),
            _ => (INT, self.pick(&["<", "<=", ">", ">="])),
        };
        format!(
            "({} {operator} {})",
            self.expression(&kind, depth),
            self.expression(&kind, depth)
        )
    }

    fn text(&mut self, depth: u32) -> String {
        let size = self.pick(&[1, 2, 8, 9, 16, 17, 33, 65, 200]);
        match self.rng.u8(..7) {
            0 => format!("str({})", self.address(depth)),
            1 => format!("str({}, {size})", self.address(depth)),
            2 => format!(
                "str({}, ((uint64){} & 63))",
                self.address(depth),
                self.integer(depth)
            ),
            // With no cut, a variable that is added to itself would have no size.
            3 | 4 => {
                let [first, second] = [(); 2].map(|()| self.expression(&Kind::Text, depth));
                format!("str(str_concat({first}, {second}), {size})")
            }
            5 => format!("str({}.name)", self.expression(&Kind::Struct, depth)),
            _ => self.expression(&Kind::Text, 0),
        }
    }

    /// Of few letters, so that strings are often equal or hold each other.
    fn literal(&mut self) -> String {
        let length = self.pick(&[0, 1, 1, 2, 2, 3, 7, 8, 9, 15, 16, 24, 70]);
        let letters: String = (0..length)
            .map(|_| self.pick(&['a', 'a', 'a', 'b']))
            .collect();
        format!("\"{letters}\"")
    }

    /// Now and then one that cannot be read.
    fn address(&mut self, depth: u32) -> String {
        match self.one_in(20) {
            true => "((int8 *)($r & 255))".into(),
            false => format!("({MEMORY} + ((uint64){} & 15))", self.integer(depth)),
        }
    }
}
