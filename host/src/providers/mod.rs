//! The probe types. Each is one [`Provider`], defined in the file of its family.

mod counter;
pub mod dotnet;
mod fentry;
mod iterator;
mod kprobe;
mod raw_tracepoint;
mod timer;
mod tracepoint;
mod tracer;
pub mod uprobe;
mod usdt;
mod watchpoint;

use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::probe::{ProbeKind, ProbePoint, Signature, Target};

use crate::Machine;
use crate::name::{Name, Result, invalid_with};
use crate::wildcard;

const ALL: &[&Provider] = &[
    &tracer::BEGIN,
    &tracer::BENCH,
    &dotnet::DOTNET,
    &tracer::END,
    &fentry::FENTRY,
    &fentry::FEXIT,
    &counter::HARDWARE,
    &timer::INTERVAL,
    &iterator::ITERATOR,
    &kprobe::KPROBE,
    &kprobe::KRETPROBE,
    &timer::PROFILE,
    &raw_tracepoint::RAW_TRACEPOINT,
    &tracer::SELF,
    &counter::SOFTWARE,
    &tracer::TEST,
    &tracepoint::TRACEPOINT,
    &uprobe::UPROBE,
    &uprobe::URETPROBE,
    &usdt::USDT,
    &watchpoint::WATCHPOINT,
];

pub struct Provider {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub kind: ProbeKind,
    pub group: Group,
    /// The points that a name stands for. With none, the caller reports that.
    pub expand: fn(&Request<'_>) -> Result<Vec<ProbePoint>>,
    pub list: fn(&Request<'_>) -> Result<Vec<Listed>>,
    pub signature: fn(&Machine, &ProbePoint) -> std::result::Result<Signature, String>,
}

/// Which wildcards in the place of the probe type include a provider.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Kernel,
    /// Those that come with a file or a process.
    User,
    None,
}

/// A name to expand or list.
pub struct Request<'a> {
    pub machine: &'a Machine,
    pub kind: ProbeKind,
    /// With the provider's full name.
    pub name: Name,
    /// A listing is to show arguments.
    pub verbose: bool,
}

/// One probe of a listing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    /// Without the provider.
    pub name: String,
    pub arguments: Vec<String>,
}

impl Provider {
    /// The parts of a definition that most providers leave out.
    const PLAIN: Provider = Provider {
        name: "",
        aliases: &[],
        kind: ProbeKind::Begin,
        group: Group::None,
        expand: |_| Ok(Vec::new()),
        list: |_| Ok(Vec::new()),
        signature: |_, _| Ok(Signature::default()),
    };

    pub fn of(kind: ProbeKind) -> Option<&'static Provider> {
        ALL.iter().copied().find(|provider| provider.kind == kind)
    }

    /// A full name is known in any case: older scripts have `BEGIN`.
    pub fn named(name: &str) -> Result<&'static Provider> {
        let is_named =
            |p: &&Provider| p.name.eq_ignore_ascii_case(name) || p.aliases.contains(&name);
        ALL.iter().copied().find(is_named).ok_or_else(|| {
            let hint = did_you_mean(name, ALL.iter().map(|provider| provider.name));
            invalid_with(format!("Invalid probe type: {name}"), hint)
        })
    }

    pub fn matching(pattern: &str, groups: &[Group]) -> Vec<&'static Provider> {
        let wanted =
            |p: &&Provider| groups.contains(&p.group) && wildcard::matches(pattern, p.name);
        ALL.iter().copied().filter(wanted).collect()
    }

    pub fn request<'a>(&self, machine: &'a Machine, name: &Name, verbose: bool) -> Request<'a> {
        Request {
            machine,
            kind: self.kind,
            name: Name {
                provider: self.name.into(),
                ..name.clone()
            },
            verbose,
        }
    }
}

impl Request<'_> {
    /// `name` is without the provider.
    fn point(&self, name: &str, function: Option<&str>, target: Target) -> ProbePoint {
        let provider = &self.name.provider;
        ProbePoint {
            kind: self.kind,
            name: if name.is_empty() {
                provider.clone()
            } else {
                format!("{provider}:{}", as_text(name))
            },
            function: function.map(as_text),
            target,
        }
    }

    /// `arguments` runs only for a verbose listing.
    fn listed(&self, name: String, arguments: impl FnOnce() -> Option<Vec<String>>) -> Listed {
        let arguments = self.verbose.then(arguments).flatten().unwrap_or_default();
        Listed { name, arguments }
    }

    /// Those of `names` that the first part matches, each with a colon for the number to follow.
    fn list_prefixes<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<Listed>> {
        let pattern = self.name.parts.first().map_or("*", String::as_str);
        let names = names
            .into_iter()
            .filter(|name| wildcard::matches(pattern, name));
        Ok(names
            .map(|name| self.listed(format!("{name}:"), || None))
            .collect())
    }
}

/// The kind of probe that a name asks for, unless that has a wildcard or is unknown.
pub fn kind_of(text: &str) -> Option<ProbeKind> {
    Some(Provider::named(&Name::parse(text).provider).ok()?.kind)
}

/// The points that a script's probe name stands for.
pub fn expand(machine: &Machine, text: &str) -> Result<Vec<ProbePoint>> {
    let name = Name::parse(text);
    let points = if wildcard::is_pattern(&name.provider) {
        let has_file = name.parts.first().is_some_and(|part| part.contains('/'));
        let is_user = has_file || machine.settings.pid.is_some();
        let group = if is_user { Group::User } else { Group::Kernel };
        let providers = Provider::matching(&name.provider, &[group]);
        if providers.is_empty() {
            return Err(invalid_with(
                format!("No probe type matched for {}", name.provider),
                None,
            ));
        }
        let each = providers
            .iter()
            .map(|p| (p.expand)(&p.request(machine, &name, false)));
        each.flatten().flatten().collect()
    } else {
        let provider = Provider::named(&name.provider)?;
        let request = provider.request(machine, &name, false);
        if machine.settings.without_kernel && !provider.kind.needs_no_kernel() {
            return Err(request.name.no_matches(None));
        }
        let points = (provider.expand)(&request)?;
        if points.is_empty() {
            return Err(request.name.no_matches(None));
        }
        points
    };
    if points.is_empty() {
        return Err(name.no_matches(None));
    }
    let relabel = |point: ProbePoint| ProbePoint {
        name: name.label.clone().unwrap_or(point.name),
        ..point
    };
    Ok(points.into_iter().map(relabel).collect())
}

/// A program chooses its own names, and `probe` and `func` are printed as the script's own text is.
fn as_text(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    for character in name.chars() {
        match character.is_control() {
            true => text += &format!("\\x{:02x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}
