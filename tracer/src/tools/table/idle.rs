//! Tells an idle thread from one that waits for a lock, where the futex's value cannot.
//!
//! A condition variable's futex is a counter, which passes through the values that a mutex has.

use std::collections::BTreeSet;

use sonde_report::table::{Datum, Entry};

/// Parts of the names of functions that wait for something to do, and of those that end the wait.
const WAITS: [&str; 5] = [
    "pthread_cond_",
    "sem_wait",
    "sem_timedwait",
    "sem_clockwait",
    "Condvar",
];
const WAKES: [&str; 4] = ["cond_signal", "cond_broadcast", "sem_post", "notify_"];
/// A condition's waiter takes its mutex again in these.
const LOCKS: [&str; 3] = ["lll_lock_wait", "mutex_cond_lock", "lock_contended"];
/// How far from the top of a stack those are.
const DEPTH: usize = 5;

fn is_idle(pair: &Entry) -> bool {
    let stack = |name| match pair.get(name) {
        Some(Datum::Stack(frames)) => frames,
        _ => Vec::new(),
    };
    let is_in = |frames: &[String], names: &[&str]| {
        (frames.iter().take(DEPTH)).any(|frame| names.iter().any(|name| frame.contains(name)))
    };
    let (waiter, holder) = (stack("waiter"), stack("holder"));
    is_in(&waiter, &WAITS)
        && !is_in(&waiter, &LOCKS)
        && (holder.is_empty() || is_in(&holder, &WAKES))
}

/// Drops each of `locks` whose `pairs` of stacks are all those of idle threads.
pub fn leave_out(locks: &mut Vec<Entry>, pairs: &[Entry]) {
    let key_length = locks.first().map_or(0, |lock| lock.fields.len());
    let keys = |idle: bool| {
        let pairs = pairs.iter().filter(|pair| is_idle(pair) == idle);
        BTreeSet::from_iter(pairs.filter_map(|pair| pair.fields.get(..key_length)))
    };
    let (idle, contended) = (keys(true), keys(false));
    locks.retain(|lock| contended.contains(&lock.fields[..]) || !idle.contains(&lock.fields[..]));
}
