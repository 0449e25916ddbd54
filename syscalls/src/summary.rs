//! The table of `strace -c`.

use std::fmt::Write;

/// All the calls of one syscall.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally {
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    pub nanoseconds: u64,
}

/// The slowest in total come first.
pub fn summary(tallies: &mut [Tally]) -> String {
    const RULE: &str = "------ ----------- ----------- --------- --------- ----------------\n";
    tallies.sort_by(|a, b| {
        b.nanoseconds
            .cmp(&a.nanoseconds)
            .then_with(|| a.name.cmp(&b.name))
    });
    let sum = |part: fn(&Tally) -> u64| tallies.iter().map(part).sum();
    let total = Tally {
        name: "total".into(),
        calls: sum(|t| t.calls),
        errors: sum(|t| t.errors),
        nanoseconds: sum(|t| t.nanoseconds),
    };
    let row = |table: &mut String,
               Tally {
                   name,
                   calls,
                   errors,
                   nanoseconds,
               }: &Tally| {
        let share = 100.0 * *nanoseconds as f64 / total.nanoseconds.max(1) as f64;
        let (seconds, each) = (
            *nanoseconds as f64 / 1e9,
            nanoseconds / calls.max(&1) / 1000,
        );
        let errors = if *errors == 0 {
            String::new()
        } else {
            errors.to_string()
        };
        let _ = writeln!(
            table,
            "{share:6.2} {seconds:11.6} {each:11} {calls:9} {errors:>9} {name}"
        );
    };
    let mut table = format!("% time     seconds  usecs/call     calls    errors syscall\n{RULE}");
    tallies.iter().for_each(|tally| row(&mut table, tally));
    table += RULE;
    row(&mut table, &total);
    table
}
