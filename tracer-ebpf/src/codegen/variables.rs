//! Decides where each register and buffer of a body lives.
//!
//! A register is left to the assembler unless it must be in scratch space: because it is live across
//! the edge of an outlined part, because too many others are live, or because the body has so many
//! paths that the verifier must not be able to tell them apart. Small buffers go on the stack while
//! there is room. Values whose lives do not overlap share memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use sonde_dsl::ir::{self, Buf, Data, Dest, Function, Input, Inst, Leaf, Op, Reg, Word};

use super::prepare::{is_long, is_outlined, length};
use super::{Buffer, Emitter};
use crate::asm::{Alu, Base, Place};

/// The most paths times instructions that the verifier is left to walk one by one.
const MOST_PATH_WORK: u64 = 8192;

/// How a body may use the stack, of which a whole chain of calls has 512 bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Budget {
    /// Registers that are live at once; all but four are spilled around a call.
    registers: usize,
    buffers: u32,
    /// No more than a short buffer takes, since a longer one is reached by variable offsets.
    pub one_piece: u32,
    /// Buffers and temporaries together.
    pub stack: u32,
}

impl Budget {
    const ROOMY: Budget = Budget {
        registers: 12,
        buffers: 112,
        one_piece: 80,
        stack: 192,
    };
    const TIGHT: Budget = Budget {
        registers: 5,
        buffers: 0,
        one_piece: 16,
        stack: 16,
    };
}

impl Default for Budget {
    fn default() -> Self {
        Self::ROOMY
    }
}

#[derive(Default)]
pub(super) struct Variables {
    pub budget: Budget,
    /// Whether the body is so long that short code matters more than fast code.
    pub is_long: bool,
    registers: Vec<Option<Place>>,
    buffers: Vec<Option<Buffer>>,
    /// How often each register is read or written.
    mentions: Vec<u32>,
    /// The registers that hold a field of the context, with its offset.
    pub context_fields: HashMap<Reg, u32>,
    /// Whether the script has the address of something in scratch space.
    pub exposes_scratch: bool,
}

impl Variables {
    pub fn in_memory(&self, reg: Reg) -> Option<Place> {
        self.registers[reg.index()]
    }

    pub fn buffer(&self, buf: Buf) -> Buffer {
        self.buffers[buf.index()].expect("a buffer that is mentioned has a place")
    }

    /// Whether the register is written in one place and read in one.
    pub fn is_used_once(&self, reg: Reg) -> bool {
        self.mentions[reg.index()] == 2
    }
}

/// The first and last instruction that mention a value, counted in the order of the text.
#[derive(Debug, Clone, Copy, Default)]
struct Life {
    first: u32,
    last: u32,
    mentions: u32,
    /// It is reached at offsets that the stack does not allow.
    indexed: bool,
}

#[derive(Debug, Clone, Copy)]
struct LoopSpan {
    start: u32,
    end: u32,
    within: Option<usize>,
}

/// A walk over a body. Registers come first in `lives`, then buffers.
#[derive(Default)]
struct Survey {
    regs: usize,
    lives: Vec<Life>,
    now: u32,
    /// Moments that no variable of the assembler survives.
    edges: Vec<u32>,
    /// Moments at which paths part or meet.
    forks: Vec<u32>,
    /// In the order of their starts.
    loops: Vec<LoopSpan>,
    current_loop: Option<usize>,
    exposed: Vec<Buf>,
}

impl Survey {
    fn tick(&mut self) -> u32 {
        self.now += 1;
        self.now
    }

    fn life(&mut self, value: Dest) -> &mut Life {
        &mut self.lives[match value {
            Dest::Reg(reg) => reg.index(),
            Dest::Buf(buf) => self.regs + buf.index(),
        }]
    }

