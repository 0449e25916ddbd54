//! `dumpheap`.

use std::rc::Rc;

use anyhow::Result;
use clap::Args;
use foldhash::HashMap;
use serde::Serialize;

use super::filter::TypeFilter;
use super::locks::LockRow;
use super::shown::Brief;
use super::{address, number};
use crate::output::{Hex, Output, Subject, counted, grouped, row};
use crate::runtime::Runtime;
use crate::runtime::types::Type;
use crate::runtime::values::Object;
use crate::session::Context;

/// List the objects on the heap, and count them by type
///
/// After `|`, it lists and counts the objects that it is given.
#[derive(Args)]
pub struct DumpHeap {
    /// Only the counts
    #[arg(long)]
    stat: bool,
    /// Only the addresses
    #[arg(long, conflicts_with = "stat")]
    short: bool,
    #[command(flatten)]
    filter: TypeFilter,
    /// Only objects of at least this size
    #[arg(long, value_name = "BYTES", value_parser = number)]
    min: Option<u64>,
    /// Only objects of at most this size
    #[arg(long, value_name = "BYTES", value_parser = number)]
    max: Option<u64>,
    /// Only objects that a root keeps alive
    #[arg(long)]
    live: bool,
    /// Only garbage
    #[arg(long, conflicts_with = "live")]
    dead: bool,
    /// List the thin locks instead
    #[arg(long)]
    thinlock: bool,
    /// Only objects from this address on
    #[arg(value_parser = address)]
    start: Option<u64>,
    /// Only objects before this address
    #[arg(value_parser = address)]
    end: Option<u64>,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Short(Hex);

row!(
    Short,
    |it, f| writeln!(f, "{}", it.0),
    Subject::object(it.0)
);

#[derive(Serialize)]
pub struct Statistic {
    mt: Hex,
    pub count: u64,
    pub size: u64,
    #[serde(rename = "type")]
    pub ty: Rc<str>,
}

row!(Statistic, |it, f| {
    writeln!(
        f,
        "{} {:>11} {:>14} {}",
        it.mt,
        grouped(it.count),
        grouped(it.size),
        it.ty
    )
});

/// The count and size of objects, by type.
#[derive(Default)]
pub struct Tally(HashMap<u64, (Rc<Type>, u64, u64)>);

impl Tally {
    #[inline]
    pub fn add(&mut self, object: &Object) {
        let entry = self.0.entry(object.ty.address);
        let (_, count, size) = entry.or_insert_with(|| (object.ty.clone(), 0, 0));
        *count += 1;
        *size += object.size();
    }

    /// The largest last, where a terminal leaves it in view.
    pub fn rows(&self, runtime: &Runtime) -> Vec<Statistic> {
        let rows = self.0.values().map(|&(ref ty, count, size)| Statistic {
            mt: Hex(ty.address),
            count,
            size,
            ty: runtime.type_name(ty),
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable_by(|a, b| (a.size, &a.ty, a.mt.0).cmp(&(b.size, &b.ty, b.mt.0)));
        rows
    }
}

impl DumpHeap {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        if self.thinlock {
            let locks = runtime.thin_locks()?;
            output.list("locks", LockRow::HEADING)?;
            return locks
                .iter()
                .try_for_each(|it| output.row(&LockRow::new(runtime, it)));
        }
        runtime.whole_heap()?;
        let graph = (self.live || self.dead)
            .then(|| runtime.graph())
            .transpose()?;
        let sizes = self.min.unwrap_or(0)..=self.max.unwrap_or(u64::MAX);
        let addresses = self.start.unwrap_or(0)..self.end.unwrap_or(u64::MAX);
        let is_short = self.short || output.piped.is_some() && context.input.is_none();
        if !self.stat {
            output.list("objects", if is_short { "" } else { Brief::HEADING })?;
        }
        let mut tally = Tally::default();
        let mut visit = |subject: Subject, object: &Object| {
            let is_wanted = sizes.contains(&object.size())
                && addresses.contains(&object.address)
                && self.filter.admits(runtime, &object.ty)
                && graph.is_none_or(|it| {
                    !object.ty.is_free() && it.is_live(object.address) == self.live
                });
            if !is_wanted {
                return Ok(());
            }
            tally.add(object);
            match (self.stat, is_short) {
                (true, _) => Ok(()),
                (_, true) => output.row(&Short(Hex(object.address))),
                _ => output.row(&Brief::new(runtime, object).from(subject)),
            }
        };
        match context.input {
            Some(_) => {
                (context.objects(&[])?).try_for_each(|it| it.and_then(|it| visit(it.0, &it.1)))?
            }
            None => runtime.walk("Walking the heap", |object, _| {
                visit(Subject::default(), object)
            })?,
        }
        if is_short {
            return Ok(());
        }
        let rows = tally.rows(runtime);
        output.list(
            "statistics",
            "Statistics:\nMT                 Count      TotalSize Class Name",
        )?;
        rows.iter().try_for_each(|row| output.row(row))?;
        let (count, size) =
            (rows.iter()).fold((0, 0), |sum, it| (sum.0 + it.count, sum.1 + it.size));
        output.note(format_args!(
            "Total {}, {} bytes",
            counted(count as usize, "object"),
            grouped(size)
        ))
    }
}
