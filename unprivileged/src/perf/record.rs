//! The records in a perf ring.

use perf_event::SampleFlag;
use sonde_stacks::process::Report;
use sonde_stacks::unwind::Registers;

use crate::arch;

/// Every other record ends with the first three.
pub const FIELDS: SampleFlag = SampleFlag::TID
    .union(SampleFlag::TIME)
    .union(SampleFlag::ID)
    .union(SampleFlag::REGS_USER)
    .union(SampleFlag::STACK_USER);

const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const SWITCH: u32 = 14;
const MODE_MASK: u16 = 7;
const MODE_KERNEL: u16 = 1;
const SWITCHED_OUT: u16 = 1 << 13;
const PREEMPTED: u16 = 1 << 14;

pub struct Record {
    pub pid: u32,
    pub tid: u32,
    /// On the monotonic clock.
    pub time: u64,
    pub what: What,
    /// What it says about address spaces.
    pub report: Option<Box<Report>>,
}

pub enum What {
    Sample(Box<Sample>),
    SwitchedIn,
    SwitchedOut { is_preempted: bool },
    Started { parent: u32 },
    Named(Vec<u8>),
    Exited,
    Lost(u64),
    Other,
}

pub struct Sample {
    /// The event that was opened, from which the one that fired may be inherited.
    pub event: u64,
    pub cpu: u32,
    pub is_in_kernel: bool,
    /// `None` for a thread that has left user space for good.
    pub registers: Option<Registers>,
    pub sp: u64,
    pub stack: Vec<u8>,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn word(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes(8)?.first_chunk()?))
    }

    fn half(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes(4)?.first_chunk()?))
    }
}

impl Record {
    pub fn parse(kind: u32, misc: u16, body: &[u8], cpu: u32) -> Option<Self> {
        let (own, common) = match kind {
            SAMPLE => body
                .split_at_checked(24)
                .map(|(start, rest)| (rest, start))?,
            _ => body.split_at_checked(body.len().checked_sub(24)?)?,
        };
        let (mut fields, mut common) = (Fields(own), Fields(common));
        let (mut pid, mut tid, time) = (common.half()?, common.half()?, common.word()?);
        let what = match kind {
            SAMPLE => What::Sample(Sample::parse(common.word()?, cpu, misc, fields)?.into()),
            SWITCH if misc & SWITCHED_OUT == 0 => What::SwitchedIn,
            SWITCH => What::SwitchedOut {
                is_preempted: misc & PREEMPTED != 0,
            },
            // These are about a thread that need not be the one that wrote them.
            FORK | EXIT => {
                let parent;
                (pid, _, tid, parent) = (
                    fields.half()?,
                    fields.half()?,
                    fields.half()?,
                    fields.half()?,
                );
                match kind {
                    FORK => What::Started { parent },
                    _ => What::Exited,
                }
            }
            COMM => {
                (pid, tid) = (fields.half()?, fields.half()?);
                What::Named(fields.0.split(|&byte| byte == 0).next()?.into())
            }
            LOST => What::Lost(fields.word().and_then(|_| fields.word())?),
            _ => What::Other,
        };
        let is_frequent = kind == SAMPLE || kind == SWITCH;
        let report = (!is_frequent).then(|| Report::parse(kind, misc, own, time));
        Some(Self {
            pid,
            tid,
            time,
            what,
            report: report.flatten().map(Box::new),
        })
    }
}

impl Sample {
    fn parse(event: u64, cpu: u32, misc: u16, mut fields: Fields<'_>) -> Option<Self> {
        let mut sample = Self {
            event,
            cpu,
            is_in_kernel: misc & MODE_MASK == MODE_KERNEL,
            registers: None,
            sp: 0,
            stack: Vec::new(),
        };
        let has_registers = fields.word()? != 0;
        if has_registers {
            let mut words = [0; arch::REGISTER_WORDS];
            for index in arch::SAMPLED_PLACES {
                words[index] = fields.word()?;
            }
            sample.registers = Some(Registers::from_kernel(&words));
            sample.sp = words[arch::STACK_POINTER];
            let room = fields.word()?;
            let (bytes, filled) = (fields.bytes(room as usize)?, fields.word().unwrap_or(0));
            sample.stack = bytes.get(..filled as usize)?.into();
        }
        Some(sample)
    }
}
