//! Nettrace, versions 4 to 6: the format of EventPipe's sessions and files.
//!
//! A trace is a run of blocks. Some hold events, and the others fill the tables that events point
//! into: types, stacks, threads and labels. A [`Reader`] holds one block at a time and lends events
//! that borrow from it. [`Ordered`] puts them in time order.

mod blocks;
mod cursor;
mod event;
mod header;
mod metadata;
mod ordered;
mod reader;
mod rows;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod specimens;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod threads;
mod value;
mod writer;

pub use cursor::Cursor;
pub use event::{Event, EventType, Field, FieldType, Length};
pub use header::Header;
pub use ordered::Ordered;
pub use reader::Reader;
pub use text::Text;
pub use value::{Elements, Value, Values};
pub use writer::Appender;

/// The first bytes of every trace.
pub const MAGIC: &[u8] = b"Nettrace";

/// What is wrong with a block. The reader adds where.
type Fault = &'static str;
