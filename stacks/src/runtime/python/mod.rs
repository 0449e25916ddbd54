//! CPython.

mod layouts;
mod lines;
mod walker;

use std::sync::Arc;

use super::Signature;
use super::interpreter::machine_code::with_cold_part;
use super::interpreter::program::{Part, Program};
use super::interpreter::{Evaluator, Function, Interpreter, Kind, text};
use crate::elf::Elf;
use crate::module::Module;
use crate::symbols::Language;
use layouts::{LAYOUTS, Layout};

pub(super) const KIND: Kind = Kind {
    language: Language::Python,
    signature: Signature {
        export: "PyEval_EvalCode",
        library: "python",
    },
    open,
};

struct Python {
    layout: Layout,
    runtime: u64,
}

fn open(module: &Module) -> Result<Box<dyn Interpreter>, String> {
    let exports = |name| module.elf.export(name).is_some();
    let version = version(&module.elf)?;
    let unknown = |build: &str| format!("Python {}.{}{build}", version.0, version.1);
    if exports("_Py_ForgetReference") && version < (3, 13) {
        // Each of its objects starts with two more words.
        return Err(unknown(" with traced references"));
    }
    let is_free_threaded = exports("_Py_DecRefShared");
    let mut layouts = LAYOUTS.iter();
    let layout = layouts
        .find(|it| it.version == version && it.is_free_threaded == u32::from(is_free_threaded));
    let python = || {
        let runtime = module.elf.export("_PyRuntime")?.start;
        let layout = with_published_offsets(*layout?, module.code_at(runtime))?;
        Some(Box::new(Python { layout, runtime }) as _)
    };
    python().ok_or_else(|| unknown(if is_free_threaded { "t" } else { "" }))
}

fn version(elf: &Elf) -> Result<(u32, u32), String> {
    /// The last byte of a release candidate's version. Layouts are settled from then on.
    const CANDIDATE: u8 = 0xc0;
    let number = elf
        .export("Py_Version")
        .and_then(|symbol| elf.loaded_at(symbol.start));
    match number.as_deref() {
        Some(&[(CANDIDATE..), _, minor, major, ..]) => Ok((major.into(), minor.into())),
        Some([_, _, minor, major, ..]) => Err(format!("A preview of Python {major}.{minor}")),
        // Before 3.11, a version shows only in the functions that it added.
        _ if elf.export("Py_NewRef").is_some() => Ok((3, 10)),
        _ if elf.export("PyFrame_GetBack").is_some() => Ok((3, 9)),
        _ => Err("Python before 3.9".into()),
    }
}

/// From 3.13 the runtime starts with a table of offsets, and a patch release may move fields in
/// the large structures.
fn with_published_offsets(mut layout: Layout, table: &[u8]) -> Option<Layout> {
    for (offset, position) in [
        (
            &mut layout.runtime_interpreters,
            layout.published_runtime_interpreters,
        ),
        (
            &mut layout.interpreter_next,
            layout.published_interpreter_next,
        ),
        (
            &mut layout.interpreter_threads,
            layout.published_interpreter_threads,
        ),
        (&mut layout.thread_id, layout.published_thread_id),
        (&mut layout.thread_frame, layout.published_thread_frame),
    ] {
        if let Some(position) = position {
            let published = table
                .strip_prefix(b"xdebugpy")
                .and(table.get(position as usize..))?;
            *offset = u32::from_le_bytes(*published.first_chunk()?);
        }
    }
    Some(layout)
}

impl Interpreter for Python {
    fn root(&self) -> u64 {
        self.runtime
    }

    fn walker(&self) -> Program {
        walker::program(&self.layout)
    }

    fn function(&self, description: Vec<Part>) -> Option<Function> {
        let [first_line, name_width, name, file_width, file, table] =
            description.try_into().ok()?;
        let (name, file) = (string(&name_width, &name)?, string(&file_width, &file)?);
        // From 3.13, a call of a class puts a frame of the interpreter's own under `__init__`.
        let name = if &*file == "__init__" {
            "".into()
        } else {
            name
        };
        let (version, first_line) = (self.layout.version, first_line.value as u32);
        Some(Function {
            name,
            file: Some(file),
            line: Box::new(move |position| {
                lines::find(version, &table.bytes, first_line, position)
            }),
        })
    }

    fn evaluator(&self, module: &Module) -> Evaluator {
        let function = module.elf.export("_PyEval_EvalFrameDefault");
        Evaluator {
            entry: function
                .map(|it| with_cold_part(module, it))
                .unwrap_or_default(),
            switcher: Some("/_greenlet."),
            ..Evaluator::default()
        }
    }
}

/// A string is an array of code points that all have one width.
fn string(width: &Part, characters: &Part) -> Option<Arc<str>> {
    let width = Some(width.value as usize).filter(|width| [1, 2, 4].contains(width))?;
    let mut bytes = Vec::new();
    for character in characters.bytes.chunks_exact(width) {
        let point = (character.iter().rev()).fold(0, |point, &byte| point << 8 | u32::from(byte));
        let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
        bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
    }
    Some(text(&bytes))
}
