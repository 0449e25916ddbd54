//! What can be traced on this machine: probe points, their arguments and types.
