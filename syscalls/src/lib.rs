//! System calls as strace prints them.
//!
//! Each call has one [`Signature`] in a table. From it come the call's text, and the [`Plan`] of
//! which memory a tracer has to copy for that text. The crate does not know how calls are traced.

#![forbid(unsafe_code)]

mod arch;
mod arguments;
mod constants;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod line;
mod plan;
mod result;
mod selection;
mod signature;
mod structures;
mod summary;
mod table;

use std::borrow::Cow;

pub use constants::{error_name, signal_name};
pub use line::Line;
pub use plan::{Capture, Extent, Plan};
pub use selection::select;
pub use signature::{Commands, Signature};
pub use summary::{Tally, summary};
pub use table::signature;

/// One call, as far as it has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Call {
    pub arguments: [u64; 6],
    /// `None` if it has not returned, or never will.
    pub result: Option<i64>,
}

impl Call {
    /// The error number, if the call failed.
    pub fn error(&self) -> Option<u32> {
        self.result
            .filter(|result| (-4095..0).contains(result))
            .map(|result| -result as u32)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Entry,
    Exit,
}

/// What can be seen of the calling process. `None` makes a value print as its address.
pub trait Memory {
    /// Up to `length` bytes.
    fn bytes(&self, moment: Moment, address: u64, length: usize) -> Option<Cow<'_, [u8]>>;

    /// The text at `address`, without its terminator.
    fn text(&self, address: u64) -> Option<Cow<'_, [u8]>>;

    /// How many strings or directory entries there are at `address`.
    fn count(&self, _address: u64) -> Option<u64> {
        None
    }

    /// The file behind a descriptor or `AT_FDCWD`, if the user wants to see it.
    fn path(&self, _moment: Moment, _descriptor: i32) -> Option<Cow<'_, [u8]>> {
        None
    }
}
