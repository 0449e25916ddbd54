//! The collector's handles.

use foldhash::HashSet;

use super::Runtime;
use crate::dac::records::{HandleData, HeapData};
use crate::dac::{Dac, Patch, Sos};
use crate::record::decode_all;

const MOST_HEAPS: u64 = 1024;
/// How far past the runtime's file its zeroed data may reach.
const LARGEST_DATA: u64 = 4 << 20;

impl Runtime {
    pub fn handles(&self) -> &[HandleData] {
        self.handles.get_or_init(|| {
            let all = |dac: &Dac| dac.enumerate(Sos::HandleEnum, &[]);
            let patched = self
                .with_idle_heaps()
                .and_then(|it| self.dac.patched(it).ok());
            let found = patched.as_ref().and_then(all).or_else(|| all(&self.dac));
            found.unwrap_or_default()
        })
    }

    /// The server collector has a table of handles for each heap. Since .NET 9 it idles the heaps
    /// that it does not need, and the DAC then skips their tables, which are still in use. This
    /// gives the collector's count of heaps as it would be with none idle, if any is.
    fn with_idle_heaps(&self) -> Option<Patch> {
        let parts = &self.heap().ok()?.parts;
        let (first, dump) = ((*parts.first()?)?, &self.dump);
        // The collector's table for debuggers points to the count, and then to the list.
        let is_pair = |pair: &&[u64]| {
            let list = || dump.word(dump.word(pair[1])?);
            pair[0] != 0
                && dump.get::<u32>(pair[0]) == Some(parts.len() as u32)
                && list() == Some(first)
        };
        let mut mappings = dump
            .own_mappings(dump.image_at(dump.runtime().ok()?.base)?)
            .rev();
        let end = mappings.next()?.end + LARGEST_DATA;
        let start = mappings
            .nth(1)?
            .start
            .max(end.saturating_sub(2 * LARGEST_DATA));
        let is_near = |pair: &&[u64]| pair.iter().all(|it| (start..end).contains(it));
        let pages = (start..end)
            .step_by(4096)
            .filter_map(|page| dump.bytes(page, 4096));
        let words: Vec<u64> = pages
            .flat_map(|page| decode_all(&page).collect::<Vec<_>>())
            .collect();
        let pair = words.windows(2).filter(is_near).find(is_pair)?;

        // The list has no end mark, but all heaps agree on the bounds of the address space.
        let bounds = |heap| {
            Some(
                self.dac
                    .get::<HeapData>(Sos::GcHeapDetails, &[heap])?
                    .bounds,
            )
        };
        let (list, expected, mut seen) = (dump.word(pair[1])?, bounds(first)?, HashSet::default());
        let heaps = (0..MOST_HEAPS).map_while(|index| dump.word(list + index * 8));
        let count = heaps
            .take_while(|&it| it != 0 && seen.insert(it) && bounds(it) == Some(expected))
            .count();
        (count > parts.len()).then_some(Patch {
            address: pair[0],
            value: count as u32,
        })
    }
}
