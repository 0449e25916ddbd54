//! Writes the tables of the interpreters' layouts, from their own headers.
//!
//! A column is a C expression, which gdb evaluates in each version's debug info. That comes from
//! compiling a few lines which include the headers.

mod php;
mod python;
mod ruby;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use xtask::runtimes::version_in;

use crate::packages;
use crate::shell::Run;

struct Table {
    /// Its folder in `stacks/src/runtime`.
    module: &'static str,
    /// One row each. Most are names in [`xtask::runtimes`].
    versions: &'static [&'static str],
    /// Makes files with a version's debug info, in a folder.
    debug_info: fn(&str, &Path) -> Result<Vec<PathBuf>>,
    /// Each field's name, and the expressions to try in turn. A name that ends in `?` may have no
    /// value. `TYPE.FIELD` stands for the field's offset.
    columns: &'static [(&'static str, &'static [&'static str])],
}

pub fn run() -> Result<()> {
    packages::install(packages::LAYOUTS)?;
    for table in [python::TABLE, ruby::TABLE, php::TABLE] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../stacks/src/runtime")
            .join(table.module)
            .join("layouts.rs");
        std::fs::write(&path, table.source()?)?;
        Command::new("rustfmt").arg(&path).run()?;
    }
    Ok(())
}

impl Table {
    fn source(&self) -> Result<String> {
        let mut text = String::from(
            "//! Written by `cargo xtask layouts`. A field named by a type is an offset in bytes.\n\n\
             #[derive(Debug, Clone, Copy)]\npub struct Layout {\npub version: (u32, u32),\n",
        );
        for (name, expressions) in self.columns {
            writeln!(text, "/// `{}`", expressions.join("` or `"))?;
            match name.strip_suffix('?') {
                Some(name) => writeln!(text, "pub {name}: Option<u32>,")?,
                None => writeln!(text, "pub {name}: u32,")?,
            }
        }
        text += "}\n\npub const LAYOUTS: &[Layout] = &[\n";
        for name in self.versions {
            text += &self
                .row(name)
                .with_context(|| format!("cannot lay out {name}"))?;
        }
        Ok(text + "];\n")
    }

    /// A line of a column's name and its value, for each expression that has one.
    fn evaluate(&self, file: &Path) -> Result<String> {
        let mut gdb = Command::new("gdb");
        gdb.args(["-batch", "-nx", "-ex", "set language c++"])
            .arg(file);
        for (name, expressions) in self.columns {
            for expression in *expressions {
                gdb.arg("-ex")
                    .arg(format!("printf \"{name} %u\\n\", {}", in_c(expression)));
            }
        }
        // Its status is that of the last command.
        gdb.args(["-ex", "echo"]).read_quietly()
    }

    fn row(&self, name: &str) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let files = (self.debug_info)(name, folder.path())?;
        let printed: String = files
            .iter()
            .map(|file| self.evaluate(file))
            .collect::<Result<_>>()?;
        let version = version_in(name).trim_end_matches('t').replace('.', ", ");
        let mut row = format!("Layout {{ version: ({version}),\n");
        for (name, _) in self.columns {
            let value =
                (printed.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            match (name.strip_suffix('?'), value) {
                (Some(name), Some(value)) => writeln!(row, "{name}: Some({value}),")?,
                (Some(name), None) => writeln!(row, "{name}: None,")?,
                (None, Some(value)) => writeln!(row, "{name}: {value},")?,
                (None, None) => bail!("no expression for {name} has a value"),
            }
        }
        Ok(row + "},\n")
    }
}

/// gdb reads some structures in order to lay them out, so each file has a `BLANK` to stand for them.
fn in_c(expression: &str) -> String {
    match expression
        .split_once('.')
        .filter(|_| !expression.contains('('))
    {
        Some((ty, field)) => format!("(long)&(({ty} *)&BLANK)->{field} - (long)&BLANK"),
        None => expression.into(),
    }
}

/// An object file that describes every type that `source` includes.
fn compile(source: &str, includes: &[PathBuf], folder: &Path) -> Result<PathBuf> {
    let (path, object) = (folder.join("layout.c"), folder.join("layout.o"));
    std::fs::write(&path, format!("{source}\nchar BLANK[4096] = {{1}};\n"))?;
    let mut cc = Command::new("cc");
    cc.args(["-c", "-g", "-w", "-fno-eliminate-unused-debug-types"]);
    for folder in includes {
        cc.arg("-I").arg(folder);
    }
    cc.arg(path).arg("-o").arg(&object).run()?;
    Ok(object)
}

/// The one folder in another, whose name has a version that we do not know.
fn only_folder(parent: &Path) -> Result<PathBuf> {
    let first = std::fs::read_dir(parent)?.next();
    Ok(first
        .with_context(|| format!("{} is empty", parent.display()))??
        .path())
}
