//! The names of constants. Within a set of flags, the order is the one that strace prints.

/// Values come from libc, unless one is written after the name.
macro_rules! names {
    ($($name:ident $(= $value:expr)?),* $(,)?) => {
        &[$((names!(@value $name $($value)?), stringify!($name))),*]
    };
    (@value $name:ident) => { libc::$name as u64 };
    (@value $name:ident $value:expr) => { $value };
}

/// `flags!([choices] in mask, [bits], or "name for none")`; the first and last are optional.
macro_rules! flags {
    ([$($choice:tt)*] in $mask:expr, [$($bits:tt)*]) => {
        Flags { choice: ($mask, names![$($choice)*]), bits: names![$($bits)*], none: "0" }
    };
    ([$($bits:tt)*], or $none:literal) => {
        Flags { choice: (0, &[]), bits: names![$($bits)*], none: $none }
    };
    ($($bits:tt)*) => { flags!([$($bits)*], or "0") };
}

mod errors;
#[rustfmt::skip]
pub mod files;
#[rustfmt::skip]
pub mod memory;
#[rustfmt::skip]
pub mod network;
#[rustfmt::skip]
pub mod process;
#[rustfmt::skip]
pub mod signals;

pub use errors::error_name;
pub use signals::signal_name;
