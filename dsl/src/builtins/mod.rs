//! The builtins. Each is one [`Builtin`]: its names, its reference text and its lowering to IR.
//! Those that can be written in the language are in `probes/stdlib` instead.

mod aggregate;
mod dtrace;
pub(crate) mod glob;
mod maps;
mod meta;
mod network;
mod output;
mod probe;
mod reference;
mod sketch;
mod speculation;
mod stack;
mod strings;
mod system;
mod table;
mod task;

use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::check::{Checker, Result, Value};
use crate::diagnostic::Diagnostic;
use crate::script::Macros;
use crate::source::{Source, Sources};
use crate::syntax::Parsed;
use crate::syntax::ast::{Expr, Item};

pub(crate) use aggregate::record_in_series;
pub(crate) use probe::function_symbol;
pub use reference::reference;
pub(crate) use reference::{documentation, documented};

pub(crate) struct Builtin {
    /// The first is the one that the reference shows. `argN` stands for `arg0`, `arg1` and so on.
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    /// Lines of forms, a blank line, then prose. A line that starts with `> ` is an example, and
    /// lines with `< ` are its output. Empty for what only the library uses.
    doc: &'static str,
    lower: fn(&mut Checker, &Call) -> Result<Value>,
}

pub(crate) struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [Rc<Expr>],
    /// Whether anything uses the result.
    pub wanted: bool,
}

/// A chapter of the reference.
struct Group {
    title: &'static str,
    builtins: &'static [Builtin],
    /// A file of `probes/stdlib`, and its text.
    library: Option<(&'static str, &'static str)>,
}

macro_rules! group {
    ($title:literal, $module:ident $(, $file:literal)?) => {
        Group { title: $title, builtins: $module::BUILTINS, library: group!(@file $($file)?) }
    };
    (@file) => { None };
    (@file $file:literal) => {
        Some((concat!("stdlib/", $file), include_str!(concat!("../../../probes/stdlib/", $file))))
    };
}

static GROUPS: [Group; 12] = [
    group!("Output and control", output, "output.bt"),
    group!("Aggregations", aggregate),
    group!("Tables and live views", table),
    group!("Speculation", speculation),
    group!("Maps", maps),
    group!("The probe", probe, "probe.bt"),
    group!("The current task", task, "task.bt"),
    group!("Stacks and symbols", stack),
    group!("Strings and bytes", strings, "strings.bt"),
    group!("Network", network, "network.bt"),
    group!("Time and the system", system, "system.bt"),
    group!("Compile time", meta, "meta.bt"),
];

fn all() -> impl Iterator<Item = &'static Builtin> {
    GROUPS.iter().flat_map(|group| group.builtins)
}

fn library_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    GROUPS.iter().filter_map(|group| group.library)
}

/// The name of the macro that this line of the library starts.
fn macro_name(line: &str) -> Option<&str> {
    line.strip_prefix("macro ")?.split('(').next()
}

pub(crate) fn find(name: &str) -> Option<&'static Builtin> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let answers = |own: &&str| {
        *own == name || (stem.len() < name.len() && own.strip_suffix('N') == Some(stem))
    };
    all()
        .chain(dtrace::BUILTINS)
        .find(|builtin| builtin.names.iter().any(answers))
}

/// Whether bpftrace lacks the name, so that a script may have given it to something in C.
pub(crate) fn is_extension(name: &str) -> bool {
    const EXTENSIONS: &str = "basename commit container container_id descends_from dirname \
        discard distinct ends_with entry fd_file fd_path forked_from glob heatmap latency nspid nsppid nstid \
        pod printa quantiles speculate speculation starts_with stddev task_pid task_tid top";
    EXTENSIONS.split(' ').any(|own| own == name)
}

/// The name and text of the file that has this macro. Most scripts need none of them parsed.
pub(crate) fn library_file(name: &str) -> Option<(&'static str, &'static str)> {
    let header = format!("\nmacro {name}(");
    library_files()
        .find(|(_, text)| memchr::memmem::find(text.as_bytes(), header.as_bytes()).is_some())
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let library = library_files().flat_map(|(_, text)| text.lines().filter_map(macro_name));
    all()
        .flat_map(|builtin| builtin.names)
        .copied()
        .chain(library)
}

pub(crate) fn parse_library(
    name: &str,
    text: &str,
    sources: &mut Sources,
) -> std::result::Result<Macros, Diagnostic> {
    let mut macros = Macros::default();
    let file = sources.add(Source::new(name, text));
    for item in Parsed::new(file, text)?.items(&|_| true)? {
        if let Item::Macro(definition) = item {
            macros.add(definition)?;
        }
    }
    Ok(macros)
}

impl Builtin {
    pub fn lower(&self, checker: &mut Checker, call: &Call) -> Result<Value> {
        let (name, count) = (call.name, call.arguments.len());
        if self.arity.contains(&count) {
            return (self.lower)(checker, call);
        }
        let (least, most) = (*self.arity.start(), *self.arity.end());
        let (bound, number) = match count < least {
            _ if least == most => ("", least),
            true => ("at least ", least),
            false => ("at most ", most),
        };
        let plural = if number == 1 { "" } else { "s" };
        let forms: Vec<_> = reference::forms(self.doc).collect();
        let error = checker.error(format!(
            "{name}() requires {bound}{number} argument{plural} ({count} provided)"
        ));
        Err(error.with_hint(format!("It takes: {}", forms.join(" or "))))
    }
}

impl Call<'_> {
    fn get(&self, index: usize) -> Option<&Expr> {
        self.arguments.get(index).map(|argument| &**argument)
    }

    /// How errors name an argument.
    fn role(&self, what: &str) -> String {
        format!("The {what} of {}()", self.name)
    }

    fn require_unsafe(&self, checker: &Checker) -> Result<()> {
        if checker.options.allow_unsafe {
            return Ok(());
        }
        Err(checker.error(format!(
            "{}() is unsafe. To use you need the --unsafe flag",
            self.name
        )))
    }
}

/// The arity has been checked.
impl std::ops::Index<usize> for Call<'_> {
    type Output = Expr;

    fn index(&self, index: usize) -> &Expr {
        &self.arguments[index]
    }
}
