//! Carries values from a call's entry to its return, in a hidden map of records.
//!
//! | Pairing | A record's key | How a dead thread's records are found |
//! |---|---|---|
//! | Thread | The thread | There is one |
//! | Depth | The thread plus the call's depth, which a second map holds | They are consecutive |
//! | Stack, Goroutine | The call's place on its stack | They are a list, whose head a second map holds |
//!
//! A call that ends out of turn leaves its record in the list, marked as over, for the next call at
//! that place. So the records number no more than the places, whatever a program does to its stack.

use std::rc::Rc;

use super::entry::Entries;
use super::{Checker, Chore, Code, Result, leaves};
use crate::ir::{BinaryOp, Dest, Input, Leaf, MapId, Op, Shape, Space, Word};
use crate::probe::{Pairing, ProbePoint, Target};
use crate::types::{Int, Type};

/// See [`Input::Thread`]. Only returns that the kernel missed make calls seem deeper.
const DEPTHS: u64 = 1024;
/// How many calls in a row may have missed their returns.
const MOST_MISSED: u64 = 64;
const LONGEST_LIST: u64 = 1 << 20;
/// Where a goroutine's record has the top of its stack.
const GO_STACK_TOP: u32 = 8;
const SKIP: Op = Op::Return(Word::Imm(0));

/// The calls of one probe.
#[derive(Debug, Clone, PartialEq)]
pub struct Records {
    pairing: Pairing,
    map: MapId,
    /// By thread: the depth, or the first key of the list.
    tops: MapId,
    key_words: usize,
    /// What a record has before the values. By depth: the function. In a list: the next key, and
    /// whether the call is still running.
    header_words: usize,
    values: Vec<Shape>,
}

pub struct Call {
    records: Records,
    entries: Rc<Entries>,
}

fn words(count: usize) -> Type {
    Type::Tuple(vec![Type::U64; count].into())
}

impl Call {
    pub fn new(c: &mut Checker, entries: Rc<Entries>, types: Vec<Type>) -> Result<Self> {
        let (pairing, is_one) = (entries.pairing, entries.points.len() == 1);
        let (key_words, header_words) = match pairing {
            Pairing::Thread => (1, 0),
            Pairing::Depth => (1, usize::from(!is_one)),
            Pairing::Stack if is_one => (1, 2),
            Pairing::Stack | Pairing::Goroutine(_) => (2, 3),
        };
        let values = Type::Tuple(types.into());
        let record = Type::Tuple([words(header_words), values.clone()].into());
        let unit = c.unit.id;
        let map = c.hidden_map(&format!("calls.{unit}"), Some(words(key_words)), record)?;
        let tops = match pairing {
            Pairing::Thread => map,
            _ => c.hidden_map(&format!("tops.{unit}"), Some(Type::U64), words(key_words))?,
        };
        let records = Records {
            pairing,
            map,
            tops,
            key_words,
            header_words,
            values: values.shapes(),
        };
        c.require(Chore::ForgetCalls(records.clone()));
        Ok(Self { records, entries })
    }

    /// In the entry probe.
    pub fn enter(&self, c: &mut Checker, values: Vec<Leaf>) {
        let Records { map, tops, .. } = self.records;
        let (thread, function) = (c.code.input(Input::Thread), c.point_index());
        let (key, header) = match self.records.pairing {
            Pairing::Thread => (vec![thread], Vec::new()),
            Pairing::Depth => {
                // The depth grows first, since an interrupt may make a call of its own.
                let depth = c.code.get_words(tops, &[thread], 1)[0];
                let deeper = c.code.with(BinaryOp::Add, depth, 1);
                c.code.put(tops, &[thread], leaves(&[deeper]));
                let key = at_depth(&mut c.code, thread, depth);
                (vec![key], vec![function; self.records.header_words])
            }
            Pairing::Stack | Pairing::Goroutine(_) => {
                let key = self.place(c, function);
                let (found, mut header) = self.records.get(&mut c.code, &key, None);
                let is_new = c.code.with(BinaryOp::Eq, found, 0);
                c.code.when(is_new, |code| {
                    let next = header[..key.len()].iter().filter_map(as_dest).collect();
                    code.get(tops, &[thread], next);
                    code.put(tops, &[thread], leaves(&key));
                });
                header[key.len()] = Word::Imm(1);
                (key, header)
            }
        };
        c.code.put(map, &key, [leaves(&header), values].concat());
    }

