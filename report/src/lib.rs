//! Values and profiles as text, JSON and pictures.

pub mod digits;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod metrics;
pub mod names;
pub mod profile;
pub mod script;
pub mod table;
