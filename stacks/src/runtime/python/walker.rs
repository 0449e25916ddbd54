//! The walk of a thread's frames in CPython.

use super::layouts::Layout;
use crate::runtime::interpreter::assembler::{Assembler, Label};
use crate::runtime::interpreter::program::{Op, Program, Register};
use crate::unwind::arch;

/// A position is an offset in the bytecode, in the unit that the version uses.
pub fn program(layout: &Layout) -> Program {
    let mut code = Assembler::default();
    let [frame, function, position, temporary] = code.registers();
    let [boundary, caller, done] = code.labels();
    find_frame(&mut code, layout, frame, done);

    let next = code.here();
    if let (Some(owner), Some(first_native)) = (layout.frame_owner, layout.first_native_owner) {
        // From 3.12, the evaluator puts a frame of its own under the first that it runs.
        code.load_bytes(temporary, frame + owner, 1);
        code.test(temporary, Op::IsBelow, first_native)
            .if_zero(boundary);
    }
    code.load(function, frame + layout.frame_code);
    if layout.version >= (3, 14) {
        // The low bits of a reference are flags.
        code.compute(function, function, Op::And, !7);
    }
    load_position(&mut code, layout, [frame, function, position, temporary]);
    stamp(&mut code, layout, function);
    code.frame(function, position, |code| describe(code, layout, function));
    if let Some(is_entry) = layout.frame_is_entry {
        code.load_bytes(temporary, frame + is_entry, 1)
            .if_zero(caller);
    } else if layout.first_native_owner.is_some() {
        code.jump(caller);
    }
    code.bind(boundary);
    code.boundary();
    code.bind(caller);
    code.load(frame, frame + layout.frame_caller)
        .unless_zero(next);
    code.bind(done);
    code.finish()
}

/// Finds the thread's state in the interpreters' lists, which works with any C library, and whether
/// or not the thread holds the GIL. The memo saves the search for as long as it is still listed.
fn find_frame(code: &mut Assembler, layout: &Layout, frame: Register, none: Label) {
    let (thread, [interpreter, other]) = (Register::MEMO, code.registers());
    let [
        search,
        is_first,
        compare,
        next_thread,
        next_interpreter,
        found,
    ] = code.labels();
    // A new thread's state bears its parent's id for a moment, and has no frame.
    let load_frame = |code: &mut Assembler, otherwise| {
        code.peek(other, thread + layout.thread_id);
        match arch::THREAD.largest_record {
            None => code.compare(other, Register::THREAD).unless_zero(otherwise),
            Some(bytes) => {
                code.compute(other, Register::THREAD, Op::Subtract, other + 1);
                code.test(other, Op::IsBelow, bytes).if_zero(otherwise);
            }
        }
        code.peek(frame, thread + layout.thread_frame)
            .if_zero(otherwise);
        if let Some(current) = layout.cframe_frame {
            code.peek(frame, frame + current).if_zero(otherwise);
        }
    };
    code.compare(thread, 0).if_zero(search);
    load_frame(code, search);
    code.peek(other, thread + layout.thread_previous)
        .if_zero(is_first);
    code.peek(other, other + layout.thread_next);
    code.jump(compare);
    code.bind(is_first);
    code.peek(other, thread + layout.thread_interpreter);
    code.peek(other, other + layout.interpreter_threads);
    code.bind(compare);
    code.compare(other, thread).if_zero(found);

    code.bind(search);
    code.load(interpreter, Register::ROOT + layout.runtime_interpreters)
        .if_zero(none);
    let each_interpreter = code.here();
    code.load(thread, interpreter + layout.interpreter_threads)
        .if_zero(next_interpreter);
    let each_thread = code.here();
    load_frame(code, next_thread);
    code.jump(found);
    code.bind(next_thread);
    code.load(thread, thread + layout.thread_next)
        .unless_zero(each_thread);
    code.bind(next_interpreter);
    code.load(interpreter, interpreter + layout.interpreter_next)
        .unless_zero(each_interpreter);
    code.jump(none);
    code.bind(found);
}

fn load_position(
    code: &mut Assembler,
    layout: &Layout,
    [frame, function, position, start]: [Register; 4],
) {
    let Some(bytecode) = layout.code_bytecode else {
        code.load_bytes(position, frame + layout.frame_position, 4);
        return;
    };
    code.load(position, frame + layout.frame_position);
    let [shared, done] = code.labels();
    if let (Some(index), Some(copies), Some(entries)) =
        (layout.frame_copy, layout.code_copies, layout.copies_entries)
    {
        // Without the GIL, a thread may run its own copy of the bytecode.
        let [array] = code.registers();
        code.load_bytes(start, frame + index, 4).if_zero(shared);
        code.compute(start, start, Op::Multiply, 8);
        code.load(array, function + copies);
        code.compute(start, start, Op::Add, array);
        code.load(start, start + entries);
        code.compute(position, position, Op::Subtract, start);
        code.jump(done);
    }
    code.bind(shared);
    code.compute(position, position, Op::Subtract, function + bytecode);
    code.bind(done);
}

/// The fields from the first line to the line table never change. From 3.12 a serial number is
/// among them. Before, generated code can differ from what was freed in nothing but its text.
fn stamp(code: &mut Assembler, layout: &Layout, function: Register) {
    code.stamp(
        function + layout.code_first_line,
        layout.code_lines + 8 - layout.code_first_line,
    );
    if layout.code_serial.is_none() {
        let [string, length] = code.registers();
        for field in [layout.code_name, layout.code_file] {
            code.load(string, function + field);
            code.peek(length, string + layout.string_length);
            code.stamp(string + layout.ascii_characters, length);
        }
    }
}

/// The first line; the width and the characters of the name, and of the file; the line table.
fn describe(code: &mut Assembler, layout: &Layout, function: Register) {
    let [object, state, width, length] = code.registers();
    code.load_bytes(length, function + layout.code_first_line, 4);
    code.tell(length);
    for field in [layout.code_name, layout.code_file] {
        let [copy, tell] = code.labels();
        code.load(object, function + field);
        code.load_bytes(state, object + layout.string_state, 4);
        // An instance of a subclass has its characters elsewhere, and gets no width.
        code.compute(width, state, Op::And, layout.state_compact)
            .if_zero(tell);
        code.compute(
            width,
            state,
            Op::ShiftRight,
            layout.state_width_one.trailing_zeros(),
        );
        code.compute(width, width, Op::And, 7);
        code.bind(tell);
        code.tell(width);
        code.load(length, object + layout.string_length);
        code.compute(length, length, Op::Multiply, width);
        code.test(state, Op::And, layout.state_ascii)
            .unless_zero(copy);
        code.set(
            object,
            object + (layout.other_characters - layout.ascii_characters),
        );
        code.bind(copy);
        code.copy(object + layout.ascii_characters, length);
    }
    code.load(object, function + layout.code_lines);
    code.load(length, object + layout.bytes_length);
    code.copy(object + layout.bytes_start, length);
}
