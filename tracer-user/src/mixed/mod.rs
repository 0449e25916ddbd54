//! One script with probes in the kernel and probes in user space.
//!
//! A .NET event reaches sonde up to a tenth of a second after the kernel's events of the same
//! moment, so a map that both kinds of probe use cannot live in the kernel: a kernel probe would
//! read it too soon. Such a map lives in the evaluator. A kernel probe that uses it is *deferred*:
//! in the kernel it only captures what it would read there, and its body runs later, in its turn.
//!
//! A map that is only aggregated into needs none of that. Each side has its own, and the two are
//! added up when they are read.

mod capture;
mod kernel;
mod taint;

use sonde_dsl::engine::Result;
use sonde_dsl::ir::{Action, Block, Event, EventId, Function, Input, Inst, Leaf, Map, MapId};
use sonde_dsl::ir::{CONTAINERS, DESCENDANTS};
use sonde_dsl::ir::{MapValue, Op, Probe, Program, Reg, Shape, Word, walk};
use sonde_dsl::types::{Clock, Type};

pub(crate) use self::kernel::{Arrival, KernelHalf};
use crate::{merge, needs};

/// A script as two programs, in which probes, maps and events keep their numbers.
pub struct Split {
    /// Each of its events ends in one more word: the time.
    pub kernel: Program,
    user: Program,
    /// By probe: its number in `kernel`, if it starts there.
    numbers: Vec<Option<u32>>,
    /// By map.
    in_kernel: Vec<bool>,
    /// For each event that `kernel` has after the script's own: the deferred probe, and what it
    /// captured.
    captures: Vec<(u32, Vec<Shape>)>,
}

impl Split {
    pub fn new(program: &Program) -> Result<Self> {
        let (late_probes, late_maps) = place(program);
        let mut split = Self {
            kernel: Program {
                probes: Vec::new(),
                ..program.clone()
            },
            user: program.clone(),
            numbers: Vec::new(),
            in_kernel: Vec::new(),
            captures: Vec::new(),
        };
        for (number, probe) in (0..).zip(&program.probes) {
            let mut probe = probe.clone();
            if late_probes[number as usize] {
                if needs::runs_anywhere_else(&probe) {
                    split.numbers.push(None);
                    continue;
                }
                split.defer(number, &mut probe, program)?;
            }
            stamp(&mut probe.body.code, &mut probe.body.regs);
            split.numbers.push(Some(split.kernel.probes.len() as u32));
            split.kernel.probes.push(probe);
        }
        split.blank_unused(&late_maps);
        Ok(split)
    }

    fn defer(&mut self, number: u32, probe: &mut Probe, program: &Program) -> Result<()> {
        let event = EventId(self.kernel.events.len() as u32);
        let halves = capture::divide(probe, program, event)?;
        probe.body = halves.early;
        self.user.probes[number as usize].body = halves.late;
        self.kernel.events.push(Event {
            action: Action::Print,
            arguments: halves.shapes.iter().map(capture::type_of).collect(),
            site: probe.site,
        });
        self.captures.push((number, halves.shapes));
        Ok(())
    }

    /// The kernel makes room for every map and event, and some of the evaluator's are large.
    fn blank_unused(&mut self, late_maps: &[bool]) {
        let mut is_sent = vec![false; self.kernel.events.len()];
        for probe in &self.kernel.probes {
            walk(&probe.body.code, &mut |inst| {
                if let Op::Emit { event, .. } = inst.op {
                    is_sent[event.index()] = true;
                }
            });
        }
        for (event, is_sent) in self.kernel.events.iter_mut().zip(is_sent) {
            if !is_sent {
                event.arguments.clear();
            }
            event.arguments.push(Type::U64);
        }
        for (map, &is_late) in self.kernel.maps.iter_mut().zip(late_maps) {
            self.in_kernel.push(!is_late);
            if is_late {
                *map = Map {
                    key: None,
                    value: MapValue::Count,
                    declaration: None,
                    ..map.clone()
                };
            }
        }
    }
}

/// Whether the map only remembers facts of the machine, so that using it is like reading one.
fn describes_machine(program: &Program, map: MapId) -> bool {
    let name = &program.maps[map.index()].name;
    name == CONTAINERS || name.starts_with(DESCENDANTS)
}

/// Which probes, and which maps, are the evaluator's alone.
fn place(program: &Program) -> (Vec<bool>, Vec<bool>) {
    let mut can_merge = Vec::from_iter(program.maps.iter().map(merge::is_possible));
    let maps_of = |probe: &Probe| {
        let mut maps: Vec<MapId> = Vec::new();
        walk(&probe.body.code, &mut |inst| {
            if let Some(map) = inst
                .op
                .map()
                .filter(|&map| !describes_machine(program, map))
            {
                can_merge[map.index()] &= matches!(inst.op, Op::Aggregate { .. });
                maps.push(map);
            }
        });
        maps
    };
    let uses = Vec::from_iter(program.probes.iter().map(maps_of));
    let mut late_probes = Vec::from_iter(program.probes.iter().map(needs::is_dotnet));
    let mut late_maps = vec![false; program.maps.len()];
    loop {
        let mut has_changed = false;
        for (is_late, maps) in late_probes.iter_mut().zip(&uses) {
            *is_late |= maps.iter().any(|map| late_maps[map.index()]);
            for map in maps
                .iter()
                .filter(|map| *is_late && !can_merge[map.index()])
            {
                has_changed |= !std::mem::replace(&mut late_maps[map.index()], true);
            }
        }
        if !has_changed {
            return (late_probes, late_maps);
        }
    }
}

/// Adds the time to each event that `block` sends.
fn stamp(block: &mut Block, regs: &mut u32) {
    for mut inst in std::mem::take(block) {
        for inner in inst.op.blocks_mut() {
            stamp(inner, regs);
        }
        if let Op::Emit { arguments, .. } = &mut inst.op {
            let (dst, input) = (new_reg(regs), Input::Time(Clock::Monotonic));
            arguments.push(Leaf::Word(Word::Reg(dst)));
            block.push(Inst {
                op: Op::Input { dst, input },
                site: inst.site,
            });
        }
        block.push(inst);
    }
}

fn new_reg(count: &mut u32) -> Reg {
    *count += 1;
    Reg(*count - 1)
}

/// The two bodies of a deferred probe.
struct Halves {
    early: Function,
    late: Function,
    shapes: Vec<Shape>,
}
