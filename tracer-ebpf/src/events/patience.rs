//! Lets a probe that the tracer fires wait for user space.
//!
//! A loop in `begin` can fill a ring or a table faster than anything can empty or enlarge it. It
//! holds up no traced program, though, so it may spin while the pump works on another CPU.

use super::Events;
use crate::asm::{Builder, Control, Helper, Linkage, Test};
use crate::codegen::Emitter;
use crate::features::Feature;

/// Squared, this many readings of the clock take about a tenth of a second.
const ROUNDS: u32 = 2048;

/// How many waits may run out before a probe stops waiting.
pub(super) const PATIENCE: u64 = 16;

impl Events {
    /// Writes code that waits while `blocked` holds, if the current probe is one that may.
    /// `name` stands for `blocked`, whose loop is written only once.
    pub fn wait_while(
        &self,
        cx: &mut Emitter<'_>,
        name: &str,
        blocked: impl Fn(&mut Builder) -> Test,
    ) {
        let channel = self.channel.as_ref();
        let Some(channel) = channel.filter(|_| self.is_patient(cx.probe())) else {
            return;
        };
        let patience = channel.patience.place();
        let b: &mut Builder = cx;
        let wait = b.routine(&format!("await_{name}"), Linkage::Global, |b, []| {
            let left = b.load_word(patience);
            b.when(left.equals(0), |b| b.ret(0));
            spin(b, name, &blocked);
            let still = blocked(b);
            b.when(still, |b| b.atomic_add(patience, -1));
        });
        let now = blocked(b);
        b.when(now, |b| _ = b.call_function(wait, ()));
    }
}

fn spin(b: &mut Builder, name: &str, blocked: &impl Fn(&mut Builder) -> Test) {
    let name = format!("spin_{name}");
    let round = |b: &mut Builder| {
        let still = blocked(b);
        b.when(!still, |b| b.ret(1));
        b.call(Helper::MonotonicTime, ());
    };
    if Feature::Loop.is_present() {
        let round = b.function(&name, Linkage::Static, |b, [_, _]| round(b));
        let environment = b.stack(8);
        b.store_word(environment, 0);
        b.call(Helper::Loop, (ROUNDS * ROUNDS, round, environment, 0));
    } else {
        let rounds = b.function(&name, Linkage::Global, |b, []| {
            b.repeat(ROUNDS, 1, |b, _, _| round(b))
        });
        b.repeat(ROUNDS, 1, |b, _, labels| {
            let over = b.call_function(rounds, ());
            b.jump_if(over.differs(0), labels.done);
        });
    }
}
