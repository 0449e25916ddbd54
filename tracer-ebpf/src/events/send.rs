//! The code that puts records in the ring.

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::ir::{Cause, Data, EventId, Leaf, Shape};

use super::{BELL, Channel, Cursor, Events, RING_HEADER, argument_shapes, largest_record};
use crate::asm::{Builder, Control, Helper, Linkage, Operand, Place, Var};
use crate::codegen::{Buffer, Bytes, Emitter};
use crate::frequency::is_hot;

impl Events {
    /// Compiles an `Emit`. For `Exit`, the caller has already stopped the other probes.
    pub fn compile(&self, cx: &mut Emitter<'_>, id: EventId, arguments: &[Leaf]) {
        let event = &cx.program.events[id.index()];
        let shapes = argument_shapes(event);
        let is_word = |shape: &Shape| matches!(shape, Shape::Word | Shape::Stack { .. });
        let record = match largest_record(event) {
            bytes if shapes.iter().all(is_word) => cx.temporary(bytes),
            bytes => cx.scratch(bytes),
        };
        cx.store_word(record, id.0);
        let mut cursor = Cursor::new(record);
        cursor.advance(cx, 8);
        for (&shape, &leaf) in shapes.iter().zip(arguments) {
            let bytes = match leaf {
                Leaf::Data(data) if !is_word(&shape) => Some(fitted(cx, data, shape)),
                _ => None,
            };
            let to = cursor.place(cx);
            let size = match bytes {
                Some(bytes) => cx.encode(to, bytes),
                None => {
                    cx.store_leaf(to, shape, leaf);
                    8.into()
                }
            };
            cursor.advance(cx, size);
        }
        let size = cursor.offset(cx);
        if event.action.is_control() {
            self.send_control(cx, id, record, largest_record(event));
        } else {
            self.send(cx, record, size, |cx| cx.fault(Cause::EventDropped));
        }
    }

    /// Sends a record of data, or else runs `lost`.
    pub fn send(
        &self,
        cx: &mut Emitter<'_>,
        record: Place,
        size: Operand,
        lost: impl FnOnce(&mut Emitter<'_>),
    ) {
        let Some(channel) = &self.channel else { return };
        self.await_room(cx, channel);

        cx.block(|cx, sent| {
            let flags = admit(cx, channel, size);
            cx.when(flags.differs(0), |cx| {
                let error = cx.call(Helper::RingOutput, (channel.ring, record, size, flags));
                cx.jump_if(error.equals(0), sent);
            });
            lost(cx);
        });
    }

    /// Wakes the pump, so that it calls [`super::Listener::poll`].
    pub fn ring_bell(&self, b: &mut Builder) {
        let Some(channel) = &self.channel else { return };
        let bell = b.object.constant(&u64::from(BELL).to_ne_bytes());
        let flags = sys::BPF_RB_FORCE_WAKEUP;
        b.call(Helper::RingOutput, (channel.ring, bell, 8, flags));
    }

    fn send_control(&self, cx: &mut Emitter<'_>, id: EventId, record: Place, size: u32) {
        let Some(channel) = &self.channel else { return };
        let Ok(index) = channel
            .controls
            .binary_search_by_key(&id, |control| control.event)
        else {
            return;
        };
        let waiting = channel.controls[index].waiting.place();
        // The pump's own system calls can fire a hot probe, which must not then wake it again.
        let point = cx.program.probes[cx.probe().index()].points.first();
        let is_urgent =
            channel.controls[index].exits || !point.is_some_and(|point| is_hot(point.kind));
        self.await_room(cx, channel);
        cx.block(|cx, sent| {
            // It must not overtake one that is already waiting outside the ring.
            let deferred = cx.load_word(channel.deferred.place());
            cx.when(deferred.equals(0), |cx| {
                let flags = if is_urgent {
                    cx.var(sys::BPF_RB_FORCE_WAKEUP)
                } else {
                    admit(cx, channel, size.into())
                };
                cx.when(flags.equals(0), |cx| cx.set(flags, sys::BPF_RB_NO_WAKEUP));
                let error = cx.call(Helper::RingOutput, (channel.ring, record, size, flags));
                cx.jump_if(error.equals(0), sent);
            });
            cx.copy(waiting.plus(8), record.plus(8), size - 8);
            cx.atomic_add(channel.deferred.place(), 1);
            cx.atomic_add(waiting, 1);
        });
    }

    fn await_room(&self, cx: &mut Emitter<'_>, channel: &Channel) {
        if self.overflows {
            self.wait_while(cx, "ring", |b| used(b, channel).above(channel.size / 2));
        }
    }
}

/// `data`, cut or padded as a leaf of `shape` would have it.
fn fitted<'a>(cx: &mut Emitter<'a>, data: Data, shape: Shape) -> Bytes<'a> {
    let bytes = cx.data(data);
    let fits = match (shape, bytes) {
        (Shape::Block(_), Bytes::Buffer(buffer)) => buffer.shape == shape,
        (Shape::Block(size), Bytes::Constant(constant)) => constant.len() == size as usize,
        _ => bytes.capacity() <= Buffer::capacity(shape),
    };
    if fits {
        return bytes;
    }
    let copy = Buffer::at(shape, cx.scratch(Buffer::size(shape)));
    cx.assign(copy, bytes);
    copy.into()
}

fn used(b: &mut Builder, channel: &Channel) -> Var {
    b.call(Helper::RingQuery, (channel.ring, sys::BPF_RB_AVAIL_DATA))
}

/// Returns the flags with which to send `size` bytes of data, or 0 if there is no room for them.
fn admit(b: &mut Builder, channel: &Channel, size: Operand) -> Var {
    let routine = b.routine("ring_admit", Linkage::Global, |b, [size]| {
        choose_flags(b, channel, size)
    });
    b.call_function(routine, (size,))
}

fn choose_flags(b: &mut Builder, channel: &Channel, size: Var) {
    let used = used(b, channel);
    let after = b.add(used, size);
    let most = channel.size - channel.size / 8 - RING_HEADER;
    b.when(after.above(most), |b| b.ret(0));
    let wake_at = b.load_word(channel.wake_at.place());
    b.when(after.below(wake_at), |b| b.ret(sys::BPF_RB_NO_WAKEUP));
    let next = b.add(after, channel.batch());
    b.store_word(channel.wake_at.place(), next);
    b.ret(sys::BPF_RB_FORCE_WAKEUP);
}
