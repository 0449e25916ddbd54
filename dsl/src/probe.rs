//! Probe points: plain descriptions of where a probe fires and what it can see there.

use std::path::PathBuf;
use std::sync::Arc;

use crate::ir::{Input, Space};
use crate::types::{Int, Type};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProbeKind {
    Begin,
    End,
    /// `self:signal`.
    Signal,
    Test,
    Bench,
    Iterator,
    Interval,
    Profile,
    Software,
    Hardware,
    Watchpoint,
    Tracepoint,
    RawTracepoint,
    Kprobe,
    Kretprobe,
    Fentry,
    Fexit,
    Uprobe,
    Uretprobe,
    Usdt,
    /// An event of a .NET runtime, which never passes through the kernel.
    Dotnet,
}

impl ProbeKind {
    /// What the `probetype` builtin gives.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Begin | Self::End | Self::Signal => "special",
            Self::Test => "test",
            Self::Bench => "benchmark",
            Self::Iterator => "iter",
            Self::Interval => "interval",
            Self::Profile => "profile",
            Self::Software => "software",
            Self::Hardware => "hardware",
            Self::Watchpoint => "watchpoint",
            Self::Tracepoint => "tracepoint",
            Self::RawTracepoint => "rawtracepoint",
            Self::Kprobe => "kprobe",
            Self::Kretprobe => "kretprobe",
            Self::Fentry => "fentry",
            Self::Fexit => "fexit",
            Self::Uprobe => "uprobe",
            Self::Uretprobe => "uretprobe",
            Self::Usdt => "usdt",
            Self::Dotnet => "dotnet",
        }
    }

    /// Whether the tracer runs the probe itself, rather than attach it to an event.
    pub fn is_fired_by_tracer(self) -> bool {
        use ProbeKind::{Begin, Bench, End, Iterator, Signal, Test};
        matches!(self, Begin | End | Signal | Test | Bench | Iterator)
    }

    /// Whether the tracer can run such a probe with no help from the kernel.
    pub fn needs_no_kernel(self) -> bool {
        matches!(self, Self::Interval | Self::Dotnet)
            || (self.is_fired_by_tracer() && self != Self::Iterator)
    }

    pub fn is_in_user_code(self) -> bool {
        matches!(self, Self::Uprobe | Self::Uretprobe | Self::Usdt)
    }

    /// Whether a perf event's overflow fires the probe.
    pub fn is_sampled(self) -> bool {
        use ProbeKind::{Hardware, Interval, Profile, Software, Watchpoint};
        matches!(self, Interval | Profile | Software | Hardware | Watchpoint)
    }
}

/// One place where a probe fires, with no wildcard left.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProbePoint {
    pub kind: ProbeKind,
    /// What the `probe` builtin gives: `kprobe:vfs_read`. The sites of one USDT probe share it.
    pub name: String,
    /// What the `func` builtin gives, where the point fixes it.
    pub function: Option<String>,
    pub target: Target,
}

/// What an engine needs to attach to a point.
#[derive(Debug, Clone, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Target {
    /// `begin` and `end`.
    None,
    /// The name of a `test` or `bench`.
    Named(String),
    Signal(i32),
    Iterator { name: String, btf_id: u32, pin: Option<PathBuf> },
    /// `interval` and `profile`.
    Timer(Rate),
    /// A software or hardware event, by perf's number for it.
    Counter { config: u64, period: u64 },
    Watchpoint { address: u64, length: u8, read: bool, write: bool, execute: bool },
    /// `id` is perf's number for the event. `raw` names the raw tracepoint that fires with it.
    Tracepoint { id: u64, raw: Option<String> },
    /// A tracepoint in the `syscalls` category. `ids` are perf's for the syscall's entry and exit,
    /// and `number` is the native syscall's, where known.
    Syscall { ids: [u64; 2], name: String, number: Option<u32>, exit: bool },
    RawTracepoint { name: String, btf: Option<BtfId> },
    KernelFunction { module: Option<String>, name: String, offset: u64 },
    KernelAddress(u64),
    /// `fentry` and `fexit` on a kernel function.
    Trampoline(BtfId),
    /// `fentry` and `fexit` on a function of a loaded BPF program.
    BpfFunction { program: u32, btf_id: u32 },
    User(UserSite),
    Dotnet(DotnetEvents),
}

/// Events of a .NET program, and what has to be switched on to get them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DotnetEvents {
    /// The provider's full name. This and `event` keep their wildcards where the events that
    /// match are known only as they arrive.
    pub provider: String,
    pub event: String,
    pub keywords: u64,
    pub level: u8,
    /// `key=value;key=value`, for the provider.
    pub arguments: String,
}

