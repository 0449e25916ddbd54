//! The walk of a thread's frames in Ruby.

use super::layouts::Layout;
use super::lines::{BLOCK_BYTES, BLOCK_WORDS, STORED_BYTES, STORED_WORDS};
use crate::runtime::interpreter::assembler::{Assembler, Label};
use crate::runtime::interpreter::program::{Op, Program, Register};
use crate::runtime::interpreter::thread_local::ThreadLocals;

/// A frame's flags, which are the same in every version: `VM_FRAME_FLAG_FINISH`,
/// `VM_FRAME_FLAG_CFRAME`, `VM_FRAME_MAGIC_MASK` and `VM_FRAME_MAGIC_DUMMY`.
const IS_ENTRY: u32 = 0x20;
const IS_NATIVE: u32 = 0x80;
const KIND: u32 = 0x7fff_0001;
const DUMMY: u32 = 0x7999_0001;

/// A position is an offset in the bytecode, in bytes. A method that is written in C is left to its
/// native frame.
pub fn program(layout: &Layout, thread_locals: ThreadLocals) -> Program {
    let mut code = Assembler::default();
    let [context, frame, end, flags, body, position, temporary] = code.registers();
    let [caller, done] = code.labels();
    find_context(&mut code, layout, thread_locals, [context, end], done);
    code.load(frame, context + layout.context_frame)
        .if_zero(done);

    let next = code.here();
    code.test(frame, Op::IsBelow, end).if_zero(done);
    code.load(flags, frame + layout.frame_environment);
    code.load(flags, flags.into());
    code.test(flags, Op::And, IS_NATIVE).unless_zero(caller);
    code.compute(temporary, flags, Op::And, KIND);
    code.compare(temporary, DUMMY).if_zero(caller);
    code.load(body, frame + layout.frame_code).if_zero(caller);
    code.load(body, body + layout.code_body);
    code.load(position, frame + layout.frame_position);
    code.load(temporary, body + layout.body_bytecode);
    code.compute(position, position, Op::Subtract, temporary);
    code.stamp(
        body + layout.body_path,
        layout.body_index + 8 - layout.body_path,
    );
    // Evaluated code can differ from what was collected in nothing but its text.
    with_names(&mut code, layout, body, |code, start, length| {
        code.stamp(start.into(), length);
    });
    code.frame(body, position, |code| describe(code, layout, body));
    code.test(flags, Op::And, IS_ENTRY).if_zero(caller);
    code.boundary();
    code.bind(caller);
    code.set(frame, frame + layout.frame_size);
    code.jump(next);
    code.bind(done);
    code.finish()
}

/// A stripped file does not say which of its few thread-local words is the context of execution.
/// It is the one whose thread points back to it, and whose stack ends in a dummy frame. The memo is
/// where that was last time.
fn find_context(
    code: &mut Assembler,
    layout: &Layout,
    thread_locals: ThreadLocals,
    [context, end]: [Register; 2],
    none: Label,
) {
    const MOST_SEARCHED: u32 = 1024;
    let (offset, [start, other]) = (Register::MEMO, code.registers());
    let [search, next, found] = code.labels();
    let size = thread_locals.size.min(MOST_SEARCHED);
    let examine = |code: &mut Assembler, beyond, otherwise| {
        code.test(offset, Op::IsBelow, size).if_zero(beyond);
        code.compute(other, start, Op::Add, offset);
        code.peek(context, other.into()).if_zero(otherwise);
        code.peek(other, context + layout.context_thread)
            .if_zero(otherwise);
        code.peek(other, other + layout.thread_context);
        code.compare(other, context).unless_zero(otherwise);
        code.peek(end, context + layout.context_stack_words);
        code.compute(end, end, Op::Multiply, 8);
        code.peek(other, context + layout.context_stack);
        code.compute(end, end, Op::Add, other);
        code.peek(
            other,
            end + layout.frame_environment.wrapping_sub(layout.frame_size),
        );
        code.peek(other, other.into());
        code.compute(other, other, Op::And, KIND);
        code.compare(other, DUMMY).if_zero(found);
    };
    thread_locals.locate(code, start, none);
    examine(code, search, search);
    code.bind(search);
    code.set(offset, 0);
    let each = code.here();
    examine(code, none, next);
    code.bind(next);
    code.set(offset, offset + 8);
    code.jump(each);
    code.bind(found);
}

/// The label, the path, the length of the bytecode, the entries with its lines, and their index.
fn describe(code: &mut Assembler, layout: &Layout, body: Register) {
    let [object, flags, length] = code.registers();
    let [has_index] = code.labels();
    with_names(code, layout, body, |code, start, length| {
        code.copy(start.into(), length);
    });
    code.load_bytes(flags, body + layout.body_words, 4);
    code.tell(flags);
    code.load(object, body + layout.body_entries);
    code.load_bytes(length, body + layout.body_entry_count, 4);
    code.compute(length, length, Op::Multiply, layout.entry_size);
    code.copy(object.into(), length);

    code.set(length, 0);
    code.load(object, body + layout.body_index)
        .if_zero(has_index);
    code.set(length, flags + (BLOCK_WORDS - 1 - STORED_WORDS));
    code.compute(length, length, Op::ShiftRight, BLOCK_WORDS.ilog2());
    code.compute(length, length, Op::Multiply, BLOCK_BYTES);
    code.set(length, length + STORED_BYTES);
    code.bind(has_index);
    code.copy(object.into(), length);
}

/// Calls `each` with the start and the length of the label, and then of the path.
fn with_names(
    code: &mut Assembler,
    layout: &Layout,
    body: Register,
    each: fn(&mut Assembler, Register, Register),
) {
    let registers @ [object, flags, length] = code.registers();
    let [has_path, first_element] = code.labels();
    code.load(object, body + layout.body_label);
    find_text(code, layout, registers);
    each(code, object, length);

    // A path that differs from the real path is in an array with it.
    code.load(object, body + layout.body_path);
    code.load(flags, object.into());
    code.compute(length, flags, Op::And, layout.type_mask);
    code.compare(length, layout.type_array)
        .unless_zero(has_path);
    code.set(length, object + layout.array_embedded);
    code.test(flags, Op::And, layout.array_is_embedded)
        .unless_zero(first_element);
    code.load(length, object + layout.array_pointer);
    code.bind(first_element);
    code.load(object, length.into());
    code.bind(has_path);
    find_text(code, layout, registers);
    each(code, object, length);
}

/// Replaces a string with the address of its text, and sets its length.
fn find_text(code: &mut Assembler, layout: &Layout, [string, flags, length]: [Register; 3]) {
    let [embedded, found] = code.labels();
    code.load(flags, string.into());
    code.load(length, string + layout.string_length);
    code.test(flags, Op::And, layout.string_is_apart)
        .if_zero(embedded);
    code.load(string, string + layout.string_pointer);
    code.jump(found);
    code.bind(embedded);
    if let Some(mask) = layout.string_length_in_flags {
        code.compute(length, flags, Op::And, mask);
        code.compute(length, length, Op::ShiftRight, mask.trailing_zeros());
    }
    code.set(string, string + layout.string_embedded);
    code.bind(found);
}
