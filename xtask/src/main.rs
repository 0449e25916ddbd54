//! Set-up, tests, guests and benchmarks for sonde.

fn main() {}
