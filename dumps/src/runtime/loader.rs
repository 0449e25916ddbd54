//! The runtime's own memory, outside the managed heap: types, stubs and compiled code.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Runtime;
use crate::dac::records::{CodeHeap, JitManager};
use crate::dac::{Out, Sos, Visitor, Word, out};
use crate::record::decode_all;

const MOST_HEAPS: usize = 32;

#[derive(Default, Serialize)]
pub struct LoaderMemory {
    /// Types, methods and stubs that stay until the process ends.
    pub permanent: u64,
    /// The same for assemblies that can be unloaded, and how many contexts those are in.
    pub collectible: u64,
    pub collectible_contexts: usize,
    /// Reserved, since a dump does not show how much of it is used.
    pub code: u64,
    /// The code of `DynamicMethod`s.
    pub dynamic_code: u64,
}

impl Runtime {
    pub fn loader_memory(&self) -> LoaderMemory {
        let global = self
            .dac
            .get(Sos::DomainLoaderAllocator, &[self.domain()])
            .unwrap_or(0);
        let allocators = self
            .modules()
            .iter()
            .map(|module| module.data.loader_allocator);
        let others: BTreeSet<_> = allocators.filter(|&it| it != global && it != 0).collect();
        let mut memory = LoaderMemory {
            permanent: self.committed(self.heaps_of([global])),
            collectible_contexts: others.len(),
            collectible: self.committed(self.heaps_of(others)),
            ..LoaderMemory::default()
        };
        let manager = (self.dac).call(Sos::JitManagerList, &[1], &[out::<JitManager>(), Word(0)]);
        let heaps = manager.and_then(|it| {
            self.dac
                .list(Sos::CodeHeapList, &[it.get::<JitManager>(0).address])
        });
        for CodeHeap {
            is_host,
            start,
            end,
        } in heaps.unwrap_or_default()
        {
            const EXPLICIT: u64 = 1;
            match is_host {
                0 => {
                    let blocks = self
                        .dac
                        .traverse(Sos::TraverseLoaderHeap, &[start, EXPLICIT]);
                    memory.code += blocks
                        .iter()
                        .map(|block| block[1].min(1 << 36))
                        .sum::<u64>();
                }
                _ => memory.dynamic_code += end.saturating_sub(start).min(1 << 40),
            }
        }
        memory
    }

    /// The address and the kind of each heap of the allocators, once.
    fn heaps_of(&self, allocators: impl IntoIterator<Item = u64>) -> Vec<[u64; 2]> {
        let rest = [
            Word(MOST_HEAPS as u64),
            Out(MOST_HEAPS * 8),
            Out(MOST_HEAPS * 4),
            out::<u32>(),
        ];
        let mut heaps = BTreeSet::new();
        let allocators = allocators.into_iter().map(|it| [it]);
        for reply in self
            .dac
            .call_each(Sos::LoaderAllocatorHeaps, allocators, &rest)
            .flatten()
        {
            let kinds = decode_all::<u32>(&reply.buffers[1]);
            heaps.extend(
                decode_all(&reply.buffers[0])
                    .zip(kinds)
                    .map(|(heap, kind)| [heap, kind.into()]),
            );
        }
        heaps.into_iter().filter(|heap| heap[0] != 0).collect()
    }

    /// Heaps reserve more than they use, and a dump holds only what is committed.
    fn committed(&self, heaps: Vec<[u64; 2]>) -> u64 {
        let replies = self
            .dac
            .call_each(Sos::TraverseLoaderHeap, heaps, &[Visitor]);
        let held =
            |[start, size]: [u64; 2]| self.dump.core.held(&(start..start.saturating_add(size)));
        replies
            .flatten()
            .map(|reply| decode_all(&reply.visits).map(held).sum::<u64>())
            .sum()
    }
}
