//! The interpreter: one run of one probe.

use super::bytes::{self, before_zero, capacity, copy_prefix, fit};
use super::frame::Frame;
use super::maps::Table;
use super::output::{Events, Faults};
use super::{Effect, World};
use crate::ir::{Buf, Cause, Data, Dest, Input, Inst, Leaf, MapId, Op, ProbeId, Program, Shape};
use crate::ir::{SiteId, Word};
use crate::record::{Record, push_bytes, push_word};

/// How many rounds of loops one run may make in all.
const MOST_ROUNDS: u32 = 1 << 24;

/// What lasts from one run to the next.
#[derive(Debug)]
pub struct State {
    pub maps: Vec<Table>,
    pub events: Events,
    pub faults: Faults,
    event_shapes: Vec<Vec<Shape>>,
    // The rest is kept only for its memory.
    regs: Vec<u64>,
    bufs: Vec<Vec<u8>>,
    key: Vec<u8>,
    scratch: Vec<u8>,
}

impl State {
    pub fn new(program: &Program) -> Self {
        let bodies = || program.probes.iter().map(|probe| &probe.body);
        let maps = program.maps.iter();
        let events = program.events.iter().map(|event| event.arguments.iter());
        Self {
            maps: maps.map(|map| Table::new(map, &program.config)).collect(),
            events: Events::default(),
            faults: Faults::default(),
            event_shapes: events
                .map(|types| types.flat_map(|ty| ty.shapes()).collect())
                .collect(),
            regs: vec![0; bodies().map(|body| body.regs).max().unwrap_or(0) as usize],
            bufs: vec![Vec::new(); bodies().map(|body| body.bufs.len()).max().unwrap_or(0)],
            key: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn run(&mut self, program: &Program, probe: ProbeId, world: &mut impl World) -> u64 {
        let body = &program.probes[probe.index()].body;
        let mut run = Run {
            frame: Frame {
                regs: &mut self.regs,
                bufs: &mut self.bufs[..body.bufs.len()],
                shapes: &body.bufs,
                constants: &program.constants,
            },
            tables: &program.tables,
            maps: &mut self.maps,
            events: &mut self.events,
            event_shapes: &self.event_shapes,
            faults: &mut self.faults,
            key: &mut self.key,
            scratch: &mut self.scratch,
            rounds_left: MOST_ROUNDS,
            world,
        };
        match run.block(&body.code) {
            Err(Jump::Return(result)) => result,
            _ => 0,
        }
    }
}

/// Why a block was left early.
enum Jump {
    Break,
    Continue,
    Return(u64),
}

struct Run<'a, W> {
    frame: Frame<'a>,
    tables: &'a [Box<[u64]>],
    maps: &'a mut [Table],
    events: &'a mut Events,
    event_shapes: &'a [Vec<Shape>],
    faults: &'a mut Faults,
    key: &'a mut Vec<u8>,
    scratch: &'a mut Vec<u8>,
    rounds_left: u32,
    world: &'a mut W,
}

impl<W: World> Run<'_, W> {
    #[rustfmt::skip]
    fn block(&mut self, block: &[Inst]) -> Result<(), Jump> {
        for &Inst { ref op, site } in block {
            let frame = &mut self.frame;
            match *op {
                Op::Copy { dst, src } => frame.set(dst, frame.word(src)),
                Op::Unary { dst, op, src } => frame.set(dst, op.apply(frame.word(src))),
                Op::Binary { dst, op, left, right } => {
                    frame.set(dst, op.apply(frame.word(left), frame.word(right)));
                }
                Op::Input { dst, input: Input::Thread } => {
                    frame.set(dst, self.world.input(Input::Tid) << 10);
                }
                Op::Input { dst, input } => frame.set(dst, self.world.input(input)),
                Op::Lookup { dst, table, index } => {
                    let word = self.tables[table.index()].get(frame.word(index) as usize);
                    frame.set(dst, word.copied().unwrap_or(0));
                }
                Op::Load { .. } | Op::Read { .. } | Op::ReadText { .. } => {
                    if !self.read(op) {
                        self.faults.count(site, Cause::ReadFailed);
                    }
                }
                Op::Assign { .. } | Op::Slice { .. } | Op::Resolve { .. } | Op::Append { .. }
                | Op::Embed { .. } | Op::Put { .. } | Op::Get { .. } | Op::Length { .. }
                | Op::Equal { .. } | Op::Find { .. } => on_buffers(frame, op),
                Op::AddressOf { dst, src } => frame.set(dst, Frame::address_of(src)),
                Op::Comm { dst, pid } => {
                    frame.assign(dst, self.world.comm(pid.map(|pid| frame.word(pid))));
                }
                Op::Stack { dst } => self.stack(dst, site),
                Op::Field { dst, field } => frame.assign(dst, self.world.field(field)),
                Op::MapGet { map, ref key, .. } | Op::MapSet { map, ref key, .. }
                | Op::MapUpdate { map, ref key, .. } | Op::Aggregate { map, ref key, .. }
                | Op::MapDelete { map, ref key, .. } => {
                    if self.on_entry(map, key, op).is_none() {
                        self.faults.count(site, Cause::MapFull);
                    }
                }
                Op::MapLength { dst, map } => frame.set(dst, self.maps[map.index()].len() as u64),
                Op::Emit { event, ref arguments } => {
                    let shapes = &self.event_shapes[event.index()];
                    self.events.push(event, |record| frame.encode(arguments, shapes, record));
                }
                Op::Fault(cause) => self.faults.count(site, cause),
                Op::Signal { .. } | Op::WriteUser { .. } | Op::Override { .. }
                | Op::DebugPrint { .. } => self.act(op),
                Op::PinnedHas { dst, .. } => frame.set(dst, 0),
                Op::SocketCookie { dst, socket } => {
                    frame.set(dst, self.world.socket_cookie(frame.word(socket)));
                }
                Op::If { condition, ref then, ref otherwise } => {
                    let taken = if frame.word(condition) != 0 { then } else { otherwise };
                    self.block(taken)?;
                }
                Op::Loop { ref body } => while self.round(body, site)? {},
                Op::Range { counter, start, end, ref body } => {
                    for value in frame.word(start) as i64..frame.word(end) as i64 {
                        self.frame.set(counter, value as u64);
                        if !self.round(body, site)? {
                            break;
                        }
                    }
                }
                Op::ForEach { map, ref key, ref value, ref body } => {
                    self.for_each(map, key, value, body, site)?;
                }
                Op::Break => return Err(Jump::Break),
                Op::Continue => return Err(Jump::Continue),
                Op::Return(result) => return Err(Jump::Return(frame.word(result))),
            }
        }
        Ok(())
    }

