//! Events: what a probe asks user space to do.

use super::{EventId, MapId, SiteId, Table};
use crate::diagnostic::Severity;
use crate::format::Format;
use crate::types::Type;

#[derive(Debug, Clone)]
pub struct Event {
    pub action: Action,
    pub arguments: Vec<Type>,
    pub site: SiteId,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Printf(Format),
    /// `errorf` and `warnf`.
    Message(Severity, Format),
    /// The format gives the file's name.
    Cat(Format),
    /// The format gives a shell command.
    System(Format),
    /// One value of any type.
    Print,
    /// One string, already joined, and whole whatever its length.
    Join,
    /// The wall-clock time, by this `strftime` format.
    Time(Box<[u8]>),
    /// One packet for this pcap file: the boot clock's time, its full length, and its bytes.
    Packet(String),
    /// Two words: how many rows (0 for all), and the divisor (0 for none). With no words, the rows
    /// are for the [`Action::Table`] or [`Action::HeatMap`] that follows.
    PrintMap(MapId, AfterRead),
    /// A word, how many rows (0 for all), and then a word for each [`super::Column::Argument`].
    Table(Box<Table>),
    HeatMap(MapId),
    /// A word, the speculation, and then the arguments of an event that waits for its outcome.
    Hold(EventId),
    /// One word: the speculation whose events are now acted on.
    Commit,
    /// One word: the speculation whose events are forgotten.
    Discard,
    /// A cgroup was made: its id, and its path. User space fills in [`super::CONTAINERS`].
    NewCgroup,
    Clear(MapId),
    Zero(MapId),
    /// One word: the watched address.
    Unwatch,
    /// One word: the exit status.
    Exit,
}

impl Action {
    /// An engine never drops these, however full its buffers are.
    pub fn is_control(&self) -> bool {
        use Action::{Clear, Exit, PrintMap, Unwatch, Zero};
        matches!(self, PrintMap(..) | Clear(_) | Zero(_) | Unwatch | Exit)
            || matches!(self, Self::Table(_) | Self::HeatMap(_) | Self::NewCgroup)
    }

    /// Whether a speculation holds these back.
    pub(crate) fn is_output(&self) -> bool {
        use Action::{Cat, Join, Print, Printf, Time};
        matches!(self, Printf(_) | Print | Join | Time(_) | Cat(_))
    }
}

/// What becomes of a map's entries as they are read. Each update made meanwhile is either in the
/// rows that were read or left in the map: never both, never neither.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AfterRead {
    Keep,
    Clear,
    /// The keys stay.
    Zero,
}
