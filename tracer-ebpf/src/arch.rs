//! What the code generator assumes about the processor. All that we support are little-endian.

/// Whether other CPUs see plain stores only after all earlier loads and stores.
pub const STORES_ARE_ORDERED: bool = cfg!(target_arch = "x86_64");
