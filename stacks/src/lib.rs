//! Addresses to frames: unwinding and symbols.
