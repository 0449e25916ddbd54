//! Unwinding the code that YJIT generates.
//!
//! Ruby's methods call each other there by jumps, so one native frame serves them all. It holds only
//! a few saved registers, and so the first word that can be a return address is one.

use crate::runtime::Inspector;
use crate::unwind::ahead::follows_call;
use crate::unwind::arch::{STACK_POINTER, sized_frame};
use crate::unwind::{Activation, Generated, Kind, Step};

pub(crate) const KIND: Kind = Kind {
    signature: super::KIND.signature,
    open: |_| Ok(Box::new(Yjit)),
};

/// Enough for every register, which is what a call of the compiler saves.
const LARGEST_FRAME: u64 = 8 * 20;

struct Yjit;

impl Generated for Yjit {
    fn step(&mut self, process: &Inspector, frame: &mut Activation<'_>) -> Option<Step> {
        let sp = frame
            .module
            .is_none()
            .then(|| frame.thread.link(STACK_POINTER))??;
        let word = |offset: u64| frame.thread.peek(sp.wrapping_add(offset));
        let (host, mut sizes) = (&process.target.host, (0..LARGEST_FRAME).step_by(8));
        // The caller is Ruby itself, so its file has the code, even once the process is gone.
        let is_return = |address: u64| {
            let address = address.wrapping_sub(host.bias);
            host.module.frame_tables().function(address).is_some()
                && follows_call(&*host.module, address)
        };
        let size = sizes.find(|&size| word(size).is_some_and(is_return))?;
        // With `--yjit-perf`, it pushes the frame pointer, sets it, and pushes it again.
        let is_chained = size >= 16 && word(size - 16) == Some(sp.wrapping_add(size - 8));
        Some(Step {
            rule: Some(sized_frame(size as i64, is_chained)),
            ..Step::default()
        })
    }
}
