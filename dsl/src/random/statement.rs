//! Random statements.

use super::Writer;
use super::model::{Content, Key, Kind, Variable};

const INT: Kind = Kind::Int(None);

impl Writer {
    /// `depth` limits the nesting of blocks.
    pub(super) fn statements(&mut self, depth: u32, most: u32) {
        for _ in 0..self.rng.u32(1..=most) {
            match self.rng.u8(..22) {
                0 | 1 => self.declaration(),
                2..6 => self.assignment(),
                6..11 => {
                    let map = self.rng.usize(..self.maps.len());
                    self.store(map);
                }
                11 => self.deletion(),
                12 => self.reset(),
                13..16 if depth > 0 => self.branch(depth - 1),
                16 | 17 if depth > 0 && self.loops < 2 => self.counted_loop(depth - 1),
                18 if self.map_loops => self.map_loop(),
                19 => self.jump(),
                _ => self.print(),
            }
        }
    }

    fn any(&mut self, kind: &Kind) -> String {
        let depth = self.pick(&[0, 1, 1, 2, 2, 3, 4]);
        self.expression(kind, depth)
    }

    pub(super) fn declaration(&mut self) {
        let (name, kind) = (self.name("$v"), self.kind(2));
        let (keyword, value) = (self.pick(&["", "let "]), self.any(&kind));
        self.line(format!("{keyword}{name} = {value};"));
        self.variables.push(Variable {
            name,
            kind,
            can_assign: true,
        });
    }

    pub(super) fn assignable(&mut self, suits: impl Fn(&Kind) -> bool) -> Option<Variable> {
        let all = self.variables.iter();
        let suiting: Vec<_> = all
            .filter(|each| each.can_assign && suits(&each.kind))
            .collect();
        self.rng.choice(suiting).cloned()
    }

    fn assignment(&mut self) {
        if let Some(Variable { name, kind, .. }) = self.assignable(|_| true) {
            self.assign(&name, &kind);
        }
    }

    fn assign(&mut self, target: &str, kind: &Kind) {
        let value = self.any(kind);
        let line = match self.rng.u8(..6) {
            0 if *kind == INT => format!(
                "{target} {}= {value};",
                self.pick(&["+", "-", "*", "&", "|", "^"])
            ),
            1 if *kind == INT => {
                format!("{target} {}= {};", self.pick(&["/", "%"]), self.divisor(1))
            }
            2 if *kind == INT => format!(
                "{target} = {target} {} {value};",
                self.pick(&["+", "-", "|", "^"])
            ),
            _ => format!("{target} = {value};"),
        };
        self.line(line);
    }

    pub(super) fn store(&mut self, map: usize) {
        let entry = self.entry(map, 2);
        let form = match self.maps[map].content.clone() {
            Content::Plain(kind) => return self.assign(&entry, &kind),
            Content::Counter => self.pick(&["++", "--", " += _", " -= _"]).into(),
            Content::Aggregation(call, _) => format!(" = {call}"),
        };
        let operand = self.any(&INT);
        self.line(format!("{entry}{};", form.replace('_', &operand)));
    }

    fn deletion(&mut self) {
        if let Some(map) = self.map_where(|map| map.is_deleted_from) {
            let arguments = self.map_and_key(map, 1);
            self.line(format!("_ = delete({arguments});"));
        }
    }

    fn reset(&mut self) {
        let Some(map) = self.map_where(|map| map.is_reset) else {
            return;
        };
        let name = self.maps[map].name.clone();
        let (print, reset) = (
            format!("print({name});"),
            format!("{}({name});", self.pick(&["clear", "zero"])),
        );
        for (line, is_last) in [(print, false), (reset, true)] {
            match self.rng.u8(..5) {
                0 => {}
                1 => {
                    let head = format!("if ({})", self.condition(0));
                    self.block(&head, |this| this.line(line));
                }
                _ => self.line(line),
            }
            if !is_last && self.one_in(3) {
                self.statements(0, 2);
            }
        }
    }

