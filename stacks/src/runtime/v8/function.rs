//! A JavaScript function's name, file and lines.

use std::sync::Arc;

use foldhash::HashMap;

use super::heap::{Heap, Object};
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
    /// The function that has this bytecode, from an earlier closure or else from this one.
    pub fn function(
        &mut self,
        heap: Heap<'_>,
        bytecode: Object,
        closure: Option<Object>,
    ) -> Option<Function> {
        (self.functions).get(heap.process, bytecode, || {
            Function::running(heap, closure?, bytecode)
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
    let (mut ends, mut position, mut previous) = (Vec::new(), 0, 0);
    heap.string_length(source)
        .filter(|&length| length <= LONGEST_SOURCE)?;
    heap.visit_string(source, LONGEST_SOURCE, |unit| {
        if matches!(unit, 0xa | 0xd | 0x2028 | 0x2029) && ends.len() < MOST_LINES {
            if (previous, unit) == (0xd, 0xa) {
                ends.pop();
            }
            ends.push(position);
        }
        (position, previous) = (position + 1, unit);
    })?;
    (ends.len() < MOST_LINES).then(|| ends.into())
}

/// `None` if it is empty or no string.
fn text(heap: Heap<'_>, string: Object) -> Option<String> {
    let mut units = Vec::new();
    heap.visit_string(string, LONGEST_NAME, |unit| units.push(unit))?;
    (!units.is_empty()).then(|| String::from_utf16_lossy(&units))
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

    /// The function of a closure, if it does run this bytecode. The closure may have moved since the
    /// stack was copied, and another have taken its place.
    fn running(heap: Heap<'_>, closure: Object, bytecode: Object) -> Option<Self> {
        let function = Self::new(heap, heap.field(closure, heap.layout.function_shared)?)?;
        let data = heap.anchored(function.0, FUNCTION_DATA)?;
        heap.process.anchor(bytecode.0 + COMPANION)?;
        (bytecode_of(heap, data)? == bytecode).then_some(function)
    }

    /// Where in the script a place in its bytecode is.
    pub fn position(self, heap: Heap<'_>, place: i64) -> Option<u32> {
        let bytecode = bytecode_of(heap, heap.field(self.0, FUNCTION_DATA)?)?;
        let table = heap.bytes(bytecode, heap.layout.version.bytecode_positions)?;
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
