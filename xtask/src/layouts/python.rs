//! CPython installs its internal headers.

use xtask::runtimes::{Runtime, version_in};

use super::{Table, compile};

const SOURCE: &str = r"
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#ifdef Py_GIL_DISABLED
enum { IS_FREE_THREADED = 1 };
#else
enum { IS_FREE_THREADED = 0 };
#endif
PyASCIIObject width_one = {.state.kind = 1}, compact = {.state.compact = 1}, ascii = {.state.ascii = 1};
";

#[rustfmt::skip]
pub const TABLE: Table = Table {
    module: "python",
    versions: &[
        "python-3.9", "python-3.10", "python-3.11", "python-3.12", "python-3.13", "python-3.13t",
        "python-3.14", "python-3.14t", "python-3.15",
    ],
    debug_info: |name, folder| {
        let headers = Runtime::named(name)?.prefix()?.join(format!("include/python{}", version_in(name)));
        Ok(vec![compile(SOURCE, &[headers], folder)?])
    },
    columns: &[
        ("is_free_threaded", &["IS_FREE_THREADED"]),
        ("runtime_interpreters", &["_PyRuntimeState.interpreters.head"]),
        ("interpreter_next", &["PyInterpreterState.next"]),
        ("interpreter_threads", &["PyInterpreterState.threads.head", "PyInterpreterState.tstate_head"]),
        ("thread_previous", &["PyThreadState.prev"]),
        ("thread_next", &["PyThreadState.next"]),
        ("thread_interpreter", &["PyThreadState.interp"]),
        ("thread_id", &["PyThreadState.thread_id"]),
        ("thread_frame", &["PyThreadState.current_frame", "PyThreadState.frame", "PyThreadState.cframe"]),
        ("cframe_frame?", &["_PyCFrame.current_frame"]),
        ("frame_caller", &["_PyInterpreterFrame.previous", "PyFrameObject.f_back"]),
        ("frame_code", &["_PyInterpreterFrame.f_executable", "_PyInterpreterFrame.f_code", "PyFrameObject.f_code"]),
        ("frame_position", &["_PyInterpreterFrame.instr_ptr", "_PyInterpreterFrame.prev_instr", "PyFrameObject.f_lasti"]),
        ("frame_is_entry?", &["_PyInterpreterFrame.is_entry"]),
        ("frame_owner?", &["_PyInterpreterFrame.owner"]),
        ("first_native_owner?", &["FRAME_OWNED_BY_INTERPRETER", "FRAME_OWNED_BY_CSTACK"]),
        ("frame_copy?", &["_PyInterpreterFrame.tlbc_index"]),
        ("code_copies?", &["PyCodeObject.co_tlbc"]),
        ("copies_entries?", &["_PyCodeArray.entries"]),
        ("code_first_line", &["PyCodeObject.co_firstlineno"]),
        ("code_serial?", &["PyCodeObject.co_version"]),
        ("code_name", &["PyCodeObject.co_qualname", "PyCodeObject.co_name"]),
        ("code_file", &["PyCodeObject.co_filename"]),
        ("code_lines", &["PyCodeObject.co_linetable", "PyCodeObject.co_lnotab"]),
        ("code_bytecode?", &["PyCodeObject.co_code_adaptive"]),
        ("string_length", &["PyASCIIObject.length"]),
        ("string_state", &["PyASCIIObject.state"]),
        ("state_width_one", &["*(int *)&width_one.state"]),
        ("state_compact", &["*(int *)&compact.state"]),
        ("state_ascii", &["*(int *)&ascii.state"]),
        ("ascii_characters", &["sizeof(PyASCIIObject)"]),
        ("other_characters", &["sizeof(PyCompactUnicodeObject)"]),
        ("bytes_length", &["PyVarObject.ob_size"]),
        ("bytes_start", &["PyBytesObject.ob_sval"]),
        ("published_runtime_interpreters?", &["_Py_DebugOffsets.runtime_state.interpreters_head"]),
        ("published_interpreter_next?", &["_Py_DebugOffsets.interpreter_state.next"]),
        ("published_interpreter_threads?", &["_Py_DebugOffsets.interpreter_state.threads_head"]),
        ("published_thread_id?", &["_Py_DebugOffsets.thread_state.thread_id"]),
        ("published_thread_frame?", &["_Py_DebugOffsets.thread_state.current_frame"]),
    ],
};
