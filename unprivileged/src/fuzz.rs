//! Fuzzing targets: what the kernel says of a thread, in /proc and in perf's rings.

use sonde_fuzz::{Target, keep};
use sonde_procfs::Stat;

use crate::perf::record::Record;

pub const TARGETS: &[Target] = &[Target {
    name: "proc-and-perf",
    seeds: || {
        vec![
            std::fs::read("/proc/self/stat").unwrap(),
            vec![9; 400],
            vec![3; 48],
        ]
    },
    run: stat_or_record,
    rounds: 2000,
}];

fn stat_or_record(input: &[u8]) -> bool {
    let stat = Stat::parse(input);
    let [kind, misc, body @ ..] = input else {
        return false;
    };
    keep(Record::parse(
        (*kind).into(),
        u16::from(*misc) * 257,
        body,
        0,
    ));
    stat.is_some() || body.len() > 32
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
