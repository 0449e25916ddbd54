//! The process controls all that a walker reads.

use super::machine::Machine;
use super::program::{Register, Step};
use super::*;
use crate::elf::Elf;
use crate::file::Root;
use crate::unwind::LiveMemory;

const START: u64 = 0x10_0000;
const WORDS: u64 = 2048;

fn debian_builds() -> [Arc<Build>; 3] {
    let ruby = "/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1";
    ["/usr/bin/python3", ruby, "/usr/bin/php"].map(|path| {
        let elf = Elf::open(path.as_ref()).expect(path);
        let module = Module::new(elf, Root::default(), path.into());
        Build::recognise(&module).expect(path).unwrap()
    })
}

/// Mostly pointers into itself, so that walks go far and in circles.
fn tangle(random: &mut fastrand::Rng) -> Vec<u8> {
    let word = |_| match random.u8(..16) {
        0 => random.u64(..),
        1 | 2 => random.u64(..300),
        3..6 => START,
        _ => START + 8 * random.u64(..WORDS / 2),
    };
    (0..WORDS).map(word).flat_map(u64::to_le_bytes).collect()
}

#[test]
fn a_walk_of_any_memory_ends() {
    let mut frames = 0;
    for (build, seed) in debian_builds()
        .iter()
        .flat_map(|it| (0..30).map(move |seed| (it, seed)))
    {
        let bytes = tangle(&mut fastrand::Rng::with_seed(seed));
        let memory = LiveMemory::new(None).with_copy(START, &bytes);
        let mut machine = Machine::new(&build.walker, &memory);
        *machine.register(Register::THREAD) = START;
        *machine.register(Register::ROOT) = START;
        machine.walk(|machine, step, function| {
            frames += u32::from(step != Step::Boundary);
            if frames % 16 == 0 {
                machine.describe(function);
            }
        });
    }
    assert!(frames > 100, "only {frames} frames were met");
}

#[test]
fn any_description_is_understood_or_refused() {
    let random = &mut fastrand::Rng::with_seed(1);
    for build in debian_builds() {
        let mut understood = 0;
        for _ in 0..3000 {
            let parts = random.usize(3..=6);
            let part = |_| Part {
                value: [1, 2, 4, u64::MAX, random.u64(..)][random.usize(..5)],
                bytes: Vec::from_iter((0..random.u8(..)).map(|_| random.u8(..))),
            };
            if let Some(function) = build.interpreter.function((0..parts).map(part).collect()) {
                understood += 1;
                (function.line)(random.u64(..) >> random.u32(..64));
                (function.line)(random.u64(..4000));
            }
        }
        assert!(understood > 100, "{build:?}: {understood}");
    }
}
