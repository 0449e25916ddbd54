//! A script's maps: their layouts, the code that uses them, and their readers.
#![allow(unused_variables)]

use std::sync::Arc;

use sonde_dsl::engine::{Result, Row};
use sonde_dsl::ir::{AfterRead, MapId, Op, Program};

use crate::codegen::Emitter;
use crate::load::Loaded;
use crate::object::Object;

/// How each map is laid out.
pub struct Maps;

impl Maps {
    pub fn plan(program: &Program, object: &mut Object) -> Result<Self> {
        Ok(Self)
    }

    /// Compiles a `Map*`, `Aggregate` or `ForEach`.
    pub fn compile(&self, cx: &mut Emitter<'_>, op: &Op) {}
}

pub struct MapReader;

impl MapReader {
    pub fn open(maps: Maps, loaded: &Arc<Loaded>) -> Result<Self> {
        Ok(Self)
    }

    pub fn read(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        todo!()
    }
}
