//! The probes that run on one event, and the code that runs them.

use sonde_dsl::ir::{self, EventId, Input, Leaf, Op, ProbeId, Program, SiteId};
use sonde_dsl::probe::{ProbeKind, ProbePoint};
use sonde_dsl::types::Int;

use super::plan::{Role, gather};
use super::source::Source;
use crate::asm::{Control, Label, Operand};
use crate::codegen::{Emitter, Trigger};
use crate::object::FunctionRef;

#[derive(Debug, Clone)]
pub struct Event {
    pub source: Source,
    /// In the script's order. Never empty.
    pub runs: Vec<Run>,
}

/// One point of one probe.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    pub probe: ProbeId,
    pub point: u32,
}

impl Run {
    pub fn point(self, program: &Program) -> &ProbePoint {
        &program.probes[self.probe.index()].points[self.point as usize]
    }

    pub fn site(self, program: &Program) -> SiteId {
        program.probes[self.probe.index()].site
    }
}

impl Event {
    pub fn asks_for_point(&self, program: &Program) -> bool {
        self.runs
            .iter()
            .any(|run| asks_for_point(program, run.probe))
    }

    /// Defines a program for this event's source.
    pub fn program(
        &self,
        cx: &mut Emitter<'_>,
        role: Role,
        code: impl FnOnce(&mut Emitter<'_>),
    ) -> FunctionRef {
        let first = self.runs[0];
        let site = first.site(cx.program);
        let mut section = self.source.section(&first.point(cx.program).name);
        match role {
            Role::Pager => section = section.replacen('/', ".s/", 1),
            Role::Replay => section = section.replacen("sys_enter_", "sys_exit_", 1),
            Role::Probes | Role::ReplayAtExec => {}
        }
        let entry = cx.program(&section, |cx| {
            cx.set_site(site);
            code(cx);
            // With 0 the kernel would hide the event from everyone else who records it with perf.
            if let Source::Tracepoint(_) = self.source {
                cx.ret(1);
            }
        });
        // For tools that list programs.
        cx.object.functions[entry.0 as usize].name = first.point(cx.program).name.clone();
        if let Source::Ticker { period }
        | Source::Clock {
            period,
            on_every_cpu: false,
        } = self.source
        {
            // As bpftrace names it.
            let name = format!("interval_us_{}_{}", period / 1000, first.probe.index() + 1);
            cx.object.public_names.insert(entry, name);
        }
        entry
    }
}

fn asks_for_point(program: &Program, probe: ProbeId) -> bool {
    let mut asks = false;
    ir::walk(&program.probes[probe.index()].body.code, &mut |inst| {
        asks |= matches!(
            inst.op,
            Op::Input {
                input: Input::PointIndex,
                ..
            }
        );
    });
    asks
}

/// Groups the events that can share a program.
pub fn by_probes(events: Vec<Event>) -> Vec<Vec<Event>> {
    let keyed = events.into_iter().map(|event| {
        let probes: Vec<_> = event.runs.iter().map(|run| run.probe).collect();
        ((std::mem::discriminant(&event.source), probes), event)
    });
    gather(keyed).into_iter().map(|(_, group)| group).collect()
}

/// The process that `-p` or `-c` names.
pub fn process(cx: &Emitter<'_>) -> Option<u32> {
    cx.options.pid.or(cx.options.child)
}

/// The process that probes in user code are for.
pub fn user_process(cx: &Emitter<'_>) -> Option<u32> {
    process(cx).or(cx.options.user_process)
}

/// Jumps to `skip` in a process that a probe of this kind is not for. As in bpftrace, `-c` leaves
/// the kernel's probes to fire everywhere.
pub fn skip_other_processes(cx: &mut Emitter<'_>, kind: ProbeKind, skip: Label) {
    let wanted = match kind {
        ProbeKind::Interval | ProbeKind::Iterator => None,
        _ if kind.is_in_user_code() => user_process(cx),
        _ if kind.is_sampled() => process(cx),
        _ => cx.options.pid,
    };
    if let Some(wanted) = wanted {
        let pid = cx.input(Input::Pid);
        cx.jump_if(pid.differs(wanted), skip);
    }
}

/// Runs the probes of `events[index]`. All the events have the same probes.
pub fn run(cx: &mut Emitter<'_>, events: &[Event], index: Operand, inputs: &dyn Trigger) {
    let program = cx.program;
    for (position, run) in events[0].runs.iter().enumerate() {
        cx.set_site(run.site(program));
        cx.block(|cx, skip| {
            if program.probes[run.probe.index()].purpose != ir::Purpose::Upkeep {
                skip_other_processes(cx, run.point(program).kind, skip);
            }
            let points: Vec<_> = events
                .iter()
                .map(|event| event.runs[position].point)
                .collect();
            let point = match asks_for_point(program, run.probe) {
                true => look_up(cx, &points, index),
                false => Operand::Imm(0),
            };
            let body = &program.probes[run.probe.index()].body;
            cx.body(run.probe, body, &AtPoint { point, inputs });
        });
    }
}

/// `table[index]`, for an index that is in range.
pub fn look_up(cx: &mut Emitter<'_>, table: &[u32], index: Operand) -> Operand {
    if let Operand::Imm(index) = index {
        return table[index as usize].into();
    }
    if table.iter().copied().eq(0..table.len() as u32) {
        return index;
    }
    let bytes: Vec<u8> = table.iter().flat_map(|entry| entry.to_ne_bytes()).collect();
    let start = cx.object.constant(&bytes);
    let index = cx.clamp(index, table.len() as u32 - 1);
    let offset = cx.shl(index, 2);
    let entry = cx.index(start, offset);
    cx.load(entry, Int::U32).into()
}

struct AtPoint<'a> {
    point: Operand,
    inputs: &'a dyn Trigger,
}

impl Trigger for AtPoint<'_> {
    fn input(&self, cx: &mut Emitter<'_>, input: Input) -> Option<Operand> {
        match input {
            Input::PointIndex => Some(self.point),
            _ => self.inputs.input(cx, input),
        }
    }

    fn emit(&self, cx: &mut Emitter<'_>, event: EventId, arguments: &[Leaf]) -> bool {
        self.inputs.emit(cx, event, arguments)
    }
}