    /// Runs a loop's body once, and says whether the loop goes on.
    fn round(&mut self, body: &[Inst], site: SiteId) -> Result<bool, Jump> {
        let Some(left) = self.rounds_left.checked_sub(1) else {
            self.faults.count(site, Cause::LoopLimit);
            return Ok(false);
        };
        self.rounds_left = left;
        match self.block(body) {
            Ok(()) | Err(Jump::Continue) => Ok(true),
            Err(Jump::Break) => Ok(false),
            Err(jump) => Err(jump),
        }
    }

    fn for_each(
        &mut self,
        map: MapId,
        key: &[Dest],
        value: &[Dest],
        body: &[Inst],
        site: SiteId,
    ) -> Result<(), Jump> {
        for record in self.maps[map.index()].keys() {
            self.scratch.clear();
            if self.maps[map.index()].get(&record, self.scratch) {
                self.frame.decode(&record, key);
                self.frame.decode(self.scratch, value);
                if !self.round(body, site)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// An operation on one key. `None` if there was no room for the key.
    #[rustfmt::skip]
    fn on_entry(&mut self, map: MapId, key: &[Leaf], op: &Op) -> Option<()> {
        let (frame, table) = (&mut self.frame, &mut self.maps[map.index()]);
        self.key.clear();
        self.scratch.clear();
        frame.encode(key, &table.key_shapes, self.key);
        if key.is_empty() {
            // An empty slice points at unmapped memory, where glibc's AVX-512 memcmp is very slow.
            self.key.push(0);
        }
        match *op {
            Op::MapGet { ref value, found, .. } => {
                let present = table.get(self.key, self.scratch);
                frame.decode(self.scratch, value);
                frame.set_wanted(found, present.into());
            }
            Op::MapSet { ref value, .. } => {
                frame.encode(value, &table.value_shapes, self.scratch);
                let set = |record: &mut Vec<u8>| record.clone_from(self.scratch);
                table.update(self.key, |entry| entry.leaves().map(set))?;
            }
            Op::MapUpdate { op, operand, old, .. } => {
                let before = table.update(self.key, |entry| {
                    let record = entry.leaves()?;
                    let before = Record(record).word();
                    copy_prefix(&op.apply(before, frame.word(operand)).to_ne_bytes(), record);
                    Some(before)
                });
                frame.set_wanted(old, before.flatten().unwrap_or(0));
                before?;
            }
            Op::Aggregate { value, .. } => {
                table.update(self.key, |entry| entry.fold(frame.word(value)))?;
            }
            Op::MapDelete { found, .. } => frame.set_wanted(found, table.delete(self.key).into()),
            _ => unreachable!("not an operation on a key"),
        }
        Some(())
    }

    /// Says whether the read worked.
    #[rustfmt::skip]
    fn read(&mut self, op: &Op) -> bool {
        let (frame, bytes) = (&mut self.frame, &mut *self.scratch);
        let mut fetch = |space, address: u64, length: usize| {
            bytes.clear();
            bytes.resize(length, 0);
            frame.read(self.world, space, address, bytes)
        };
        let within = |dst: Buf, length: Word| {
            (frame.word(length) as usize).min(capacity(frame.shapes[dst.index()]))
        };
        match *op {
            Op::Load { dst, space, address, offset, int } => {
                let address = frame.word(address).wrapping_add_signed(offset.into());
                let length = fetch(space, address, int.bytes.into());
                frame.set(dst, bytes::get(&bytes[..length], 0, int));
                length == bytes.len()
            }
            Op::Read { dst, space, address, length } => {
                let worked = fetch(space, frame.word(address), within(dst, length)) == bytes.len();
                if !worked {
                    bytes.fill(0);
                }
                frame.assign(dst, bytes);
                worked
            }
            Op::ReadText { dst, space, address, limit } => {
                let length = fetch(space, frame.word(address), within(dst, limit));
                let text = before_zero(&bytes[..length]);
                let worked = text.len() < length || length == bytes.len();
                frame.assign(dst, if worked { text } else { &[] });
                worked
            }
            _ => unreachable!("not a read"),
        }
    }

    fn stack(&mut self, dst: Buf, site: SiteId) {
        let shape = self.frame.shapes[dst.index()];
        let user = matches!(shape, Shape::Stack { user: true, .. });
        self.scratch.clear();
        if user {
            push_word(self.scratch, self.world.input(Input::AddressSpace));
        }
        match self.world.stack(user) {
            Some(frames) => self
                .scratch
                .extend(frames.iter().flat_map(|at| at.to_ne_bytes())),
            None => {
                self.scratch.clear();
                self.faults.count(site, Cause::StackFailed);
            }
        }
        self.frame.assign(dst, self.scratch);
    }

    #[rustfmt::skip]
    fn act(&mut self, op: &Op) {
        let frame = &self.frame;
        let (effect, result) = match *op {
            Op::Signal { result, signal, thread_only } => {
                (Effect::Signal { signal: frame.word(signal), thread_only }, Some(result))
            }
            Op::WriteUser { result, address, src, length } => {
                let bytes = bytes::slice(frame.data(src), 0, frame.word(length));
                (Effect::WriteUser { address: frame.word(address), bytes }, Some(result))
            }
            Op::Override { value } => (Effect::Override(frame.word(value)), None),
            Op::DebugPrint { format, ref arguments } => {
                self.scratch.clear();
                for &argument in arguments {
                    match argument {
                        Leaf::Word(word) => push_word(self.scratch, frame.word(word)),
                        Leaf::Data(data) => push_bytes(self.scratch, frame.data(data)),
                    }
                }
                let format = frame.data(Data::Const(format));
                (Effect::DebugPrint { format, arguments: self.scratch }, None)
            }
            _ => unreachable!("not an effect on the world"),
        };
        let outcome = self.world.act(effect);
        self.frame.set_wanted(result, outcome as u64);
    }
}

#[rustfmt::skip]
fn on_buffers(frame: &mut Frame<'_>, op: &Op) {
    let mut assign = |dst, src, offset: u32, length| {
        frame.edit(dst, |frame, shape, out| {
            out.clear();
            fit(shape, bytes::slice(frame.data(src), offset.into(), frame.word(length)), out);
        });
    };
    let overwrite = |block: &mut [u8], offset: u32, part: &[u8]| {
        copy_prefix(part, block.get_mut(offset as usize..).unwrap_or_default());
    };
    match *op {
        Op::Assign { dst, src } => assign(dst, src, 0, Word::Imm(u64::MAX)),
        Op::Slice { dst, src, offset, length } => assign(dst, src, offset, length),
        Op::Resolve { dst, index, .. } => {
            let constant = frame.constants.get(frame.word(index) as usize);
            frame.assign(dst, constant.map_or(&[], |bytes| bytes));
        }
        Op::Append { dst, src } => frame.edit(dst, |frame, shape, text| {
            let room = capacity(shape).saturating_sub(text.len());
            fit(Shape::Text(room as u32), frame.data(src), text);
        }),
        Op::Embed { dst, offset, src } => {
            frame.edit(dst, |frame, _, block| overwrite(block, offset, frame.data(src)));
        }
        Op::Put { dst, offset, int, src } => frame.edit(dst, |frame, _, block| {
            overwrite(block, offset, &frame.word(src).to_le_bytes()[..int.bytes.into()]);
        }),
        Op::Get { dst, src, offset, int } => {
            frame.set(dst, bytes::get(frame.data(src), frame.word(offset), int));
        }
        Op::Length { dst, src } => {
            let length = frame.data(src).len() as u64;
            let shape = match src {
                Data::Buf(buf) => Some(frame.shapes[buf.index()]),
                Data::Const(_) => None,
            };
            frame.set(dst, match shape {
                Some(Shape::Stack { user, .. }) => (length / 8).saturating_sub(user.into()),
                _ => length,
            });
        }
        Op::Equal { dst, left, right, limit } => {
            let limit = limit.map(|limit| frame.word(limit));
            frame.set(dst, bytes::equal(frame.data(left), frame.data(right), limit));
        }
        Op::Find { dst, haystack, needle } => {
            frame.set(dst, bytes::find(frame.data(haystack), frame.data(needle)));
        }
        _ => unreachable!("not an operation on buffers"),
    }
}
