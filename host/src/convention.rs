//! What a probe on a function sees when all it has is registers.

use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::{Location, Parameter, Signature};
use sonde_dsl::types::Type;

use crate::arch;

/// One of the registers that [`arch`] names.
pub fn register(name: &str) -> Input {
    Input::Register(arch::register(name).expect("the architecture names its own registers"))
}

/// The memory `offset` bytes into the arguments that were passed on the stack.
pub fn on_stack(offset: i64, space: Space) -> Location {
    Location::Memory {
        base: register("sp"),
        index: None,
        offset: arch::FIRST_STACK_ARGUMENT + offset,
        space,
    }
}

/// A parameter of unknown type.
pub fn word(name: String, input: Input, space: Space) -> Parameter {
    Parameter {
        name,
        ty: Type::U64,
        location: Location::Input(input),
        space,
    }
}

/// At the entry of a function that takes its arguments in `registers`.
pub fn at_entry(registers: &[&str], space: Space) -> Signature {
    let argument =
        |(index, name): (usize, &&str)| word(format!("arg{index}"), register(name), space);
    Signature {
        positional: registers.iter().enumerate().map(argument).collect(),
        first_on_stack: Some(on_stack(0, space)),
        ..Signature::default()
    }
}

pub fn at_return(space: Space) -> Signature {
    Signature {
        result: Some(word("retval".into(), register(arch::RESULT), space)),
        ..Signature::default()
    }
}