    /// In the return probe, which this leaves if the entry was not seen.
    pub fn leave(&self, c: &mut Checker, values: Vec<Dest>) {
        let Records { map, tops, .. } = self.records;
        let thread = c.code.input(Input::Thread);
        let function = match (self.entries.points.len(), self.records.pairing) {
            (1, _) | (_, Pairing::Thread) => Word::Imm(0),
            _ => {
                let point = c.point_index();
                c.code.lookup(self.entries.indices.clone(), point)
            }
        };
        match self.records.pairing {
            Pairing::Thread => {
                let found = c.code.get(map, &[thread], values);
                c.code.unless(found, SKIP);
                c.code.delete(map, &[thread]);
            }
            Pairing::Depth => self.pop(&mut c.code, thread, function, values),
            Pairing::Stack | Pairing::Goroutine(_) => {
                let key = self.place(c, function);
                let code = &mut c.code;
                let (_, mut header) = self.records.get(code, &key, Some(values.clone()));
                code.unless(header[key.len()], SKIP);
                let (first, mut condition) =
                    (code.get_words(tops, &[thread], key.len()), Word::Imm(1));
                for (&own, first) in key.iter().zip(first) {
                    let is_equal = code.binary(BinaryOp::Eq, own, first);
                    condition = code.binary(BinaryOp::And, condition, is_equal);
                }
                let then = code.block(|code| {
                    code.put(tops, &[thread], leaves(&header[..key.len()]));
                    code.delete(map, &key);
                });
                header[key.len()] = Word::Imm(0);
                let over = leaves(&header)
                    .into_iter()
                    .chain(values.into_iter().map(Leaf::from));
                let otherwise = code.block(|code| code.put(map, &key, over.collect()));
                code.emit(Op::If {
                    condition,
                    then,
                    otherwise,
                });
            }
        }
    }

    /// Takes the innermost call of `function`. Any inside it have missed their returns.
    fn pop(&self, code: &mut Code, thread: Word, function: Word, values: Vec<Dest>) {
        let depth = code.get_words(self.records.tops, &[thread], 1)[0];
        let depth = code.variable(depth);
        let step = |code: &mut Code| {
            code.unless(depth.into(), SKIP);
            let outer = code.with(BinaryOp::Sub, depth.into(), 1);
            code.set(depth, outer);
            let key = at_depth(code, thread, outer);
            let (_, header) = self.records.get(code, &[key], Some(values.clone()));
            let is_other = |&own: &Word| code.binary(BinaryOp::Ne, own, function);
            header.first().map_or(Word::Imm(0), is_other)
        };
        let is_other = step(code);
        code.when(is_other, |code| {
            let found = code.variable(Word::Imm(0));
            code.count(Word::Imm(0), Word::Imm(MOST_MISSED), |code, _| {
                let is_other = step(code);
                let is_own = code.with(BinaryOp::Eq, is_other, 0);
                code.set(found, is_own);
                code.when(is_own, |code| code.emit(Op::Break));
            });
            code.unless(found.into(), SKIP);
        });
        code.put(self.records.tops, &[thread], leaves(&[depth.into()]));
    }

