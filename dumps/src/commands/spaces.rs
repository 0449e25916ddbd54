//! `eeheap`.

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::output::{Hex, Output, counted, grouped, row};
use crate::runtime::heap::Space;
use crate::runtime::loader::LoaderMemory;
use crate::session::Context;

/// Show the memory of the collector and of the loader
#[derive(Args)]
pub struct EeHeap {
    /// Only the managed heap
    #[arg(long)]
    gc: bool,
    /// Only the runtime's own heaps
    #[arg(long)]
    loader: bool,
}

#[derive(Serialize)]
struct SegmentRow {
    heap: usize,
    generation: Space,
    address: Hex,
    start: Hex,
    end: Hex,
    allocated: u64,
    committed: u64,
}

row!(SegmentRow, |it, f| {
    let SegmentRow {
        heap,
        address,
        start,
        end,
        ..
    } = it;
    let (generation, allocated) = (format!("{:?}", it.generation), grouped(it.allocated));
    writeln!(
        f,
        "{heap:4} {generation:10} {address} {start} {end} {allocated:>14} {:>14}",
        grouped(it.committed)
    )
});

#[derive(Serialize)]
struct Totals {
    is_server: bool,
    heaps: usize,
    allocated: u64,
    committed: u64,
}

row!(Totals, |it, f| {
    let kind = if it.is_server {
        "Server"
    } else {
        "Workstation"
    };
    writeln!(f, "\n{kind} GC with {}", counted(it.heaps, "heap"))?;
    writeln!(
        f,
        "GC Allocated Heap Size: {:>14} bytes",
        grouped(it.allocated)
    )?;
    writeln!(
        f,
        "GC Committed Heap Size: {:>14} bytes",
        grouped(it.committed)
    )
});

row!(LoaderMemory, |it, f| {
    let lines = [
        ("Loader heaps:", it.permanent),
        ("Unloadable contexts:", it.collectible),
        ("JIT code, reserved:", it.code),
        ("Dynamic method heaps:", it.dynamic_code),
    ];
    (lines.iter())
        .try_for_each(|(name, bytes)| writeln!(f, "{name:23} {:>14} bytes", grouped(*bytes)))
});

impl EeHeap {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        if self.gc || !self.loader {
            let heap = runtime.heap()?;
            let mut segments: Vec<_> = heap.segments.iter().collect();
            segments.sort_by_key(|segment| (segment.part, segment.space));
            output.list("segments", "Heap Generation Segment      Begin        End               Allocated      Committed")?;
            for segment in &segments {
                output.row(&SegmentRow {
                    heap: segment.part,
                    generation: segment.space,
                    address: Hex(segment.address),
                    start: Hex(segment.objects.start),
                    end: Hex(segment.objects.end),
                    allocated: segment.size(),
                    committed: segment.committed,
                })?;
            }
            let totals = Totals {
                is_server: heap.is_server,
                heaps: heap.parts.len(),
                allocated: heap.size(),
                committed: segments
                    .iter()
                    .fold(0, |sum, it| it.committed.saturating_add(sum)),
            };
            output.single("gc", &totals)?;
        }
        if self.loader || !self.gc {
            runtime.whole_heap()?;
            output.single("loader", &runtime.loader_memory())?;
        }
        Ok(())
    }
}
