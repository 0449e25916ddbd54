//! Counts of what went wrong, by site and cause.
#![allow(unused_variables)]

use sonde_dsl::engine::Fault;
use sonde_dsl::ir::Cause;

use crate::asm::Builder;
use crate::load::Loaded;

#[derive(Default)]
pub struct Faults;

impl Faults {
    /// Writes code that counts one at [`Builder::site`].
    pub fn count(&self, b: &mut Builder, cause: Cause) {}

    pub fn read(&self, loaded: &Loaded) -> Vec<Fault> {
        Vec::new()
    }
}
