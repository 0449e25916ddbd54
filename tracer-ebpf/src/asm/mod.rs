//! An assembler with virtual registers.
//!
//! [`Builder`] takes instructions on any number of mutable [`Var`]s. When a function ends, its
//! variables get registers or stack slots and its code is encoded.
//!
//! ```ignore
//! let key = b.stack(4);
//! b.store(key, Int::U32, 0);
//! let entry = b.call(Helper::MapLookup, (map, key));
//! b.when(entry.differs(0), |b| b.atomic_add(entry.at(8), 1));
//! ```
//!
//! The verifier learns from a comparison only about the register that was compared, and a variable
//! may live on the stack. So take an offset or a size from [`Builder::clamp`] or a mask, never from
//! a branch. Testing a pointer for null is safe: the verifier follows all its copies.

mod allocate;
mod arithmetic;
mod assemble;
mod atomic;
mod builder;
mod control;
mod encode;
mod far_jumps;
mod helper;
mod hold;
mod inst;
mod liveness;
mod memory;
mod operand;
mod tidy;

pub use atomic::Atomic;
pub use builder::Builder;
pub use control::{Control, Linkage, Loop};
pub use helper::Helper;
pub use inst::{Alu, Label};
pub use operand::{Arguments, Base, Comparison, Operand, Place, Test, Var};
