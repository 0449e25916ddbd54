//! Where in a function its probes go, so that they fire once a call and do no harm.
//!
//! The kernel's return probe replaces the return address on the stack. That kills a program whose
//! runtime reads its stack, as Go's does and as an exception does on its way up. In such code the
//! probes go on the function's return instructions instead.

use sonde_dsl::probe::UserSite;

use super::{Binary, Function};

/// Functions that are not called, that return twice, or that read their own return address.
const KEEP_THEIR_RETURN_ADDRESS: [&str; 11] = [
    "restore_rt",
    "setjmp",
    "sigsetjmp",
    "vfork",
    "getcontext",
    "swapcontext",
    "start_context",
    "clone",
    "clone3",
    "cxa_throw",
    "cxa_rethrow",
];

/// The same, by how their names start.
const FAMILIES: [&str; 4] = ["dl_runtime_", "dl_start", "Unwind_", "morestack"];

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
pub fn at_return(binary: &Binary, function: &Function) -> Result<Vec<UserSite>, &'static str> {
    let sites = |returns: Vec<u64>| match returns.is_empty() {
        true => Err("has no return instruction"),
        false => Ok(returns
            .into_iter()
            .filter_map(|at| binary.site(at))
            .collect()),
    };
    if is_go(binary, function) || ASK_FOR_THEIR_CALLER.contains(&&*function.name) {
        return sites(
            binary
                .code(function)
                .exits()
                .ok_or("cannot be decoded")?
                .returns,
        );
    }
    let name = function
        .name
        .trim_start_matches("__GI_")
        .trim_start_matches('_');
    let is_special = KEEP_THEIR_RETURN_ADDRESS.contains(&name.trim_start_matches("libc_"))
        || FAMILIES.iter().any(|family| name.starts_with(family))
        || function.name.contains(".cold")
        || binary.entry_point == function.address;
    // What C calls back may be C++ that throws.
    let may_unwind = binary.has_exception_tables() || binary.code(function).calls_back();
    if (is_special || may_unwind)
        && let Some(returns) = every_return(binary, function)
    {
        return sites(returns);
    }
    if is_special {
        return Err("needs its return address, so a return probe would crash the program");
    }
    let site = at_entry(binary, function).ok_or("is not in the file's code")?;
    Ok(vec![UserSite {
        on_return: true,
        ..site
    }])
}

/// `None` if the function can also end by jumping to another.
fn every_return(binary: &Binary, function: &Function) -> Option<Vec<u64>> {
    // GCC moves unlikely paths, such as those that throw, into a fragment of their own.
    let cold = binary.functions_named(&format!("{}.cold", function.name));
    let parts: Vec<_> = [function].into_iter().chain(cold).collect();
    let is_inside = |target: u64| {
        parts
            .iter()
            .any(|part| target.wrapping_sub(part.address) < part.size)
    };
    let mut returns = Vec::new();
    for part in &parts {
        let exits = binary.code(part).exits().filter(|_| part.size != 0)?;
        exits
            .jumps
            .iter()
            .all(|target| target.is_some_and(is_inside))
            .then_some(())?;
        returns.extend(exits.returns);
    }
    Some(returns)
}
