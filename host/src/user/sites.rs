//! Where in a function its probes go, so that they fire once a call and do no harm.
//!
//! The kernel's return probe replaces the return address on the stack. That kills a program whose
//! runtime reads its stack, as Go's does and as an exception does on its way up. So it is used only
//! on code that cannot throw. Elsewhere the probes go on the return instructions of the function, and
//! of those that it ends by jumping to.

use std::rc::Rc;
use std::sync::Arc;

use sonde_dsl::probe::{Tail, TailKind, UserSite};

use super::flow::{self, End, Way};
use super::{Binary, Function, needed};
use crate::arch::transfer::Kind;
use crate::{Machine, Settings};

/// These find the calling library by their return address. They end in a jump only in a static program.
const ASK_FOR_THEIR_CALLER: [&str; 4] = ["dlopen", "dlmopen", "dlsym", "dlvsym"];

pub fn is_go(binary: &Binary, function: &Function) -> bool {
    binary
        .go()
        .is_some_and(|table| table.find(function.address).is_some())
}

pub fn at_entry(binary: &Binary, function: &Function) -> Option<UserSite> {
    let code = binary.code(function);
    if is_go(binary, function) {
        return binary.site(code.after_go_stack_check());
    }
    Some(UserSite {
        cheaper_after: code.bytes_before_emulated().unwrap_or(0),
        ..binary.site(function.address)?
    })
}

/// The error completes a sentence about the function.
pub fn at_return(
    machine: &Machine,
    binary: &Rc<Binary>,
    function: &Function,
) -> Result<Vec<UserSite>, &'static str> {
    let some = |sites: Vec<UserSite>| match sites.is_empty() {
        true => Err("has no return instruction"),
        false => Ok(sites),
    };
    if is_go(binary, function) || ASK_FOR_THEIR_CALLER.contains(&&*function.name) {
        let transfers = binary.code(function).transfers();
        let transfers = transfers.ok_or("cannot be decoded")?.into_iter();
        let returns = transfers.filter(|it| it.kind == Kind::Return);
        return some(returns.filter_map(|it| binary.site(it.at)).collect());
    }
    let entry = at_entry(binary, function).ok_or("is not in the file's code")?;
    let by_the_kernel = vec![UserSite {
        on_return: true,
        ..entry.clone()
    }];
    let is_special = flow::keeps_its_return_address(&function.name)
        || function.name.contains(".cold")
        || binary.entry_point == function.address;
    if !is_special && !binary.has_exception_tables() && !flow::may_unwind(binary, function) {
        return Ok(by_the_kernel);
    }
    let neighbours = || {
        let indices = binary
            .neighbours
            .get_or_init(|| machine.loaded_with(binary));
        indices
            .iter()
            .filter_map(|&index| machine.binaries.at(index))
    };
    let definitions = |name: &str| neighbours().filter(|file| file.exports(name)).collect();
    let ends = flow::ends(binary, function, definitions);
    let all = |test: fn(&End) -> bool| ends.as_ref().is_some_and(|ends| ends.iter().all(test));
    if is_special && !all(|end| end.way == Way::Return && !end.is_shared) {
        return Err("needs its return address, so a return probe would crash the program");
    }
    let settings = &machine.settings;
    let knows_the_program =
        settings.pid.is_some() || settings.command.is_some() || binary.is_program();
    if !all(|end| end.way != Way::Unknown)
        && knows_the_program
        && !neighbours().any(|file| file.has_exception_tables())
    {
        return Ok(by_the_kernel);
    }
    let Some(ends) = ends else {
        return match settings.allow_unsafe {
            true => Ok(by_the_kernel),
            false => Err(
                "has code that cannot be followed. With --unsafe it gets a return probe that an \
                 exception cannot pass",
            ),
        };
    };
    let entry = Arc::new(entry);
    some(ends.iter().filter_map(|end| site_of(end, &entry)).collect())
}

fn site_of(end: &End, entry: &Arc<UserSite>) -> Option<UserSite> {
    let kind = match end.way {
        Way::Unknown => TailKind::Lost,
        _ if end.is_shared => TailKind::Shared,
        _ => TailKind::Own,
    };
    let entry = entry.clone();
    Some(UserSite {
        on_return: end.way == Way::Handover,
        tail: Some(Tail { entry, kind }),
        ..end.binary.site(end.at)?
    })
}

impl Machine {
    /// `binary`, and the files that share a process with it, as far as that is known.
    fn loaded_with(&self, binary: &Rc<Binary>) -> Vec<usize> {
        let open = |target: &str| self.binaries("uretprobe", target).unwrap_or_default();
        let needed_by = |program: &std::path::Path| {
            let command = Some(program.into());
            let files = needed::of_command(&Settings {
                command,
                ..self.settings.clone()
            });
            (files.into_iter().flatten()).flat_map(|file| open(&file.path))
        };
        let others: Vec<_> = match (self.settings.pid, &self.settings.command) {
            (Some(_), _) => open("*"),
            (None, Some(command)) => needed_by(command).collect(),
            (None, None) => Vec::new(),
        };
        // The process may have yet to execute or load it.
        let is_among = others.iter().any(|(_, file)| Rc::ptr_eq(file, binary));
        let own = (!is_among)
            .then(|| needed_by(binary.path()))
            .into_iter()
            .flatten();
        let files = others.into_iter().chain(own).map(|(_, file)| file.index);
        files.chain([binary.index]).collect()
    }
}
