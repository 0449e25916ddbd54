//! Written by `cargo xtask layouts`. A field named by a type is an offset in bytes.

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub version: (u32, u32),
    /// `zend_executor_globals.current_execute_data`
    pub globals_frame: u32,
    /// `zend_execute_data.opline`
    pub frame_instruction: u32,
    /// `zend_execute_data.func`
    pub frame_function: u32,
    /// `zend_execute_data.This.u1.type_info`
    pub frame_flags: u32,
    /// `zend_execute_data.prev_execute_data`
    pub frame_caller: u32,
    /// `FLAG_TOP`
    pub flag_top: u32,
    /// `zend_op_array.type`
    pub function_kind: u32,
    /// `KIND_NATIVE`
    pub kind_native: u32,
    /// `zend_op_array.function_name`
    pub function_name: u32,
    /// `zend_op_array.scope`
    pub function_class: u32,
    /// `zend_op_array.filename`
    pub function_file: u32,
    /// `zend_op_array.line_start`
    pub function_first_line: u32,
    /// `zend_op_array.opcodes`
    pub function_instructions: u32,
    /// `zend_op_array.last`
    pub function_length: u32,
    /// `sizeof(zend_op)`
    pub instruction_size: u32,
    /// `zend_op.lineno`
    pub instruction_line: u32,
    /// `zend_class_entry.name`
    pub class_name: u32,
    /// `zend_string.len`
    pub string_length: u32,
    /// `zend_string.val`
    pub string_start: u32,
}

pub const LAYOUTS: &[Layout] = &[
    Layout {
        version: (8, 0),
        globals_frame: 488,
        frame_instruction: 0,
        frame_function: 24,
        frame_flags: 40,
        frame_caller: 48,
        flag_top: 131072,
        function_kind: 0,
        kind_native: 1,
        function_name: 8,
        function_class: 16,
        function_file: 144,
        function_first_line: 152,
        function_instructions: 72,
        function_length: 68,
        instruction_size: 32,
        instruction_line: 24,
        class_name: 8,
        string_length: 16,
        string_start: 24,
    },
    Layout {
        version: (8, 1),
        globals_frame: 488,
        frame_instruction: 0,
        frame_function: 24,
        frame_flags: 40,
        frame_caller: 48,
        flag_top: 131072,
        function_kind: 0,
        kind_native: 1,
        function_name: 8,
        function_class: 16,
        function_file: 144,
        function_first_line: 152,
        function_instructions: 72,
        function_length: 68,
        instruction_size: 32,
        instruction_line: 24,
        class_name: 8,
        string_length: 16,
        string_start: 24,
    },
    Layout {
        version: (8, 2),
        globals_frame: 488,
        frame_instruction: 0,
        frame_function: 24,
        frame_flags: 40,
        frame_caller: 48,
        flag_top: 131072,
        function_kind: 0,
        kind_native: 1,
        function_name: 8,
        function_class: 16,
        function_file: 152,
        function_first_line: 160,
        function_instructions: 88,
        function_length: 80,
        instruction_size: 32,
        instruction_line: 24,
        class_name: 8,
        string_length: 16,
        string_start: 24,
    },
    Layout {
        version: (8, 4),
        globals_frame: 488,
        frame_instruction: 0,
        frame_function: 24,
        frame_flags: 40,
        frame_caller: 48,
        flag_top: 131072,
        function_kind: 0,
        kind_native: 1,
        function_name: 8,
        function_class: 16,
        function_file: 168,
        function_first_line: 176,
        function_instructions: 104,
        function_length: 96,
        instruction_size: 32,
        instruction_line: 24,
        class_name: 8,
        string_length: 16,
        string_start: 24,
    },
    Layout {
        version: (8, 5),
        globals_frame: 512,
        frame_instruction: 0,
        frame_function: 24,
        frame_flags: 40,
        frame_caller: 48,
        flag_top: 131072,
        function_kind: 0,
        kind_native: 1,
        function_name: 8,
        function_class: 16,
        function_file: 168,
        function_first_line: 176,
        function_instructions: 104,
        function_length: 96,
        instruction_size: 32,
        instruction_line: 24,
        class_name: 8,
        string_length: 16,
        string_start: 24,
    },
];
