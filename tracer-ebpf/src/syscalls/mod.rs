//! Probes on the `syscalls` tracepoints.
//!
//! A few syscalls are traced through their own tracepoints, which cost the others least. Many are
//! traced through the one raw tracepoint that they all pass, which attaches at once.
//!
//! At a syscall's entry, a string that it is given may be on a page that the process has not
//! touched, where a probe cannot read it. If the kernel lets a program sleep there, one that runs
//! before the probes brings the page in. Otherwise the probes are put off: see [`Deferral`].

mod arguments;
mod deferral;
mod pages;
pub mod preemption;
mod reads;

use sonde_dsl::ir::Program;
use sonde_dsl::probe::{ProbeKind, Target};

pub use deferral::Deferral;

use self::arguments::Arguments;
use self::pages::Absent;
use self::reads::Reads;
use crate::asm::{Control, Operand, Var};
use crate::attach::event::{self, Event};
use crate::attach::plan::{self, Plan, Role, Unit};
use crate::attach::source::Source;
use crate::codegen::Emitter;
use crate::features::Feature;

/// Each tracepoint of its own takes the kernel tens of milliseconds to detach, but the raw one adds
/// tens of nanoseconds to every syscall that is not traced.
const MOST_SEPARATE: usize = 64;

/// Writes the code for some events with the same probes, given the index of the one that fired.
type Code<'a> = &'a mut dyn FnMut(&mut Emitter<'_>, &[Event], Operand, &Arguments);

/// What a point says about its syscall.
struct Call<'a> {
    ids: [u64; 2],
    name: &'a str,
    number: Option<u32>,
}

impl<'a> Call<'a> {
    fn of(event: &Event, program: &'a Program) -> Self {
        match &event.runs[0].point(program).target {
            &Target::Syscall {
                ids,
                ref name,
                number,
                ..
            } => Self { ids, name, number },
            other => unreachable!("{other:?} among the syscalls"),
        }
    }

    fn is_exec(&self) -> bool {
        self.name.starts_with("execve")
    }
}

/// The way to one end of some syscalls.
#[derive(Clone, Copy)]
struct Route {
    exit: bool,
    /// Through a tracepoint that all syscalls pass.
    raw: bool,
}

/// `exclusive` rules out the raw tracepoints.
pub fn compile(cx: &mut Emitter<'_>, exclusive: bool, plan: &mut Plan) {
    let program = cx.program;
    let [entries, exits] = [false, true].map(|exit| events(program, exit));
    let entry = Route::choose(false, &entries, exclusive);
    let mut exit = Route::choose(true, &exits, exclusive);

    let reads_memory = |event: &&Event| !Reads::of(event, program).is_empty();
    let reading: Vec<Event> = entries.iter().filter(reads_memory).cloned().collect();
    let mut deferral = None;
    if Feature::SleepableTracepoints.is_present()
        && preemption::refuge(preemption::OF_SEPARATE).is_none()
    {
        Route::choose(false, &reading, exclusive).add(
            cx,
            plan,
            reading,
            Role::Pager,
            &mut |cx, events, _, arguments| {
                cx.block(|cx, done| {
                    event::skip_other_processes(cx, ProbeKind::Tracepoint, done);
                    pages::check(
                        cx,
                        &Reads::of(&events[0], program),
                        arguments,
                        Absent::BringIn,
                    );
                });
            },
        );
    } else if !reading.is_empty() {
        deferral = Some(Deferral::declare(cx));
    }

    let mut deferred = Vec::new();
    let at_entry: Code<'_> = &mut |cx, events, index, arguments| {
        let reads = Reads::of(&events[0], program);
        cx.block(|cx, done| {
            if let Some(deferral) = deferral.as_ref().filter(|_| !reads.is_empty()) {
                deferral.put_off_if_unreadable(
                    cx,
                    &reads,
                    arguments,
                    (deferred.len(), index),
                    done,
                );
                deferred.push(events.to_vec());
            }
            event::run(cx, events, index, arguments);
        });
    };
    entry.add(cx, plan, entries, Role::Probes, at_entry);
    if let Some(deferral) = &deferral {
        let raw = Route::choose(true, &deferred.concat(), exclusive).raw;
        deferral.add_replays(cx, plan, &deferred, raw);
        // Programs run in the order in which they were attached, except that all those on the
        // separate tracepoints take the place of the first, which may be another tracer's.
        exit.raw |= raw;
    }
    exit.add(
        cx,
        plan,
        exits,
        Role::Probes,
        &mut |cx, events, index, arguments| {
            event::run(cx, events, index, arguments);
        },
    );
    plan.deferral = deferral;
}

