//! PHP installs its internal headers.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xtask::runtimes::{Runtime, version_in};

use super::{Table, compile, only_folder};
use crate::apt::Suite;

const SOURCE: &str = r"
#define _GNU_SOURCE
#include <php.h>
enum { KIND_NATIVE = ZEND_INTERNAL_FUNCTION, FLAG_TOP = ZEND_CALL_TOP };
";

#[rustfmt::skip]
pub const TABLE: Table = Table {
    module: "php",
    versions: &["php-8.0", "php-8.1", "php-8.2-bookworm", "php-8.4-trixie", "php-8.5"],
    debug_info,
    columns: &[
        ("globals_frame", &["zend_executor_globals.current_execute_data"]),
        ("frame_instruction", &["zend_execute_data.opline"]),
        ("frame_function", &["zend_execute_data.func"]),
        ("frame_flags", &["zend_execute_data.This.u1.type_info"]),
        ("frame_caller", &["zend_execute_data.prev_execute_data"]),
        ("flag_top", &["FLAG_TOP"]),
        ("function_kind", &["zend_op_array.type"]),
        ("kind_native", &["KIND_NATIVE"]),
        ("function_name", &["zend_op_array.function_name"]),
        ("function_class", &["zend_op_array.scope"]),
        ("function_file", &["zend_op_array.filename"]),
        ("function_first_line", &["zend_op_array.line_start"]),
        ("function_instructions", &["zend_op_array.opcodes"]),
        ("function_length", &["zend_op_array.last"]),
        ("instruction_size", &["sizeof(zend_op)"]),
        ("instruction_line", &["zend_op.lineno"]),
        ("class_name", &["zend_class_entry.name"]),
        ("string_length", &["zend_string.len"]),
        ("string_start", &["zend_string.val"]),
    ],
};

fn debug_info(name: &str, folder: &Path) -> Result<Vec<PathBuf>> {
    let root = match name.split('-').nth(2) {
        None => Runtime::named(name)?.prefix()?.join("include/php"),
        Some(suite) => {
            Suite::open(suite, "amd64")?.unpack(&format!("php{}-dev", version_in(name)), folder)?;
            only_folder(&folder.join("usr/include/php"))?
        }
    };
    let includes = ["", "main", "Zend", "TSRM"].map(|part| root.join(part));
    Ok(vec![compile(SOURCE, &includes, folder)?])
}
