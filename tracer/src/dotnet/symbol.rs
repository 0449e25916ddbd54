//! `sonde dotnet symbol`.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser};
use sonde_dumps::Search;
use sonde_dumps::store::{self, Key, Server, Wanted};

use crate::log::Log;
use crate::run;
use crate::tools::explain_usage;

/// Fetch from a symbol server what goes with a dump, a library or an assembly.
///
/// With none of --symbols, --modules, --debugging and --host-only, a dump gets everything, and any
/// other file its symbols. `sonde dotnet dump analyze` looks in the dump's folder and in the cache.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet symbol")]
struct Arguments {
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// PDBs, and the debug files of native libraries
    #[arg(long)]
    symbols: bool,
    /// Libraries and assemblies
    #[arg(long)]
    modules: bool,
    /// The DAC and its companions, which is all that most commands need
    #[arg(long)]
    debugging: bool,
    /// The `dotnet` program
    #[arg(long)]
    host_only: bool,
    /// A server to ask
    #[arg(long, value_name = "URL")]
    server_path: Vec<String>,
    /// A server that wants a personal access token
    #[arg(long, num_args = 2, value_names = ["TOKEN", "URL"])]
    authenticated_server_path: Vec<String>,
    /// Ask Microsoft's server after the others. With no other, that is the default
    #[arg(long)]
    microsoft_symbol_server: bool,
    /// [default: ~/.dotnet/symbolcache]
    #[arg(long, value_name = "DIR")]
    cache_directory: Option<PathBuf>,
    /// Write the files here [default: beside the input]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Replace files of the same names that are of other builds
    #[arg(long)]
    overwrite: bool,
    /// Give up on a server that is silent for this long
    #[arg(long, value_name = "MINUTES", default_value_t = 1.0)]
    timeout: f64,
    /// Also list the files that no server has
    #[arg(short, long)]
    diagnostics: bool,
}

pub fn syntax() -> clap::Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let arguments = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => return explain_usage(&error),
    };
    let servers = arguments.servers()?;
    let usual = || store::default_cache().filter(|it| is_writable(it));
    // The cache only saves time, so a home that cannot be written is no fault.
    let scratch;
    let cache = match arguments.cache_directory.clone().or_else(usual) {
        Some(cache) => std::path::absolute(cache)?,
        None => {
            scratch = tempfile::tempdir()?;
            scratch.path().into()
        }
    };
    let mut fetcher = Fetcher {
        servers,
        cache,
        arguments: &arguments,
        has_failed: false,
    };
    for file in &arguments.files {
        fetcher.fetch_all(file)?;
    }
    Ok(fetcher.has_failed.into())
}

fn is_writable(folder: &Path) -> bool {
    std::fs::create_dir_all(folder).is_ok() && tempfile::tempfile_in(folder).is_ok()
}

impl Arguments {
    fn servers(&self) -> Result<Vec<Server>> {
        let plain = self.server_path.iter().map(|url| (url.as_str(), None));
        let guarded = self.authenticated_server_path.as_chunks().0.iter();
        let mut all: Vec<_> = plain
            .chain(guarded.map(|[token, url]| (&**url, Some(token))))
            .collect();
        if all.is_empty() || self.microsoft_symbol_server {
            all.push((store::MICROSOFT, None));
        }
        let server = |(url, token): (&str, Option<&String>)| {
            let is_web = url.starts_with("http://") || url.starts_with("https://");
            ensure!(is_web, "a server's address starts with http:// or https://");
            Ok(Server {
                url: url.into(),
                token: token.cloned(),
                timeout: ((self.timeout * 60.0) as u32).max(1),
            })
        };
        all.into_iter().map(server).collect()
    }

    fn wanted(&self, for_dump: bool) -> Wanted {
        let is_default = !(self.symbols || self.modules || self.debugging || self.host_only);
        Wanted {
            symbols: self.symbols || is_default,
            modules: self.modules || is_default && for_dump,
            debugging: self.debugging || is_default && for_dump,
            host: self.host_only,
        }
    }
}

struct Fetcher<'a> {
    arguments: &'a Arguments,
    servers: Vec<Server>,
    cache: PathBuf,
    has_failed: bool,
}

impl Fetcher<'_> {
    fn fetch_all(&mut self, input: &Path) -> Result<()> {
        let (log, wanted) = (Log::default(), self.arguments.wanted(true));
        let keys = match self.arguments.wanted(false).for_module(input) {
            Some(keys) => keys,
            None => wanted.for_dump(&super::dump::open(input, Search::around(input))?),
        };
        let beside = std::path::absolute(input)?.with_file_name("");
        let folder = self.arguments.output.as_ref().unwrap_or(&beside);
        let (mut pending, mut seen) = (VecDeque::from(keys), HashSet::new());
        let mut missing = 0;
        while let Some(key) = pending.pop_front() {
            let path = folder.join(&key.name);
            if !seen.insert(key.path.clone()) {
                continue;
            }
            if self.fetch(&key, &path)? {
                // An assembly names its PDB.
                let only_symbols = Wanted {
                    modules: false,
                    debugging: false,
                    ..wanted
                };
                let is_assembly = path.extension().is_some_and(|it| it == "dll");
                pending.extend(
                    is_assembly
                        .then(|| only_symbols.for_module(&path))
                        .into_iter()
                        .flatten()
                        .flatten(),
                );
                continue;
            }
            missing += 1;
            if key.is_dac() {
                log.error(format_args!(
                    "no server has this runtime's DAC, {}",
                    key.path
                ));
                self.has_failed = true;
            } else if self.arguments.diagnostics {
                log.write(&format!("Not found: {}\n", key.path));
            }
        }
        let (count, name) = (seen.len(), input.display());
        log.write(&format!(
            "Found {} of {count} files for {name}\n",
            count - missing
        ));
        self.has_failed |= missing > 0 && missing == count;
        Ok(())
    }

    /// Returns whether the file was found.
    fn fetch(&mut self, key: &Key, to: &Path) -> Result<bool> {
        if key.is_checkable() && key.fits(to) {
            return Ok(true);
        }
        let cached = self.cache.join(&key.path);
        if !key.fits(&cached) && !self.download(key, &cached) {
            return Ok(false);
        }
        let is_same = || std::fs::read(to).ok() == std::fs::read(&cached).ok();
        if !to.exists() || self.arguments.overwrite {
            store::copy(&cached, to)?;
            run::print(&format!("{}\n", to.display()))?;
        } else if !is_same() {
            Log::default().error(format_args!(
                "{} is of another build; --overwrite replaces it",
                to.display()
            ));
            self.has_failed = true;
        }
        Ok(true)
    }

    /// A server that fails is reported once, and not asked again.
    fn download(&mut self, key: &Key, to: &Path) -> bool {
        let mut is_found = false;
        self.servers.retain(|server| {
            let outcome = if is_found {
                Ok(true)
            } else {
                server.fetch(key, to)
            };
            is_found = matches!(outcome, Ok(true));
            outcome
                .inspect_err(|error| {
                    Log::default().error(format_args!("{error:#}"));
                    self.has_failed = true;
                })
                .is_ok()
        });
        is_found
    }
}
