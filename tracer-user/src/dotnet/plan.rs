//! What a script asks of the runtime, and which of its probes each type of event runs.

use std::collections::BTreeSet;

use sonde_dotnet::ipc::{Provider, SAMPLE_PROVIDER, SessionConfig};
use sonde_dotnet::manifest;
use sonde_dotnet::nettrace::EventType;
use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::{
    BinaryOp, ConstId, EventField, Input, Inst, Op, Probe, ProbeId, Program, SiteId, walk,
};
use sonde_dsl::probe::{DotnetEvents, ProbeKind, Target};
use sonde_host::wildcard;

use super::fields::Path;
use crate::needs;

/// Activities follow a request across `await` only while this keyword of this provider is on.
const TASKS: (&str, u64) = ("System.Threading.Tasks.TplEventSource", 0x80);
const PAGES_IN_A_MEBIBYTE: u32 = 256;
/// How many names a warning lists.
const MOST_LISTED: usize = 30;

pub struct Plan {
    pub config: SessionConfig,
    pub needs_names: bool,
    pub needs_cpu_times: bool,
    /// Sorting takes time and memory, which a script that only counts can do without.
    pub needs_order: bool,
    listeners: Vec<Listener>,
    /// The providers and names of the events that have come.
    seen: BTreeSet<(String, String)>,
    warnings: Vec<EngineError>,
}

/// One probe.
struct Listener {
    probe: ProbeId,
    site: SiteId,
    points: Vec<DotnetEvents>,
    reads: Vec<(ConstId, String)>,
    /// Those of `reads` that no event has had.
    unfound: BTreeSet<String>,
    /// The fields of its events, once one has come.
    offered: Option<BTreeSet<String>>,
}

/// What to do with one type of event.
#[derive(Default)]
pub struct Binding {
    /// Each probe, and which of its points the event is.
    pub probes: Vec<(ProbeId, usize)>,
    /// By the constant that is the field's name.
    pub paths: Vec<Path>,
    pub is_sample: bool,
    /// It is a throw, and a probe asks whether it is a rethrow.
    pub tells_rethrows: bool,
}

impl Plan {
    pub fn new(program: &Program) -> Self {
        let mut plan = Self {
            config: SessionConfig {
                stacks: false,
                ..SessionConfig::new(Vec::new())
            },
            needs_names: false,
            needs_cpu_times: false,
            needs_order: !program.probes.iter().all(ignores_order),
            listeners: Vec::new(),
            seen: BTreeSet::new(),
            warnings: Vec::new(),
        };
        if let Some(pages) = program.config.perf_rb_pages {
            plan.config.buffer_mb = pages.div_ceil(PAGES_IN_A_MEBIBYTE).max(1);
        }
        for (id, probe) in (0..).map(ProbeId).zip(&program.probes) {
            let points = Vec::from_iter(probe.points.iter().filter_map(|it| match &it.target {
                Target::Dotnet(events) => Some(events.clone()),
                _ => None,
            }));
            if points.is_empty() {
                continue;
            }
            let mut names = BTreeSet::new();
            walk(&probe.body.code, &mut |inst| match inst.op {
                Op::Stack { .. } => (plan.config.stacks, plan.needs_names) = (true, true),
                Op::Input { input, .. } => match input {
                    Input::AddressSpace => plan.needs_names = true,
                    Input::Field(EventField::Named(name), _) => _ = names.insert(name),
                    _ => {}
                },
                Op::Field {
                    field: EventField::Named(name),
                    ..
                } => _ = names.insert(name),
                _ => {}
            });
            let text = |name: ConstId| String::from_utf8_lossy(&program.constants[name.index()]);
            let reads = Vec::from_iter(names.into_iter().map(|it| (it, text(it).into_owned())));
            plan.listen(Listener {
                probe: id,
                site: probe.site,
                unfound: reads.iter().map(|(_, name)| name.clone()).collect(),
                offered: None,
                points,
                reads,
            });
        }
        plan
    }

    fn listen(&mut self, listener: Listener) {
        let reads = |names: &[&str]| (listener.reads.iter()).any(|it| names.contains(&&*it.1));
        for point in &listener.points {
            let provider = Provider::new(&point.provider, point.keywords, point.level);
            self.enable(provider.with_arguments(&point.arguments));
            if point.provider == SAMPLE_PROVIDER && reads(&DotnetEvents::SAMPLE_FIELDS) {
                (self.needs_cpu_times, self.needs_names, self.config.stacks) = (true, true, true);
            }
        }
        if reads(&[DotnetEvents::RETHROW_FIELD]) {
            (self.needs_names, self.config.stacks) = (true, true);
        }
        if reads(&DotnetEvents::ACTIVITY_FIELDS) {
            self.enable(Provider::new(TASKS.0, TASKS.1, 4));
        }
        self.listeners.push(listener);
    }

