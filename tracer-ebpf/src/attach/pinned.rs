//! An iterator that is pinned outlives the tracer, so it prints to whoever reads its file.

use sonde_dsl::engine::EngineError;
use sonde_dsl::format::{Conversion, Format, Piece, Style};
use sonde_dsl::ir::{self, Action, EventId, Function, Leaf, Op, Word};
use sonde_dsl::types::{Int, Type};

use crate::asm::{Helper, Operand};
use crate::codegen::{Emitter, Trigger};

/// The kernel's limit.
const MOST_ARGUMENTS: usize = 12;

pub struct Pinned;

fn refuse(cx: &mut Emitter<'_>) {
    let error = EngineError::new(
        "A pinned iterator can only printf up to 12 integers and strings, outside loops",
    );
    cx.refuse(error.with_remedy("Leave out the pin to have sonde print the rest."));
}

/// A loop is compiled apart from its program, where [`Pinned`] has no say.
pub fn check(cx: &mut Emitter<'_>, body: &Function) {
    ir::walk(&body.code, &mut |inst| {
        for block in inst.op.blocks().into_iter().filter(|_| inst.op.is_loop()) {
            ir::walk(block, &mut |inner| {
                if let Op::Emit { .. } = inner.op {
                    cx.set_site(inner.site);
                    refuse(cx);
                }
            });
        }
    });
}

impl Trigger for Pinned {
    fn emit(&self, cx: &mut Emitter<'_>, event: EventId, arguments: &[Leaf]) -> bool {
        let event = &cx.program.events[event.index()];
        let printed = match &event.action {
            Action::Printf(format) => print(cx, format, &event.arguments, arguments),
            _ => None,
        };
        printed.unwrap_or_else(|| refuse(cx));
        true
    }
}

fn print(cx: &mut Emitter<'_>, format: &Format, types: &[Type], leaves: &[Leaf]) -> Option<()> {
    (types.len() == leaves.len() && leaves.len() <= MOST_ARGUMENTS).then_some(())?;
    let words = cx.temporary(8 * MOST_ARGUMENTS as u32);
    let mut arguments = types.iter().zip(leaves).zip(0..);
    let mut text = Vec::new();
    for piece in &format.0 {
        match piece {
            Piece::Text(plain) => {
                text.extend(String::from_utf8_lossy(plain).replace('%', "%%").bytes())
            }
            Piece::Conversion(conversion) => {
                let ((ty, leaf), index) = arguments.next()?;
                let (letters, word) = convert(cx, conversion, ty, *leaf)?;
                cx.store_word(words.plus(8 * index), word);
                let left = if conversion.flags.left { "-" } else { "" };
                let zeros = if conversion.flags.zeros { "0" } else { "" };
                let width = conversion
                    .width
                    .map(|width| width.to_string())
                    .unwrap_or_default();
                text.extend(format!("%{left}{zeros}{width}{letters}").bytes());
            }
        }
    }
    // The context starts with the iterator's state, which starts with its file.
    let context = cx.context();
    let state = cx.load_word(context.at(0));
    let file = cx.load_word(state.at(0));
    let format = cx.object.constant(&text);
    let words = if leaves.is_empty() {
        Operand::Imm(0)
    } else {
        words.into()
    };
    cx.call(
        Helper::PrintToFile,
        (file, format, text.len() + 1, words, 8 * leaves.len()),
    );
    Some(())
}

/// The kernel's letters for a conversion, and the word that it takes.
fn convert(
    cx: &mut Emitter<'_>,
    conversion: &Conversion,
    ty: &Type,
    leaf: Leaf,
) -> Option<(&'static str, Operand)> {
    let text = match (leaf, ty) {
        (Leaf::Data(data), Type::String(_)) => cx.start_of(cx.data(data)),
        (Leaf::Word(Word::Imm(index)), Type::Interned(_)) => {
            let program = cx.program;
            cx.object.constant(&program.constants[index as usize])
        }
        (Leaf::Word(word), _) => {
            let int = ty.as_int()?;
            let (letters, signed) = match conversion.style {
                Style::Signed => ("lld", true),
                Style::Unsigned => ("llu", false),
                Style::Hex => ("llx", false),
                Style::UpperHex => ("llX", false),
                _ => return None,
            };
            let word = cx.word(word);
            let bytes = conversion.bytes.unwrap_or(int.bytes.max(4));
            return Some((letters, cx.wrap(word, Int::new(bytes, signed)).into()));
        }
        _ => return None,
    };
    (conversion.style == Style::Text).then(|| ("s", cx.untype(text).into()))
}
