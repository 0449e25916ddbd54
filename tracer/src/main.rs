//! A system-wide tracer for Linux.

fn main() {}
