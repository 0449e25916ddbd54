//! Builds IR: the function being emitted, and the tables that all functions share.

use std::rc::Rc;

use foldhash::HashMap;

use crate::config::Config;
use crate::ir::{
    Action, BinaryOp, Block, Buf, ConstId, Data, Dest, Event, EventId, Function, Input, Inst, Leaf,
    Map, MapId, Op, Probe, Program, Reg, Shape, Site, SiteId, TableId, UnaryOp, Word,
};
use crate::source::Span;
use crate::types::{Int, Type};

/// Gives equal things one index.
struct Pool<T> {
    items: Vec<T>,
    indices: HashMap<T, u32>,
}

impl<T: Clone + Eq + std::hash::Hash> Pool<T> {
    fn new() -> Self {
        Self {
            items: Vec::new(),
            indices: HashMap::default(),
        }
    }

    fn add(&mut self, item: T) -> u32 {
        *self.indices.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() as u32 - 1
        })
    }
}

pub struct Code {
    /// The text that the next instruction comes from.
    pub position: Site,
    /// The speculation that holds what is printed from here on.
    pub speculation: Option<Word>,
    /// Its `code` is the innermost open block.
    function: Function,
    events: Vec<Event>,
    constants: Pool<Rc<[u8]>>,
    tables: Pool<Rc<[u64]>>,
    sites: Pool<Site>,
    /// How many constants there were when this walk first listed them in an [`Op::Resolve`].
    constants_listed: Option<usize>,
}

impl Code {
    pub fn new() -> Self {
        let mut code = Self {
            position: Site {
                span: Span::default(),
                expanded_from: None,
            },
            speculation: None,
            function: Function::default(),
            events: Vec::new(),
            constants: Pool::new(),
            tables: Pool::new(),
            sites: Pool::new(),
            constants_listed: None,
        };
        code.constant(b"");
        code
    }

    /// Constants and sites keep their indices from walk to walk.
    pub(super) fn start_walk(&mut self) {
        self.events.clear();
        self.tables = Pool::new();
        self.constants_listed = None;
    }

    pub(super) fn is_stale(&self) -> bool {
        self.constants_listed
            .is_some_and(|count| count < self.constants.items.len())
    }

    pub(super) fn take_function(&mut self) -> Function {
        std::mem::take(&mut self.function)
    }

    /// Makes `function` the one being emitted, and leaves in it the one that was.
    pub(super) fn swap_function(&mut self, function: &mut Function) {
        std::mem::swap(&mut self.function, function);
    }

    pub(super) fn finish(self, probes: Vec<Probe>, maps: Vec<Map>, config: Config) -> Program {
        Program {
            probes,
            maps,
            events: self.events,
            constants: self
                .constants
                .items
                .iter()
                .map(|bytes| Box::from(&**bytes))
                .collect(),
            tables: self
                .tables
                .items
                .iter()
                .map(|words| Box::from(&**words))
                .collect(),
            sites: self.sites.items,
            config,
        }
    }

    pub fn site(&mut self) -> SiteId {
        SiteId(self.sites.add(self.position))
    }

    pub(super) fn spans(&self, site: SiteId) -> impl Iterator<Item = Span> {
        Site::chain(&self.sites.items, site)
    }

    pub fn constant(&mut self, bytes: &[u8]) -> ConstId {
        ConstId(self.constants.add(bytes.into()))
    }

    pub fn bytes_of(&self, constant: ConstId) -> Rc<[u8]> {
        self.constants.items[constant.index()].clone()
    }

    pub fn emit(&mut self, op: Op) {
        // Nothing after a jump can run, and the verifier refuses code that cannot.
        if !self
            .function
            .code
            .last()
            .is_some_and(|last| last.op.is_jump())
        {
            let site = self.site();
            self.function.code.push(Inst { op, site });
        }
    }

    /// Makes `block` the open block, and gives the one that was.
    pub(super) fn swap_block(&mut self, block: Block) -> Block {
        std::mem::replace(&mut self.function.code, block)
    }

    /// The instructions that `build` emits, apart from the open block.
    pub fn block(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let outer = self.swap_block(Vec::new());
        build(self);
        self.swap_block(outer)
    }

    pub(super) fn append(&mut self, block: Block) {
        if !self
            .function
            .code
            .last()
            .is_some_and(|last| last.op.is_jump())
        {
            self.function.code.extend(block);
        }
    }

