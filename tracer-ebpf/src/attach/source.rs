//! The kernel's sources of events, and the type of program that each takes.

use std::path::PathBuf;

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::probe::{BtfId, ProbeKind, ProbePoint, Rate, Target, UserSite};

use crate::features::Feature;
use crate::object::ProgramKind;

/// Something to attach a program to. Points with equal sources fire on the same event.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Source {
    /// By perf's number for it.
    Tracepoint(u64),
    RawTracepoint(String),
    /// A raw tracepoint whose arguments the verifier knows the types of.
    TypedTracepoint(BtfId),
    /// `symbol` is `[module:]function`. Without one, `offset` is an address.
    Kprobe { symbol: Option<String>, offset: u64, on_return: bool },
    Trampoline { function: Traced, on_return: bool },
    Uprobe(UserSite),
    /// The CPU clock, with its period in nanoseconds.
    Clock { period: u64, on_every_cpu: bool },
    /// The tracer's own timer.
    Ticker { period: u64 },
    Counter { hardware: bool, config: u64, period: u64 },
    Watchpoint { address: u64, length: u8, access: u32 },
    Iterator { btf_id: u32, of_tasks: bool, pin: Option<PathBuf> },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Traced {
    Kernel(BtfId),
    Bpf { program: u32, btf_id: u32 },
}

impl Source {
    /// The source that gives a point all that its kind promises. `None` for a point that the
    /// engine fires, and for a syscall.
    pub fn of(point: &ProbePoint) -> Option<Self> {
        let on_return = matches!(point.kind, ProbeKind::Kretprobe | ProbeKind::Fexit);
        let trampoline = |function| Self::Trampoline {
            function,
            on_return,
        };
        let kprobe = |symbol, offset| Self::Kprobe {
            symbol,
            offset,
            on_return,
        };
        Some(match point.target.clone() {
            Target::None | Target::Named(_) | Target::Signal(_) | Target::Syscall { .. } => {
                return None;
            }
            Target::Dotnet(_) => return None,
            Target::Tracepoint { id, .. } => Self::Tracepoint(id),
            Target::RawTracepoint { name, .. } => Self::RawTracepoint(name),
            Target::KernelFunction {
                module: None,
                name,
                offset,
            } => kprobe(Some(name), offset),
            Target::KernelFunction {
                module: Some(module),
                name,
                offset,
            } => kprobe(Some(format!("{module}:{name}")), offset),
            Target::KernelAddress(address) => kprobe(None, address),
            Target::Trampoline(id) => trampoline(Traced::Kernel(id)),
            Target::BpfFunction { program, btf_id } => trampoline(Traced::Bpf { program, btf_id }),
            Target::User(site) => Self::Uprobe(UserSite { tail: None, ..site }),
            Target::Timer(rate) => Self::Clock {
                period: match rate {
                    Rate::Hertz(rate) => (1_000_000_000 / rate.max(1)).max(1),
                    Rate::Nanoseconds(period) => period,
                },
                on_every_cpu: point.kind == ProbeKind::Profile,
            },
            Target::Counter { config, period } => Self::Counter {
                hardware: point.kind == ProbeKind::Hardware,
                config,
                period,
            },
            Target::Watchpoint {
                address,
                length,
                read,
                write,
                execute,
            } => Self::Watchpoint {
                address,
                length,
                // The bits of <linux/hw_breakpoint.h>.
                access: u32::from(read) | u32::from(write) << 1 | u32::from(execute) << 2,
            },
            Target::Iterator { name, btf_id, pin } => Self::Iterator {
                btf_id,
                of_tasks: name.starts_with("task"),
                pin,
            },
        })
    }

    /// How an exported object's section names this type of program.
    pub fn section(&self, point: &str) -> String {
        let event = point.rsplit(':').next().unwrap_or(point);
        let either =
            |on_return: &bool, at_return, at_entry| if *on_return { at_return } else { at_entry };
        match self {
            Self::Tracepoint(_) => point.replace(':', "/"),
            Self::TypedTracepoint(_) => format!("tp_btf/{event}"),
            Self::RawTracepoint(name) => format!("raw_tp/{name}"),
            Self::Kprobe { on_return, .. } => {
                format!("{}/{event}", either(on_return, "kretprobe", "kprobe"))
            }
            Self::Trampoline { on_return, .. } => {
                format!("{}/{event}", either(on_return, "fexit", "fentry"))
            }
            Self::Uprobe(site) => either(&site.on_return, "uretprobe", "uprobe").into(),
            Self::Clock { .. } | Self::Counter { .. } | Self::Watchpoint { .. } => {
                "perf_event".into()
            }
            Self::Ticker { .. } => "raw_tp".into(),
            Self::Iterator { .. } => format!("iter/{event}"),
        }
    }

    /// Without [`ProgramKind::attach_to`].
    pub fn program_kind(&self) -> ProgramKind<'static> {
        let tracing = |attach_type, attach_btf_id| ProgramKind {
            attach_type,
            attach_btf_id,
            ..ProgramKind::new(sys::BPF_PROG_TYPE_TRACING)
        };
        ProgramKind::new(match self {
            Self::Tracepoint(_) => sys::BPF_PROG_TYPE_TRACEPOINT,
            Self::RawTracepoint(_) | Self::Ticker { .. } => sys::BPF_PROG_TYPE_RAW_TRACEPOINT,
            Self::Kprobe { .. } | Self::Uprobe(_) => sys::BPF_PROG_TYPE_KPROBE,
            Self::Clock { .. } | Self::Counter { .. } | Self::Watchpoint { .. } => {
                sys::BPF_PROG_TYPE_PERF_EVENT
            }
            Self::TypedTracepoint(BtfId { id, .. }) => return tracing(sys::BPF_TRACE_RAW_TP, *id),
            Self::Iterator { btf_id, .. } => return tracing(sys::BPF_TRACE_ITER, *btf_id),
            Self::Trampoline {
                function,
                on_return,
            } => {
                let (Traced::Kernel(BtfId { id, .. }) | Traced::Bpf { btf_id: id, .. }) = function;
                return tracing(
                    if *on_return {
                        sys::BPF_TRACE_FEXIT
                    } else {
                        sys::BPF_TRACE_FENTRY
                    },
                    *id,
                );
            }
        })
    }

    /// Whether a program that is attached to several of these can ask which one fired.
    pub fn has_cookie(&self) -> bool {
        let is_perf_event = matches!(
            self,
            Self::Tracepoint(_) | Self::Kprobe { .. } | Self::Uprobe(_)
        );
        is_perf_event && Feature::AttachCookie.is_present()
    }

    /// Whether the kernel waits for grace periods when it is detached.
    pub fn is_slow_to_detach(&self) -> bool {
        matches!(
            self,
            Self::Tracepoint(_) | Self::Kprobe { .. } | Self::Uprobe(_) | Self::Trampoline { .. }
        )
    }

    /// Whether its time starts to run when it is attached.
    pub fn is_timer(&self) -> bool {
        matches!(self, Self::Clock { .. } | Self::Ticker { .. })
    }
}
