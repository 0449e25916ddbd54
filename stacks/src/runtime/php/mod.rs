//! PHP.

mod layouts;

use super::Signature;
use super::interpreter::assembler::{Assembler, Branch, Label, Sum};
use super::interpreter::machine_code::with_cold_part;
use super::interpreter::program::{Op, Part, Program, Register};
use super::interpreter::{Evaluator, Function, Interpreter, Kind, parse_version, text};
use crate::elf::Elf;
use crate::module::Module;
use crate::symbols::Language;
use layouts::{LAYOUTS, Layout};

pub(super) const KIND: Kind = Kind {
    language: Language::Php,
    signature: Signature {
        export: "zend_execute",
        library: "php",
    },
    open,
};

struct Php {
    layout: &'static Layout,
    globals: u64,
}

fn open(module: &Module) -> Result<Box<dyn Interpreter>, String> {
    let version = version(&module.elf).ok_or("This PHP")?;
    let name = format!("PHP {}.{}", version.0, version.1);
    let globals = module.elf.export("executor_globals");
    let globals = globals.ok_or_else(|| format!("Thread-safe {name}"))?.start;
    let layout = LAYOUTS.iter().find(|layout| layout.version == version);
    Ok(Box::new(Php {
        layout: layout.ok_or(name)?,
        globals,
    }))
}

/// No variable has it, but every build has the header that it sends.
fn version(elf: &Elf) -> Option<(u32, u32)> {
    const HEADER: &[u8] = b"X-Powered-By: PHP/";
    let constants = elf.section(".rodata")?.bytes;
    // The megabytes of the extensions' tables come first.
    let start = memchr::memmem::rfind(&constants, HEADER)?;
    parse_version(&constants[start + HEADER.len()..])
}

impl Interpreter for Php {
    fn root(&self) -> u64 {
        self.globals
    }

    /// A position is a line. Each request compiles its scripts anew into the same memory, so the
    /// stamp is made of the names themselves.
    fn walker(&self) -> Program {
        let (layout, mut code) = (self.layout, Assembler::default());
        let [frame, function, line, kind, string, length] = code.registers();
        let [has_line, caller, done] = code.labels();
        code.load(frame, Register::ROOT + layout.globals_frame)
            .if_zero(done);

        let next = code.here();
        code.load(function, frame + layout.frame_function)
            .if_zero(caller);
        code.load_bytes(kind, function + layout.function_kind, 1);
        code.set(line, 0);
        code.compute(kind, kind, Op::Subtract, layout.kind_native)
            .if_zero(has_line);
        self.load_line(&mut code, [frame, function, line], has_line);
        code.bind(has_line);
        // The opcache's pages may not be mapped in this process yet, but they do not change.
        for field in self.names() {
            let [absent] = code.labels();
            field.load(&mut code, Assembler::peek, [function, kind, string], absent);
            code.peek(length, string + layout.string_length);
            code.stamp(string + layout.string_start, length);
            code.bind(absent);
        }
        code.frame(function, line, |code| self.describe(code, function));
        code.compare(kind, 0).if_zero(caller);
        code.load_bytes(kind, frame + layout.frame_flags, 4);
        code.test(kind, Op::And, layout.flag_top).if_zero(caller);
        code.boundary();
        code.bind(caller);
        code.set(Register::PINNED, 0);
        code.load(frame, frame + layout.frame_caller)
            .unless_zero(next);
        code.bind(done);
        code.finish()
    }

    fn function(&self, description: Vec<Part>) -> Option<Function> {
        let [name, class, file] = <[Part; 3]>::try_from(description)
            .ok()?
            .map(|part| part.bytes);
        // An anonymous class's name goes on after a zero, with its place.
        let class = class.split(|&byte| byte == 0).next()?;
        let name = match (&name[..], class, &file[..]) {
            ([], _, []) => Vec::new(),
            ([], ..) => b"{main}".into(),
            (_, [], _) => name,
            _ => [class, b"::", &name].concat(),
        };
        Some(Function {
            name: text(&name),
            file: (!file.is_empty()).then(|| text(&file)),
            line: Box::new(|position| position as u32),
        })
    }

    fn evaluator(&self, module: &Module) -> Evaluator {
        let function = module.elf.export("execute_ex");
        Evaluator {
            entry: function
                .map(|it| with_cold_part(module, it))
                .unwrap_or_default(),
            ..Evaluator::default()
        }
    }
}

/// The way from a function to one of its strings.
struct Name {
    offsets: Vec<u32>,
    /// A function that is written in C lacks the field.
    only_in_scripts: bool,
}

type Read = for<'a> fn(&'a mut Assembler, Register, Sum) -> Branch<'a>;

impl Name {
    /// `kind` is zero for a function in C.
    fn load(
        &self,
        code: &mut Assembler,
        read: Read,
        [function, kind, string]: [Register; 3],
        absent: Label,
    ) {
        if self.only_in_scripts {
            code.compare(kind, 0).if_zero(absent);
        }
        let mut from = function;
        for &offset in &self.offsets {
            read(code, string, from + offset).if_zero(absent);
            from = string;
        }
    }
}

impl Php {
    /// The function's own, its class's and its file's.
    fn names(&self) -> [Name; 3] {
        let layout = self.layout;
        [
            (vec![layout.function_name], false),
            (vec![layout.function_class, layout.class_name], false),
            (vec![layout.function_file], true),
        ]
        .map(|(offsets, only_in_scripts)| Name {
            offsets,
            only_in_scripts,
        })
    }

    /// The innermost frame's instruction is in a register, and is saved only before what may fail.
    fn load_line(&self, code: &mut Assembler, [frame, function, line]: [Register; 3], done: Label) {
        let (layout, [start, length, offset]) = (self.layout, code.registers());
        let [found] = code.labels();
        code.load(start, function + layout.function_instructions);
        code.load_bytes(length, function + layout.function_length, 4);
        code.compute(length, length, Op::Multiply, layout.instruction_size);
        let accept_if_within = |code: &mut Assembler| {
            code.compute(offset, line, Op::Subtract, start);
            code.test(offset, Op::IsBelow, length).unless_zero(found);
        };
        let [saved] = code.labels();
        code.set(line, Register::PINNED).if_zero(saved);
        accept_if_within(code);
        code.bind(saved);
        code.load(line, frame + layout.frame_instruction);
        accept_if_within(code);
        code.load_bytes(line, function + layout.function_first_line, 4);
        code.jump(done);
        code.bind(found);
        code.peek(line, line + layout.instruction_line);
    }

    fn describe(&self, code: &mut Assembler, function: Register) {
        let (layout, [kind, string, length]) = (self.layout, code.registers());
        code.load_bytes(kind, function + layout.function_kind, 1);
        code.compute(kind, kind, Op::Subtract, layout.kind_native);
        for field in self.names() {
            let [copy] = code.labels();
            code.set(length, 0);
            code.set(string, 0);
            field.load(code, Assembler::load, [function, kind, string], copy);
            code.load(length, string + layout.string_length);
            code.bind(copy);
            code.copy(string + layout.string_start, length);
        }
    }
}
