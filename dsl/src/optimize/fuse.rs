//! Joins `print(@m)` to the `clear(@m)` or `zero(@m)` that must follow it.
//!
//! Apart, the two lose whatever other probes add between them. The pass goes backwards, knowing
//! which resets are sure to come before the map is next used. A print in the reset's own block
//! takes the reset over. A print in a branch sets a flag, which makes the probe skip the reset.

use foldhash::HashMap;

use crate::ir::{
    Action, AfterRead, Block, Event, EventId, Function, Inst, MapId, Op, Reg, Word, walk,
};

pub fn fuse_prints(function: &mut Function, events: &mut Vec<Event>) {
    let mut pass = Pass {
        events,
        regs: &mut function.regs,
        resets: Vec::new(),
        coming: HashMap::default(),
        forgotten: Vec::new(),
    };
    pass.block(&mut function.code, 0);
}

/// A `clear` or a `zero`.
struct Reset {
    after: AfterRead,
    depth: u32,
    taken_over: bool,
    flag: Option<Reg>,
}

struct Pass<'a> {
    events: &'a mut Vec<Event>,
    regs: &'a mut u32,
    resets: Vec<Reset>,
    /// Indexes `resets`.
    coming: HashMap<MapId, usize>,
    /// What was taken out of `coming`, for an `If`'s other branch to get back.
    forgotten: Vec<(MapId, usize)>,
}

impl Pass<'_> {
    fn block(&mut self, block: &mut Block, depth: u32) {
        let mut reversed = Vec::with_capacity(block.len());
        let first_reset = self.resets.len();
        while let Some(mut inst) = block.pop() {
            let mut own_reset = None;
            match (self.action(&inst.op), &mut inst.op) {
                (Some(&Action::Clear(map)), _) => {
                    own_reset = Some(self.announce(map, AfterRead::Clear, depth));
                }
                (Some(&Action::Zero(map)), _) => {
                    own_reset = Some(self.announce(map, AfterRead::Zero, depth));
                }
                (Some(&Action::PrintMap(map, AfterRead::Keep)), Op::Emit { event, .. }) => {
                    if let Some(flag) = self.fuse(map, event, depth) {
                        reversed.push((set_flag(flag, 1, &inst), None));
                    }
                }
                (
                    _,
                    Op::If {
                        then, otherwise, ..
                    },
                ) => self.branches(then, otherwise, depth + 1),
                (_, op) if op.is_loop() => self.repeated(op, depth + 1),
                (_, op) if op.is_jump() => self.forget_all(),
                (_, op) => self.pass_over(op),
            }
            reversed.push((inst, own_reset));
        }
        let mut code = Vec::with_capacity(reversed.len());
        for (mut inst, own_reset) in reversed.into_iter().rev() {
            if let Some((map, index)) = own_reset {
                if self.coming.get(&map).is_some_and(|&at| at >= first_reset) {
                    self.coming.remove(&map);
                }
                if self.resets[index].taken_over {
                    continue;
                }
                if let Some(flag) = self.resets[index].flag {
                    block.push(set_flag(flag, 0, &inst));
                    inst.op = Op::If {
                        condition: flag.into(),
                        then: Vec::new(),
                        otherwise: vec![inst.clone()],
                    };
                }
            }
            code.push(inst);
        }
        block.append(&mut code);
    }

    fn action(&self, op: &Op) -> Option<&Action> {
        match op {
            Op::Emit { event, .. } => Some(&self.events[event.index()].action),
            _ => None,
        }
    }

    fn announce(&mut self, map: MapId, after: AfterRead, depth: u32) -> (MapId, usize) {
        self.forget(map);
        self.coming.insert(map, self.resets.len());
        self.resets.push(Reset {
            after,
            depth,
            taken_over: false,
            flag: None,
        });
        (map, self.resets.len() - 1)
    }

    /// Gives the flag that the print has to set, if any.
    fn fuse(&mut self, map: MapId, print: &mut EventId, depth: u32) -> Option<Reg> {
        let index = self.forget(map)?;
        let reset = &mut self.resets[index];
        // Other instructions may emit the same event.
        self.events.push(Event {
            action: Action::PrintMap(map, reset.after),
            ..self.events[print.index()].clone()
        });
        *print = EventId(self.events.len() as u32 - 1);
        reset.taken_over = reset.depth == depth;
        (!reset.taken_over).then(|| {
            *reset.flag.get_or_insert_with(|| {
                *self.regs += 1;
                Reg(*self.regs - 1)
            })
        })
    }

    fn branches(&mut self, then: &mut Block, otherwise: &mut Block, depth: u32) {
        let (known, mark) = (self.resets.len(), self.forgotten.len());
        self.block(otherwise, depth);
        let mut lost = self.forgotten.split_off(mark);
        lost.retain(|&(_, index)| index < known);
        self.coming.extend(lost.iter().copied());
        self.block(then, depth);
        for (map, _) in lost {
            self.forget(map);
        }
    }

    /// A print in a loop may run again, so it joins only a reset in the same round.
    fn repeated(&mut self, op: &mut Op, depth: u32) {
        self.pass_over(op);
        for body in op.blocks_mut() {
            if !self.coming.is_empty() {
                walk(body, &mut |inst| self.pass_over(&inst.op));
            }
            let (outer, mark) = (std::mem::take(&mut self.coming), self.forgotten.len());
            self.block(body, depth);
            self.coming = outer;
            self.forgotten.truncate(mark);
        }
    }

    /// Forgets the resets that must not move ahead of `op`.
    fn pass_over(&mut self, op: &Op) {
        let map = match (self.action(op), op) {
            (Some(Action::Exit), _) | (_, Op::Return(_)) => return self.forget_all(),
            (Some(&(Action::PrintMap(map, _) | Action::Clear(map) | Action::Zero(map))), _) => {
                Some(map)
            }
            _ => op.map(),
        };
        if let Some(map) = map {
            self.forget(map);
        }
    }

    fn forget(&mut self, map: MapId) -> Option<usize> {
        let index = self.coming.remove(&map)?;
        self.forgotten.push((map, index));
        Some(index)
    }

    fn forget_all(&mut self) {
        self.forgotten.extend(std::mem::take(&mut self.coming));
    }
}

fn set_flag(dst: Reg, value: u64, beside: &Inst) -> Inst {
    let src = Word::Imm(value);
    Inst {
        op: Op::Copy { dst, src },
        site: beside.site,
    }
}
