//! Where a call of a function can go, as far as the code shows: whether an exception can pass through
//! it, and at which instructions it ends.

use std::rc::Rc;

use foldhash::HashSet;

use super::imports::Import;
use super::{Binary, Function};
use crate::arch::transfer::{Kind, Lead};

/// A search that meets more functions than this gives up.
const MOST_FUNCTIONS: usize = 64;

/// Functions that are not called, that return twice, or that read their own return address.
#[rustfmt::skip]
const KEEP_THEIR_RETURN_ADDRESS: [&str; 11] = [
    "restore_rt", "setjmp", "sigsetjmp", "vfork", "getcontext", "swapcontext", "start_context",
    "clone", "clone3", "cxa_throw", "cxa_rethrow",
];
/// The same, by how their names start.
const FAMILIES: [&str; 4] = ["dl_runtime_", "dl_start", "Unwind_", "morestack"];

/// How the names start of the C library's functions that run code of the program's.
#[rustfmt::skip]
const CALL_BACK: [&str; 32] = [
    "qsort", "bsearch", "lfind", "lsearch", "tsearch", "tfind", "tdelete", "twalk", "tdestroy",
    "ftw", "nftw", "fts", "scandir", "glob", "pthread_once", "call_once", "pthread_exit",
    "pthread_testcancel", "dl", "exit", "quick_exit", "fork", "raise", "abort", "argp_",
    "obstack_", "svc", "xdr", "clnt", "start_main", "cxa_finalize", "setcontext",
];
/// The same for C++'s `operator delete`, which may not throw.
const DELETE: [&str; 2] = ["_Zdl", "_Zda"];

fn stem(name: &str) -> &str {
    let name = name.trim_start_matches("__GI_").trim_start_matches('_');
    name.trim_start_matches("libc_")
}

pub fn keeps_its_return_address(name: &str) -> bool {
    let stem = stem(name);
    KEEP_THEIR_RETURN_ADDRESS.contains(&stem) || FAMILIES.iter().any(|it| stem.starts_with(it))
}

/// For a function that the C library exports.
fn is_self_contained(name: &str) -> bool {
    !keeps_its_return_address(name) && !CALL_BACK.iter().any(|it| stem(name).starts_with(it))
}

enum Callee<'a> {
    /// No exception comes out of it.
    Quiet,
    Here(u64),
    Imported(&'a str),
    Unknown,
}

fn callee(binary: &Binary, lead: Lead) -> Callee<'_> {
    let slot = match lead {
        Lead::Computed => return Callee::Unknown,
        Lead::Slot(slot) => slot,
        Lead::Address(address) => match binary.stub_slot(address) {
            Some(slot) if binary.import(slot).is_some() => slot,
            _ => return Callee::Here(address),
        },
    };
    match binary.import(slot) {
        // The functions on strings, memory and numbers.
        Some(Import::Picked) if binary.holds_the_c_library() => Callee::Quiet,
        Some(Import::Picked) | None => Callee::Unknown,
        Some(Import::Named { name, is_from_libc }) => {
            let deletes = DELETE.iter().any(|it| name.starts_with(it));
            match deletes || *is_from_libc && is_self_contained(name) {
                true => Callee::Quiet,
                false => Callee::Imported(name),
            }
        }
    }
}

/// What an instruction that is not a return leads to.
fn lead_of(kind: Kind) -> Option<Lead> {
    match kind {
        Kind::Return => None,
        Kind::Call(lead) | Kind::Jump(lead) => Some(lead),
        Kind::Branch(address) => Some(Lead::Address(address)),
    }
}

/// Whether a call of `function` can reach code that may throw.
pub fn may_unwind(binary: &Binary, function: &Function) -> bool {
    if binary.holds_the_c_library() && binary.exports(&function.name) {
        let mut transfers = binary.code(function).transfers().into_iter().flatten();
        return !is_self_contained(&function.name)
            || transfers.any(|it| it.kind == Kind::Call(Lead::Computed));
    }
    let (mut parts, mut next) = (vec![function.clone()], 0);
    while let Some(part) = parts.get(next).cloned() {
        next += 1;
        let Some(transfers) = binary.transfers(&part) else {
            return true;
        };
        for lead in transfers.iter().filter_map(|it| lead_of(it.kind)) {
            match callee(binary, lead) {
                Callee::Quiet => {}
                Callee::Here(address) if parts.iter().any(|part| part.holds(address)) => {}
                Callee::Here(address) => match binary.code_around(address) {
                    Some(part) if parts.len() < MOST_FUNCTIONS => parts.push(part),
                    _ => return true,
                },
                Callee::Imported(_) | Callee::Unknown => return true,
            }
        }
    }
    false
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Return,
    /// Control passes to code that cannot throw, and that returns in the function's place.
    Handover,
    /// A jump to who knows where.
    Unknown,
}

