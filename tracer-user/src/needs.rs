//! Which probes can do without the kernel.

use sonde_dsl::engine::{EngineError, Result};
use sonde_dsl::ir::{Input, Op, Probe, Program, Shape, SiteId, walk};
use sonde_dsl::probe::ProbeKind;

pub fn kind(probe: &Probe) -> Option<ProbeKind> {
    probe.points.first().map(|point| point.kind)
}

pub fn is_dotnet(probe: &Probe) -> bool {
    kind(probe) == Some(ProbeKind::Dotnet)
}

pub fn has_dotnet_probes(program: &Program) -> bool {
    program.probes.iter().any(is_dotnet)
}

/// Whether some probe has to run in the kernel.
pub fn needs_kernel(program: &Program) -> bool {
    !program.probes.iter().all(runs_anywhere_else)
}

pub fn runs_anywhere_else(probe: &Probe) -> bool {
    let needs_nothing = || kernel_only(probe).is_none();
    is_dotnet(probe) || (kind(probe).is_some_and(ProbeKind::needs_no_kernel) && needs_nothing())
}

/// Fails if a `dotnet` probe asks for what only the kernel has.
pub fn check_dotnet_probes(program: &Program) -> Result<()> {
    let probes = program.probes.iter().filter(|probe| is_dotnet(probe));
    match probes.filter_map(kernel_only).next() {
        None => Ok(()),
        Some((site, what)) => Err(EngineError::new(format!(
            "A dotnet probe cannot {what}: it runs outside the kernel, some time after its event."
        ))
        .at(site)),
    }
}

/// The first thing that only the kernel can do for this probe.
fn kernel_only(probe: &Probe) -> Option<(SiteId, &'static str)> {
    let body = &probe.body;
    // Casts and comparisons read the probe's own variables as memory.
    let mut has_own_memory = false;
    walk(&body.code, &mut |inst| {
        has_own_memory |= matches!(inst.op, Op::AddressOf { .. });
    });
    let mut first = None;
    walk(&body.code, &mut |inst| {
        let what = match inst.op {
            Op::Input { input, .. } => match input {
                Input::Task => "see the kernel's task",
                Input::Cgroup => "see the cgroup",
                Input::Jiffies | Input::NumaNode => "see the kernel's state",
                Input::Register(_) | Input::ContextAddress => "see registers",
                _ => return,
            },
            Op::Stack { dst } => match body.bufs[dst.index()] {
                Shape::Stack { user: true, .. } => return,
                _ => "have a kernel stack",
            },
            Op::Comm { pid: Some(_), .. } if !is_dotnet(probe) => "look up another process",
            Op::Load { .. } | Op::Read { .. } | Op::ReadText { .. } if !has_own_memory => {
                "read memory"
            }
            Op::Signal { .. } | Op::WriteUser { .. } => "act on the thread",
            Op::DebugPrint { .. } => "write to the kernel's trace pipe",
            _ => return,
        };
        first.get_or_insert((inst.site, what));
    });
    first
}
