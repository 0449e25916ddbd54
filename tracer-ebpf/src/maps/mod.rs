//! A script's maps: their layouts, the code that uses them, and their readers.
//!
//! [`usage`] finds what the whole script does with a map, and [`plan`] picks its layout from that:
//!
//! | Map | Layout |
//! |---|---|
//! | No key | [`scalar`]: global memory, with a copy per CPU if it is an aggregation |
//! | Keys | [`table`]: kernel hash tables that grow ([`pool`]), one for each size of [`key`] |
//! | Keys, only aggregated or added into | A [`cache`] per CPU first; user space takes the rest |
//! | One word for a key, only set, read and deleted | Direct-mapped [`slots`] first |
//! | Cleared while probes write to it | Any of those but the last, with two [`sides`] |

mod cache;
mod cell;

mod key;
mod moments;
mod plan;
mod pool;
mod read;
mod scalar;
mod sides;
mod slots;
mod striped;
mod table;
mod usage;

use sonde_dsl::engine::Result;
use sonde_dsl::ir::{Map, MapValue, Op, Program};

pub use read::MapReader;

use self::cell::Change;
use self::plan::Planner;
use self::pool::Pool;
use self::scalar::Scalar;
use self::table::Table;
use self::usage::Usage;
use crate::Options;
use crate::codegen::Emitter;
use crate::object::Object;

#[derive(Debug, Clone)]
enum Layout {
    Scalar(Scalar),
    Table(Box<Table>),
}

#[derive(Debug, Clone)]
struct Planned {
    map: Map,
    usage: Usage,
    layout: Layout,
}

/// How each map is laid out.
#[derive(Debug)]
pub struct Maps {
    maps: Vec<Planned>,
    pools: Vec<Pool>,
}

impl Maps {
    pub fn plan(program: &Program, options: &Options, object: &mut Object) -> Result<Self> {
        let mut usages = Usage::survey(program);
        for map in &options.drained_maps {
            usages[map.index()].reset = true;
        }
        let (maps, pools) = Planner::plan(program, &usages, object)?;
        Ok(Self { maps, pools })
    }

    /// Whether probes may ask user space for more tables.
    pub fn grows(&self) -> bool {
        self.pools.iter().any(|pool| pool.growth.is_some())
    }

    /// The size of the largest update that may be sent to user space.
    pub fn largest_spill(&self) -> Option<u32> {
        let spill = |map: &Planned| match &map.layout {
            Layout::Table(table) if table.spills => Some(table.spill_prefix() + table.key.largest),
            _ => None,
        };
        self.maps.iter().filter_map(spill).max()
    }

    /// Compiles a `Map*`, `Aggregate` or `ForEach`.
    pub fn compile(&self, cx: &mut Emitter<'_>, op: &Op) {
        use Layout::{Scalar, Table};
        let Some(Planned { map, layout, .. }) = op.map().map(|map| &self.maps[map.index()]) else {
            return;
        };
        let change = |cx: &mut Emitter<'_>, key, change| match layout {
            Scalar(scalar) => scalar.change(cx, change),
            Table(table) => table.change(cx, key, change),
        };
        let result = match op {
            Op::MapGet {
                key, value, found, ..
            } => found.zip(Some(match layout {
                Scalar(scalar) => scalar.get(cx, value),
                Table(table) => table.get(cx, key, value),
            })),
            Op::MapSet { key, value, .. } => {
                match layout {
                    Scalar(scalar) => scalar.set(cx, value),
                    Table(table) => table.set(cx, key, value),
                }
                None
            }
            &Op::MapUpdate {
                ref key,
                op,
                operand,
                old: reg,
                ..
            } => {
                let (operand, old) = (cx.word(operand), reg.map(|_| cx.var(0)));
                change(cx, key, Change::Update { op, operand, old });
                reg.zip(old.map(Into::into))
            }
            Op::Aggregate { key, value, .. } => {
                let value = if map.value == MapValue::Count {
                    1.into()
                } else {
                    cx.word(*value)
                };
                change(cx, key, Change::Fold(value));
                None
            }
            Op::MapDelete {
                key, found: reg, ..
            } => {
                let found = reg.map(|_| cx.var(0));
                match layout {
                    Scalar(scalar) => scalar.delete(cx, found),
                    Table(table) => table.delete(cx, key, found),
                }
                reg.zip(found.map(Into::into))
            }
            Op::MapLength { dst, .. } => match layout {
                Scalar(scalar) => Some((*dst, scalar.get(cx, &[]))),
                Table(table) => Some((*dst, table.length(cx))),
            },
            Op::ForEach {
                key, value, body, ..
            } => {
                match layout {
                    Scalar(scalar) => scalar.for_each(cx, value, body),
                    Table(table) => table.for_each(cx, key, value, body),
                }
                None
            }
            _ => None,
        };
        if let Some((reg, value)) = result {
            cx.define(reg, value);
        }
    }
}
