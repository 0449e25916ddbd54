//! Seeded random scripts, for tests that compare one way of running a script with another.
//!
//! A script's results depend only on its seed, on `pid`, `tid` and `comm`, and on the order in
//! which its probes run. Its values come from a generator kept in a map, so the compiler cannot
//! fold them.

mod expression;
mod model;
mod outcome;
mod shrink;
mod statement;

use std::ops::Range;

use fastrand::Rng;

use model::{Kind, Map, Variable};
pub use outcome::{difference, outcome};
pub use shrink::shrink;

/// The seeds to test: `usual`, unless a longer run is asked for with `asked` set to `FIRST..END`.
pub fn seeds(asked: Option<&str>, usual: Range<u64>) -> Option<Range<u64>> {
    let Some(asked) = asked else {
        return Some(usual);
    };
    let (first, end) = asked.split_once("..")?;
    Some(first.parse().ok()?..end.parse().ok()?)
}

/// A script with one statement a line. `heads` are the probes' names and predicates.
/// Old kernels cannot loop over a map in every probe, so `map_loops` can leave that out.
pub fn script(seed: u64, heads: &[&str], map_loops: bool) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut writer = Writer {
        uses_bytes: rng.u8(..4) > 0,
        rng,
        map_loops,
        text: model::PREAMBLE.into(),
        indent: 0,
        maps: Vec::new(),
        variables: Vec::new(),
        names: 0,
        loops: 0,
        can_jump: false,
        is_pure: false,
    };
    for _ in 0..writer.rng.usize(1..6) {
        writer.add_map();
    }
    for (index, head) in heads.iter().enumerate() {
        writer.probe(head, index, heads.len());
    }
    writer.text
}

struct Writer {
    rng: Rng,
    text: String,
    indent: usize,
    /// Without strings and the like, a script puts more pressure on registers.
    uses_bytes: bool,
    map_loops: bool,
    maps: Vec<Map>,
    /// Those in scope.
    variables: Vec<Variable>,
    names: u32,
    loops: u32,
    /// Whether `break` and `continue` are allowed.
    can_jump: bool,
    /// Expressions must neither change anything nor read a map.
    is_pure: bool,
}

impl Writer {
    fn probe(&mut self, head: &str, index: usize, probes: usize) {
        self.block(head, |this| {
            let increment = this.rng.u64(..) | 1;
            this.line("@state *= 6364136223846793005;");
            this.line(format!("@state += {increment};"));
            this.line("$r = (uint64)(@state ^ (@state >> 29));");
            this.variables.push(Variable::fixed("$r", Kind::Int(None)));

            // Every map needs an assignment that does not wait for another map's type.
            this.is_pure = true;
            for map in (index..this.maps.len()).step_by(probes) {
                this.store(map);
            }
            this.is_pure = false;
            let most = this.pick(&[3, 6, 6, 20]);
            for _ in 0..this.rng.usize(1..most) {
                this.declaration();
            }
            this.statements(3, 12);
            for variable in this.variables.clone() {
                if this.rng.bool() {
                    this.line(format!("print({});", variable.name));
                }
            }
        });
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.text += &format!("{}{}\n", "  ".repeat(self.indent), line.as_ref());
    }

    /// A scope of its own.
    fn block(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{"));
        let outer = self.variables.len();
        self.indent += 1;
        body(self);
        self.indent -= 1;
        self.variables.truncate(outer);
        self.line("}");
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }
}
