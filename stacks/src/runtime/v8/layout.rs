//! Where V8 keeps things: from the constants that Node.js exports for debuggers, and a row for the
//! few that those leave out.

use crate::runtime::Inspector;
use crate::unwind::Refusal;

/// Offsets in bytes.
pub struct Version {
    number: (u64, u64),
    /// In `Code`. Baseline code has its bytecode and its table of offsets in the first two.
    pub deoptimisation_data: u64,
    pub code_positions: u64,
    pub instruction_start: u64,
    pub code_flags: u64,
    pub instruction_size: u64,
    /// In `BytecodeArray`.
    pub bytecode_positions: u64,
    /// In `ScopeInfo`, if it does not follow the names.
    pub scope_start: Option<u64>,
    /// `None` where Node.js is built without it.
    pub maglev: Option<MaglevLayout>,
}

pub struct MaglevLayout {
    /// In the header of the table of calls.
    pub call_count: usize,
    /// For each operation of a translation.
    pub operand_counts: &'static [u8],
}

const VERSIONS: &[Version] = &[
    // Node.js 20
    Version {
        number: (11, 3),
        deoptimisation_data: 16,
        code_positions: 24,
        instruction_start: 40,
        code_flags: 48,
        instruction_size: 56,
        bytecode_positions: 32,
        scope_start: None,
        maglev: None,
    },
    // Node.js 22
    Version {
        number: (12, 4),
        deoptimisation_data: 8,
        code_positions: 16,
        instruction_start: 40,
        code_flags: 48,
        instruction_size: 52,
        bytecode_positions: 24,
        scope_start: None,
        maglev: None,
    },
    // Node.js 24
    Version {
        number: (13, 6),
        deoptimisation_data: 8,
        code_positions: 16,
        instruction_start: 40,
        code_flags: 52,
        instruction_size: 56,
        bytecode_positions: 24,
        scope_start: Some(32),
        maglev: Some(MaglevLayout {
            call_count: 4,
            operand_counts: &[
                6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1,
                1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
            ],
        }),
    },
];

/// Instance types.
pub struct Types {
    pub bytecode: u64,
    pub code: u64,
    pub instructions: u64,
    pub interpreter_data: u64,
    pub scope: u64,
    pub script: u64,
    pub shared: u64,
    pub shared_wrapper: Option<u64>,
    /// The two kinds of array of bytes.
    pub bytes: [Option<u64>; 2],
}

pub struct Layout {
    pub version: &'static Version,
    pub types: Types,
    pub baseline_kind: u64,
    /// Kinds from this one on are compiled from JavaScript.
    pub first_javascript_kind: u64,
    pub bytecode_data: u64,
    pub function_shared: u64,
    pub shared_name: u64,
    pub shared_script: u64,
    pub scope_variables: u64,
    /// Indices in the deoptimisation data.
    pub literals: u64,
    pub optimisation_id: u64,
    pub outer_function: u64,
    pub inlining_positions: u64,
    /// Each bytecode's length, in three rows for the three widths of operands. Empty if stripped.
    pub bytecode_sizes: Vec<u8>,
}

impl Layout {
    pub fn read(process: &Inspector) -> Result<Self, Refusal> {
        let number = |name| process.u32(process.target.host.symbol(name)?);
        let number = number("_ZN2v88internal7Version6major_E")
            .zip(number("_ZN2v88internal7Version6minor_E"));
        if !process.is_alive() {
            return Err(Refusal::NotRunning);
        }
        let version = VERSIONS.iter().find(|it| Some(it.number) == number);
        let unknown = || match number {
            Some((major, minor)) => format!("Node.js with V8 {major}.{minor}"),
            None => "This Node.js".into(),
        };
        (version.and_then(|version| Self::new(process, version)))
            .ok_or_else(|| Refusal::Unknown(unknown()))
    }

    fn new(process: &Inspector, version: &'static Version) -> Option<Self> {
        let host = &process.target.host;
        let get = |name: &str| {
            let symbol = host.module.elf.export(&format!("v8dbg_{name}"))?;
            process.u16(symbol.start.wrapping_add(host.bias))
        };
        let any = |names: &[&str]| names.iter().find_map(|name| get(name));
        // With compressed pointers every offset differs.
        get("SmiShiftSize").filter(|&size| size == 31)?;
        let sizes =
            (host.module.elf).symbol("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
        let sizes = sizes.and_then(|it| {
            process.bytes(
                it.start.wrapping_add(host.bias),
                (it.end - it.start).min(768),
            )
        });
        Some(Self {
            version,
            types: Types {
                bytecode: get("type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
                code: get("type_Code__CODE_TYPE")?,
                instructions: get("type_InstructionStream__INSTRUCTION_STREAM_TYPE")?,
                interpreter_data: get("type_InterpreterData__INTERPRETER_DATA_TYPE")?,
                scope: get("type_ScopeInfo__SCOPE_INFO_TYPE")?,
                script: get("type_Script__SCRIPT_TYPE")?,
                shared: get("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
                shared_wrapper: get(
                    "type_SharedFunctionInfoWrapper__SHARED_FUNCTION_INFO_WRAPPER_TYPE",
                ),
                bytes: [
                    get("type_ByteArray__BYTE_ARRAY_TYPE"),
                    get("type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE"),
                ],
            },
            baseline_kind: get("CodeKindBaseline")?,
            first_javascript_kind: get("CodeKindInterpretedFunction")?,
            bytecode_data: get("class_BytecodeArray__data__uintptr_t")?,
            function_shared: get("class_JSFunction__shared__SharedFunctionInfo")?,
            shared_name: any(&[
                "class_SharedFunctionInfo__name_or_scope_info__Object",
                "class_SharedFunctionInfo__name_or_scope_info__Tagged_Object_",
                "class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_",
            ])?,
            shared_script: any(&[
                "class_SharedFunctionInfo__script_or_debug_info__HeapObject",
                "class_SharedFunctionInfo__script__Tagged_HeapObject_",
            ])?,
            scope_variables: 8 + 8 * get("scopeinfo_idx_first_vars")?,
            literals: get("DeoptimizationDataLiteralArrayIndex")?,
            optimisation_id: get("DeoptimizationDataOptimizationIdIndex")?,
            outer_function: any(&[
                "DeoptimizationDataSharedFunctionInfoIndex",
                "DeoptimizationDataWrappedSharedFunctionInfoIndex",
            ])?,
            inlining_positions: get("DeoptimizationDataInliningPositionsIndex")?,
            bytecode_sizes: sizes.unwrap_or_default(),
        })
    }
}
