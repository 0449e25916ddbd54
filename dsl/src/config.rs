//! Settings, from a script's `config` block and `BPFTRACE_*` environment variables.

use crate::types::StackMode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leniency {
    Error,
    Warn,
    Ignore,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub cpp_demangle: bool,
    pub license: String,
    /// Bytes of verifier log to keep.
    pub log_size: u32,
    /// `None`, here and below, leaves the limit to the engine.
    pub max_bpf_progs: Option<u32>,
    pub max_cat_bytes: u32,
    pub max_map_keys: Option<u32>,
    pub max_probes: Option<u32>,
    pub max_strlen: u32,
    pub missing_probes: Leniency,
    pub perf_rb_pages: Option<u32>,
    pub print_maps_on_exit: bool,
    pub show_debug_info: bool,
    pub stack_mode: StackMode,
    pub str_trunc_trailer: String,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cpp_demangle: true,
            license: "GPL".into(),
            log_size: 1_000_000,
            max_bpf_progs: None,
            max_cat_bytes: 10_240,
            max_map_keys: None,
            max_probes: None,
            max_strlen: 1024,
            missing_probes: Leniency::Error,
            perf_rb_pages: None,
            print_maps_on_exit: true,
            show_debug_info: true,
            stack_mode: StackMode::Bpftrace,
            str_trunc_trailer: "..".into(),
        }
    }
}
