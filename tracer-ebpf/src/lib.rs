//! The kernel engine: compiles the IR to eBPF, attaches it and reads its results.
