//! The files that hold a process's code: those that it has mapped, or that it is going to load.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use object::read::elf::{Dyn, ProgramHeader};
use sonde_dsl::host::CodeFile;
use sonde_stacks::elf::Elf;
use sonde_stacks::file::{Root, open_regular};
use sonde_stacks::maps;

use super::paths;
use crate::Settings;
use crate::names::describe;

const MOST_FILES: usize = 4096;

fn code_file(name: &Path, path: &Path) -> CodeFile {
    CodeFile {
        name: name
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        path: path.to_string_lossy().into(),
    }
}

/// The program comes first.
pub fn of_process(pid: u32) -> Result<Vec<CodeFile>, String> {
    let mut entries =
        maps::read(pid).map_err(|error| format!("cannot read pid {pid}: {}", describe(&error)))?;
    let program = fs::metadata(format!("/proc/{pid}/exe"))
        .map(|file| file.ino())
        .ok();
    let is_ours = Root::of_process(pid).is_ok_and(|root| root.is_ours());
    entries.retain(|entry| entry.executable && entry.inode != 0);
    entries.sort_by_key(|entry| (Some(entry.inode) != program, entry.device, entry.inode));
    entries.dedup_by_key(|entry| (entry.device, entry.inode));
    // Any other path would not come through a probe's name unchanged.
    let is_odd = |c: char| c.is_control() || "\\\"*?".contains(c);
    let is_plain = |path: &Path| path.to_str().is_some_and(|path| !path.contains(is_odd));
    let file = |entry: &maps::MapsEntry| match is_ours && !entry.deleted && is_plain(&entry.path) {
        true => code_file(&entry.path, &entry.path),
        false => code_file(
            &entry.path,
            format!("/proc/{pid}/map_files/{:x}-{:x}", entry.start, entry.end).as_ref(),
        ),
    };
    Ok(entries.iter().map(file).collect())
}

/// The program of `-c`, then the libraries that the loader will bring in for it.
pub fn of_command(settings: &Settings) -> Result<Vec<CodeFile>, String> {
    let command = settings.command.as_ref().ok_or("there is no command")?;
    let program = interpreter_of(command).unwrap_or(command.clone());
    let from_environment = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let (mut files, mut found) = (Vec::new(), vec![program]);
    let mut inherited = String::new();
    while let Some(named) = found.get(files.len()).filter(|_| files.len() < MOST_FILES) {
        let path = fs::canonicalize(named)
            .map_err(|error| format!("{}: {}", named.display(), describe(&error)))?;
        files.push(code_file(&path, &path));
        let needs = Needs::of(&path).unwrap_or_default();
        let origin = path.parent().unwrap_or(&path).to_string_lossy();
        let filled = |list: &str| {
            list.replace("${ORIGIN}", &origin)
                .replace("$ORIGIN", &origin)
        };
        inherited = format!("{}:{inherited}", filled(&needs.inherited_path));
        let search = format!("{inherited}:{from_environment}:{}", filled(&needs.own_path));
        for name in needs.libraries.iter().take(MOST_FILES) {
            let directories = search.split(':').filter(|directory| !directory.is_empty());
            let directories = directories.take(paths::MOST_PLACES);
            let mut candidates = directories.map(|directory| Path::new(directory).join(name));
            let in_system = || {
                paths::find(settings, name)
                    .into_iter()
                    .next()
                    .map(|file| file.path)
            };
            let is_in_reach = |path: &PathBuf| needs.reach.open(path).is_ok();
            let library =
                (candidates.find(is_in_reach)).or_else(|| in_system().filter(is_in_reach));
            let library = library.and_then(|path| fs::canonicalize(path).ok());
            found.extend(library.filter(|library| !found.contains(library)));
        }
    }
    Ok(files)
}

/// What a script's `#!` line runs.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    open_regular(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let line = str::from_utf8(
        start
            .strip_prefix(b"#!")?
            .split(|&byte| byte == b'\n')
            .next()?,
    )
    .ok()?;
    let mut words = line.split_whitespace();
    let first = words.next()?;
    if !first.ends_with("/env") {
        return Some(first.into());
    }
    let name = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
    let search = std::env::var_os("PATH")?;
    std::env::split_paths(&search)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

/// What a file tells the loader.
#[derive(Default)]
pub(crate) struct Needs {
    libraries: Vec<String>,
    /// `DT_RPATH`, which also serves the libraries that the file needs.
    inherited_path: String,
    /// `DT_RUNPATH`.
    own_path: String,
    /// That of the file's owner, who wrote these paths.
    reach: Root,
}

impl Needs {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let elf = Elf::open(path).ok()?;
        let object::File::Elf64(file) = elf.object()? else {
            return None;
        };
        let (endian, data, sections) = (file.endian(), file.data(), file.elf_section_table());
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (entries, link) = sections.dynamic(endian, data).ok()??;
        let strings = sections.strings(endian, data, link).ok()?;
        let mut needs = Self {
            reach: Root::default().within_reach_of(elf.bytes().author()),
            ..Self::default()
        };
        for entry in entries.iter().take(MOST_FILES) {
            let is_path = |it: &&[u8]| it.len() <= 64 << 10;
            let value = || entry.string(endian, strings).ok().filter(is_path).map(text);
            match entry.d_tag(endian) {
                DT_NEEDED => needs.libraries.push(value()?),
                DT_RPATH => needs.inherited_path = value()?,
                DT_RUNPATH => needs.own_path = value()?,
                _ => {}
            }
        }
        let loader = file
            .elf_program_headers()
            .iter()
            .find_map(|header| header.interpreter(endian, data).ok()?);
        needs.libraries.extend(loader.map(text));
        Some(needs)
    }
}