    fn print(&mut self) {
        let line = if self.one_in(3) {
            let [first, text, last] = [INT, Kind::Text, INT].map(|kind| self.any(&kind));
            format!("printf(\"%d %s %lx\\n\", {first}, {text}, {last});")
        } else {
            let kind = self.kind(2);
            // Of a bare map, print would show all of it.
            format!("print(({}, 0));", self.any(&kind))
        };
        self.line(line);
    }

    fn branch(&mut self, depth: u32) {
        for keyword in ["if", "else if"].into_iter().take(self.pick(&[1, 1, 1, 2])) {
            let head = format!("{keyword} ({})", self.any(&Kind::Bool));
            self.block(&head, |this| this.statements(depth, 3));
        }
        if self.rng.bool() {
            self.block("else", |this| this.statements(depth, 3));
        }
    }

    fn jump(&mut self) {
        let (jump, condition) = match self.can_jump && !self.one_in(5) {
            true => (self.pick(&["break;", "continue;"]), self.condition(1)),
            false => ("return;", format!("($r % 4 == 0 && {})", self.condition(1))),
        };
        self.block(&format!("if ({condition})"), |this| this.line(jump));
    }

    fn counted_loop(&mut self, depth: u32) {
        let counter = self.name("$i");
        let end = match self.rng.bool() {
            true => self.rng.u8(1..6).to_string(),
            false => format!("((int64)({} & 7))", self.integer(1)),
        };
        let head = match self.rng.u8(..7) {
            0 => format!("unroll({})", self.rng.u8(1..4)),
            1 | 2 => {
                self.line(format!("{counter} = 0;"));
                format!("while ({counter}++ < {end})")
            }
            _ => format!(
                "for ({counter} : {}..{end})",
                self.pick(&["0", "0", "2", "(-2)", "((int64)($r & 3))"])
            ),
        };
        let is_real = !head.starts_with("unroll");
        let outer = std::mem::replace(&mut self.can_jump, is_real);
        self.loops += 1;
        self.block(&head, |this| {
            this.variables
                .extend(is_real.then(|| Variable::fixed(&counter, INT)));
            this.statements(depth, 4);
        });
        self.loops -= 1;
        self.can_jump = outer;
    }

    /// Entries come in any order, so the body does only what gives the same result in each.
    fn map_loop(&mut self) {
        let Some(map) = self.map_where(|map| map.is_listed && map.readable().is_some()) else {
            return;
        };
        let listed = self.maps[map].clone();
        let key = match &listed.key {
            Key::Of(kind) => kind.clone(),
            Key::Thread | Key::None => INT,
        };
        let (total, entry) = (self.name("$t"), self.name("$e"));
        let pair = Kind::Tuple([key].into_iter().chain(listed.readable()).collect());
        self.line(format!("{total} = (int64)0;"));
        self.is_pure = true;
        self.block(&format!("for ({entry} : {})", listed.name), |this| {
            this.variables.push(Variable::fixed(&entry, pair));
            if this.one_in(5) {
                this.line(format!("{total} = 1;"));
                return this.line("break;");
            }
            if this.one_in(3) {
                let head = format!("if ({})", this.condition(2));
                this.block(&head, |this| this.line("continue;"));
            }
            let term = this.integer(2);
            this.line(format!("{total} += {term};"));
            if this.rng.bool() {
                this.line(format!("@seen{}[{entry}] = count();", &entry[1..]));
            }
            let tally = |other: &super::Map| {
                other.name != listed.name && !matches!(other.content, Content::Plain(_))
            };
            if let Some(other) = this.map_where(tally) {
                this.store(other);
            }
            if listed.is_deleted_from && this.rng.bool() {
                this.line(format!("_ = delete({}, {entry}.0);", listed.name));
            }
        });
        self.is_pure = false;
        self.line(format!("print({total});"));
        self.variables.push(Variable::fixed(&total, INT));
    }
}
