//! DTrace's providers, in terms of Linux's probe points.

mod functions;
mod network;
mod processes;
mod stable;
mod timers;

use foldhash::HashSet;

use super::description::{Description, ProbeName, covers, is_pattern};
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::host::Host;
use crate::probe::ProbePoint;
pub use stable::{Argument, Source, StableProbe};

/// Points at which one DTrace probe fires. A probe with several sources has a match for each.
pub struct Match {
    pub name: ProbeName,
    pub family: Family,
    pub points: Vec<ProbePoint>,
}

/// Where a probe's arguments come from, and what decides whether it fires.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    /// `BEGIN` and `END`.
    Tracer,
    Timer,
    Syscall {
        at_return: bool,
    },
    /// `fbt`, `pid` and USDT.
    Code {
        at_return: bool,
        process: Option<u32>,
    },
    Stable(&'static StableProbe, &'static Source),
}

/// Why a provider has nothing for a description.
struct Refusal {
    message: String,
    hint: Option<String>,
    /// With `-Z`, this is no error.
    is_absence: bool,
}

type Found = Result<Vec<Match>, Refusal>;

pub struct Finder<'a> {
    pub host: &'a dyn Host,
    /// The process that `-c` started, which has yet to run its program.
    pub command: Option<u32>,
    /// Whether `fbt` probes must have `args[]`.
    pub wants_types: bool,
    pub allows_none: bool,
}

type Provider = (&'static str, fn(&Finder, &ProbeName) -> Found);

const PROVIDERS: [Provider; 4] = [
    ("dtrace", timers::of_the_tracer),
    ("profile", timers::timers),
    ("syscall", functions::syscalls),
    ("fbt", functions::in_the_kernel),
];

/// Providers of other systems, with the nearest thing here.
const FOREIGN: [(&str, &str); 7] = [
    (
        "plockstat",
        "'sonde locks' shows a process's contended locks.",
    ),
    ("cpc", "Use sonde's hardware probes: see 'sonde -l h:*'."),
    ("fsinfo vfs", "Use fbt::vfs_read:entry and the like."),
    (
        "mib nfsv3 nfsv4 nfscl iscsi fc srp smb",
        "See 'sonde -l t:*' for Linux's tracepoints.",
    ),
    ("mach_trap machtrap objc", "Those are macOS's."),
    (
        "fpuinfo vtrace xdt xpv zfs",
        "See 'sonde -l t:*' for Linux's tracepoints.",
    ),
    (
        "dtmalloc priv mac callout_execute",
        "See 'sonde -l t:*' for Linux's tracepoints.",
    ),
];

impl Refusal {
    fn absent(message: impl Into<String>, hint: impl Into<Option<String>>) -> Self {
        Self {
            message: message.into(),
            hint: hint.into(),
            is_absence: true,
        }
    }

    fn meaningless(what: &str, why: &str) -> Self {
        Self {
            is_absence: false,
            ..Self::absent(format!("{what} has no meaning on Linux"), why.to_owned())
        }
    }
}

impl From<crate::host::ProbeError> for Refusal {
    fn from(error: crate::host::ProbeError) -> Self {
        Self::absent(error.message.trim_end_matches('.'), error.hint)
    }
}

impl Finder<'_> {
    pub fn find(&self, description: &Description) -> Result<Vec<Match>, Diagnostic> {
        let wanted = &description.parts;
        let mut outcomes = Vec::new();
        for (name, find) in PROVIDERS {
            // `tick` is no provider in DTrace, but people take it for one.
            if covers(&wanted.provider, name) || (name, &*wanted.provider) == ("profile", "tick") {
                outcomes.push(find(self, wanted));
            }
        }
        for provider in stable::PROVIDERS {
            if covers(&wanted.provider, provider.name) {
                outcomes.push(provider.find(self, wanted));
            }
        }
        if outcomes.is_empty() {
            outcomes.push(self.in_processes(wanted));
        }
        // The host's warnings are about its own names for probes, some of which were only tried.
        self.host.take_warnings();

        let is_from_one = outcomes.len() == 1;
        let (mut matches, mut refusal) = (Vec::new(), None);
        for outcome in outcomes {
            match outcome {
                Ok(found) => matches.extend(found),
                Err(why) if is_from_one || !why.is_absence => refusal = refusal.or(Some(why)),
                Err(_) => {}
            }
        }
        let none = format!("probe description {wanted} does not match any probes");
        let (message, hint) = match refusal {
            _ if !matches.is_empty() => return Ok(matches),
            Some(why) if !why.is_absence => (why.message, why.hint),
            _ if self.allows_none => return Ok(matches),
            Some(why) if !why.message.is_empty() => (format!("{none}: {}", why.message), why.hint),
            why => (none, why.and_then(|why| why.hint)),
        };
        Err(Diagnostic::error(description.span, message).with_hint(hint))
    }

    fn in_processes(&self, wanted: &ProbeName) -> Found {
        let stem = wanted
            .provider
            .trim_end_matches(|c: char| c.is_ascii_digit());
        let process = wanted.provider[stem.len()..].parse().ok();
        let is_named = |names: &str| {
            names
                .split(' ')
                .any(|name| name == stem.trim_end_matches('*'))
        };
        let is_foreign = |(names, _): &&(&str, _)| {
            is_named(names) || names.split(' ').any(|name| name == wanted.provider)
        };
        if let Some((_, hint)) = FOREIGN.iter().find(is_foreign) {
            return Err(Refusal::meaningless(
                &format!("The {} provider", wanted.provider),
                hint,
            ));
        }
        match process {
            Some(process) if stem == "pid" => processes::functions(self, wanted, process),
            None if is_named("pid") => Err(Refusal::absent(
                "the pid provider needs one process",
                "Write pid1234, or pid$target with -p or -c.".to_owned(),
            )),
            Some(_) => processes::static_probes(self, wanted, stem, process),
            None if is_pattern(stem) => processes::static_probes(self, wanted, stem, None),
            None => {
                let stable = stable::PROVIDERS.iter().map(|provider| provider.name);
                let known = PROVIDERS.iter().map(|(name, _)| *name).chain(stable);
                let usdt =
                    format!("A program's provider ends in a pid: {stem}$target, or {stem}*.");
                let hint = did_you_mean(stem, known).unwrap_or(usdt);
                Err(Refusal::absent(
                    format!("there is no provider {stem}"),
                    hint,
                ))
            }
        }
    }
}

