//! Values and profiles as text, JSON and pictures.

pub mod metrics;
pub mod names;
pub mod profile;
pub mod script;
pub mod table;
