//! What the code generator assumes about the processor. All that we support are little-endian.

/// Whether other CPUs see plain stores only after all earlier loads and stores.
pub const STORES_ARE_ORDERED: bool = cfg!(target_arch = "x86_64");

/// The first release whose JIT compiler has the atomic instructions that fetch.
pub const ATOMICS_SINCE: crate::features::Release = if cfg!(target_arch = "x86_64") {
    (5, 12)
} else {
    (5, 18)
};
