//! Assemblies made at run time. They take memory that no view of the managed heap shows.

use std::rc::Rc;

use super::{Finding, Kind, LISTED};
use crate::commands::pool::Work;
use crate::dac::Sos;
use crate::output::{grouped, size};
use crate::runtime::Runtime;
use crate::runtime::modules::Module;

/// Frameworks make a few dozen at start-up.
const MANY: usize = 100;

pub fn finding(runtime: &Runtime) -> Option<Finding> {
    let made: Vec<_> = runtime
        .modules()
        .iter()
        .filter(|it| it.path.is_none())
        .collect();
    if made.len() < MANY {
        return None;
    }
    let global: Option<u64> = runtime
        .dac
        .get(Sos::DomainLoaderAllocator, &[runtime.domain()]);
    let permanent = made
        .iter()
        .filter(|it| Some(it.data.loader_allocator) == global)
        .count();
    let memory = runtime.loader_memory();
    let mut details = vec![
        format!(
            "{} of them can never be unloaded.",
            grouped(permanent as u64)
        ),
        format!(
            "Outside the managed heap, the loader has {} of types; metadata and code are on top of that.",
            size(memory.permanent + memory.collectible),
        ),
    ];
    let pattern = |module: &&Rc<Module>| without_serial(&runtime.module_name(module)).into();
    let names = Work::tally(made.iter().map(pattern));
    details.extend(
        names
            .iter()
            .take(LISTED)
            .map(|it| format!("{} named {}", grouped(it.count as u64), it.work)),
    );
    if names
        .iter()
        .any(|it| it.work.contains("Microsoft.GeneratedCode"))
    {
        details.push("XmlSerializer makes one each time, unless it is given only a type and a namespace: keep the serializer.".into());
    }
    Some(Finding {
        kind: Kind::DynamicAssemblies,
        summary: format!(
            "Dynamic assemblies: {} were made at run time or loaded from memory",
            grouped(made.len() as u64)
        ),
        details,
        stacks: Vec::new(),
    })
}

/// `*` in place of each number or GUID.
fn without_serial(name: &str) -> String {
    let is_serial = |it: char| it.is_ascii_hexdigit() || it == '-';
    let characters: Vec<_> = name.chars().collect();
    let runs = characters
        .chunk_by(|a, b| is_serial(*a) == is_serial(*b))
        .map(|run| {
            let text = String::from_iter(run);
            match text.find(|it: char| it.is_ascii_digit()) {
                Some(_) if run.len() >= 16 => "*".into(),
                Some(digit) => format!("{}*", &text[..digit]),
                None => text,
            }
        });
    runs.collect()
}
