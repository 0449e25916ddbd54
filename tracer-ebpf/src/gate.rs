//! The one word that lets attached probes run.
//!
//! Probes attach one by one, but all test this word first, so they start at one instant and stop
//! at one instant.

use std::sync::atomic::Ordering::SeqCst;

use sonde_dsl::ir::Probe;

use crate::asm::{Builder, Label, Place};
use crate::load::Loaded;
use crate::object::{Global, Object};

const NAME: &str = "gate";

const NOT_YET_OPEN: u64 = 0;
const OPEN: u64 = 1;
const CLOSED: u64 = 2;

/// Whether the probe is attached to events, not fired by the tracer.
pub fn applies_to(probe: &Probe) -> bool {
    probe
        .points
        .iter()
        .any(|point| !point.kind.is_fired_by_tracer())
}

fn place(b: &mut Builder) -> Place {
    // A cache line of its own: every CPU reads it on every event.
    b.object.named_global(NAME, 64).place()
}

pub fn skip_unless_open(b: &mut Builder, label: Label) {
    let gate = place(b);
    let state = b.load_word(gate);
    b.jump_if(state.differs(OPEN), label);
}

pub fn close_from_probe(b: &mut Builder) {
    let gate = place(b);
    b.store_word(gate, CLOSED);
}

/// The word and its value, for an object that no engine of ours will open.
pub fn when_open(object: &Object) -> Option<(Global, u64)> {
    Some((object.find_global(NAME)?, OPEN))
}

/// Has no effect once the gate is closed, as when `begin` exits.
pub fn open(loaded: &Loaded) {
    if let Some(gate) = loaded.object.find_global(NAME) {
        let _ = loaded.words(gate)[0].compare_exchange(NOT_YET_OPEN, OPEN, SeqCst, SeqCst);
    }
}

pub fn close(loaded: &Loaded) {
    if let Some(gate) = loaded.object.find_global(NAME) {
        loaded.words(gate)[0].store(CLOSED, SeqCst);
    }
}