/// An instruction at which a call ends.
pub struct End {
    pub binary: Rc<Binary>,
    pub at: u64,
    pub way: Way,
    /// It is in code that the function has jumped to, which has other callers too.
    pub is_shared: bool,
}

/// A stretch of code that a call can run without leaving a frame of its own on the stack.
struct Part {
    binary: Rc<Binary>,
    code: Function,
    is_shared: bool,
}

/// Follows `function` and its tail calls. `definitions` gives the files that export a name. `None`
/// if there is code that cannot be decoded or probed.
pub fn ends(
    binary: &Rc<Binary>,
    function: &Function,
    definitions: impl Fn(&str) -> Vec<Rc<Binary>>,
) -> Option<Vec<End>> {
    // GCC moves unlikely paths, such as those that throw, into a fragment of their own.
    let cold = binary.functions_named(&format!("{}.cold", function.name));
    let own = |code: &Function| Part {
        binary: binary.clone(),
        code: code.clone(),
        is_shared: false,
    };
    let mut parts = Vec::from_iter([function].into_iter().chain(cold).map(own));
    let (mut ends, mut next) = (Vec::new(), 0);
    while let Some(part) = parts.get(next).filter(|_| next < MOST_FUNCTIONS) {
        let (binary, code, is_shared) = (part.binary.clone(), part.code.clone(), part.is_shared);
        next += 1;
        let end = |at, way| End {
            binary: binary.clone(),
            at,
            way,
            is_shared,
        };
        for transfer in binary.transfers(&code)? {
            let (lead, handover) = match transfer.kind {
                Kind::Call(_) => continue,
                Kind::Return => {
                    ends.push(end(transfer.at, Way::Return));
                    continue;
                }
                Kind::Jump(lead) => (lead, end(transfer.at, Way::Handover)),
                // It may not be taken.
                Kind::Branch(to) => {
                    let (is_shared, there) = (true, end(to, Way::Handover));
                    (Lead::Address(to), End { is_shared, ..there })
                }
            };
            let is_tail_call = binary.has_frame_at(transfer.at) == Some(false);
            let mut add = |binary: &Rc<Binary>, code: Function, is_shared| {
                let is_it =
                    |it: &Part| Rc::ptr_eq(&it.binary, binary) && it.code.holds(code.address);
                if !parts.iter().any(is_it) {
                    let binary = binary.clone();
                    parts.push(Part {
                        binary,
                        code,
                        is_shared,
                    });
                }
            };
            match callee(&binary, lead) {
                Callee::Quiet if is_tail_call => ends.push(handover),
                Callee::Here(address) => {
                    let code = binary.code_around(address)?;
                    let is_whole = is_tail_call && code.address == address;
                    if is_whole
                        && !is_fragment_of(function, cold, &code)
                        && !may_unwind(&binary, &code)
                    {
                        ends.push(handover);
                    } else {
                        add(&binary, code, is_shared || is_tail_call);
                    }
                }
                Callee::Imported(name) if !definitions(name).is_empty() => {
                    for file in definitions(name) {
                        for code in file.functions_named(name) {
                            add(&file, code.clone(), true);
                        }
                    }
                }
                // A probe here would not know whether the jump is taken.
                _ if matches!(transfer.kind, Kind::Branch(_)) => return None,
                _ => ends.push(end(transfer.at, Way::Unknown)),
            }
        }
    }
    // Several branches can lead to one place.
    let mut seen = HashSet::default();
    ends.retain(|end| seen.insert((Rc::as_ptr(&end.binary), end.at)));
    (next == parts.len()).then_some(ends)
}

fn is_fragment_of(function: &Function, cold: &[Function], code: &Function) -> bool {
    ([function].into_iter().chain(cold)).any(|own| own.holds(code.address))
}