/// The first match for each probe.
pub fn distinct<'m>(
    matches: impl IntoIterator<Item = &'m Match>,
) -> impl Iterator<Item = &'m Match> {
    let mut seen = HashSet::default();
    matches
        .into_iter()
        .filter(move |found| seen.insert(&found.name))
}

impl Match {
    pub fn argument_types(&self, host: &dyn Host) -> Vec<String> {
        let signature = || host.signature(&self.points[0]).unwrap_or_default();
        match self.family {
            Family::Tracer | Family::Timer => Vec::new(),
            Family::Stable(probe, _) => {
                let shown = |Argument(ty, _): &Argument| match ty.trim_start_matches("bio_") {
                    "" => "int64".into(),
                    "string" => "string".into(),
                    translated => format!("{translated} *"),
                };
                probe.arguments.iter().map(shown).collect()
            }
            Family::Syscall { at_return: true } => vec!["int64".into(); 2],
            Family::Code {
                at_return: true, ..
            } => {
                let result = signature().result.as_ref().map(|it| it.ty.to_string());
                std::iter::once("int64".into()).chain(result).collect()
            }
            _ => signature()
                .in_order()
                .map(|it| format!("{} {}", it.ty, it.name))
                .collect(),
        }
    }
}

/// `entry`, `return` or both, as far as `wanted` covers them.
fn ends(wanted: &ProbeName) -> impl Iterator<Item = (&'static str, bool)> {
    let both = [("entry", false), ("return", true)];
    both.into_iter()
        .filter(|(name, _)| covers(&wanted.name, name))
}

/// A part of one of the host's probe names.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
