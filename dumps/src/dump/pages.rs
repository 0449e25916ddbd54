//! A cache of pages. Mapping the dump instead would let it all count as our memory.

use super::core_file::ADDRESS_LIMIT;

pub const PAGE: usize = 4096;
const SLOTS: usize = 4093;

pub type Page = [u8; PAGE];

/// Each page has one slot, which holds its number and its contents, if it has any.
pub struct Pages(Vec<(u64, Option<Box<Page>>)>);

impl Default for Pages {
    fn default() -> Self {
        Self(vec![(u64::MAX, None); SLOTS])
    }
}

impl Pages {
    /// Fills `into` up to the first page that `load` lacks, and returns how much that is.
    pub fn read(
        &mut self,
        address: u64,
        into: &mut [u8],
        mut load: impl FnMut(u64, &mut Page) -> bool,
    ) -> usize {
        let mut done = 0;
        while done < into.len() && address < ADDRESS_LIMIT {
            let at = address + done as u64;
            let (number, skipped) = (at / PAGE as u64, at as usize % PAGE);
            let (held, page) = &mut self.0[number as usize % SLOTS];
            if *held != number {
                *held = number;
                let buffer = page.get_or_insert_with(|| Box::new([0; PAGE]));
                if !load(number * PAGE as u64, buffer) {
                    *page = None;
                }
            }
            let Some(page) = page else { break };
            let size = (into.len() - done).min(PAGE - skipped);
            into[done..done + size].copy_from_slice(&page[skipped..skipped + size]);
            done += size;
        }
        done
    }
}
