//! Takes stacks. In the kernel a stack is one word, an id; user space knows its frames.
//!
//! A stack that is new is copied to user space and unwound there. The unwinder says which words of
//! the copy decided the outcome, and those become a *pattern*: "with this instruction pointer, and
//! these words at these offsets, the stack is that id". From then on the kernel recognises the
//! stack by comparing those words, which is exact and costs less than following frame pointers. It
//! holds whole stacks that it has met, and no rules for unwinding any other.
//!
//! Until its pattern arrives, a stack's id is a digest of every word in it that could be a return
//! address or a link between frames, so a tight loop sends one copy and not thousands. Leftovers in
//! a frame can give one stack several such ids. They expand to the same bytes.
//!
//! Kernel stacks come from the kernel's own unwinder, which is slow, and get patterns too.
//!
//! An interpreter's frames are not on the stack. They are walked at each event, and joined to the
//! native stack's id: see `capture::mixed`.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod capture;
mod known;
mod layout;
mod learner;
mod pace;
mod patterns;
mod reader;
mod shared;
mod walk_layout;
mod walkers;
mod walks;

use std::time::Duration;

use foldhash::HashSet;
use libbpf_rs::libbpf_sys as sys;

use sonde_dsl::ir::{self, Cause, Data, Input, Op, Program, Shape};

use sonde_dsl::probe::{ProbeKind, Rate, Target};
use sonde_stacks::Processes;

use crate::Options;
use crate::asm::{Control, Operand};
use crate::codegen::{Buffer, Emitter};
use crate::events::usable_cpus;
use crate::object::{MapRef, MapSpec, Object};
use capture::Capture;
use layout::Cache;
pub use reader::StackReader;

/// The maps that a script's stacks need, if it has any.
pub struct Stacks {
    plan: Option<Plan>,
    processes: Processes,
    /// The processes that the user named.
    targets: Vec<u32>,
}

#[derive(Debug, Clone, Copy)]
struct Plan {
    cache: Cache,
    cache_map: MapRef,
    ring: MapRef,
    ring_bytes: u32,
    watches_processes: bool,
    /// Ids must hold their stacks' lengths.
    measures: bool,
    /// Some samples do not wake the reader.
    has_timers: bool,
    /// The least time between two events on a CPU that hold user addresses. Zero unless all are a timer's.
    user_period: Duration,
}

impl Stacks {
    pub fn plan(program: &Program, options: &Options, object: &mut Object) -> Self {
        // Whether the stack is a user's, and whether a timer takes it.
        let mut taken = HashSet::default();
        let (mut spaces, mut measures) = (false, false);
        let mut user_period = Duration::MAX;
        for probe in &program.probes {
            let body = &probe.body;
            ir::walk(&body.code, &mut |inst| match inst.op {
                Op::Stack { dst } => {
                    let user = matches!(body.bufs[dst.index()], Shape::Stack { user: true, .. });
                    taken.insert((user, is_timed(probe)));
                    if user {
                        user_period = user_period.min(period(probe));
                    }
                }
                Op::Input {
                    input: Input::AddressSpace,
                    ..
                } => spaces = true,
                Op::Length {
                    src: Data::Buf(src),
                    ..
                } => {
                    measures |= matches!(body.bufs[src.index()], Shape::Stack { .. });
                }
                _ => {}
            });
        }
        let user = taken.iter().any(|&(user, _)| user);
        let plan = (spaces || !taken.is_empty()).then(|| {
            let [frequent_user, frequent_kernel] =
                [true, false].map(|user| taken.contains(&(user, false)));
            let cache = Cache::new(frequent_user, frequent_kernel, user);
            let ring_bytes = match user {
                true if frequent_user || usable_cpus() > 4 => 8 << 20,
                true => 2 << 20,
                false => 1 << 20,
            };
            let array = MapSpec::array("stack_cache", 8 * cache.words(), 1);
            Plan {
                cache,
                cache_map: object.map(array.with_flags(sys::BPF_F_MMAPABLE)),
                ring: object.map(MapSpec::new(
                    "stack_copies",
                    sys::BPF_MAP_TYPE_RINGBUF,
                    0,
                    0,
                    ring_bytes,
                )),
                ring_bytes,
                watches_processes: user || spaces,
                measures,
                has_timers: taken.iter().any(|&(_, timed)| timed),
                user_period: if spaces { Duration::ZERO } else { user_period },
            }
        });
        let targets = options.targets.clone();
        Self {
            plan,
            processes: options.processes.clone(),
            targets,
        }
    }

    fn planned(&self) -> Plan {
        self.plan.expect("the plan covers every instruction")
    }

    /// Compiles `Op::Stack`.
    pub fn capture(&self, cx: &mut Emitter<'_>, dst: Buffer) {
        let Shape::Stack { user, limit } = dst.shape else {
            unreachable!("a stack goes into a stack's buffer");
        };
        let id = match limit {
            Some(0) => cx.var(0),
            _ => Capture::new(cx, self.planned(), user).take(cx, limit),
        };
        cx.store_word(dst.place, id);
        cx.when(id.equals(layout::LOST), |cx| cx.fault(Cause::StackFailed));
    }

    /// Compiles `Op::Length` of a stack.
    pub fn frames(&self, cx: &mut Emitter<'_>, stack: Buffer) -> Operand {
        let id = cx.load_word(stack.place);
        cx.and(id, layout::FRAMES_MASK).into()
    }

    /// Compiles `Input::AddressSpace`.
    pub fn address_space(&self, cx: &mut Emitter<'_>) -> Operand {
        capture::announced_space(cx, self.planned()).into()
    }
}

fn period(probe: &ir::Probe) -> Duration {
    let periods = probe.points.iter().map(|point| match point.target {
        Target::Timer(Rate::Hertz(rate)) if is_timed(probe) => 1_000_000_000 / rate.max(1),
        Target::Timer(Rate::Nanoseconds(period)) if is_timed(probe) => period,
        _ => 0,
    });
    Duration::from_nanos(periods.min().unwrap_or(0))
}

fn is_timed(probe: &ir::Probe) -> bool {
    probe
        .points
        .first()
        .is_some_and(|point| point.kind == ProbeKind::Profile)
}

/// What it takes to recognise a kernel stack by a pattern.
#[derive(Clone, Copy)]
struct KernelStacks {
    /// `THREAD_SIZE`. A kernel built with KASAN has more, and its kernel stacks are not cached.
    bytes: u32,
    /// Modules and BPF programs lie above the kernel's image, from here.
    module_area: u64,
}
