//! C in scripts, checked against the system's C compiler where that has the answer.

mod harness;
mod headers;
mod layouts;
mod limits;
mod preprocessor;
