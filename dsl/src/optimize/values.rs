//! Value numbering over a tree of blocks, in one pass and with no merging at joins.
//!
//! Each variable is bound to the value that the last write in the text gave it. That binding is
//! still true at a later instruction if the write's block is still open, so that the write
//! dominates it, and no loop entered since then writes the variable further on. Otherwise the
//! variable gets a new value of which little is known.

use foldhash::{HashMap, HashSet};

use super::bounds::Bounds;
use crate::ir::{BinaryOp, Buf, ConstId, Data, Dest, Inst, Leaf, MapId, Op, UnaryOp, Word};

/// Whatever instructions write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Variable {
    Local(Dest),
    Map(MapId),
    /// Traced memory. Every loop counts as a write, since a loop may be waiting for a change.
    Memory,
}

/// Equal values are equal at run time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value {
    Imm(u64),
    Const(ConstId),
    Numbered(u32),
}

/// How a word was computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Formula {
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
}

struct Facts {
    bounds: Bounds,
    formula: Option<Formula>,
    /// Where the value was last seen.
    holder: Option<Dest>,
}

#[derive(Clone, Copy)]
struct Binding {
    value: Value,
    /// The instruction that made the binding.
    position: u32,
    /// The position after the end of that instruction's block.
    scope_end: u32,
    /// Of all the values that the variable has had.
    history: Bounds,
}

/// Positions count instructions in the order of the text.
pub struct Values {
    exposed: HashSet<Buf>,
    /// For each position, the one after that instruction and all that is nested in it.
    ends: Vec<u32>,
    writes: HashMap<Variable, Vec<u32>>,
    position: u32,
    scope_end: u32,
    /// The positions of the open loops, outermost first.
    loops: Vec<u32>,
    bindings: HashMap<Variable, Binding>,
    facts: Vec<Facts>,
}

impl Values {
    pub fn new(code: &[Inst], exposed: HashSet<Buf>) -> Self {
        let mut values = Self {
            exposed,
            ends: Vec::new(),
            writes: HashMap::default(),
            position: 0,
            scope_end: u32::MAX,
            loops: Vec::new(),
            bindings: HashMap::default(),
            facts: Vec::new(),
        };
        values.survey(code);
        values
    }

    fn survey(&mut self, block: &[Inst]) {
        for Inst { op, .. } in block {
            let position = self.ends.len();
            self.ends.push(0);
            let locals = op.writes().into_iter().map(Variable::Local);
            for variable in locals.chain(self.shared_write(op)) {
                let positions = self.writes.entry(variable).or_default();
                positions.push(position as u32);
            }
            op.blocks().iter().for_each(|nested| self.survey(nested));
            self.ends[position] = self.ends.len() as u32;
        }
    }

    /// What `op` writes besides its operands.
    pub fn shared_write(&self, op: &Op) -> impl Iterator<Item = Variable> + use<> {
        let memory = op.is_loop()
            || matches!(op, Op::WriteUser { .. })
            || op.writes().into_iter().any(|dest| self.is_exposed(dest));
        let map = op.map().filter(|_| op.writes_map()).map(Variable::Map);
        map.into_iter().chain(memory.then_some(Variable::Memory))
    }

    pub fn is_exposed(&self, dest: Dest) -> bool {
        matches!(dest, Dest::Buf(buf) if self.exposed.contains(&buf))
    }

    /// The position after the `count` instructions of one block that start at `position`.
    pub fn after(&self, position: u32, count: usize) -> u32 {
        (0..count).fold(position, |position, _| self.ends[position as usize])
    }

    pub fn move_to(&mut self, position: u32) {
        self.position = position;
    }

    /// Bindings made from now on last until `end`. Gives the end that was in force.
    pub fn set_scope(&mut self, end: u32) -> u32 {
        std::mem::replace(&mut self.scope_end, end)
    }

    /// The current instruction is a loop, whose operands have been read.
    pub fn enter_loop(&mut self) {
        self.loops.push(self.position);
        // What the loop itself writes is written inside it.
        self.position += 1;
    }

    pub fn leave_loop(&mut self) {
        self.loops.pop();
    }

