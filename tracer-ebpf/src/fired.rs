//! The probes that the tracer runs itself: `begin`, `end`, `self`, `test` and `bench`.
//!
//! Each is a raw tracepoint program that is attached to nothing. The kernel runs one on request, in
//! the thread that asks.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::engine::{Fired, Result};
use sonde_dsl::ir::{Probe, ProbeId};
use sonde_dsl::probe::ProbeKind;

use crate::asm::{Control, Helper, Linkage};
use crate::codegen::{Direct, Emitter};
use crate::features::Feature;
use crate::load::{self, Loaded};
use crate::object::{FunctionRef, ProgramKind};

/// Preemption is off during a request, so a benchmark is run in batches.
const BATCH: u32 = 4096;

/// A probe's program: first its function, and then its descriptor.
pub struct FiredProbe<P> {
    pub probe: ProbeId,
    program: P,
    /// The program runs the body as many times as its argument says.
    repeats: bool,
}

fn kind(probe: &Probe) -> Option<ProbeKind> {
    let kind = probe.points.first()?.kind;
    (kind.is_fired_by_tracer() && kind != ProbeKind::Iterator).then_some(kind)
}

pub fn compile(cx: &mut Emitter<'_>) -> Vec<FiredProbe<FunctionRef>> {
    let probes = (0..).map(ProbeId).zip(&cx.program.probes);
    let compile = |(id, probe): (ProbeId, &Probe)| {
        let repeats = kind(probe)? == ProbeKind::Bench && Feature::Loop.is_present();
        let section = format!("raw_tp/{}", probe.points[0].name);
        let once = |cx: &mut Emitter<'_>| {
            let result = cx.body(id, &probe.body, &Direct);
            cx.ret(result);
        };
        let program = if repeats {
            repeating(cx, &section, once)
        } else {
            cx.program(&section, once)
        };
        Some(FiredProbe {
            probe: id,
            program,
            repeats,
        })
    };
    probes.filter_map(compile).collect()
}

fn repeating<'a>(
    cx: &mut Emitter<'a>,
    section: &str,
    once: impl FnOnce(&mut Emitter<'a>),
) -> FunctionRef {
    let once = cx.function_with_context("once", Linkage::Static, once);
    let round = cx.function("round", Linkage::Static, |cx, [_, environment]| {
        let context = cx.load_word(environment.at(0));
        let result = cx.call_function(once, (context,));
        cx.store_word(environment.at(8), result);
    });
    cx.program(section, |cx| {
        let (context, environment) = (cx.context(), cx.stack(16));
        cx.store_word(environment, context);
        cx.store_word(environment.plus(8), 0);
        let rounds = cx.load_word(context.at(0));
        cx.call(Helper::Loop, (rounds, round, environment, 0));
        let result = cx.load_word(environment.plus(8));
        cx.ret(result);
    })
}

impl FiredProbe<FunctionRef> {
    pub fn load(self, loaded: &Loaded) -> Result<FiredProbe<OwnedFd>> {
        let program = loaded.program(
            self.program,
            ProgramKind::new(sys::BPF_PROG_TYPE_RAW_TRACEPOINT),
        )?;
        Ok(FiredProbe {
            probe: self.probe,
            program,
            repeats: self.repeats,
        })
    }
}

impl FiredProbe<OwnedFd> {
    pub fn fire(&self, mut repeat: u32) -> Result<Fired> {
        let (start, mut result) = (Instant::now(), 0);
        while repeat > 0 {
            let rounds = if self.repeats { repeat.min(BATCH) } else { 1 };
            result = load::run_program(self.program.as_fd(), rounds.into())
                .map_err(|error| load::failure("run a probe", &error))?;
            repeat -= rounds;
        }
        Ok(Fired {
            result: result.into(),
            elapsed: start.elapsed(),
        })
    }
}
