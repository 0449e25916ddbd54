//! Files that an untrusted process may control: how to reach them, and how to hold them.

mod bytes;
mod guarded;
mod root;

pub use bytes::Bytes;
pub use root::{Root, open_regular};
