//! Which programs a script needs.
//!
//! The kernel runs the programs on one event in an order of its own, so all the probes on an event
//! become one program, in the script's order. Events that run the same probes share that program.

use std::hash::Hash;

use foldhash::{HashMap, HashMapExt, HashSet};
use sonde_dsl::config::Leniency;
use sonde_dsl::engine::Result;
use sonde_dsl::ir::{ProbeId, Program, SiteId};
use sonde_dsl::probe::{ProbeKind, ProbePoint, Target, UserSite};

use super::event::{self, Event, Run};
use super::needs::Needs;
use super::pinned::{self, Pinned};
use super::source::Source;
use super::{limits, returns};
use crate::asm::{Control, Helper, Operand};
use crate::codegen::{Direct, Emitter, Trigger};
use crate::object::FunctionRef;
use crate::syscalls::preemption::{self, AsIfRaw};
use crate::syscalls::{self, Deferral};

/// The programs for every probe but `begin`, `end`, `self`, `test` and `bench`.
pub struct Plan {
    /// In the order in which they are attached.
    pub units: Vec<Unit>,
    pub deferral: Option<Deferral>,
    pub process: Option<u32>,
    /// The same, for uprobes.
    pub user_process: Option<u32>,
    pub missing_probes: Leniency,
}

/// A program and the events that it is attached to. An event's cookie is its index.
pub struct Unit {
    pub entry: FunctionRef,
    pub events: Vec<Event>,
    pub role: Role,
    /// The name of each event's first point.
    pub names: Vec<String>,
    /// Of the first probe that it runs.
    pub site: SiteId,
    /// What to use if the kernel refuses this one.
    pub fallback: Option<Box<Unit>>,
}