    /// The key of a call in user code. A function that ends by jumping to another shares its place
    /// on the stack with that one.
    fn place(&self, c: &mut Checker, function: Word) -> Vec<Word> {
        // With a link register, a return takes nothing off the stack.
        let pops = c.host.register("lr").is_none();
        let has_popped = |point: &ProbePoint| {
            pops && matches!(&point.target, Target::User(site) if site.on_return)
        };
        let popped: Vec<_> = c
            .points()
            .iter()
            .map(|point| 8 * u64::from(has_popped(point)))
            .collect();
        let is_uniform = popped.iter().all(|&bytes| bytes == popped[0]);
        let point = if is_uniform {
            Word::Imm(0)
        } else {
            c.point_index()
        };
        let popped = c.code.lookup(popped, point);
        let pointer =
            (c.host.register("sp")).map_or(Word::Imm(0), |sp| c.code.input(Input::Register(sp)));
        let pointer = c.code.binary(BinaryOp::Sub, pointer, popped);
        let Pairing::Goroutine(register) = self.records.pairing else {
            let own = owned_address(&mut c.code, pointer, Input::GlobalTid);
            return [own, function][..self.records.key_words].to_vec();
        };
        let goroutine = c.code.input(Input::Register(register));
        let top = c.read_int(
            super::Place::at(Space::User, goroutine).plus(GO_STACK_TOP),
            Int::U64,
        );
        let code = &mut c.code;
        let (depth, function) = (
            code.binary(BinaryOp::Sub, top, pointer),
            code.with(BinaryOp::Shl, function, 32),
        );
        vec![
            owned_address(code, goroutine, Input::GlobalPid),
            code.binary(BinaryOp::Add, depth, function),
        ]
    }
}

/// One word for an aligned address and its owner, since a word is the cheapest key. Two owners share
/// one only for addresses that are a multiple of 32 TiB apart.
fn owned_address(code: &mut Code, address: Word, owner: Input) -> Word {
    let owner = code.input(owner);
    let high = code.with(BinaryOp::Shl, owner, 42);
    let low = code.with(BinaryOp::Shr { signed: false }, address, 3);
    code.binary(BinaryOp::Xor, low, high)
}

fn at_depth(code: &mut Code, thread: Word, depth: Word) -> Word {
    let offset = code.with(BinaryOp::And, depth, DEPTHS - 1);
    code.binary(BinaryOp::Add, thread, offset)
}

fn as_dest(word: &Word) -> Option<Dest> {
    match *word {
        Word::Reg(reg) => Some(Dest::Reg(reg)),
        Word::Imm(_) => None,
    }
}

impl Records {
    /// Whether the record is there, and its header.
    fn get(&self, code: &mut Code, key: &[Word], values: Option<Vec<Dest>>) -> (Word, Vec<Word>) {
        let header: Vec<Word> = (0..self.header_words).map(|_| code.reg().into()).collect();
        let values = values.unwrap_or_else(|| code.allocate(self.values.clone()));
        let dests = header.iter().filter_map(as_dest).chain(values).collect();
        (code.get(self.map, key, dests), header)
    }

    /// Deletes all that is kept for a thread that has died.
    pub fn forget(&self, code: &mut Code, thread: Word) {
        if self.pairing == Pairing::Thread {
            return code.delete(self.map, &[thread]);
        }
        let key: Vec<Word> = (0..self.key_words).map(|_| code.reg().into()).collect();
        let dests: Vec<_> = key.iter().filter_map(as_dest).collect();
        let has_called = code.get(self.tops, &[thread], dests.clone());
        code.when(has_called, |code| {
            code.delete(self.tops, &[thread]);
            let by_depth = self.pairing == Pairing::Depth;
            let most = if by_depth { DEPTHS } else { LONGEST_LIST };
            code.count(Word::Imm(0), Word::Imm(most), |code, depth| {
                let key = if by_depth {
                    vec![at_depth(code, thread, depth)]
                } else {
                    key
                };
                let (found, header) = self.get(code, &key, None);
                code.unless(found, Op::Break);
                code.delete(self.map, &key);
                if !by_depth {
                    code.assign(&dests, &leaves(&header[..key.len()]));
                }
            });
        });
    }
}
