//! The evaluator and the optimiser, and the compiler under random and mutated scripts.
//!
//! `SONDE_SEEDS=1000..50000 cargo test -p sonde-dsl --test ir` makes the seeded tests run longer.

mod evaluator;
mod harness;
mod mutation;
mod optimizer;
mod random;