impl Unit {
    pub fn new(program: &Program, entry: FunctionRef, events: Vec<Event>, role: Role) -> Self {
        let name = |event: &Event| event.runs[0].point(program).name.clone();
        Self {
            entry,
            role,
            fallback: None,
            names: events.iter().map(name).collect(),
            site: events[0].runs[0].site(program),
            events,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Runs the script's probes.
    Probes,
    /// Sleeps to bring in the pages that probes will read. They run whether or not it does.
    Pager,
    /// Runs the probes that were put off, at the syscall's exit.
    Replay,
    /// The same for a successful `exec`, while the old memory is there.
    ReplayAtExec,
}

impl Plan {
    /// Writes the programs.
    pub fn compile(cx: &mut Emitter<'_>) -> Result<Self> {
        let program = cx.program;
        let mut plan = Self {
            process: event::process(cx),
            user_process: event::user_process(cx),
            units: Vec::new(),
            deferral: None,
            missing_probes: program.config.missing_probes,
        };
        let exclusive = probes_locks(program);
        let events = events(program, exclusive);
        limits::check(program, &events, plan.user_process)?;
        syscalls::compile(cx, exclusive, &mut plan);
        let may_use_fexit = !exclusive
            && events
                .iter()
                .filter(|event| returns::is_kretprobe(event))
                .count()
                <= returns::MOST;
        let mut others = Vec::new();
        for event in events {
            if let (Source::Tracepoint(_), Target::RawTracepoint { name, .. }) =
                (&event.source, &event.runs[0].point(program).target)
            {
                let exit = name == "sys_exit";
                plan.add_probes(cx, vec![event], &AsIfRaw { exit });
                continue;
            }
            match may_use_fexit
                .then(|| returns::as_fexit(&event, program))
                .flatten()
            {
                Some((preferred, inputs)) => {
                    plan.add_probes(cx, vec![event], &Direct);
                    let fallback = plan.units.pop().map(Box::new);
                    plan.add_probes(cx, vec![preferred], &inputs);
                    plan.units.last_mut().expect("just added").fallback = fallback;
                }
                None => others.push(event),
            }
        }
        for group in event::by_probes(others) {
            if let Source::Iterator { pin: Some(_), .. } = group[0].source {
                plan.add(cx, group, Role::Probes, &mut |cx, events, index| {
                    pinned::check(cx, &program.probes[events[0].runs[0].probe.index()].body);
                    event::run(cx, events, index, &Pinned);
                });
            } else {
                plan.add_probes(cx, group, &Direct);
            }
        }
        plan.units
            .sort_by_key(|unit| unit.events[0].source.is_timer());
        limits::check_programs(program, &plan.units)?;
        Ok(plan)
    }

    fn add_probes(&mut self, cx: &mut Emitter<'_>, events: Vec<Event>, inputs: &dyn Trigger) {
        self.add(cx, events, Role::Probes, &mut |cx, events, index| {
            event::run(cx, events, index, inputs)
        });
    }

    /// Writes programs for `events`, which have the same probes. `code` is given the events of a
    /// program and the index of the one that fired.
    pub fn add(
        &mut self,
        cx: &mut Emitter<'_>,
        events: Vec<Event>,
        role: Role,
        code: &mut dyn FnMut(&mut Emitter<'_>, &[Event], Operand),
    ) {
        let asks_which = events.len() > 1 && events[0].asks_for_point(cx.program);
        if asks_which && !events[0].source.has_cookie() {
            return events
                .into_iter()
                .for_each(|event| self.add(cx, vec![event], role, code));
        }
        let first = &events[0];
        let entry = first.program(cx, role, |cx| {
            if let Source::Iterator { .. } = first.source {
                // The kernel calls an iterator once more at the end, with no object.
                let context = cx.context();
                let object = cx.load_word(context.at(8));
                let object = cx.untype(object);
                cx.when(object.equals(0), |cx| cx.ret(0));
            }
            let index = match asks_which {
                true => {
                    let context = cx.context();
                    cx.call(Helper::AttachCookie, (context,)).into()
                }
                false => Operand::Imm(0),
            };
            code(cx, &events, index);
        });
        self.units.push(Unit::new(cx.program, entry, events, role));
    }
}

/// Every point of every probe, in the script's order.
pub fn runs(program: &Program) -> impl Iterator<Item = (Run, &ProbePoint)> {
    program.probes.iter().zip(0..).flat_map(|(probe, id)| {
        let run = move |point| Run {
            probe: ProbeId(id),
            point,
        };
        (0..).map(run).zip(&probe.points)
    })
}

/// Groups `items` by key, in the order of each key's first item.
pub fn gather<K: Hash + Eq + Clone, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    let mut positions = HashMap::new();
    for (key, item) in items {
        let position = *positions.entry(key.clone()).or_insert(groups.len());
        if position == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[position].1.push(item);
    }
    groups
}

fn events(program: &Program, exclusive: bool) -> Vec<Event> {
    let needs: Vec<_> = program
        .probes
        .iter()
        .map(|probe| Needs::of(&probe.body))
        .collect();
    // An entry probe and a return probe share one trap, so they move together or not at all.
    let exact: HashSet<_> = runs(program)
        .filter(|(run, _)| needs[run.probe.index()].position)
        .filter_map(|(_, point)| match &point.target {
            Target::User(site) => Some((&site.path, site.file_offset)),
            _ => None,
        })
        .collect();
    let keyed = runs(program).filter_map(|(run, point)| {
        // Each iterator runs alone, when the tracer fires it.
        let alone = (point.kind == ProbeKind::Iterator).then_some(run.probe);
        Some(((Source::of(point)?, alone), run))
    });
    let event = |((source, _), runs): ((Source, _), Vec<Run>)| {
        let none_needs =
            |what: fn(&Needs) -> bool| !runs.iter().any(|run| what(&needs[run.probe.index()]));
        let source = match (&source, &runs[0].point(program).target) {
            (_, Target::RawTracepoint { btf: Some(id), .. })
                if !none_needs(|needs| needs.types) =>
            {
                Source::TypedTracepoint(id.clone())
            }
            (Source::Uprobe(site), _) if !exact.contains(&(&site.path, site.file_offset)) => {
                Source::Uprobe(UserSite {
                    file_offset: site.file_offset + u64::from(site.cheaper_after),
                    ..site.clone()
                })
            }
            _ if exclusive => source,
            // The kernel then builds no record, and detaches at once.
            (
                _,
                Target::Tracepoint {
                    raw: Some(name), ..
                },
            ) if none_needs(|needs| needs.context) => Source::RawTracepoint(name.clone()),
            // The kernel drops, without a word, a perf event's tick that interrupts another probe.
            (
                &Source::Clock {
                    period: period @ 1_000_000..,
                    on_every_cpu: false,
                },
                _,
            ) if none_needs(|needs| needs.context || needs.task) => Source::Ticker { period },
            _ => source,
        };
        let source = match &source {
            Source::RawTracepoint(name) if none_needs(|needs| needs.context_address) => {
                preemption::instead_of_raw(name).unwrap_or(source)
            }
            _ => source,
        };
        Event { source, runs }
    };
    // The ticker keeps programs in order, so each of its probes can have one that others can trace.
    let apart = |event: Event| match event.source {
        Source::Ticker { period } => Vec::from_iter(event.runs.iter().map(|&run| Event {
            source: Source::Ticker { period },
            runs: vec![run],
        })),
        _ => vec![event],
    };
    gather(keyed)
        .into_iter()
        .map(event)
        .flat_map(apart)
        .collect()
}

/// Whether a probe could fire inside the locks of maps and rings. It must then not interrupt
/// another, and the kernel sees to that only among programs that are attached through perf.
fn probes_locks(program: &Program) -> bool {
    runs(program).any(|(_, point)| match &point.target {
        Target::KernelFunction { name, .. } => name.contains("spin_"),
        Target::Tracepoint { .. } => point.name.starts_with("tracepoint:lock:"),
        _ => false,
    })
}