fn events(program: &Program, at_exit: bool) -> Vec<Event> {
    let keyed = plan::runs(program).filter_map(|(run, point)| match point.target {
        Target::Syscall { ids, exit, .. } if exit == at_exit => Some((ids[usize::from(exit)], run)),
        _ => None,
    });
    let event = |(id, runs)| Event {
        source: Source::Tracepoint(id),
        runs,
    };
    plan::gather(keyed).into_iter().map(event).collect()
}

/// Groups the events that can share code. An `exec` reads memory in a way of its own.
fn groups(events: Vec<Event>, program: &Program) -> Vec<Vec<Event>> {
    let reads_vectors = |event: &Event| Reads::of(event, program).is_of_exec;
    let (execs, others) = events.into_iter().partition(reads_vectors);
    [others, execs]
        .into_iter()
        .flat_map(event::by_probes)
        .collect()
}

impl Route {
    fn choose(exit: bool, events: &[Event], exclusive: bool) -> Self {
        let raw = !events.is_empty() && preemption::refuge(preemption::OF_SEPARATE).is_some()
            || !exclusive && events.len() > MOST_SEPARATE;
        Self { exit, raw }
    }

    fn raw_source(self) -> Source {
        let name = if self.exit { "sys_exit" } else { "sys_enter" };
        preemption::instead_of_raw(name).unwrap_or_else(|| Source::RawTracepoint(name.into()))
    }

    fn add(
        self,
        cx: &mut Emitter<'_>,
        plan: &mut Plan,
        events: Vec<Event>,
        role: Role,
        code: Code<'_>,
    ) {
        let program = cx.program;
        // A syscall that is newer than our table has only its own tracepoint.
        let by_number = |event: &Event| self.raw && Call::of(event, program).number.is_some();
        let (together, separate): (Vec<_>, _) = events.into_iter().partition(by_number);
        for group in groups(separate, program) {
            plan.add(cx, group, role, &mut |cx, events, index| {
                code(cx, events, index, &Arguments::Record)
            });
        }
        let Some(first) = together.first() else {
            return;
        };
        let all = Event {
            source: self.raw_source(),
            runs: first.runs.clone(),
        };
        let groups = groups(together, program);
        let entry = all.program(cx, role, |cx| self.dispatch(cx, &groups, code));
        plan.units.push(Unit::new(program, entry, vec![all], role));
    }

    fn dispatch(self, cx: &mut Emitter<'_>, groups: &[Vec<Event>], code: Code<'_>) {
        // By syscall number: 0, or the group's position plus one over the event's index in it.
        let mut table = Vec::new();
        for (group, position) in groups.iter().zip(1..) {
            for (event, index) in group.iter().zip(0..) {
                let number = Call::of(event, cx.program).number.unwrap_or(0) as usize;
                table.resize(table.len().max(number + 2), 0);
                table[number] = position << 16 | index;
            }
        }
        let has_record = matches!(self.raw_source(), Source::Tracepoint(_));
        let number = match has_record {
            true => Arguments::Record.number(cx),
            false => Arguments::raw_number(cx, self.exit),
        };
        // Any number past the table, such as an x32 caller's, finds its last entry: 0.
        let row = event::look_up(cx, &table, number.into());
        cx.when(row.equals(0), |cx| cx.ret(1));
        arguments::skip_32_bit_callers(cx);
        let arguments = if has_record {
            Arguments::Record
        } else {
            Arguments::Registers { number }
        };
        let (position, index) = (cx.shr(row, 16), cx.and(row, 0xffff));
        branch(cx, position, 1, groups, &mut |cx, events| {
            let index = if events.len() == 1 {
                Operand::Imm(0)
            } else {
                index.into()
            };
            code(cx, events, index, &arguments);
        });
    }
}

/// Runs `code` for `cases[selector - first]`, which it finds by halving.
fn branch<T>(
    cx: &mut Emitter<'_>,
    selector: Var,
    first: usize,
    cases: &[T],
    code: &mut dyn FnMut(&mut Emitter<'_>, &T),
) {
    let (low, high) = cases.split_at(cases.len() / 2);
    if low.is_empty() {
        return high.iter().for_each(|case| code(cx, case));
    }
    cx.block(|cx, done| {
        cx.when(selector.below(first + low.len()), |cx| {
            branch(cx, selector, first, low, code);
            cx.jump(done);
        });
        branch(cx, selector, first + low.len(), high, code);
    });
}
