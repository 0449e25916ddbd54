//! Fuzzing targets: the text of any call, with any arguments and memory.

use std::borrow::Cow;

use sonde_fuzz::{Rng, Target, keep};

use crate::line::{before_terminator, field};
use crate::{Call, Line, Memory, Moment, Signature};

pub const TARGETS: &[Target] = &[Target {
    name: "strace",
    seeds,
    run: call,
    rounds: 10_000,
}];

/// An input is a call's place in the table, its arguments and result, and then this memory.
const WORDS: usize = 8;

/// Every address leads somewhere into it.
struct Wrapped<'a>(&'a [u8]);

impl Wrapped<'_> {
    fn from(&self, address: u64) -> Option<&[u8]> {
        self.0.get(address as usize % 512..)
    }
}

impl Memory for Wrapped<'_> {
    fn bytes(&self, _: Moment, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        let rest = self.from(address)?;
        Some(rest[..length.min(rest.len())].into())
    }

    fn text(&self, address: u64) -> Option<Cow<'_, [u8]>> {
        Some(before_terminator(self.from(address)?).into())
    }

    fn count(&self, address: u64) -> Option<u64> {
        address.is_multiple_of(2).then_some(address)
    }

    fn path(&self, _: Moment, descriptor: i32) -> Option<Cow<'_, [u8]>> {
        self.text(descriptor as u64)
    }
}

fn signatures() -> impl Iterator<Item = &'static Signature> {
    crate::table::GROUPS.iter().flat_map(|(_, calls)| *calls)
}

/// Small numbers, which are mostly valid lengths, commands and families.
fn seeds() -> Vec<Vec<u8>> {
    let seed = |index| {
        let mut rng = Rng::with_seed(index);
        let rest = (1..WORDS + 48).map(|_| rng.u64(..160) >> rng.u8(..6));
        [index]
            .into_iter()
            .chain(rest)
            .flat_map(u64::to_le_bytes)
            .collect()
    };
    (0..signatures().count() as u64).map(seed).collect()
}

fn call(input: &[u8]) -> bool {
    let Some((head, memory)) = input.split_at_checked(8 * WORDS) else {
        return false;
    };
    let [index, arguments @ .., result]: [u64; WORDS] =
        std::array::from_fn(|word| field(head, 8 * word, 8));
    let Some(signature) = signatures().nth(index as usize % 512) else {
        return false;
    };
    let result = (index & 512 == 0).then_some(result as i64);
    let mut line = Line {
        out: &mut Vec::new(),
        call: &Call { arguments, result },
        memory: &Wrapped(memory),
        limit: [32, 0, 4096][input.len() % 3],
    };
    line.start(signature.name, signature);
    line.finish(signature);
    line.result(signature);
    keep(line.out);
    true
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
