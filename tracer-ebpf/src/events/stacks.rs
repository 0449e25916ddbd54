//! Turns the ids that stand for stacks in the kernel into their frames.

use sonde_dsl::ir::Shape;
use sonde_dsl::record::{Record, push_bytes, push_word};

/// Knows the stack that each id stands for.
pub trait StackSource {
    /// Appends the bytes of a stack leaf, without its length.
    fn expand(&mut self, id: u64, user: bool, out: &mut Vec<u8>);
}

pub fn has_stacks(shapes: &[Shape]) -> bool {
    let is_stack = |shape| matches!(shape, &Shape::Stack { .. });
    shapes.iter().any(is_stack)
}

/// Appends `record`, in which each stack is one word, with those stacks in full.
pub fn expand_stacks(
    shapes: &[Shape],
    mut record: Record<'_>,
    stacks: &mut dyn StackSource,
    out: &mut Vec<u8>,
) {
    for shape in shapes {
        match *shape {
            Shape::Word => push_word(out, record.word()),
            Shape::Stack { user, .. } => {
                push_word(out, 0);
                let start = out.len();
                stacks.expand(record.word(), user, out);
                let length = (out.len() - start) as u64;
                out[start - 8..start].copy_from_slice(&length.to_ne_bytes());
                out.resize(out.len().next_multiple_of(8), 0);
            }
            _ => push_bytes(out, record.bytes()),
        }
    }
}
