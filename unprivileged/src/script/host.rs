//! The machine as a script sees it without eBPF.

use std::sync::Arc;

use sonde_dsl::host::{Host, NameTable, ProbeError};
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::{Location, Parameter, ProbeKind, ProbePoint, Signature, Target};
use sonde_dsl::types::{Int, Type};

/// The events of the sources. Those that stand for the kernel's have its names, so that a tool's
/// own probes serve both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Sample,
    /// A stay off the CPUs has ended.
    Wait,
    /// The start of a wait on a futex, given once its end is known.
    LockWait,
    /// That end. Its stack is the holder's.
    LockTaken,
    SyscallEntry,
    SyscallExit,
    Signal,
    Exit,
}

const SYSCALL: &[&str] = &[
    "regs",
    "value",
    "number",
    "is_32_bit",
    "a0",
    "a1",
    "a2",
    "a3",
    "a4",
    "a5",
];

/// With the probe's name and its arguments, each of which is a word.
const EVENTS: [(Kind, &str, &[&str]); 7] = [
    (Kind::Wait, "source:wait", &["since", "state"]),
    (Kind::LockWait, "source:lock_wait", &["lock", "expected"]),
    (Kind::LockTaken, "source:lock_taken", &[]),
    (Kind::SyscallEntry, "rawtracepoint:sys_enter", SYSCALL),
    (Kind::SyscallExit, "rawtracepoint:sys_exit", SYSCALL),
    (
        Kind::Signal,
        "rawtracepoint:signal_deliver",
        &["sig", "info"],
    ),
    (Kind::Exit, "rawtracepoint:sched_process_exit", &["status"]),
];

impl Kind {
    pub const COUNT: usize = EVENTS.len() + 1;

    pub fn of(point: &ProbePoint) -> Option<Self> {
        match point.kind {
            ProbeKind::Profile | ProbeKind::Software => Some(Self::Sample),
            _ => event_named(&point.name).map(|&(kind, ..)| kind),
        }
    }
}

fn event_named(name: &str) -> Option<&'static (Kind, &'static str, &'static [&'static str])> {
    EVENTS.iter().find(|(_, known, _)| *known == name)
}

/// Every probe that needs the kernel is missing here, and so are the kernel's types.
pub struct StandIn<'a>(pub &'a dyn Host);

impl Host for StandIn<'_> {
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        const KEPT: [&str; 5] = ["begin", "end", "self:", "profile:", "software:cpu-clock:"];
        if KEPT.iter().any(|start| pattern.starts_with(start)) {
            return self.0.expand(pattern);
        }
        let &(_, name, _) = event_named(pattern).ok_or_else(|| ProbeError {
            missing: true,
            message: format!("{pattern} needs eBPF"),
            hint: None,
        })?;
        Ok(vec![ProbePoint {
            kind: ProbeKind::RawTracepoint,
            name: name.into(),
            function: None,
            target: Target::Named(name.into()),
        }])
    }

    fn signature(&self, point: &ProbePoint) -> Result<Arc<Signature>, String> {
        let names = event_named(&point.name).map_or(&[][..], |(.., names)| names);
        let parameter = |(offset, name): (u32, &&str)| Parameter {
            name: (*name).into(),
            ty: Type::U64,
            location: Location::Input(Input::Context {
                offset,
                int: Int::U64,
            }),
            space: Space::Either,
        };
        let parameters = Vec::from_iter((0..).step_by(8).zip(names).map(parameter));
        Ok(Arc::new(Signature {
            positional: parameters.clone(),
            named: Some(parameters),
            ..Signature::default()
        }))
    }

    fn names(&self, table: NameTable) -> Vec<Option<String>> {
        self.0.names(table)
    }
}
