//! Reading and writing traced memory.

use sonde_dsl::ir::{Cause, Op, Shape, Space, Word};
use sonde_dsl::types::Int;

use super::Cast;
use super::{Buffer, Bytes, Emitter};
use crate::asm::{Control, Helper, Label, Linkage, Operand, Place, Var};
use crate::faults::{self, Counter};
use crate::kernel_types;

/// The helpers for the kernel's memory and for the process's.
const BYTES: [Helper; 2] = [Helper::ReadKernel, Helper::ReadUser];
const TEXT: [Helper; 2] = [Helper::ReadKernelText, Helper::ReadUserText];

impl Emitter<'_> {
    /// Compiles `Load`, `Read` or `ReadText`.
    pub(super) fn read(&mut self, op: &Op) {
        let (failed, done) = (self.label(), self.label());
        match *op {
            Op::Load {
                dst,
                space,
                address,
                offset,
                int,
            } => {
                let address = self.word(address);
                if let Some(cast) = self.cast_for(space).filter(|_| !self.save_stack) {
                    let address = self.add(address, offset);
                    let value = self.load_or_count(cast, space, address, int);
                    self.define(dst, value);
                    return self.keep_exposed_scratch();
                }
                let value = self.read_int(space, address, offset, int, Some(failed));
                self.define(dst, value);
                self.jump(done);
                self.bind(failed);
                self.define(dst, 0);
            }
            Op::Read {
                dst,
                space,
                address,
                length,
            } => {
                let (dst, address, length) =
                    (self.buffer(dst), self.word(address), self.word(length));
                let length = self.bounded(length, Buffer::capacity(dst.shape));
                match length {
                    Operand::Imm(length) if dst.is_whole() => {
                        let filled = length as u32 & !7;
                        self.zero(dst.bytes().plus(filled), dst.room() - filled);
                    }
                    _ => self.start_filling(dst),
                }
                self.set_length(dst, length);
                self.jump_if(length.equals(0), done);
                let status = self.call_reader(BYTES, space, dst.bytes(), length, address);
                self.jump_if(status.differs(0), failed);
                self.jump(done);
                self.bind(failed);
            }
            Op::ReadText {
                dst,
                space,
                address,
                limit,
            } => {
                let (dst, address, limit) =
                    (self.buffer(dst), self.word(address), self.word(limit));
                self.read_text(dst, space, address, limit, failed);
                self.jump(done);
                self.bind(failed);
                self.assign(dst, Bytes::Constant(&[]));
            }
            _ => unreachable!("not a read"),
        }
        self.fault(Cause::ReadFailed);
        self.bind(done);
        self.keep_exposed_scratch();
    }

    fn keep_exposed_scratch(&mut self) {
        if self.variables.exposes_scratch {
            self.need_scratch();
        }
    }

    fn cast_for(&self, space: Space) -> Option<Cast> {
        // The nanoseconds saved are not worth reading the kernel's types for.
        let worthwhile = space != Space::User && self.is_hot() && kernel_types::are_read();
        worthwhile.then(Cast::available).flatten()
    }

    /// Scripts have many such loads, so all but the load itself is one routine.
    fn load_or_count(&mut self, cast: Cast, space: Space, address: Var, int: Int) -> Var {
        let Counter { table, index } = self.faults.counter(self, Cause::ReadFailed);
        let name = format!("read_{space:?}_or_count_{}", table.offset).to_lowercase();
        let routine = self.routine(&name, Linkage::Global, |cx, [address, size, index]| {
            cx.read_checked(cast, space, address, size);
            faults::count_in(cx, table, index);
        });
        let unsigned = Int {
            signed: false,
            ..int
        };
        let value = cast.load(self, address, unsigned);
        self.when(value.equals(0), |cx| {
            // A global function takes only plain numbers.
            let address = cx.untype(address);
            let checked = cx.call_function(routine, (address, u32::from(int.bytes), index));
            cx.set(value, checked);
        });
        self.wrap(value, int)
    }

    /// In a routine, for a load that gave 0: returns the `size` bytes at `address`, or falls through.
    fn read_checked(&mut self, cast: Cast, space: Space, address: Var, size: Var) {
        let within = self.and(address, cast.block_size() - 1);
        let end = self.add(within, size);
        self.when(end.below(cast.block_size() + 1), |cx| {
            let block = cx.sub(address, within);
            let bits = cast.any_bits(cx, block);
            cx.when(bits.differs(0), |cx| cx.ret(0));
        });
        let (landing, size) = (self.stack(8), self.clamp(size, 8));
        self.store_word(landing, 0);
        let status = self.call_reader(BYTES, space, landing, size.into(), address.into());
        self.when(status.equals(0), |cx| {
            let word = cx.load_word(landing);
            cx.ret(word);
        });
    }

    /// Reads an integer of traced memory. If that fails it gives 0 and jumps to `failed`, if given.
    /// No fault is counted.
    pub fn read_int(
        &mut self,
        space: Space,
        address: impl Into<Operand>,
        offset: i32,
        int: Int,
        failed: Option<Label>,
    ) -> Var {
        let address = self.add(address, offset);
        let Some(cast) = self.cast_for(space) else {
            return self.read_with_helper(space, address, int, failed);
        };
        let value = cast.load(self, address, int);
        self.when(value.equals(0), |cx| {
            // A call would take one of the few frames that are left.
            let checked = match cx.save_stack {
                true => cx.read_with_helper(space, address, int, failed),
                false => cx.read_again(cast, space, address, int, failed),
            };
            cx.set(value, checked);
        });
        value
    }

    /// For a load that gave 0. The code is shared, so the verifier walks it once.
    fn read_again(
        &mut self,
        cast: Cast,
        space: Space,
        address: Var,
        int: Int,
        failed: Option<Label>,
    ) -> Var {
        let name = match space {
            Space::Kernel => "read_kernel_again",
            _ => "read_again",
        };
        // Gives the `size` bytes at `address`, or `otherwise`.
        let routine = self.routine(name, Linkage::Global, |cx, [address, size, otherwise]| {
            cx.read_checked(cast, space, address, size);
            cx.ret(otherwise);
        });
        // A global function takes only plain numbers.
        let address = self.untype(address);
        let read = |cx: &mut Self, otherwise: i32| {
            cx.call_function(routine, (address, u32::from(int.bytes), otherwise))
        };
        let word = read(self, if failed.is_some() { -1 } else { 0 });
        if let Some(failed) = failed {
            if int.bytes == 8 && space == Space::Either {
                // The process's memory may hold that very value.
                self.when(word.equals(-1), |cx| {
                    let second = read(cx, 0);
                    cx.jump_if(second.equals(0), failed);
                });
            } else {
                self.jump_if(word.equals(-1), failed);
            }
        }
        self.wrap(word, int)
    }

    fn read_with_helper(
        &mut self,
        space: Space,
        address: Var,
        int: Int,
        failed: Option<Label>,
    ) -> Var {
        self.scope(|cx| {
            let landing = cx.stack(8);
            let size = u32::from(int.bytes).into();
            let status = cx.call_reader(BYTES, space, landing, size, address.into());
            let value = cx.load(landing, int);
            if let Some(failed) = failed {
                cx.jump_if(status.differs(0), failed);
            }
            value
        })
    }

    /// Leaves `dst` in no particular state if it jumps to `failed`.
    pub(super) fn read_text(
        &mut self,
        dst: Buffer,
        space: Space,
        address: Operand,
        limit: Operand,
        failed: Label,
    ) {
        let capacity = Buffer::capacity(dst.shape);
        if !dst.is_text() {
            let shape = Shape::Text(capacity);
            let text = Buffer::at(shape, self.temporary(Buffer::size(shape)));
            self.read_text(text, space, address, limit, failed);
            return self.assign(dst, text.into());
        }
        self.start_filling(dst);
        let limit = self.bounded(limit, capacity);
        let size = self.add(limit, 1);
        let count = self.call_reader(TEXT, space, dst.bytes(), size.into(), address);
        self.when(count.signed_at_most(0), |cx| {
            cx.jump_if(count.differs(0), failed);
            // Older kernels leave the terminator of an empty user string out of the count.
            cx.set(count, 1);
        });
        self.finish_text(dst, count);
    }

    fn call_reader(
        &mut self,
        [kernel, user]: [Helper; 2],
        space: Space,
        to: Place,
        size: Operand,
        from: Operand,
    ) -> Var {
        let result = self.unset();
        let call = |cx: &mut Self, helper| {
            let returned = cx.call(helper, (to, size, from));
            cx.set(result, returned);
        };
        match space {
            Space::Kernel => call(self, kernel),
            Space::User => call(self, user),
            Space::Either => self.either(
                from.signed_below(0),
                |cx| call(cx, kernel),
                |cx| call(cx, user),
            ),
        }
        result
    }

    pub(super) fn write_user(&mut self, address: Word, src: Bytes<'_>, length: Word) -> Var {
        let (address, length, result) = (self.word(address), self.word(length), self.var(0));
        // Text has its terminator to give too, and a constant is followed by zeros.
        let most = match src {
            Bytes::Buffer(buffer) if !buffer.is_text() => src.capacity(),
            _ => src.capacity() + 1,
        };
        self.when(length.differs(0), |cx| {
            // The verifier must see that the size is not 0.
            let less_one = cx.sub(length, 1);
            let less_one = cx.clamp(less_one, most.saturating_sub(1));
            let (size, from) = (cx.add(less_one, 1), cx.start_of(src));
            let status = cx.call(Helper::WriteUser, (address, from, size));
            cx.set(result, status);
        });
        result
    }
}
