//! .NET runtimes, and C# programs that run on all of them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::Run;
use crate::{cache, conda};

pub const VERSIONS: [u32; 3] = [8, 9, 10];
/// The version whose SDK compiles the programs.
const SDK: u32 = 10;
const FRAMEWORKS: [&str; 2] = ["Microsoft.NETCore.App", "Microsoft.AspNetCore.App"];

/// The `dotnet` program of a runtime that has ASP.NET Core too.
pub fn host(version: u32) -> Result<PathBuf> {
    Ok(home(version)?.join("dotnet"))
}

/// The folder of the runtime's own files, such as `createdump`.
pub fn runtime_folder(version: u32) -> Result<PathBuf> {
    framework(version, FRAMEWORKS[0])
}

/// The folder of the SDK.
pub fn sdk_folder() -> Result<PathBuf> {
    only_entry(&home(SDK)?.join("sdk"))
}

/// Compiles one C# file, optimised and with a portable PDB, and returns the path of its dll.
pub fn compile(source: &Path) -> Result<PathBuf> {
    let text = fs::read_to_string(source).with_context(|| source.display().to_string())?;
    let name = source.file_stem().context("not a file")?.to_string_lossy();
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let dll = format!("{name}.dll");
    let folder = cache::folder(&format!("cs-{name}-{:x}", hasher.finish()), |folder| {
        fs::create_dir(folder)?;
        let frameworks = &FRAMEWORKS[..1 + usize::from(text.contains("Microsoft.AspNetCore"))];
        let mut csc = Command::new(host(SDK)?);
        csc.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
            .env("DOTNET_EnableDiagnostics", "0")
            .arg(sdk_folder()?.join("Roslyn/bincore/csc.dll"))
            .args([
                "-nologo",
                "-optimize",
                "-unsafe",
                "-nullable",
                "-debug:portable",
            ])
            .arg(format!("-out:{}", folder.join(&dll).display()))
            .arg(source);
        for name in frameworks {
            for entry in fs::read_dir(framework(VERSIONS[0], name)?)? {
                let path = entry?.path();
                if path.extension().is_some_and(|it| it == "dll") {
                    csc.arg(format!("-r:{}", path.display()));
                }
            }
        }
        // The compiler reports errors on standard output.
        csc.run()?;
        let settings = serde_json::json!({ "runtimeOptions": {
            "framework": { "name": frameworks.last(), "version": "8.0.0" },
            "rollForward": "Major",
            "configProperties": { "System.Globalization.Invariant": true },
        }});
        let path = folder.join(format!("{name}.runtimeconfig.json"));
        Ok(fs::write(path, settings.to_string())?)
    })?;
    Ok(folder.join(dll))
}

fn home(version: u32) -> Result<PathBuf> {
    let packages = match version {
        SDK => format!("dotnet={SDK}"),
        _ => format!("dotnet-runtime={version} dotnet-aspnetcore={version}"),
    };
    Ok(conda::prefix(&packages)?.join("lib/dotnet"))
}

fn framework(version: u32, name: &str) -> Result<PathBuf> {
    only_entry(&home(version)?.join("shared").join(name))
}

fn only_entry(folder: &Path) -> Result<PathBuf> {
    let entry = fs::read_dir(folder).ok().and_then(|mut it| it.next());
    Ok(entry
        .with_context(|| format!("nothing in {}", folder.display()))??
        .path())
}
