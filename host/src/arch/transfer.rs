//! The instructions by which control leaves a function, for a while or for good.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub at: u64,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Return,
    Call(Lead),
    /// To other code, or to a computed place that is not known to be a case of a `switch`.
    Jump(Lead),
    /// A conditional jump to this address in other code.
    Branch(u64),
}

/// Where a call or a jump goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lead {
    Address(u64),
    /// To the address that is stored at this one. arm64 has no such instruction.
    #[cfg_attr(target_arch = "aarch64", allow(dead_code))]
    Slot(u64),
    Computed,
}
