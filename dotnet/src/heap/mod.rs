//! The managed heap as a graph: taking it from a process, storing it, and what keeps what alive.

mod collect;
mod dominators;
pub(crate) mod events;
mod file;
mod graph;
mod paths;
#[cfg(test)]
mod tests;
mod type_names;
mod type_tree;

pub use collect::{Progress, collect};
pub use dominators::{Dominators, TypeTotals};
pub use graph::{Graph, Node, Type, TypeId};
pub use paths::{PathGroup, Paths};
pub use type_names::{brief_type_name, readable_type_name};
pub use type_tree::TypeTree;

/// A heap at one moment: what a `.gcdump` file holds.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub graph: Graph,
    /// By node. A node that is only a label has 0.
    pub addresses: Vec<u64>,
    pub pid: u32,
    pub process_name: String,
    /// Nanoseconds since 1970.
    pub taken_at: u64,
    /// Why this is less than the whole heap. Only other tools write such files.
    pub gaps: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum HeapError {
    #[error(transparent)]
    Runtime(#[from] crate::Error),
    #[error("the snapshot is incomplete: {0}")]
    Incomplete(String),
    #[error("not a valid .gcdump file: {0}")]
    BadFile(&'static str),
    #[error("the heap is too large: {0}")]
    TooLarge(&'static str),
    #[error(
        "the snapshot does not fit in the {0} MiB that the process's memory limit leaves; \
         take a dump, which goes straight to a file"
    )]
    NoRoom(u64),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
