//! The DAC's interfaces that have a position: enumerators, stack walks and a method's IL map.

use super::client::{CONTEXT_FLAGS, CONTEXT_SIZE};
use super::wire::Call;
use super::{Argument, BATCH, Dac, LONGEST_LIST, Out, Sos, Word, method, out};
use crate::record::{Plain, decode_all};

/// More than an 8 MiB stack can hold.
const MOST_FRAMES: usize = 1 << 19;

pub struct RawFrame {
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
    /// The runtime's record of a transition, or 0 for a frame of managed code.
    pub transition: u64,
}

/// An interface, released when dropped.
struct Held<'a>(&'a Dac, u64);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.perform(Call {
            interface: self.1,
            slot: 2,
            arguments: Vec::new(),
        });
        self.0.held.update(|count| count - 1);
    }
}

impl<'a> Held<'a> {
    fn new(dac: &'a Dac, interface: u64) -> Self {
        dac.held.update(|count| count + 1);
        Self(dac, interface)
    }
}

impl Dac {
    /// Makes a call whose last buffer receives an interface.
    fn hold(&self, call: Call) -> Option<Held<'_>> {
        let interface = self.perform(call)?.get(0);
        (interface != 0).then(|| Held::new(self, interface))
    }

    /// All the items of the `ISOSEnum` that a method returns.
    pub fn enumerate<T: Plain>(&self, which: Sos, words: &[u64]) -> Option<Vec<T>> {
        const NEXT: u64 = 3;
        let list = self.hold(self.sos(which, words, &[out::<u64>()]))?;
        let buffers = [Out(BATCH * size_of::<T>()), out::<u32>()];
        let mut items = Vec::new();
        while items.len() < 16 * LONGEST_LIST as usize {
            let reply = self.perform(method(list.1, NEXT, &[BATCH as u64], &buffers))?;
            let count = reply.get::<u32>(1) as usize;
            items.extend(decode_all::<T>(&reply.buffers[0]).take(count));
            if count < BATCH {
                break;
            }
        }
        Some(items)
    }

    /// A thread's frames, innermost first, and whether the walk reached the last.
    pub fn frames(&self, os_id: u32) -> Option<(Vec<RawFrame>, bool)> {
        const TASK_BY_OS_THREAD_ID: u64 = 4;
        const CREATE_STACK_WALK: u64 = 8;
        const ALL_KINDS: u64 = 0xf;
        const CONTEXT: u64 = 0;
        const NEXT: u64 = 2;
        const REQUEST: u64 = 6;
        const FRAME_DATA: u64 = 0xf000_0000;
        let result = [out::<u64>()];
        let task = self.hold(method(
            self.process(),
            TASK_BY_OS_THREAD_ID,
            &[os_id.into()],
            &result,
        ))?;
        let walk = self.hold(method(task.1, CREATE_STACK_WALK, &[ALL_KINDS], &result))?;
        let wanted = [CONTEXT_FLAGS.into(), CONTEXT_SIZE as u64];
        let step = [
            method(walk.1, CONTEXT, &wanted, &[out::<u32>(), Out(CONTEXT_SIZE)]),
            method(walk.1, REQUEST, &[FRAME_DATA, 0, 0, 8], &result),
            method(walk.1, NEXT, &[], &[]),
        ];
        // Steps past the end are harmless, and cheaper than a round trip for each frame.
        let steps: Vec<_> = step.iter().cycle().take(3 * 16).cloned().collect();
        let mut frames = Vec::new();
        while frames.len() < MOST_FRAMES {
            for [context, transition, next] in self.perform_all(&steps).as_chunks().0 {
                let Some(context) = context.as_ref().filter(|reply| reply.status == 0) else {
                    return Some((frames, context.is_some()));
                };
                frames.push(RawFrame {
                    stack_pointer: u64::decode(&context.buffers[1][152..]),
                    instruction_pointer: u64::decode(&context.buffers[1][248..]),
                    transition: transition.as_ref().map_or(0, |reply| reply.get(0)),
                });
                if next.as_ref().is_none_or(|reply| reply.status != 0) {
                    return Some((frames, next.is_some()));
                }
            }
        }
        Some((frames, false))
    }

    /// The offset in its method's IL that the code at `address` was compiled from.
    pub fn il_offset(&self, address: u64) -> Option<u32> {
        const START: u64 = 24;
        const NEXT: u64 = 25;
        const END: u64 = 26;
        const ADDRESS_MAP: u64 = 11;
        const MOST_RANGES: usize = 8192;
        let started = self.perform(method(
            self.process(),
            START,
            &[address, 0],
            &[out::<u64>()],
        ))?;
        // A position is no interface, but a flush would spoil it too.
        let (position, _unflushed): (u64, _) = (started.get(0), Held::new(self, 0));
        let arguments = [Argument::In(position.to_le_bytes().into()), out::<u64>()];
        let instance =
            (position != 0).then(|| self.hold(method(self.process(), NEXT, &[], &arguments)))?;
        self.perform(method(self.process(), END, &[position], &[]));
        let buffers = [
            Word(MOST_RANGES as u64),
            out::<u32>(),
            Out(MOST_RANGES * 32),
        ];
        let map = self.perform(method(instance.as_ref()?.1, ADDRESS_MAP, &[], &buffers))?;
        // The prologue and code with no source have negative offsets, and take the one before.
        let ranges = decode_all::<[u64; 4]>(&map.buffers[1]).take(map.get::<u32>(0) as usize);
        let before = ranges.filter(|&[offset, start, ..]| offset as i32 >= 0 && start <= address);
        Some((before.max_by_key(|&[_, start, ..]| start)).map_or(0, |[offset, ..]| offset as u32))
    }
}
