//! Choosing objects by their type.

use std::cell::RefCell;

use clap::Args;
use foldhash::HashMap;

use super::address;
use crate::runtime::Runtime;
use crate::runtime::types::Type;

#[derive(Args, Default)]
pub struct TypeFilter {
    /// Only types whose names contain this. A `^` before it or a `$` after it anchors it
    #[arg(long = "type", value_name = "NAME")]
    name: Option<String>,
    /// Only the type with this method table
    #[arg(long, visible_alias = "methodtable", value_name = "ADDRESS", value_parser = address)]
    mt: Option<u64>,
    #[arg(skip)]
    verdicts: RefCell<HashMap<u64, bool>>,
}

impl TypeFilter {
    pub fn is_set(&self) -> bool {
        self.name.is_some() || self.mt.is_some()
    }

    #[inline]
    pub fn admits(&self, runtime: &Runtime, ty: &Type) -> bool {
        let is_named = |pattern| {
            let mut verdicts = self.verdicts.borrow_mut();
            *(verdicts.entry(ty.address))
                .or_insert_with(|| matches(&runtime.type_name(ty), pattern))
        };
        self.mt.is_none_or(|it| it == ty.address) && self.name.as_deref().is_none_or(is_named)
    }
}

fn matches(name: &str, pattern: &str) -> bool {
    let (from_start, pattern) = pattern
        .strip_prefix('^')
        .map_or((false, pattern), |it| (true, it));
    match (from_start, pattern.strip_suffix('$')) {
        (true, Some(whole)) => name == whole,
        (true, None) => name.starts_with(pattern),
        (false, Some(end)) => name.ends_with(end),
        (false, None) => name.contains(pattern),
    }
}
