//! Settings, from a script's `config` block and `BPFTRACE_*` environment variables.

use crate::syntax::literal::{parse_bool, parse_integer};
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
    /// A map from which `tseries` takes the time, in place of the clock.
    pub dummy_ts_map: Option<String>,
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
            dummy_ts_map: None,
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

const LICENSES: [&str; 6] = [
    "Dual MIT/GPL",
    "Dual BSD/GPL",
    "Dual MPL/GPL",
    "GPL and additional rights",
    "GPL v2",
    "GPL",
];

/// The longest string that `max_strlen` may allow.
const LONGEST_STRING: u32 = 1 << 15;

/// Settings that tune bpftrace's own machinery or gate its features. They are accepted, and
/// `config` gives these values for them.
const WITHOUT_EFFECT: [(&str, Reading<'static>); 14] = [
    ("cache_user_symbols", Reading::Text("PER_PID")),
    ("lazy_symbolication", Reading::Flag(true)),
    ("max_type_res_iterations", Reading::Number(0)),
    ("on_stack_limit", Reading::Number(32)),
    ("symbol_source", Reading::Text("symbol_table")),
    ("unstable_addr", Reading::Text("enable")),
    ("unstable_dw_ustack", Reading::Text("enable")),
    ("unstable_import", Reading::Text("enable")),
    ("unstable_import_statement", Reading::Text("enable")),
    ("unstable_macro", Reading::Text("enable")),
    ("unstable_map_decl", Reading::Text("enable")),
    ("unstable_tseries", Reading::Text("enable")),
    ("unstable_typeinfo", Reading::Text("enable")),
    ("use_blazesym", Reading::Flag(false)),
];

const LENIENCIES: [(&str, Leniency); 3] = [
    ("error", Leniency::Error),
    ("warn", Leniency::Warn),
    ("ignore", Leniency::Ignore),
];

pub(crate) const STACK_MODES: [(&str, StackMode); 4] = [
    ("bpftrace", StackMode::Bpftrace),
    ("perf", StackMode::Perf),
    ("raw", StackMode::Raw),
    ("build_id", StackMode::BuildId),
];

/// A setting's value, as the `config` builtin gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading<'a> {
    Flag(bool),
    Number(u32),
    Text(&'a str),
}

/// Why a setting was refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Refusal {
    UnknownName,
    BadValue(String),
}

impl Config {
    /// `name` may be in capitals and may start with `BPFTRACE_`.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let lower = name.to_ascii_lowercase();
        let name = lower.strip_prefix("bpftrace_").unwrap_or(&lower);
        let invalid = |valid: &str| {
            Refusal::BadValue(format!(
                "Invalid value for {name}. Found: {value}. Valid values: {valid}"
            ))
        };
        let flag = || parse_bool(value).ok_or_else(|| invalid("true, false"));
        let number = |least: u32, most: u32| {
            let number = parse_integer(value)
                .ok()
                .and_then(|number| u32::try_from(number).ok());
            number
                .filter(|number| (least..=most).contains(number))
                .ok_or_else(|| invalid(&format!("{least} to {most}")))
        };
        match name {
            "cpp_demangle" => self.cpp_demangle = flag()?,
            "dummy_ts_map" => self.dummy_ts_map = Some(value.into()),
            "license" if LICENSES.contains(&value) => self.license = value.into(),
            "license" => return Err(invalid(&LICENSES.join(", "))),
            "log_size" => self.log_size = number(0, u32::MAX >> 2)?,
            "max_bpf_progs" => self.max_bpf_progs = Some(number(1, u32::MAX)?),
            "max_cat_bytes" | "cat_bytes_max" => self.max_cat_bytes = number(0, u32::MAX)?,
            "max_map_keys" | "map_keys_max" => self.max_map_keys = Some(number(1, u32::MAX)?),
            "max_probes" => self.max_probes = Some(number(1, u32::MAX)?),
            "max_strlen" | "strlen" => self.max_strlen = number(1, LONGEST_STRING)?,
            "missing_probes" => self.missing_probes = choose(&LENIENCIES, value, invalid)?,
            "perf_rb_pages" => {
                self.perf_rb_pages = Some(number(0, 1 << 19)?).filter(|&pages| pages > 0)
            }
            "print_maps_on_exit" => self.print_maps_on_exit = flag()?,
            "show_debug_info" => self.show_debug_info = flag()?,
            "stack_mode" => self.stack_mode = choose(&STACK_MODES, value, invalid)?,
            "str_trunc_trailer" => self.str_trunc_trailer = value.into(),
            _ if WITHOUT_EFFECT.iter().any(|(known, _)| *known == name) => {}
            _ => return Err(Refusal::UnknownName),
        }
        Ok(())
    }

    /// Every setting. A limit that is left to the engine reads as 0.
    pub(crate) fn readings(&self) -> Vec<(&'static str, Reading<'_>)> {
        use Reading::{Flag, Number, Text};
        let mut readings = vec![
            ("cpp_demangle", Flag(self.cpp_demangle)),
            ("license", Text(&self.license)),
            ("log_size", Number(self.log_size)),
            ("max_bpf_progs", Number(self.max_bpf_progs.unwrap_or(0))),
            ("max_cat_bytes", Number(self.max_cat_bytes)),
            ("max_map_keys", Number(self.max_map_keys.unwrap_or(0))),
            ("max_probes", Number(self.max_probes.unwrap_or(0))),
            ("max_strlen", Number(self.max_strlen)),
            (
                "missing_probes",
                Text(spelling(&LENIENCIES, self.missing_probes)),
            ),
            ("perf_rb_pages", Number(self.perf_rb_pages.unwrap_or(0))),
            ("print_maps_on_exit", Flag(self.print_maps_on_exit)),
            ("show_debug_info", Flag(self.show_debug_info)),
            ("stack_mode", Text(spelling(&STACK_MODES, self.stack_mode))),
            ("str_trunc_trailer", Text(&self.str_trunc_trailer)),
        ];
        readings.extend(WITHOUT_EFFECT);
        readings
    }
}

fn choose<T: Copy>(
    choices: &[(&str, T)],
    value: &str,
    invalid: impl Fn(&str) -> Refusal,
) -> Result<T, Refusal> {
    let chosen = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(value));
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        invalid(
            &choices
                .iter()
                .map(|(name, _)| *name)
                .collect::<Vec<_>>()
                .join(", "),
        )
    })
}

pub(crate) fn spelling<T: PartialEq>(choices: &[(&'static str, T)], chosen: T) -> &'static str {
    choices
        .iter()
        .find(|(_, choice)| *choice == chosen)
        .map_or("", |(name, _)| name)
}
