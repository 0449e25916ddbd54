//! Values and profiles as text, JSON and pictures.

pub mod names;
pub mod script;
pub mod profile;
