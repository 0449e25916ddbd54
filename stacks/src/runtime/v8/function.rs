//! A JavaScript function's name, file and lines.

use std::sync::Arc;

use foldhash::HashMap;

use super::heap::{Heap, Object, Piece};
use super::positions::Position;
use crate::runtime::inspector::LONGEST_NAME;
use crate::runtime::{Call, Findings};

/// In `SharedFunctionInfo`: the bytecode, or what leads to it.
const FUNCTION_DATA: u64 = 8;
/// In `BytecodeArray`: an object that was made with it. Bytecode has a space of its own, where its
/// place can be taken while the dead function that points to it is still intact.
const COMPANION: u64 = 16;
/// In `InterpreterData`, and in the wrapper of a `SharedFunctionInfo`.
const WRAPPED: u64 = 8;
/// In `FeedbackVector`, one of these is the function.
const FEEDBACK_OWNER: [u64; 2] = [24, 32];
/// In `DebugInfo`, which takes the script's place while a debugger is attached.
const DEBUGGED_SCRIPT: u64 = 24;
/// In `ScopeInfo`. From this many locals on, their names are in a table.
const LOCAL_COUNT: u64 = 24;
const MOST_LISTED_LOCALS: u64 = 75;
/// In `Script`.
const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: u64 = 24;
const ID: u64 = 64;

const LONGEST_SOURCE: u64 = 64 << 20;
/// Past this many lines in all, the scripts are read anew.
const MOST_LINES: usize = 4 << 20;

struct Script {
    name: Option<String>,
    first_line: i64,
    /// V8 makes its own list only when it needs a line. `None` if the source cannot be read.
    line_ends: Option<Box<[u32]>>,
}

#[derive(Default)]
pub struct Sources {
    /// By address and id, since each worker thread counts its own.
    scripts: HashMap<(Object, u64), Arc<Script>>,
    lines: usize,
    /// By bytecode.
    functions: Findings<Object, Function>,
}

impl Sources {
    /// The function that has this bytecode, as found before or else from the clues.
    pub fn function(&mut self, heap: Heap<'_>, bytecode: Object, clues: Clues) -> Option<Function> {
        (self.functions).get(heap.process, bytecode, || {
            Function::running(heap, clues, bytecode)
        })
    }

    fn get(&mut self, heap: Heap<'_>, script: Object) -> Option<Arc<Script>> {
        let key = (script, heap.process.anchor(script.0 + ID)?);
        if let Some(known) = self.scripts.get(&key) {
            return Some(known.clone());
        }
        let source = heap.field(script, SOURCE);
        let line_ends = source.and_then(|source| line_ends(heap, source));
        if self.lines > MOST_LINES {
            self.scripts.clear();
            self.lines = 0;
        }
        self.lines += 16 + line_ends.as_ref().map_or(0, |ends| ends.len());
        let name = heap.field(script, NAME).and_then(|name| text(heap, name));
        let script = Arc::new(Script {
            name: name.map(|name| name.strip_prefix("file://").unwrap_or(&name).into()),
            first_line: heap.number(script, LINE_OFFSET)? + 1,
            line_ends,
        });
        self.scripts.insert(key, script.clone());
        Some(script)
    }
}

fn line_ends(heap: Heap<'_>, source: Object) -> Option<Box<[u32]>> {
    let (mut ends, mut start, mut last_return) = (Vec::new(), 0, None);
    let mut add = |position: usize, unit: u16| {
        if unit == 0xa && last_return == Some(position.wrapping_sub(1)) {
            ends.pop();
        }
        last_return = (unit == 0xd).then_some(position);
        if ends.len() < MOST_LINES {
            ends.push(position as u32);
        }
    };
    (heap.string_length(source)? <= LONGEST_SOURCE).then_some(())?;
    heap.visit_string(source, LONGEST_SOURCE, |piece| match piece {
        Piece::Latin1(bytes) => {
            memchr::memchr2_iter(0xa, 0xd, bytes).for_each(|at| add(start + at, bytes[at].into()));
            start += bytes.len();
        }
        Piece::Utf16(units) => {
            for (position, &unit) in (start..).zip(units) {
                if let unit @ (0xa | 0xd | 0x2028 | 0x2029) = u16::from_ne_bytes(unit) {
                    add(position, unit);
                }
            }
            start += units.len();
        }
    })?;
    (ends.len() < MOST_LINES).then(|| ends.into())
}

