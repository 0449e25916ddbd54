//! The typed IR that both engines run.
//!
//! A value is a list of *leaves*. A leaf is a 64-bit word, held in a [`Reg`], or a run of bytes,
//! held in a [`Buf`]. Tuples and records are gone by now, and nothing here fixes how a leaf is
//! stored, so an engine picks the layout of each buffer, map and event.
//!
//! A word is always extended to 64 bits by its type's sign. Control flow is a tree. Registers
//! and buffers may be assigned many times, and each is assigned before it is read, on every path.

mod event;
mod map;
mod op;
mod print;
mod table;
mod visit;

pub use event::{Action, AfterRead, Event};
pub use map::{Aggregation, Map, MapDeclaration, MapValue, Series, SeriesFold, Storage};
pub use map::{CONTAINERS, DESCENDANTS, QUANTILE_BITS, QUANTILE_BUCKETS, SKETCH_BITS};
pub use op::{BinaryOp, Cause, EventField, FieldPart, Input, Op, Space, UnaryOp};
pub use table::{Column, Layout, Statistic, Table};
pub use visit::{Operand, walk, walk_mut};

use crate::config::Config;
use crate::probe::ProbePoint;
use crate::source::Span;

macro_rules! indices {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

indices! {
    /// A 64-bit variable of one [`Function`].
    Reg,
    /// A byte variable of one [`Function`]; indexes [`Function::bufs`].
    Buf,
    /// Indexes [`Program::probes`].
    ProbeId,
    /// Indexes [`Program::maps`].
    MapId,
    /// Indexes [`Program::events`].
    EventId,
    /// Indexes [`Program::constants`].
    ConstId,
    /// Indexes [`Program::tables`].
    TableId,
    /// Indexes [`Program::sites`].
    SiteId,
}

#[derive(Debug, Clone, Default)]
pub struct Program {
    /// In the script's order, which is the order in which probes on one event run.
    pub probes: Vec<Probe>,
    pub maps: Vec<Map>,
    pub events: Vec<Event>,
    /// Distinct byte strings, with no terminator. The first is empty.
    pub constants: Vec<Box<[u8]>>,
    /// Read-only arrays of words, for [`Op::Lookup`].
    pub tables: Vec<Box<[u64]>>,
    pub sites: Vec<Site>,
    pub config: Config,
}

impl Program {
    /// The text at `site`, then each macro call that led to it.
    pub fn spans(&self, site: SiteId) -> Vec<Span> {
        Site::chain(&self.sites, site).collect()
    }
}

/// The script text that an instruction came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub span: Span,
    pub expanded_from: Option<SiteId>,
}

impl Site {
    pub(crate) fn chain(sites: &[Site], first: SiteId) -> impl Iterator<Item = Span> {
        let site_at = |id: SiteId| &sites[id.index()];
        let chain =
            std::iter::successors(Some(site_at(first)), move |s| s.expanded_from.map(site_at));
        chain.map(|site| site.span)
    }
}

/// One body and the points that run it. The points are all of one kind.
#[derive(Debug, Clone)]
pub struct Probe {
    pub points: Vec<ProbePoint>,
    pub body: Function,
    /// The probe's name in the script, or the text that made the compiler add it.
    pub site: SiteId,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The script has this probe.
    Script,
    /// It saves what one of the script's return probes asks about the call's entry.
    Entry,
    /// It keeps the compiler's own maps up to date, so it fires whichever process is traced.
    Upkeep,
}

impl Probe {
    /// Whether the compiler added the probe.
    pub fn is_implicit(&self) -> bool {
        self.purpose != Purpose::Script
    }
}

#[derive(Debug, Clone, Default)]
pub struct Function {
    /// Registers are numbered from 0 up to this.
    pub regs: u32,
    /// Never [`Shape::Word`].
    pub bufs: Vec<Shape>,
    /// Running off the end returns 0.
    pub code: Block,
}

pub type Block = Vec<Inst>;

#[derive(Debug, Clone, PartialEq)]
pub struct Inst {
    pub op: Op,
    pub site: SiteId,
}

/// What a leaf can hold. Two leaves are equal when their lengths and contents are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    Word,
    /// Up to this many bytes, none of them zero.
    Text(u32),
    /// Up to this many bytes.
    Bytes(u32),
    /// Exactly this many bytes. Whatever is assigned to it is padded with zeros.
    Block(u32),
    /// Opaque until it reaches user space. It is only assigned, compared whole, measured
    /// ([`Op::Length`] counts frames), used in maps and emitted.
    Stack {
        user: bool,
        limit: Option<u32>,
    },
}

/// A word to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Word {
    Reg(Reg),
    Imm(u64),
}

impl From<Reg> for Word {
    fn from(reg: Reg) -> Self {
        Word::Reg(reg)
    }
}

/// Bytes to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Data {
    Buf(Buf),
    Const(ConstId),
}

impl Data {
    /// Assigned to a buffer of any shape, this gives that shape's zero value.
    pub const EMPTY: Data = Data::Const(ConstId(0));
}

/// A leaf to read. It goes where the same kind of shape is expected, of any capacity: bytes that
/// do not fit are cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Leaf {
    Word(Word),
    Data(Data),
}

/// A leaf to write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dest {
    Reg(Reg),
    Buf(Buf),
}

impl From<Dest> for Leaf {
    fn from(dest: Dest) -> Self {
        match dest {
            Dest::Reg(reg) => Leaf::Word(Word::Reg(reg)),
            Dest::Buf(buf) => Leaf::Data(Data::Buf(buf)),
        }
    }
}