    /// Returns how many paths come out of the block.
    fn block(&mut self, code: &[Inst]) -> u64 {
        let mut paths = 1u64;
        for (index, Inst { op, .. }) in code.iter().enumerate() {
            let now = self.tick();
            let reads = op.reads().into_iter().filter_map(|leaf| match leaf {
                Leaf::Word(Word::Reg(reg)) => Some(Dest::Reg(reg)),
                Leaf::Data(Data::Buf(buf)) => Some(Dest::Buf(buf)),
                _ => None,
            });
            for value in reads.chain(op.writes()) {
                let life = self.life(value);
                life.first = if life.mentions == 0 { now } else { life.first };
                life.last = now;
                life.mentions += 1;
            }
            if let Some(buf) = indexed_buffer(op) {
                self.life(Dest::Buf(buf)).indexed = true;
            }
            if let Op::AddressOf { src, .. } = *op {
                self.exposed.push(src);
            }
            if gives_a_flag(op) {
                self.forks.push(now);
                let branches_on_it = |next: &Inst| matches!(next.op, Op::If { .. });
                paths = paths.saturating_mul(if code.get(index + 1).is_some_and(branches_on_it) {
                    1
                } else {
                    2
                });
            }
            if !op.blocks().is_empty() {
                paths = paths.saturating_mul(self.nested(op));
            }
        }
        paths
    }

    fn nested(&mut self, op: &Op) -> u64 {
        let boundary = |survey: &mut Self| {
            let now = survey.tick();
            survey.edges.extend(is_outlined(op).then_some(now));
            survey.forks.push(now);
            now
        };
        let (this_loop, mut paths) = (self.loops.len(), 0u64);
        let within = self.current_loop;
        if op.is_loop() {
            self.loops.push(LoopSpan {
                start: self.now + 1,
                end: 0,
                within,
            });
            self.current_loop = Some(this_loop);
        }
        for block in op.blocks() {
            boundary(self);
            let through = self.block(block);
            let leaves = block.last().is_some_and(|last| last.op.is_jump());
            paths = paths.saturating_add(through - u64::from(leaves));
        }
        let end = boundary(self);
        if op.is_loop() {
            self.loops[this_loop].end = end;
            self.current_loop = within;
        }
        paths.max(1)
    }

    /// A value that passes into or out of a loop lives through all of it.
    fn stretch_over_loops(&mut self) {
        let loops = &self.loops;
        let around = |moment: u32| {
            let latest = loops
                .partition_point(|span| span.start < moment)
                .checked_sub(1);
            let chain = std::iter::successors(latest, |&index| loops[index].within);
            chain
                .map(|index| loops[index])
                .filter(move |span| moment < span.end)
        };
        for life in &mut self.lives {
            let Life { first, last, .. } = *life;
            let entered = around(last).filter(|span| first < span.start).last();
            let left = around(first).filter(|span| span.end < last).last();
            life.last = entered.map_or(last, |span| span.end);
            life.first = left.map_or(first, |span| span.start - 1);
        }
        for buf in self.exposed.clone() {
            let life = self.life(Dest::Buf(buf));
            (life.first, life.last) = (0, u32::MAX);
        }
    }
}

/// Whether the verifier comes out of it on two paths, each with its own constant.
fn gives_a_flag(op: &Op) -> bool {
    match op {
        Op::Binary { op, .. } => Alu::of(*op).is_none(),
        Op::MapGet { found, .. } | Op::MapDelete { found, .. } => found.is_some(),
        Op::Equal { .. } | Op::Find { .. } => true,
        _ => false,
    }
}

/// The buffer that `op` reaches at a variable or unaligned offset.
fn indexed_buffer(op: &Op) -> Option<Buf> {
    match *op {
        Op::Get {
            offset: Word::Imm(offset),
            int,
            ..
        } if offset.is_multiple_of(int.bytes.into()) => None,
        Op::Put { offset, int, .. } if offset.is_multiple_of(int.bytes.into()) => None,
        Op::Get {
            src: Data::Buf(buf),
            ..
        }
        | Op::Put { dst: buf, .. }
        | Op::Append { dst: buf, .. } => Some(buf),
        _ => None,
    }
}

/// Which registers must be in memory.
fn evict(lives: &[Life], barriers: &[u32], most_live: usize) -> Vec<bool> {
    let spans_barrier = |life: &Life| {
        let next = barriers.get(barriers.partition_point(|&at| at <= life.first));
        next.is_some_and(|&at| at < life.last)
    };
    let mut evicted: Vec<bool> = lives.iter().map(spans_barrier).collect();
    let mut order: Vec<usize> = (0..lives.len()).filter(|&reg| !evicted[reg]).collect();
    order.sort_by_key(|&reg| lives[reg].first);
    let mut live: Vec<usize> = Vec::new();
    for reg in order {
        live.retain(|&other| lives[other].last > lives[reg].first);
        live.push(reg);
        if live.len() > most_live {
            live.sort_by_key(|&other| lives[other].last);
            live.pop().inspect(|&longest| evicted[longest] = true);
        }
    }
    evicted
}

