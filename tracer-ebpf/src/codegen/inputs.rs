//! The words that describe the event and the machine.

use rustix::time::{ClockId, DynamicClockId, clock_gettime, clock_gettime_dynamic};
use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::ProbeKind;
use sonde_dsl::types::{Clock, Int};

use super::Emitter;
use super::task::Id;
use crate::asm::{Helper, Operand, Var};
use crate::features::Feature;

/// The name of the global that the engine sets to [`Input::StartTime`].
pub const START_TIME: &str = "start_time";

impl Emitter<'_> {
    pub fn input(&mut self, input: Input) -> Operand {
        let helper = match input {
            Input::Cgroup => Helper::Cgroup,
            Input::Cpu => Helper::Cpu,
            Input::NumaNode => Helper::NumaNode,
            Input::Task | Input::Thread => Helper::Task,
            Input::Jiffies => Helper::Jiffies,
            Input::Random => Helper::Random,
            Input::Time(Clock::Monotonic) => Helper::MonotonicTime,
            Input::Time(Clock::Boot) => Helper::BootTime,
            Input::Time(Clock::Tai) if Feature::TaiTime.is_present() => Helper::TaiTime,
            Input::Time(Clock::Tai) => {
                let boot = self.call(Helper::BootTime, ());
                return self.add(boot, tai_offset()).into();
            }
            Input::StartTime => {
                let global = self.object.named_global(START_TIME, 8);
                return self.load_word(global.place()).into();
            }
            Input::Pid => return self.local_id(Id::Process).into(),
            Input::Tid => return self.local_id(Id::Thread).into(),
            Input::GlobalPid => return self.global_id(Id::Process).into(),
            Input::GlobalTid => return self.global_id(Id::Thread).into(),
            Input::Gid => return self.half(Helper::UidGid, true).into(),
            Input::Uid => return self.half(Helper::UidGid, false).into(),
            Input::AddressSpace => return self.stacks.address_space(self),
            Input::PointIndex => return 0.into(),
            Input::Context { offset, int } => return self.context_field(offset, int).into(),
            Input::Register(register) => {
                return self.context_field(register.0.into(), Int::U64).into();
            }
            Input::ContextAddress => {
                let context = self.context();
                return self.untype(context).into();
            }
            Input::SyscallArgument(_)
            | Input::SyscallNumber
            | Input::SyscallResult
            | Input::Field(..)
            | Input::FunctionAddress => {
                self.refuse(EngineError::new(
                    "This kind of probe does not give this value",
                ));
                return 0.into();
            }
        };
        self.call(helper, ()).into()
    }

    /// The upper or lower 32 bits of a helper's result.
    pub(super) fn half(&mut self, helper: Helper, upper: bool) -> Var {
        let both = self.call(helper, ());
        if upper {
            self.shr(both, 32)
        } else {
            self.wrap(both, Int::U32)
        }
    }

    fn context_field(&mut self, offset: u32, int: Int) -> Var {
        let (context, bytes) = (self.context(), u32::from(int.bytes));
        let points = &self.program.probes[self.probe.index()].points;
        let is_record = points
            .first()
            .is_some_and(|point| point.kind == ProbeKind::Tracepoint);
        if !offset.is_multiple_of(bytes) {
            let address = self.untype(context);
            self.read_int(Space::Kernel, address, offset as i32, int, None)
        } else if is_record && bytes < 8 {
            self.load(context.at(offset), int)
        } else {
            // Argument slots are read whole, and the verifier may know one to be a pointer.
            let slot = self.load_word(context.at(offset & !7));
            let slot = self.untype(slot);
            let field = self.shr(slot, 8 * (offset % 8));
            self.wrap(field, int)
        }
    }
}

/// What the TAI clock reads more than the boot clock.
fn tai_offset() -> i64 {
    let tai = clock_gettime_dynamic(DynamicClockId::Tai)
        .unwrap_or_else(|_| clock_gettime(ClockId::Realtime));
    let boot = clock_gettime(ClockId::Boottime);
    (tai.tv_sec - boot.tv_sec) * 1_000_000_000 + (tai.tv_nsec - boot.tv_nsec)
}