    pub fn when(&mut self, condition: Word, then: impl FnOnce(&mut Self)) {
        match condition {
            Word::Imm(0) => {}
            Word::Imm(_) => then(self),
            Word::Reg(_) => {
                let then = self.block(then);
                self.emit(Op::If {
                    condition,
                    then,
                    otherwise: Vec::new(),
                });
            }
        }
    }

    /// A loop whose `body` is given each number from `start` up to `end`.
    pub fn count(&mut self, start: Word, end: Word, body: impl FnOnce(&mut Self, Word)) {
        let counter = self.reg();
        let body = self.block(|code| body(code, counter.into()));
        self.emit(Op::Range {
            counter,
            start,
            end,
            body,
        });
    }

    /// Emits `jump` if `word` is 0.
    pub fn unless(&mut self, word: Word, jump: Op) {
        let is_zero = self.with(BinaryOp::Eq, word, 0);
        self.when(is_zero, |code| code.emit(jump));
    }

    pub fn reg(&mut self) -> Reg {
        self.function.regs += 1;
        Reg(self.function.regs - 1)
    }

    pub fn buf(&mut self, shape: Shape) -> Buf {
        self.function.bufs.push(shape);
        Buf(self.function.bufs.len() as u32 - 1)
    }

    /// Emits the instruction that `op` makes for a new register.
    pub fn compute(&mut self, op: impl FnOnce(Reg) -> Op) -> Word {
        let dst = self.reg();
        self.emit(op(dst));
        dst.into()
    }

    /// Emits the instruction that `op` makes for a new buffer.
    pub fn fill(&mut self, shape: Shape, op: impl FnOnce(Buf) -> Op) -> Buf {
        let dst = self.buf(shape);
        self.emit(op(dst));
        dst
    }

    /// A new register that holds `src`, to be assigned again.
    pub fn variable(&mut self, src: Word) -> Reg {
        let dst = self.reg();
        self.set(dst, src);
        dst
    }

    pub fn set(&mut self, dst: Reg, src: Word) {
        self.emit(Op::Copy { dst, src });
    }

    pub fn input(&mut self, input: Input) -> Word {
        self.compute(|dst| Op::Input { dst, input })
    }

    pub fn binary(&mut self, op: BinaryOp, left: Word, right: Word) -> Word {
        match (left, right) {
            (Word::Imm(left), Word::Imm(right)) => Word::Imm(op.apply(left, right)),
            _ => self.compute(|dst| Op::Binary {
                dst,
                op,
                left,
                right,
            }),
        }
    }

    /// `left op number`.
    pub fn with(&mut self, op: BinaryOp, left: Word, number: u64) -> Word {
        match (op, number) {
            (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Shl | BinaryOp::Shr { .. }, 0)
            | (BinaryOp::Mul, 1) => left,
            _ => self.binary(op, left, Word::Imm(number)),
        }
    }

    pub fn unary(&mut self, op: UnaryOp, src: Word) -> Word {
        match src {
            Word::Imm(word) => Word::Imm(op.apply(word)),
            Word::Reg(_) => self.compute(|dst| Op::Unary { dst, op, src }),
        }
    }

    pub fn wrap(&mut self, int: Int, word: Word) -> Word {
        if int.bytes == 8 {
            word
        } else {
            self.unary(UnaryOp::Wrap(int), word)
        }
    }

    /// `condition ? yes : no`, for a condition that is 0 or 1. It has no branch, because each
    /// branch is one more path for the verifier.
    pub fn select(&mut self, condition: Word, yes: Word, no: Word) -> Word {
        let difference = self.binary(BinaryOp::Sub, yes, no);
        let step = self.binary(BinaryOp::Mul, difference, condition);
        self.binary(BinaryOp::Add, no, step)
    }

    /// `words[index]`; 0 past the end.
    pub fn lookup(&mut self, words: Vec<u64>, index: Word) -> Word {
        if let Word::Imm(index) = index {
            return Word::Imm(words.get(index as usize).copied().unwrap_or(0));
        }
        let table = TableId(self.tables.add(words.into()));
        self.compute(|dst| Op::Lookup { dst, table, index })
    }

    /// The text of an interned string whose type has this size.
    pub(super) fn resolve(&mut self, index: Word, size: u32) -> Data {
        if let Word::Imm(index) = index {
            return Data::Const(ConstId(index as u32));
        }
        let constants = &self.constants.items;
        self.constants_listed.get_or_insert(constants.len());
        let fitting = (0..)
            .zip(constants)
            .filter(|(_, bytes)| bytes.len() < size as usize);
        let among = fitting.map(|(index, _)| ConstId(index)).collect();
        Data::Buf(
            self.fill(Shape::Text(size.saturating_sub(1)), |dst| Op::Resolve {
                dst,
                index,
                among,
            }),
        )
    }

