//! Programs and libraries: finding them, and what is in them.

mod binary;
mod flow;
mod functions;
mod imports;
pub(crate) mod libraries;
pub mod needed;
mod notes;
mod paths;
pub mod sites;
pub(crate) mod zip;

use std::cell::RefCell;
use std::rc::Rc;

use sonde_dsl::probe::{ProbePoint, Target};

pub use binary::Binary;
pub use functions::Function;
pub use paths::Located;

use crate::name::{Result, missing};
use crate::{Machine, wildcard};

/// The files that have been opened.
#[derive(Default)]
pub struct Binaries(RefCell<Vec<Rc<Binary>>>);

impl Binaries {
    pub fn at(&self, index: usize) -> Option<Rc<Binary>> {
        self.0.borrow().get(index).cloned()
    }

    /// The file that a point is in.
    pub fn of(&self, point: &ProbePoint) -> Option<Rc<Binary>> {
        let Target::User(site) = &point.target else {
            return None;
        };
        self.0
            .borrow()
            .iter()
            .find(|binary| binary.holds(site))
            .cloned()
    }
}

impl Machine {
    /// The ELF files that a probe's `target` stands for, each with the name to show for it. Only a
    /// wildcard can give none.
    pub(crate) fn binaries(
        &self,
        provider: &str,
        target: &str,
    ) -> Result<Vec<(String, Rc<Binary>)>> {
        let (path, member) = match target.split_once("!/") {
            Some((archive, member)) => (archive, Some(member)),
            None => (target, None),
        };
        let is_pattern = wildcard::is_pattern(path);
        let mut found: Vec<(String, Rc<Binary>)> = Vec::new();
        let mut problem = None;
        for files in paths::find_each(&self.settings, path) {
            for file in files {
                let name = member.map_or(file.name.clone(), |member| {
                    format!("{}!/{member}", file.name)
                });
                match self.open(file, member) {
                    // A link and its file would fire every probe twice.
                    Ok(binary) if found.iter().any(|(_, known)| Rc::ptr_eq(known, &binary)) => {}
                    Ok(binary) => found.push((name, binary)),
                    Err(reason) => {
                        problem = problem.or(Some(format!("{name} {reason}.")));
                        continue;
                    }
                }
                if !is_pattern {
                    break;
                }
            }
        }
        if found.is_empty() && !is_pattern {
            let message =
                format!("{provider} target file '{target}' does not exist or is not executable");
            return Err(missing(message, problem));
        }
        Ok(found)
    }

    /// The first file that `target` names, whatever it holds.
    pub(crate) fn any_file(&self, target: &str) -> Option<Located> {
        paths::find(&self.settings, target).into_iter().next()
    }

    fn open(&self, file: Located, member: Option<&str>) -> std::result::Result<Rc<Binary>, String> {
        let mut open = self.binaries.0.borrow_mut();
        if let Some(known) = open.iter().find(|binary| binary.is(&file, member)) {
            return Ok(known.clone());
        }
        let binary = Rc::new(Binary::open(file, member, open.len(), &self.settings)?);
        open.push(binary.clone());
        Ok(binary)
    }
}
