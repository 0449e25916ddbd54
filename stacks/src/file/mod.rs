//! Files that an untrusted process may control: how to reach them, and how to hold them.

mod bytes;
mod guarded;
mod kinds;
mod patience;
mod root;
mod sparse;
mod user;

pub use bytes::Bytes;
pub use root::{Root, is_mapped_file, open_regular};
pub use user::User;