impl Emitter<'_> {
    /// `body` is `original` after [`super::prepare::prepare`].
    pub(super) fn place_variables(&mut self, original: &Function, body: &Function, tight: bool) {
        let regs = body.regs as usize;
        let lives = vec![Life::default(); regs + body.bufs.len()];
        let mut survey = Survey {
            regs,
            lives,
            ..Survey::default()
        };
        let work = survey
            .block(&body.code)
            .saturating_mul(length(&body.code) as u64);
        survey.stretch_over_loops();
        let outlines = !survey.edges.is_empty();
        let hide = outlines || work > MOST_PATH_WORK;
        let mut budget = if tight || outlines {
            Budget::TIGHT
        } else {
            Budget::ROOMY
        };
        budget.buffers = if hide { 0 } else { budget.buffers };

        let Survey {
            lives,
            forks,
            exposed,
            ..
        } = survey;
        let evicted = evict(
            &lives[..regs],
            if hide { &forks } else { &[] },
            budget.registers,
        );
        let size = |value: usize| {
            value
                .checked_sub(regs)
                .map_or(8, |buf| Buffer::size(body.bufs[buf]))
        };
        let in_memory =
            |&value: &usize| lives[value].mentions > 0 && evicted.get(value) != Some(&false);
        let mut order: Vec<usize> = (0..lives.len()).filter(in_memory).collect();
        order.sort_by_key(|&value| lives[value].first);

        let mut places = vec![None::<Place>; lives.len()];
        let mut ending = BinaryHeap::new();
        // By whether it is on the stack, and its size.
        let mut free: HashMap<(bool, u32), Vec<Place>> = HashMap::default();
        let stack_limit = self.stack_in_use() + budget.buffers;
        for value in order {
            let (life, bytes) = (lives[value], size(value));
            while let Some(&Reverse((last, done))) = ending.peek()
                && last < life.first
            {
                ending.pop();
                let place: Place = places[done as usize].expect("it was placed");
                free.entry((place.base == Base::Frame, size(done as usize)))
                    .or_default()
                    .push(place);
            }
            let mut reuse = |on_stack| free.get_mut(&(on_stack, bytes)).and_then(Vec::pop);
            let suits_stack =
                value >= regs && !life.indexed && (1..=budget.one_piece).contains(&bytes);
            let fits = self.stack_in_use() + bytes <= stack_limit;
            let on_stack =
                suits_stack.then(|| reuse(true).or_else(|| fits.then(|| self.stack(bytes))));
            let place = on_stack.flatten().or_else(|| reuse(false));
            places[value] = Some(place.unwrap_or_else(|| self.scratch(bytes)));
            ending.push(Reverse((life.last, value as u32)));
        }

        let buffers = places.split_off(regs).into_iter().zip(&body.bufs);
        let buffers: Vec<_> = buffers
            .map(|(place, &shape)| Some(Buffer::at(shape, place?)))
            .collect();
        let in_scratch =
            |buf: &Buf| buffers[buf.index()].is_some_and(|b| b.place.base == Base::Scratch);
        self.variables = Variables {
            budget,
            is_long: is_long(original),
            registers: places,
            exposes_scratch: exposed.iter().any(in_scratch),
            buffers,
            mentions: lives[..regs].iter().map(|life| life.mentions).collect(),
            context_fields: context_fields(original),
        };
    }
}

fn context_fields(function: &Function) -> HashMap<Reg, u32> {
    let mut fields = HashMap::default();
    ir::walk(&function.code, &mut |inst| match inst.op {
        Op::Input {
            dst,
            input: Input::Context { offset, .. },
        } => drop(fields.insert(dst, offset)),
        Op::Copy {
            dst,
            src: Word::Reg(src),
        } => fields.extend(fields.get(&src).map(|&at| (dst, at))),
        _ => {}
    });
    fields
}
