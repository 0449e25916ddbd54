//! What the running kernel can do.
//!
//! Nothing is probed until it is asked for, nor on a kernel that is new enough to have it. So that
//! tests reach the code for old kernels anywhere, `SONDE_KERNEL_FEATURES=5.10` hides everything
//! that came after that release.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::asm::Helper;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    /// Atomic instructions that fetch. The builder does without them by itself.
    Atomics,
    /// A hash map's key can be longer than 512 bytes.
    LongKeys,
    /// [`crate::asm::Helper::TypedTask`].
    TypedTask,
    /// In tracing programs of every type.
    TaskStorage,
    /// [`crate::asm::Helper::ForEachMapElement`].
    ForEachMapElement,
    /// [`crate::asm::Helper::Format`].
    Format,
    AttachCookie,

    /// [`crate::asm::Helper::TaskRegisters`].
    TaskRegisters,
    /// [`crate::asm::Helper::LookUpSymbol`].
    LookUpSymbol,
    /// [`crate::asm::Helper::Loop`].
    Loop,
    /// [`crate::asm::Helper::MapLookupPerCpu`].
    LookupPerCpu,
    /// Hash maps that allocate as they grow are safe in every type of program.
    GrowingMaps,
    TaiTime,
    /// One link for many kprobes, if the kernel was built with `CONFIG_FPROBE`.
    KprobeBatches,
    UprobeBatches,
    /// Earlier batches for one process missed all its threads but the first.
    UprobeBatchesByProcess,
    /// A link says how often its kprobes did not fire.
    KprobeMisses,
    IterateOneProcess,
    /// Programs at a syscall's entry may sleep.
    SleepableTracepoints,
}

/// A kernel release: major and minor.
pub type Release = (u32, u32);

/// One bit for each [`Feature`].
static REFUSED: AtomicU64 = AtomicU64::new(0);

impl Feature {
    /// The first release that has it.
    pub fn since(self) -> Release {
        match self {
            Self::LongKeys | Self::TypedTask => (5, 11),
            Self::Atomics => crate::arch::ATOMICS_SINCE,
            Self::TaskStorage | Self::ForEachMapElement | Self::Format => (5, 13),
            Self::AttachCookie | Self::TaskRegisters => (5, 15),
            Self::LookUpSymbol => (5, 16),
            Self::Loop => (5, 17),
            Self::LookupPerCpu => (5, 19),
            Self::GrowingMaps | Self::TaiTime => (6, 1),
            Self::UprobeBatches => (6, 6),
            Self::KprobeBatches => (5, 18),
            Self::IterateOneProcess => (6, 1),
            Self::KprobeMisses => (6, 7),
            Self::UprobeBatchesByProcess => (6, 10),
            Self::SleepableTracepoints => (7, 2),
        }
    }

    /// Does without it from now on.
    pub fn refuse(self) {
        REFUSED.fetch_or(1 << self as u32, Ordering::Relaxed);
    }

    pub fn is_present(self) -> bool {
        if REFUSED.load(Ordering::Relaxed) & (1 << self as u32) != 0 {
            return false;
        }
        release() >= self.since() || pretended().is_none() && self.was_backported()
    }

    /// Distributions add helpers to older kernels.
    fn was_backported(self) -> bool {
        static ANSWERS: Mutex<Vec<(Feature, bool)>> = Mutex::new(Vec::new());
        let helper = match self {
            Self::TypedTask => Helper::TypedTask,
            Self::TaskStorage => Helper::TaskStorageGet,
            Self::ForEachMapElement => Helper::ForEachMapElement,
            Self::TaskRegisters => Helper::TaskRegisters,
            Self::Loop => Helper::Loop,
            Self::LookupPerCpu => Helper::MapLookupPerCpu,
            _ => return false,
        };
        let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
        if !answers.iter().any(|&(feature, _)| feature == self) {
            answers.push((self, crate::load::has_helper(helper as u32)));
        }
        answers.contains(&(self, true))
    }
}

/// The release whose features may be used.
pub fn release() -> Release {
    static RELEASE: OnceLock<Release> = OnceLock::new();
    *RELEASE.get_or_init(|| {
        let running = parse(&rustix::system::uname().release().to_string_lossy());
        let running = running.unwrap_or((5, 10));
        pretended().map_or(running, |pretended| pretended.min(running))
    })
}

fn pretended() -> Option<Release> {
    static PRETENDED: OnceLock<Option<Release>> = OnceLock::new();
    *PRETENDED.get_or_init(|| parse(&std::env::var("SONDE_KERNEL_FEATURES").ok()?))
}

fn parse(release: &str) -> Option<Release> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
