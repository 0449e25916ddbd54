//! Ruby installs only its public headers, and its packages have no debug info. The headers of its
//! virtual machine come from a crate that holds bindgen's translation of them for each release.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xtask::runtimes::{Runtime, version_in};

use super::{Table, compile};
use crate::shell::Run;

const MANIFEST: &str = r#"
package = { name = "vm", edition = "2021" }
lib = { path = "vm.rs" }
dependencies = { rbspy-ruby-structs = "=0.55.0" }
[workspace]
"#;

/// Only a type that is used gets debug info.
const USES: &str = "
#[no_mangle]
pub fn uses(_: &rb_execution_context_struct, _: &rb_iseq_struct, _: &iseq_insn_info_entry) {}
#[no_mangle]
pub static BLANK: [u8; 4096] = [1; 4096];
";

#[rustfmt::skip]
pub const TABLE: Table = Table {
    module: "ruby",
    versions: &["ruby-3.1", "ruby-3.2", "ruby-3.3", "ruby-3.4", "ruby-4.0"],
    debug_info,
    columns: &[
        ("context_stack", &["vm::rb_execution_context_struct.vm_stack"]),
        ("context_stack_words", &["vm::rb_execution_context_struct.vm_stack_size"]),
        ("context_frame", &["vm::rb_execution_context_struct.cfp"]),
        ("context_thread", &["vm::rb_execution_context_struct.thread_ptr"]),
        ("thread_context", &["vm::rb_thread_struct.ec"]),
        ("frame_size", &["sizeof(vm::rb_control_frame_struct)"]),
        ("frame_position", &["vm::rb_control_frame_struct.pc"]),
        ("frame_code", &["vm::rb_control_frame_struct.iseq"]),
        ("frame_environment", &["vm::rb_control_frame_struct.ep"]),
        ("code_body", &["vm::rb_iseq_struct.body"]),
        ("body_words", &["vm::rb_iseq_constant_body.iseq_size"]),
        ("body_bytecode", &["vm::rb_iseq_constant_body.iseq_encoded"]),
        ("body_path", &["vm::rb_iseq_constant_body.location.pathobj"]),
        ("body_label", &["vm::rb_iseq_constant_body.location.label"]),
        ("body_entries", &["vm::rb_iseq_constant_body.insns_info.body"]),
        ("body_entry_count", &["vm::rb_iseq_constant_body.insns_info.size"]),
        ("body_index", &["vm::rb_iseq_constant_body.insns_info.succ_index_table"]),
        ("entry_size", &["sizeof(vm::iseq_insn_info_entry)"]),
        ("entry_line", &["vm::iseq_insn_info_entry.line_no"]),
        ("type_mask", &["RUBY_T_MASK"]),
        ("type_array", &["RUBY_T_ARRAY"]),
        ("array_is_embedded", &["RARRAY_EMBED_FLAG"]),
        ("array_embedded", &["struct RArray.as.ary"]),
        ("array_pointer", &["struct RArray.as.heap.ptr"]),
        ("string_is_apart", &["RSTRING_NOEMBED"]),
        ("string_length", &["struct RString.len", "struct RString.as.heap.len"]),
        ("string_length_in_flags?", &["RSTRING_EMBED_LEN_MASK"]),
        ("string_embedded", &["struct RString.as.embed.ary", "struct RString.as.ary"]),
        ("string_pointer", &["struct RString.as.heap.ptr"]),
    ],
};

fn debug_info(name: &str, folder: &Path) -> Result<Vec<PathBuf>> {
    let source = folder.join("vm.rs");
    std::fs::write(folder.join("Cargo.toml"), MANIFEST)?;
    std::fs::write(&source, "")?;
    Command::new("cargo")
        .args(["vendor", "--quiet", "--respect-source-config"])
        .current_dir(folder)
        .read_quietly()?;
    let release = format!("ruby_{}_0.rs", version_in(name).replace('.', "_"));
    let bindings = folder.join("vendor/rbspy-ruby-structs/src").join(release);
    std::fs::write(&source, std::fs::read_to_string(bindings)? + USES)?;
    Command::new("rustc")
        .args([
            "-g",
            "--cap-lints=allow",
            "--crate-type=lib",
            "--emit=obj",
            "vm.rs",
        ])
        .current_dir(folder)
        .run()?;

    let headers = Runtime::named(name)?
        .prefix()?
        .join(format!("include/ruby-{}.0", version_in(name)));
    let includes = [headers.join("x86_64-linux"), headers];
    Ok(vec![
        folder.join("vm.o"),
        compile("#include <ruby.h>", &includes, folder)?,
    ])
}