    /// Whether a write at or after this instruction can come back to it by way of an open loop
    /// that starts at `since` or later.
    fn loops_back(&self, variable: Variable, since: u32) -> bool {
        let outermost = self.loops.partition_point(|&start| start < since);
        let (Some(&start), Some(writes)) = (self.loops.get(outermost), self.writes.get(&variable))
        else {
            return false;
        };
        let next = writes.get(writes.partition_point(|&at| at < self.position));
        next.is_some_and(|&at| at < self.ends[start as usize])
    }

    fn bound(&self, variable: Variable) -> Option<Value> {
        let binding = self.bindings.get(&variable)?;
        let holds =
            self.position < binding.scope_end && !self.loops_back(variable, binding.position);
        holds.then_some(binding.value)
    }

    pub fn of(&mut self, variable: Variable) -> Value {
        self.bound(variable).unwrap_or_else(|| {
            let history = self.bindings.get(&variable).map(|binding| binding.history);
            let bounds = history.filter(|_| !self.loops_back(variable, 0));
            let value = self.fresh(bounds.unwrap_or(Bounds::ANY), None);
            self.bind(variable, value);
            value
        })
    }

    pub fn of_leaf(&mut self, leaf: Leaf) -> Value {
        let dest = match leaf {
            Leaf::Word(Word::Imm(word)) => return Value::Imm(word),
            Leaf::Data(Data::Const(id)) => return Value::Const(id),
            Leaf::Word(Word::Reg(reg)) => Dest::Reg(reg),
            Leaf::Data(Data::Buf(buf)) => Dest::Buf(buf),
        };
        let value = self.of(Variable::Local(dest));
        self.offer(value, dest);
        value
    }

    pub fn of_word(&mut self, word: Word) -> Value {
        self.of_leaf(Leaf::Word(word))
    }

    /// A value equal to no other.
    pub fn fresh(&mut self, bounds: Bounds, formula: Option<Formula>) -> Value {
        self.facts.push(Facts {
            bounds,
            formula,
            holder: None,
        });
        Value::Numbered(self.facts.len() as u32 - 1)
    }

    pub fn bind(&mut self, variable: Variable, value: Value) {
        let bounds = self.bounds(value);
        let earlier = self.bindings.get(&variable);
        let binding = Binding {
            value,
            position: self.position,
            scope_end: self.scope_end,
            history: earlier.map_or(bounds, |earlier| earlier.history.union(bounds)),
        };
        self.bindings.insert(variable, binding);
        if let Variable::Local(dest) = variable {
            self.offer(value, dest);
        }
    }

    /// `dest` holds `value`, and becomes the place to read it if there is no other.
    fn offer(&mut self, value: Value, dest: Dest) {
        if let (Value::Numbered(number), None) = (value, self.place(value)) {
            self.facts[number as usize].holder = Some(dest);
        }
    }

    pub fn holds(&self, dest: Dest, value: Value) -> bool {
        self.bound(Variable::Local(dest)) == Some(value)
    }

    /// Where the current instruction can read `value`.
    pub fn place(&self, value: Value) -> Option<Leaf> {
        match value {
            Value::Imm(word) => Some(Leaf::Word(Word::Imm(word))),
            Value::Const(id) => Some(Leaf::Data(Data::Const(id))),
            Value::Numbered(number) => {
                let holder = self.facts[number as usize].holder?;
                self.holds(holder, value).then(|| holder.into())
            }
        }
    }

    pub fn word(&self, value: Value) -> Option<Word> {
        match self.place(value)? {
            Leaf::Word(word) => Some(word),
            Leaf::Data(_) => None,
        }
    }

    pub fn bounds(&self, value: Value) -> Bounds {
        match value {
            Value::Imm(word) => Bounds::exactly(word),
            Value::Const(_) => Bounds::ANY,
            Value::Numbered(number) => self.facts[number as usize].bounds,
        }
    }

    pub fn formula(&self, value: Value) -> Option<Formula> {
        match value {
            Value::Numbered(number) => self.facts[number as usize].formula,
            _ => None,
        }
    }

    /// As [`Self::formula`], if its operands can still be read.
    pub fn usable_formula(&self, value: Value) -> Option<Formula> {
        self.formula(value).filter(|&formula| match formula {
            Formula::Unary(_, operand) => self.place(operand).is_some(),
            Formula::Binary(_, left, right) => self.place(left).and(self.place(right)).is_some(),
        })
    }
}
