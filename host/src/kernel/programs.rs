//! The functions of the BPF programs that are loaded now.

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};

use crate::btf::Btf;

pub struct BpfFunction {
    pub program: u32,
    pub btf_id: u32,
    pub name: String,
}

/// A program that was loaded without BTF cannot be traced, and has none.
pub fn functions() -> Vec<BpfFunction> {
    let options = ProgInfoQueryOptions::default().include_func_info(true);
    let mut functions = Vec::new();
    for program in ProgInfoIter::with_query_opts(options) {
        let Some(btf) = (program.btf_id != 0)
            .then(|| Btf::loaded(program.btf_id))
            .flatten()
        else {
            continue;
        };
        let entries = program
            .func_info
            .iter()
            .filter_map(|info| btf.entry(info.type_id));
        functions.extend(entries.map(|entry| BpfFunction {
            program: program.id,
            btf_id: entry.id,
            name: entry.name().into(),
        }));
    }
    functions
}
