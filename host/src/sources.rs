//! The files that a script imports or includes.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sonde_dsl::source::Source;

use crate::names::describe;

const MOST_BYTES: u64 = 16 << 20;

/// The file at `path`, or the scripts and headers in that directory, by name.
pub fn import(path: &str, from: Option<&Path>) -> Result<Vec<Source>, String> {
    let path = from.unwrap_or(Path::new(".")).join(path);
    let real = fs::canonicalize(&path).map_err(|error| {
        let (path, error) = (path.display(), describe(&error));
        format!("Unable to find suitable path for import: {path}: {error}")
    })?;
    // Whoever can replace a link on the way chooses the file, too.
    refuse_if_shared(&path)?;
    refuse_if_shared(&real)?;
    if !real.is_dir() {
        let unknown = || format!("unknown import type: {}", path.display());
        return Ok(vec![import_file(&path)?.ok_or_else(unknown)?]);
    }
    let entries = fs::read_dir(&path).map_err(|error| unreadable(&path, &error))?;
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.is_file());
    files.sort();
    let sources = files.iter().map(|file| import_file(file).transpose());
    sources.flatten().collect()
}

/// `None` for a kind of file that is not for importing.
fn import_file(path: &Path) -> Result<Option<Source>, String> {
    let name = path.to_string_lossy();
    if name.ends_with(".bpf.c") || name.ends_with(".bpf.o") {
        return Err(format!(
            "cannot import {name}: sonde has no C compiler or linker; write its functions as macros in a .bt file"
        ));
    }
    if !name.ends_with(".bt") && !name.ends_with(".h") {
        return Ok(None);
    }
    refuse_if_shared(&fs::canonicalize(path).map_err(|error| unreadable(path, &error))?)?;
    read(path)
        .map(Some)
        .map_err(|error| unreadable(path, &error))
}

/// What any user can change must not run as root.
fn refuse_if_shared(path: &Path) -> Result<(), String> {
    let is_shared = |path: &&Path| {
        fs::metadata(path).is_ok_and(|about| about.permissions().mode() & libc::S_IWOTH != 0)
    };
    match path.ancestors().take(2).find(is_shared) {
        Some(shared) => Err(format!(
            "refusing to import {}: {} has global write permissions",
            path.display(),
            shared.display()
        )),
        None => Ok(()),
    }
}

fn unreadable(path: &Path, error: &std::io::Error) -> String {
    format!("cannot import {}: {}", path.display(), describe(error))
}

/// The first of `directories` that has a header of this name.
pub fn header(name: &str, directories: impl IntoIterator<Item: AsRef<Path>>) -> Option<Source> {
    let mut paths = directories.into_iter().map(|dir| dir.as_ref().join(name));
    paths.find_map(|path| read(&path).ok())
}

pub fn system_header(name: &str) -> Option<Source> {
    let multiarch = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
    header(name, ["/usr/local/include", &multiarch, "/usr/include"])
}

fn read(path: &Path) -> std::io::Result<Source> {
    let about = fs::metadata(path)?;
    if !about.is_file() || about.len() > MOST_BYTES {
        return Err(std::io::Error::other("not a regular file of up to 16 MiB"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?
        .take(MOST_BYTES)
        .read_to_end(&mut bytes)?;
    let source = Source::of_file(path.to_string_lossy(), &String::from_utf8_lossy(&bytes));
    Ok(source.in_directory(path.parent().unwrap_or(Path::new("."))))
}