impl DotnetEvents {
    /// What `args` has at every event, besides the event's own fields.
    pub const ACTIVITY_FIELDS: [&str; 2] = ["ActivityID", "RelatedActivityID"];
    /// What a sample has too: the nanoseconds that its thread ran and waited since the last one.
    pub const SAMPLE_FIELDS: [&str; 2] = ["RunningNs", "WaitingNs"];
    /// What a throw has too: whether the exception was there before, as at an `await`.
    pub const RETHROW_FIELD: &str = "IsRethrow";

    pub fn has_wildcard(&self) -> bool {
        self.provider.contains('*') || self.event.contains('*')
    }
}

/// What tells which entry a return belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pairing {
    /// A thread is in one such call at a time.
    Thread,
    /// A thread's calls nest.
    Depth,
    /// The call's place on its stack, which holds through coroutines and `longjmp`.
    Stack,
    /// The same for Go, whose stacks move and change threads. The register names the goroutine.
    Goroutine(Register),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    Hertz(u64),
    Nanoseconds(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BtfId {
    /// `None` for the kernel itself.
    pub module: Option<String>,
    pub id: u32,
}

/// An instruction in a program or library.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct UserSite {
    /// A path that the tracer can open.
    pub path: Arc<PathBuf>,
    pub file_offset: u64,
    /// The instruction's address as linked.
    pub address: u64,
    /// The file offset of a USDT semaphore.
    pub semaphore: Option<u64>,
    /// The probe fires when the function that starts here returns. A uretprobe without this is
    /// on one of its function's return instructions.
    pub on_return: bool,
    /// This many bytes on, a probe costs far less and sees the same but for the instruction
    /// pointer and the flags. 0 if there is no such place.
    pub cheaper_after: u8,
    /// For a uretprobe that is where a call ends, which may be in another function or file.
    pub tail: Option<Tail>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Tail {
    /// Where the call starts.
    pub entry: Arc<UserSite>,
    pub kind: TailKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TailKind {
    Own,
    /// In code that the function ends by jumping to. Calls that began elsewhere end here too.
    Shared,
    /// A jump that cannot be followed, so the return is not seen.
    Lost,
}

/// A saved register, as its byte offset in the kernel's `struct pt_regs`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register(pub u16);

/// What a probe can see at a point. Points with equal signatures share one compiled body.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Signature {
    /// `arg0`, `arg1` and so on.
    pub positional: Vec<Parameter>,
    /// `sarg0`: the first argument that is passed on the stack. The others follow it.
    pub first_on_stack: Option<Location>,
    /// The fields of `args`; for an iterator, of `ctx`. `None` where there is no `args`, and at
    /// a .NET event whose fields are not known before it arrives.
    pub named: Option<Vec<Parameter>>,
    /// `named` takes long to find, so only [`crate::host::Host::full_signature`] has it.
    pub is_partial: bool,
    /// `retval`.
    pub result: Option<Parameter>,
}

impl Signature {
    /// The arguments that a function or syscall is called with, from the first.
    pub fn in_order(&self) -> impl Iterator<Item = &Parameter> {
        let named = self
            .named
            .iter()
            .flatten()
            .filter(|_| self.positional.is_empty());
        let named = named.filter(|it| it.location != Location::Input(Input::SyscallNumber));
        self.positional.iter().chain(named)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub ty: Type,
    pub location: Location,
    /// Where it points, if it is an address.
    pub space: Space,
}

/// Where a parameter's value is. A word is wrapped to the parameter's type after it is fetched.
#[derive(Debug, Clone, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Location {
    Constant(u64),
    Input(Input),
    /// The input shifted right, for registers such as `%ah`.
    Shifted(Input, u8),
    /// A small struct in consecutive words.
    Pieces(Vec<Input>),
    /// At `base + index * scale + offset` in memory.
    Memory { base: Input, index: Option<(Input, u8)>, offset: i64, space: Space },
    /// In the context, at this offset: a tracepoint's array or struct field.
    InContext(u32),
    /// A tracepoint's `__data_loc` or `__rel_loc` field at this offset. Its value is the address
    /// of the data.
    Dynamic { offset: u32, relative: bool },
    /// The value at another location, read as this integer: a USDT argument.
    Narrow(Box<Location>, Int),
    /// The field of this name, in an event that describes itself.
    Field(String),
    /// Not to be had, for this reason.
    Unavailable(String),
}