    fn enable(&mut self, provider: Provider) {
        let providers = &mut self.config.providers;
        let Some(own) = providers.iter_mut().find(|own| own.name == provider.name) else {
            return providers.push(provider);
        };
        own.keywords |= provider.keywords;
        own.level = own.level.max(provider.level);
        if !own.arguments.contains(&provider.arguments) {
            own.arguments
                .extend((!own.arguments.is_empty()).then_some(';'));
            own.arguments += &provider.arguments;
        }
    }

    pub fn bind(&mut self, ty: &EventType) -> Binding {
        let mut binding = Binding {
            is_sample: ty.provider == SAMPLE_PROVIDER,
            ..Binding::default()
        };
        let is_listed = manifest::event(&ty.provider, ty.id).is_some_and(|it| !it.describes_itself);
        let matches = |point: &DotnetEvents| {
            // A listed event has a point of its own.
            !(is_listed && wildcard::is_pattern(&point.provider))
                && wildcard::matches(&point.provider, &ty.provider)
                && wildcard::matches(&point.event, &ty.name)
        };
        self.seen.insert((ty.provider.clone(), ty.name.clone()));
        for listener in &mut self.listeners {
            let Some(point) = listener.points.iter().position(matches) else {
                continue;
            };
            binding.probes.push((listener.probe, point));
            for (id, name) in &listener.reads {
                let path = Path::to(name, ty);
                if path != Path::Missing {
                    listener.unfound.remove(name);
                    binding.tells_rethrows |= !binding.is_sample && path == Path::Derived(0);
                    let count = binding.paths.len().max(id.index() + 1);
                    binding.paths.resize(count, Path::Missing);
                    binding.paths[id.index()] = path;
                }
            }
            let names = ty.fields.iter().map(|field| field.name.clone());
            listener.offered.get_or_insert_default().extend(names);
            if matches!(&listener.points[..], [only] if !only.has_wildcard()) {
                self.warnings.extend(listener.missing_fields());
            }
        }
        binding
    }

    /// A misspelt name can be told only by this.
    pub fn warn_of_what_never_came(&mut self) {
        for listener in &mut self.listeners {
            self.warnings.extend(listener.missing_fields());
            let (None, [point]) = (&listener.offered, &listener.points[..]) else {
                continue;
            };
            let DotnetEvents {
                provider, event, ..
            } = point;
            if !manifest::events().any(|it| it.provider == provider && it.name == event) {
                let others = self.seen.iter().filter(|(own, _)| own == provider);
                let others = Vec::from_iter(others.map(|(_, name)| name));
                let message = format!("No event matched {provider}:{event}.");
                self.warnings.push(EngineError {
                    remedy: advice(event, &others, "The provider sent"),
                    ..EngineError::new(message).at(listener.site)
                });
            }
        }
    }

    /// The first probe, at which losses are reported.
    pub fn site(&self) -> Option<SiteId> {
        self.listeners.first().map(|listener| listener.site)
    }

    pub fn warn(&mut self, warning: EngineError) {
        self.warnings.push(warning);
    }

    pub fn take_warnings(&mut self) -> Vec<EngineError> {
        std::mem::take(&mut self.warnings)
    }
}

/// Whether the order of events changes nothing that this probe does.
fn ignores_order(probe: &Probe) -> bool {
    let mut only_aggregates = true;
    walk(&probe.body.code, &mut |Inst { op, .. }| {
        let is_stateless = op.map().is_none() && !matches!(op, Op::Emit { .. });
        let adds = matches!(
            op,
            Op::MapUpdate {
                op: BinaryOp::Add | BinaryOp::Sub,
                old: None,
                ..
            }
        );
        only_aggregates &= is_stateless || adds || matches!(op, Op::Aggregate { .. });
    });
    match needs::kind(probe) {
        Some(ProbeKind::Begin | ProbeKind::End) => true,
        kind => kind == Some(ProbeKind::Dotnet) && only_aggregates,
    }
}

impl Listener {
    fn missing_fields(&mut self) -> Vec<EngineError> {
        let Some(offered) = &self.offered else {
            return Vec::new();
        };
        let offered = Vec::from_iter(offered);
        let warning = |name: String| EngineError {
            remedy: advice(&name, &offered, "They have"),
            ..EngineError::new(format!("This probe's events have no field '{name}'.")).at(self.site)
        };
        let unfound = std::mem::take(&mut self.unfound);
        unfound.into_iter().map(warning).collect()
    }
}

/// The names come from the traced program.
fn advice(wanted: &str, names: &[&String], introduction: &str) -> Option<String> {
    let printable = |name: &&String| name.replace(char::is_control, "?");
    let names = Vec::from_iter(names.iter().map(printable));
    let listed = names[..names.len().min(MOST_LISTED)].join(", ");
    did_you_mean(wanted, &names)
        .or((!names.is_empty()).then(|| format!("{introduction}: {listed}.")))
}