/// `None` if it is empty or no string.
fn text(heap: Heap<'_>, string: Object) -> Option<String> {
    let mut all = Vec::new();
    heap.visit_string(string, LONGEST_NAME, |piece| match piece {
        Piece::Latin1(bytes) => all.extend(bytes.iter().copied().map(u16::from)),
        Piece::Utf16(units) => all.extend(units.iter().copied().map(u16::from_ne_bytes)),
    })?;
    (!all.is_empty()).then(|| String::from_utf16_lossy(&all))
}

/// The objects in a frame that lead to its function. A closure is often young, so it may have moved
/// since the stack was copied. A vector of feedback is old, but a cold function has none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clues {
    pub closure: Option<Object>,
    /// Its place depends on the version and the tier.
    pub feedback: [Option<Object>; 2],
}

/// What all the closures of one function share.
#[derive(Debug, Clone, Copy)]
pub struct Function(Object);

impl Function {
    /// From a `SharedFunctionInfo`, or its wrapper.
    pub fn new(heap: Heap<'_>, object: Object) -> Option<Self> {
        let types = &heap.layout.types;
        let is_wrapper = Some(heap.type_of(object)?) == types.shared_wrapper;
        let shared = is_wrapper.then(|| heap.field(object, WRAPPED));
        heap.expect(shared.unwrap_or(Some(object))?, types.shared)
            .map(Self)
    }

    /// What a clue leads to, if it does have this bytecode.
    fn running(heap: Heap<'_>, clues: Clues, bytecode: Object) -> Option<Self> {
        let vectors = clues.feedback.into_iter().flatten();
        let fields = vectors.flat_map(|vector| FEEDBACK_OWNER.map(|offset| (vector, offset)));
        let closure = clues
            .closure
            .map(|closure| (closure, heap.layout.function_shared));
        let function = closure
            .into_iter()
            .chain(fields)
            .find_map(|(holder, offset)| {
                let function = Self::new(heap, heap.field(holder, offset)?)?;
                (function.bytecode(heap)? == bytecode).then_some(function)
            })?;
        heap.process.anchor(function.0.0 + FUNCTION_DATA)?;
        heap.process.anchor(bytecode.0 + COMPANION)?;
        Some(function)
    }

    fn bytecode(self, heap: Heap<'_>) -> Option<Object> {
        bytecode_of(heap, heap.field(self.0, FUNCTION_DATA)?)
    }

    /// Where in the script a place in its bytecode is.
    pub fn position(self, heap: Heap<'_>, place: i64) -> Option<u32> {
        let table = heap.bytes(self.bytecode(heap)?, heap.layout.version.bytecode_positions)?;
        Position::at(&table, place)?.in_script()
    }

    /// `position` is an offset in the script. Without one, the function is at its start.
    pub fn call(
        self,
        heap: Heap<'_>,
        sources: &mut Sources,
        position: Option<u32>,
    ) -> Option<Call> {
        let types = &heap.layout.types;
        let scope = heap.expect(heap.anchored(self.0, heap.layout.shared_name)?, types.scope)?;
        let locals = u64::try_from(heap.number(scope, LOCAL_COUNT)?).ok()?;
        let names = if locals < MOST_LISTED_LOCALS {
            locals
        } else {
            1
        };
        // The name, its variable's number, the name that was inferred, and in some versions the start.
        let own = heap.layout.scope_variables + 8 * (names + locals);
        let name = [own, own + 16]
            .into_iter()
            .find_map(|offset| text(heap, heap.field(scope, offset)?));
        let start = || match heap.layout.version.scope_start {
            Some(offset) => heap.number(scope, offset),
            None => (heap.number(scope, own + 16)).or_else(|| heap.number(scope, own + 24)),
        };
        let position = position.or_else(|| start()?.try_into().ok());
        let script = heap.anchored(self.0, heap.layout.shared_script)?;
        let script = (heap.expect(script, types.script))
            .or_else(|| heap.expect(heap.field(script, DEBUGGED_SCRIPT)?, types.script))?;
        let script = sources.get(heap, script)?;
        let line = position
            .zip(script.line_ends.as_ref())
            .map(|(at, ends)| script.first_line + ends.partition_point(|&end| end < at) as i64);
        Some(Call {
            function: name.unwrap_or_else(|| "(anonymous)".into()),
            file: script.name.clone(),
            line: line.and_then(|line| line.try_into().ok()).unwrap_or(0),
        })
    }
}

/// From bytecode, baseline code or `InterpreterData`.
pub fn bytecode_of(heap: Heap<'_>, mut data: Object) -> Option<Object> {
    let types = &heap.layout.types;
    for (kind, field) in [
        (types.code, heap.layout.version.deoptimisation_data),
        (types.interpreter_data, WRAPPED),
    ] {
        if heap.type_of(data)? == kind {
            data = heap.field(data, field)?;
        }
    }
    heap.expect(data, types.bytecode)
}
