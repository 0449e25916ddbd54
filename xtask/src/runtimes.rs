//! Every language runtime whose frames sonde shows: where to get it, and how to run a program.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::shell::repository;
use crate::{conda, dotnet, java};

/// Set to names or parts of names, with commas between, to test those in place of the usual ones.
pub const CHOICE: &str = "SONDE_RUNTIMES";

#[derive(Debug, Clone, Copy)]
pub struct Runtime {
    /// The language, the version and perhaps the build, with dashes between.
    pub name: &'static str,
    /// Packages of conda-forge. `None` for Debian's, which are in `packages.rs`.
    conda: Option<&'static str>,
    /// Under the prefix.
    program: &'static str,
    /// They come before a program's file.
    flags: &'static [&'static str],
    /// Every run of the tests uses it.
    pub is_usual: bool,
}

const fn conda(name: &'static str, packages: &'static str, program: &'static str) -> Runtime {
    Runtime {
        conda: Some(packages),
        ..debian(name, program)
    }
}

const fn debian(name: &'static str, program: &'static str) -> Runtime {
    Runtime {
        name,
        conda: None,
        program,
        flags: &[],
        is_usual: false,
    }
}

const YJIT: &[&str] = &["--yjit"];

#[rustfmt::skip]
pub const RUNTIMES: &[Runtime] = &[
    conda("python-3.9", "python=3.9", "bin/python").usual(),
    conda("python-3.10", "python=3.10", "bin/python"),
    conda("python-3.11", "python=3.11", "bin/python"),
    debian("python-3.11-debian", "bin/python3").usual(),
    conda("python-3.12", "python=3.12", "bin/python"),
    conda("python-3.13", "python=3.13", "bin/python"),
    conda("python-3.13t", "python-freethreading=3.13", "bin/python"),
    conda("python-3.14", "python=3.14", "bin/python").usual(),
    conda("python-3.14t", "python-freethreading=3.14", "bin/python"),
    conda("python-3.15", "python=3.15", "bin/python"),
    conda("ruby-3.1", "ruby=3.1", "bin/ruby"),
    debian("ruby-3.1-debian", "bin/ruby").usual(),
    conda("ruby-3.1-yjit", "ruby=3.1", "bin/ruby").flags(YJIT),
    conda("ruby-3.2", "ruby=3.2", "bin/ruby"),
    conda("ruby-3.3", "ruby=3.3", "bin/ruby"),
    conda("ruby-3.3-yjit", "ruby=3.3", "bin/ruby").flags(YJIT),
    conda("ruby-3.4", "ruby=3.4", "bin/ruby"),
    conda("ruby-3.4-yjit", "ruby=3.4", "bin/ruby").flags(YJIT),
    conda("ruby-4.0", "ruby=4.0", "bin/ruby").usual(),
    conda("ruby-4.0-yjit", "ruby=4.0", "bin/ruby").flags(YJIT).usual(),
    conda("php-8.0", "php=8.0", "bin/php").usual(),
    conda("php-8.1", "php=8.1", "bin/php"),
    debian("php-8.2-debian", "bin/php8.2"),
    conda("php-8.5", "php=8.5", "bin/php").usual(),
    conda("java-11", "openjdk=11", "bin/java").usual(),
    conda("java-17", "openjdk=17", "bin/java"),
    conda("java-21", "openjdk=21", "bin/java"),
    conda("java-25", "openjdk=25", "bin/java").usual(),
    conda("node-20", "nodejs=20", "bin/node").usual(),
    conda("node-22", "nodejs=22", "bin/node"),
    conda("node-24", "nodejs=24", "bin/node").usual(),
    conda("dotnet-8", "dotnet-runtime=8 dotnet-aspnetcore=8", "lib/dotnet/dotnet").usual(),
    conda("dotnet-9", "dotnet-runtime=9 dotnet-aspnetcore=9", "lib/dotnet/dotnet"),
    conda("dotnet-10", "dotnet=10", "lib/dotnet/dotnet").usual(),
];

pub fn version_in(name: &str) -> &str {
    name.split('-').nth(1).unwrap_or_default()
}

impl Runtime {
    const fn usual(self) -> Self {
        Self {
            is_usual: true,
            ..self
        }
    }

    const fn flags(self, flags: &'static [&'static str]) -> Self {
        Self { flags, ..self }
    }

    pub fn named(name: &str) -> Result<Self> {
        let found = RUNTIMES.iter().find(|runtime| runtime.name == name);
        found
            .copied()
            .with_context(|| format!("no runtime is called {name}"))
    }

    /// Those of a language that this run is to test.
    pub fn chosen(language: &str) -> Vec<Self> {
        let choice = std::env::var(CHOICE).ok();
        let is_chosen = |runtime: &Self| match &choice {
            Some(names) => names.split(',').any(|part| runtime.name.contains(part)),
            // An arm64 guest has only Debian's.
            None if cfg!(target_arch = "aarch64") => runtime.conda.is_none(),
            None => runtime.is_usual,
        };
        let all = RUNTIMES.iter().copied();
        all.filter(|it| it.language() == language && is_chosen(it))
            .collect()
    }

    pub fn language(self) -> &'static str {
        self.name.split('-').next().unwrap_or_default()
    }

    /// Whether it turns functions into machine code as it runs.
    pub fn compiles(self) -> bool {
        self.flags == YJIT || !["python", "ruby", "php"].contains(&self.language())
    }

    pub fn is_from_conda(self) -> bool {
        self.conda.is_some()
    }

    /// The words that run a program of `tracer/tests/workloads`, named without its extension.
    pub fn command(self, workload: &str) -> Result<Vec<String>> {
        let path =
            |extension| repository().join(format!("tracer/tests/workloads/{workload}.{extension}"));
        let source = |extension| vec![path(extension).display().to_string()];
        let mut words = vec![self.program()?.display().to_string()];
        words.extend(self.flags.iter().map(|&flag| flag.into()));
        words.extend(match self.language() {
            "python" => source("py"),
            "ruby" => source("rb"),
            "php" => source("php"),
            "node" => source("js"),
            "java" => java::compile(&path("java"))?,
            "dotnet" => vec![dotnet::compile(&path("cs"))?.display().to_string()],
            other => bail!("no workload is written in {other}"),
        });
        Ok(words)
    }

    /// Installs it if need be.
    pub fn prefix(self) -> Result<PathBuf> {
        self.conda.map_or(Ok("/usr".into()), conda::prefix)
    }

    pub fn program(self) -> Result<PathBuf> {
        Ok(self.prefix()?.join(self.program))
    }
}
