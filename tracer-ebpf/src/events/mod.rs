//! Events on their way to user space.
//!
//! Every probe writes to one ring, so events keep their order. A record is a word that says what it
//! is, then its leaves. The [`pump`], at high priority, does nothing but move records from
//! the ring to a queue, so a slow formatter or a slow file costs memory rather than events.
//!
//! Waking a reader costs a probe ten times as much as sending to it. So the pump states, in
//! `wake_at`, how full the ring must be before it is woken: not at all while the script is quiet,
//! and a quarter while events flow and it comes back by the clock.
//!
//! Data may fill only seven eighths of the ring. The rest is for control events, and if even that
//! is full they are counted in memory, to be replayed once all that came before has been read.

mod cursor;
mod drain;
mod patience;
mod pump;
mod reader;
mod ring;
mod send;
mod stacks;
mod thread;

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::ir::{Action, Event, EventId, Op, ProbeId, Program, Shape};
use sonde_dsl::types::Type;

pub use cursor::Cursor;
pub use drain::Listener;
pub use reader::EventReader;
pub use ring::{Ring, split_record};
pub use stacks::{StackSource, expand_stacks, has_stacks};
pub use thread::{keep_here, spawn_aside, spawn_urgent, unpreempted, usable_cpus};

use crate::codegen::Buffer;
use crate::frequency::{UNBOUNDED, each_op, is_hot};
use crate::maps::Maps;
use crate::object::{Global, MapRef, MapSpec, Object};

/// In place of an event's id: a record that only wakes the pump.
const BELL: u32 = u32::MAX;
/// In place of an event's id: a record for the [`Listener`].
pub const SPILL: u32 = u32::MAX - 1;

/// What the kernel puts before each record.
const RING_HEADER: u32 = 8;

/// Holds 20 ms of the fastest stream that one CPU sends.
const RING_FOR_STREAMS: u64 = 4 << 20;
const RING_FOR_TRICKLES: u64 = 256 << 10;
const LARGEST_RING: u64 = 1 << 30;

/// The ring, and the words by which probes and the pump agree on its use.
#[derive(Debug, Clone)]
struct Channel {
    ring: MapRef,
    size: u32,
    wake_at: Global,
    /// How many control events wait outside the ring.
    deferred: Global,
    /// By id.
    controls: Vec<Control>,
    /// How many more times the probe being fired may wait in vain for the pump.
    patience: Global,
}

/// An event that is never dropped.
#[derive(Debug, Clone, Copy)]
struct Control {
    event: EventId,
    /// How many of it wait outside the ring, then the arguments of the last.
    waiting: Global,
    exits: bool,
}

impl Channel {
    /// How much more the ring takes before a pump that is already due is woken.
    fn batch(&self) -> u32 {
        self.size / 4
    }
}

#[derive(Debug)]
pub struct Events {
    /// `None` if nothing is ever sent.
    channel: Option<Channel>,
    /// Whether records arrive that the tracer's own thread cannot read in time.
    needs_pump: bool,
    /// Whether probes that the tracer fires can send more than the ring holds.
    overflows: bool,
    /// By probe: the tracer fires it and it has a loop, so it can wait for the pump.
    patient: Vec<bool>,
    /// By event: the shapes of its leaves, if a stack is among them.
    with_stacks: Vec<Option<Vec<Shape>>>,
}

impl Events {
    pub fn plan(program: &Program, maps: &Maps, object: &mut Object) -> Self {
        let traffic = Traffic::of(program, maps);
        let size = traffic.ring_size(program.config.perf_rb_pages);
        let overflows = traffic.fired > u64::from(size / 2);
        let channel = (traffic.largest > 0 || maps.grows()).then(|| Channel {
            ring: object.map(MapSpec::new(
                "events",
                sys::BPF_MAP_TYPE_RINGBUF,
                0,
                0,
                size,
            )),
            size,
            wake_at: object.global(64),
            deferred: object.global(8),
            controls: (0..)
                .zip(&program.events)
                .filter(|(_, event)| event.action.is_control())
                .map(|(id, event)| Control {
                    event: EventId(id),
                    waiting: object.global(largest_record(event)),
                    exits: event.action == Action::Exit,
                })
                .collect(),
            patience: object.global(8),
        });
        let shapes = program.events.iter().map(argument_shapes);
        Self {
            with_stacks: shapes.map(|s| has_stacks(&s).then_some(s)).collect(),
            channel,
            needs_pump: traffic.attached > 0 || overflows || maps.grows(),
            overflows,
            patient: traffic.patient,
        }
    }

    /// Whether the code of `probe` may wait for user space to make room.
    pub fn is_patient(&self, probe: ProbeId) -> bool {
        self.needs_pump && self.patient.get(probe.index()) == Some(&true)
    }
}

/// What a script can send, in bytes.
#[derive(Debug, Default)]
struct Traffic {
    largest: u64,
    /// From the probes that the tracer fires, each fired once.
    fired: u64,
    /// From the others, before the pump is sure to have run.
    attached: u64,
    patient: Vec<bool>,
}

impl Traffic {
    fn of(program: &Program, maps: &Maps) -> Self {
        let mut traffic = Self::default();
        for probe in &program.probes {
            let mut patient = false;
            each_op(probe, &mut |op, frequency| {
                patient |= !frequency.is_concurrent() && frequency.per_firing > 1;
                let Op::Emit { event, .. } = op else { return };
                let event = &program.events[event.index()];
                let record = u64::from(RING_HEADER + largest_record(event));
                let burst = record.saturating_mul(frequency.per_firing);
                traffic.largest = traffic.largest.max(record);
                if !frequency.is_concurrent() {
                    traffic.fired = traffic.fired.saturating_add(burst);
                } else if is_hot(frequency.kind) && !event.action.is_control() {
                    traffic.attached = UNBOUNDED;
                } else {
                    traffic.attached = traffic.attached.saturating_add(burst);
                }
            });
            traffic.patient.push(patient);
        }
        if let Some(spill) = maps.largest_spill() {
            traffic.largest = traffic.largest.max(spill.into());
            traffic.attached = traffic.attached.max(1);
        }
        traffic
    }

    fn ring_size(&self, pages: Option<u32>) -> u32 {
        let page = rustix::param::page_size() as u64;
        let chosen = || {
            let attached = match self.attached {
                0 => 0,
                bytes => (bytes.saturating_mul(4)).clamp(
                    RING_FOR_TRICKLES,
                    RING_FOR_STREAMS * usable_cpus().isqrt().min(4),
                ),
            };
            let fired = match self.fired.saturating_mul(2) {
                bytes if bytes <= RING_FOR_TRICKLES => bytes,
                // With another CPU for the pump, such a probe waits for room.
                _ if usable_cpus() > 1 => RING_FOR_TRICKLES,
                bytes => bytes.min(4 * RING_FOR_STREAMS),
            };
            attached.max(fired).max(4 * self.largest)
        };
        let bytes = pages.map_or_else(chosen, |pages| u64::from(pages) * page);
        bytes.clamp(page, LARGEST_RING).next_power_of_two() as u32
    }
}

fn argument_shapes(event: &Event) -> Vec<Shape> {
    event.arguments.iter().flat_map(Type::shapes).collect()
}

fn largest_record(event: &Event) -> u32 {
    let encoded = |shape| match shape {
        Shape::Word | Shape::Stack { .. } => 8,
        _ => 16 + Buffer::capacity(shape).next_multiple_of(8),
    };
    let leaves = argument_shapes(event).into_iter().map(encoded);
    leaves.fold(8, u32::saturating_add).min(LARGEST_RING as u32)
}
