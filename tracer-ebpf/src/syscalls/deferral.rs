//! Probes that wait at a syscall's entry until the kernel has read the memory that they want.
//!
//! All the probes on that entry wait together, before any has had an effect. They run at the exit,
//! ahead of the script's exit probes, with the entry's arguments and time.

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::ir::Input;
use sonde_dsl::probe::ProbeKind;
use sonde_dsl::types::Clock;

use super::arguments::Arguments;
use super::pages::{self, Absent};
use super::reads::{Reads, bits};
use super::{Call, Route, branch};
use crate::asm::{Control, Helper, Label, Operand, Place, Var};
use crate::attach::event::{self, Event};
use crate::attach::plan::{Plan, Role, Unit};
use crate::attach::source::Source;
use crate::codegen::{Emitter, Trigger};
use crate::object::{Global, MapRef, MapSpec};

/// Past this many at once, a probe runs at the entry and its read fails.
const MOST_WAITING: u32 = 1024;

// The words that are kept for a waiting thread, after its six arguments.
const NUMBER: u32 = 48;
const TIME: u32 = 56;
const GROUP: u32 = 64;
const INDEX: u32 = 72;
const SIZE: u32 = 80;

pub struct Deferral {
    /// By thread.
    entries: MapRef,
    /// How many entries there are.
    pub waiting: Global,
    /// Set once a probe is attached where `exec` has read its arguments and still has them.
    pub sees_exec: Global,
}

impl Deferral {
    pub(super) fn declare(cx: &mut Emitter<'_>) -> Self {
        let entries = MapSpec::new("waiting", sys::BPF_MAP_TYPE_HASH, 8, SIZE, MOST_WAITING);
        Self {
            entries: cx.object.map(entries),
            waiting: cx.object.global(8),
            sees_exec: cx.object.global(8),
        }
    }

    /// Jumps to `put_off` if the probes are to wait. `event` is the position of their group among
    /// those that [`Self::add_replays`] is given, and the event's index in it.
    pub(super) fn put_off_if_unreadable(
        &self,
        cx: &mut Emitter<'_>,
        reads: &Reads,
        arguments: &Arguments,
        (group, index): (usize, Operand),
        put_off: Label,
    ) {
        let (unreadable, run_now) = (cx.label(), cx.label());
        event::skip_other_processes(cx, ProbeKind::Tracepoint, put_off);
        pages::check(cx, reads, arguments, Absent::Jump(unreadable));
        cx.jump(run_now);
        cx.bind(unreadable);
        cx.skip_unless_tracing(put_off);
        if reads.is_of_exec {
            let sees_exec = cx.load_word(self.sees_exec.place());
            cx.jump_if(sees_exec.equals(0), run_now);
        }
        cx.scope(|cx| {
            let entry = cx.stack(SIZE);
            cx.zero(entry, NUMBER);
            for index in bits(reads.arguments) {
                let argument = arguments.argument(cx, index);
                cx.store_word(entry.plus(8 * u32::from(index)), argument);
            }
            let number = arguments.number(cx);
            cx.store_word(entry.plus(NUMBER), number);
            let now = cx.call(Helper::BootTime, ());
            cx.store_word(entry.plus(TIME), now);
            cx.store_word(entry.plus(GROUP), group);
            cx.store_word(entry.plus(INDEX), index);
            let key = thread_key(cx);
            let failed = cx.call(
                Helper::MapUpdate,
                (self.entries, key, entry, sys::BPF_NOEXIST),
            );
            cx.jump_if(failed.differs(0), run_now);
        });
        cx.atomic_add(self.waiting.place(), 1);
        cx.jump(put_off);
        cx.bind(run_now);
    }

    pub(super) fn add_replays(
        &self,
        cx: &mut Emitter<'_>,
        plan: &mut Plan,
        groups: &[Vec<Event>],
        raw: bool,
    ) {
        let program = cx.program;
        let events = || groups.iter().flatten();
        let on = |source| Event {
            source,
            runs: groups[0][0].runs.clone(),
        };
        let exits = match raw {
            true => vec![on(Route { exit: true, raw }.raw_source())],
            false => events()
                .map(|event| on(Source::Tracepoint(Call::of(event, program).ids[1])))
                .collect(),
        };
        let mut add = |events: Vec<Event>, role| {
            let entry = events[0].program(cx, role, |cx| self.replay(cx, groups));
            plan.units.push(Unit::new(program, entry, events, role));
        };
        add(exits, Role::Replay);
        if events().any(|event| Call::of(event, program).is_exec()) {
            add(vec![on(before_exec())], Role::ReplayAtExec);
        }
    }

    fn replay(&self, cx: &mut Emitter<'_>, groups: &[Vec<Event>]) {
        cx.block(|cx, done| {
            let waiting = cx.load_word(self.waiting.place());
            cx.jump_if(waiting.equals(0), done);
            let key = thread_key(cx);
            let entry = cx.call(Helper::MapLookup, (self.entries, key));
            cx.jump_if(entry.equals(0), done);
            let group = cx.load_word(entry.at(GROUP));
            branch(cx, group, 0, groups, &mut |cx, events| {
                let index = cx.load_word(entry.at(INDEX));
                event::run(cx, events, index.into(), &Kept(entry));
            });
            cx.call(Helper::MapDelete, (self.entries, key));
            cx.atomic_add(self.waiting.place(), -1);
        });
    }
}

fn thread_key(cx: &mut Emitter<'_>) -> Place {
    let (key, thread) = (cx.stack(8), cx.call(Helper::PidTgid, ()));
    cx.store_word(key, thread);
    key
}

/// The last moment at which a thread that calls `exec` has its old memory, name and id.
fn before_exec() -> Source {
    match sonde_host::kernel_types::typedef_id("btf_trace_sched_prepare_exec") {
        Some(_) => Source::RawTracepoint("sched_prepare_exec".into()),
        None => Source::Kprobe {
            symbol: Some("begin_new_exec".into()),
            offset: 0,
            on_return: false,
        },
    }
}

/// What was kept at the entry.
struct Kept(Var);

impl Trigger for Kept {
    fn input(&self, cx: &mut Emitter<'_>, input: Input) -> Option<Operand> {
        let offset = match input {
            Input::SyscallArgument(index) => 8 * u32::from(index),
            Input::SyscallNumber => NUMBER,
            Input::Time(Clock::Boot) => TIME,
            Input::Time(other) => {
                let helper = if other == Clock::Tai {
                    Helper::TaiTime
                } else {
                    Helper::MonotonicTime
                };
                let (now, boot) = (cx.call(helper, ()), cx.call(Helper::BootTime, ()));
                let entered = cx.load_word(self.0.at(TIME));
                let waited = cx.sub(boot, entered);
                return Some(cx.sub(now, waited).into());
            }
            _ => return None,
        };
        Some(cx.load_word(self.0.at(offset)).into())
    }
}
