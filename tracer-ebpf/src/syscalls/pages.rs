//! Code that finds out whether the memory that probes will read is there, or brings it in.

use sonde_dsl::ir::Space;
use sonde_dsl::types::Int;

use super::arguments::Arguments;
use super::reads::{Form, Reads};
use crate::asm::{Alu, Builder, Control, Helper, Label, Linkage, Place, Var};
use crate::codegen::Emitter;
use crate::object::FunctionRef;

/// The smallest page of any architecture.
const PAGE: u32 = 4096;
/// Nothing is mapped below this, so a smaller argument is null or no address.
const LOWEST_ADDRESS: u32 = PAGE;
/// How much of a string is searched for its end at a time.
const CHUNK: u32 = 56;
const MOST_CHUNKS: u32 = 80;
const MOST_PAGES: u32 = 17;
const MOST_VECTOR_ELEMENTS: u32 = 64;

/// What to do about a page that is not there.
#[derive(Clone, Copy)]
pub enum Absent {
    /// Only a sleepable program can.
    BringIn,
    Jump(Label),
}

pub fn check(cx: &mut Emitter<'_>, reads: &Reads, arguments: &Arguments, absent: Absent) {
    let sleeps = matches!(absent, Absent::BringIn);
    let span = |cx: &mut Emitter<'_>, form, address: Var, length: Var| {
        let routine = if form == Form::Bytes {
            bytes(cx, sleeps)
        } else {
            text(cx, sleeps)
        };
        let end = cx.add(address, length);
        let is_absent = cx.call_function(routine, (address, end));
        if let Absent::Jump(label) = absent {
            let is_absent = cx.wrap(is_absent, Int::U32);
            cx.jump_if(is_absent.differs(0), label);
        }
    };
    for read in &reads.all {
        let address = arguments.argument(cx, read.argument);
        let length = match read.length {
            Some(index) => {
                let length = arguments.argument(cx, index);
                let length = cx.wrap(length, Int::U32);
                cx.clamp(length, read.most_bytes)
            }
            None => cx.var(read.most_bytes),
        };
        if read.form != Form::Vector {
            span(cx, read.form, address, length);
            continue;
        }
        cx.repeat(8 * MOST_VECTOR_ELEMENTS, 8, |cx, offset, labels| {
            let (slot, word) = (cx.add(address, offset), cx.var(8));
            span(cx, Form::Bytes, slot, word);
            let element = cx.read_int(Space::User, slot, 0, Int::U64, None);
            cx.jump_if(element.equals(0), labels.done);
            span(cx, Form::Text, element, length);
        });
    }
}

/// A function of a start and an end, which returns 1 if some page between them cannot be read.
fn bytes(b: &mut Builder, sleeps: bool) -> FunctionRef {
    let name = if sleeps {
        "bring_in_bytes"
    } else {
        "lacks_bytes"
    };
    b.routine(name, Linkage::Global, |b, [start, end]| {
        let (address, byte) = (b.var(start), b.stack(8));
        b.when(address.below(LOWEST_ADDRESS), |b| b.ret(0));
        b.repeat(MOST_PAGES, 1, |b, _, labels| {
            b.jump_if(address.at_least(end), labels.done);
            touch(b, sleeps, byte, address);
            b.update(address, Alu::Or, PAGE - 1);
            b.update(address, Alu::Add, 1);
        });
    })
}

/// As [`bytes`], but it stops at a zero byte, past which there may be no page at all.
fn text(b: &mut Builder, sleeps: bool) -> FunctionRef {
    let name = if sleeps {
        "bring_in_text"
    } else {
        "lacks_text"
    };
    b.routine(name, Linkage::Global, |b, [start, end]| {
        let (address, chunk) = (b.var(start), b.stack(CHUNK));
        b.when(address.below(LOWEST_ADDRESS), |b| b.ret(0));
        b.repeat(MOST_CHUNKS, 1, |b, _, labels| {
            b.jump_if(address.at_least(end), labels.done);
            touch(b, sleeps, chunk, address);
            let last = b.or(address, PAGE - 1);
            let next_page = b.add(last, 1);
            b.jump_if(next_page.at_least(end), labels.done);
            let left = b.sub(next_page, address);
            let size = b.clamp(left, CHUNK);
            // The result counts a terminator, which takes the last byte's place if there is none.
            let length = b.call(Helper::ReadUserText, (chunk, size, address));
            b.jump_if(length.signed_below(size), labels.done);
            b.update(address, Alu::Add, size);
            let before = b.sub(address, 1);
            b.call(Helper::ReadUser, (chunk, 1, before));
            let byte = b.load(chunk, Int::U8);
            b.jump_if(byte.equals(0), labels.done);
        });
    })
}

/// Returns 1 from the function unless the byte at `address` can be read.
fn touch(b: &mut Builder, sleeps: bool, byte: Place, address: Var) {
    let helper = if sleeps {
        Helper::CopyFromUser
    } else {
        Helper::ReadUser
    };
    let failed = b.call(helper, (byte, 1, address));
    b.when(failed.differs(0), |b| b.ret(1));
}
