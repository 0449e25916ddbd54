//! The quick run of every target that is part of the tests: seeded damage, with no guidance.

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::Target;

/// What the compiler needs for the deepest script that it accepts.
const STACK_BYTES: usize = 64 << 20;

pub fn check(targets: &[Target]) {
    let faults = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let all = || Vec::from_iter(targets.iter().flat_map(faults_of));
        thread.spawn_scoped(scope, all).unwrap().join().unwrap()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn faults_of(target: &Target) -> Vec<String> {
    const MOST_SEEDS_TRIED: usize = 8;
    let (name, run, seeds) = (target.name, target.run, (target.seeds)());
    let tried = seeds.iter().step_by(seeds.len().div_ceil(MOST_SEEDS_TRIED));
    let accepted = tried.clone().filter(|seed| run(seed)).count();
    if accepted * 2 <= tried.count() {
        return vec![format!("{name}: only {accepted} of its seeds are accepted")];
    }
    let failed = (0..target.rounds).filter(|&round| {
        let input = mutant(&seeds, &mut Rng::with_seed(round));
        catch_unwind(|| run(&input)).is_err()
    });
    Vec::from_iter(failed.map(|round| format!("{name}: round {round} panics")))
}

fn mutant(seeds: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = rng.choice(seeds).unwrap().clone();
    for _ in 0..rng.u8(1..6) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + (1 << rng.u8(..4)));
        match rng.u8(..12) {
            0 => drop(bytes.drain(at..end)),
            1 => drop(bytes.splice(at..at, bytes[at..end].repeat(rng.usize(..40)))),
            2 => {
                let donor = rng.choice(seeds).unwrap();
                let piece = donor[rng.usize(..=donor.len())..].iter().copied();
                bytes.splice(at..end, piece.take(rng.usize(..32)));
            }
            3..7 => bytes[at..end].fill([0, 0x7f, 0x80, 0xff][rng.usize(..4)]),
            7..9 => rng.fill(&mut bytes[at..end]),
            _ => (bytes.get_mut(at).into_iter()).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
    bytes
}