    /// Unassigned storage for leaves of these shapes.
    pub fn allocate(&mut self, shapes: Vec<Shape>) -> Vec<Dest> {
        let dest = |shape| match shape {
            Shape::Word => Dest::Reg(self.reg()),
            _ => Dest::Buf(self.buf(shape)),
        };
        shapes.into_iter().map(dest).collect()
    }

    /// Assigns all of `leaves` at once: a buffer may be both read and written.
    pub fn assign(&mut self, dests: &[Dest], leaves: &[Leaf]) {
        let mut leaves = leaves.to_vec();
        for (position, leaf) in leaves.iter_mut().enumerate() {
            if dests[..position]
                .iter()
                .any(|&dest| Leaf::from(dest) == *leaf)
            {
                *leaf = self.snapshot(*leaf);
            }
        }
        for (&dest, leaf) in dests.iter().zip(leaves) {
            match (dest, leaf) {
                _ if Leaf::from(dest) == leaf => {}
                (Dest::Reg(dst), Leaf::Word(src)) => self.set(dst, src),
                (Dest::Buf(dst), Leaf::Data(src)) => self.emit(Op::Assign { dst, src }),
                _ => unreachable!("values of one type have leaves of the same kinds"),
            }
        }
    }

    pub fn zero(&mut self, dests: &[Dest]) {
        let zero = |dest: &Dest| match dest {
            Dest::Reg(_) => Leaf::Word(Word::Imm(0)),
            Dest::Buf(_) => Leaf::Data(Data::EMPTY),
        };
        self.assign(dests, &dests.iter().map(zero).collect::<Vec<_>>());
    }

    /// A copy that later assignments to `leaf` do not change.
    pub(super) fn snapshot(&mut self, leaf: Leaf) -> Leaf {
        match leaf {
            Leaf::Word(src @ Word::Reg(_)) => Leaf::Word(self.variable(src).into()),
            Leaf::Data(src @ Data::Buf(buf)) => {
                let shape = self.function.bufs[buf.index()];
                Leaf::Data(Data::Buf(self.fill(shape, |dst| Op::Assign { dst, src })))
            }
            constant => constant,
        }
    }

    /// Sends an event to user space.
    pub fn send(&mut self, mut action: Action, mut types: Vec<Type>, mut arguments: Vec<Leaf>) {
        if let Some(speculation) = self.speculation.filter(|_| action.is_output()) {
            action = Action::Hold(self.event(action, types.clone()));
            types.insert(0, Type::U64);
            arguments.insert(0, Leaf::Word(speculation));
        }
        let event = self.event(action, types);
        self.emit(Op::Emit { event, arguments });
    }

    fn event(&mut self, action: Action, arguments: Vec<Type>) -> EventId {
        let site = self.site();
        self.events.push(Event {
            action,
            arguments,
            site,
        });
        EventId(self.events.len() as u32 - 1)
    }

    /// Reads a map's entry into `value`. Gives 1 if it is there, else 0.
    pub fn get(&mut self, map: MapId, key: &[Word], value: Vec<Dest>) -> Word {
        self.compute(|found| Op::MapGet {
            map,
            key: leaves(key),
            value,
            found: Some(found),
        })
    }

    /// The value of a map whose values are this many words.
    pub fn get_words(&mut self, map: MapId, key: &[Word], count: usize) -> Vec<Word> {
        let regs: Vec<_> = (0..count).map(|_| self.reg()).collect();
        self.get(map, key, regs.iter().copied().map(Dest::Reg).collect());
        regs.into_iter().map(Word::Reg).collect()
    }

    pub fn put(&mut self, map: MapId, key: &[Word], value: Vec<Leaf>) {
        let key = leaves(key);
        self.emit(Op::MapSet { map, key, value });
    }

    pub fn delete(&mut self, map: MapId, key: &[Word]) {
        let (key, found) = (leaves(key), None);
        self.emit(Op::MapDelete { map, key, found });
    }

    /// How many events there are, for [`Code::forget_events`].
    pub(super) fn event_count(&self) -> usize {
        self.events.len()
    }

    /// Drops the events of code that was thrown away.
    pub(super) fn forget_events(&mut self, keep: usize) {
        self.events.truncate(keep);
    }
}

pub fn leaves(words: &[Word]) -> Vec<Leaf> {
    words.iter().copied().map(Leaf::Word).collect()
}
