//! Collection rules: a trigger, the actions that it sets off, and limits on how often.
//!
//! Each rule runs on a thread of its own for each process. Its trigger is not watched while it acts.

mod action;
mod requests;
mod trigger;

use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sonde_dotnet::counters::Settings;
use sonde_report::profile::printable;

use self::action::Action;
use self::trigger::Trigger;
use super::Monitor;
use super::egress::Egress;
use super::filter::{self, Filter};
use super::section::Section;
use crate::dotnet::ps::Process;
use crate::dotnet::roster::Member;
use crate::log::Log;
use crate::threads::{lock, spawn};

/// Each takes one of the 64 sessions that a runtime can have.
const MOST_RULES: usize = 32;
const USUAL_ACTION_COUNT: usize = 5;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// A process that waits at start-up goes on once each of these is dropped.
pub type Hold = Sender<()>;

/// What the settings of any rule may refer to.
pub struct Surroundings<'a> {
    pub root: &'a Section,
    pub egresses: &'a [Arc<Egress>],
    pub counters: Settings,
}

impl<'a> Surroundings<'a> {
    /// `part` itself, or the template that it names.
    fn resolve(&self, part: &'a Section, kind: &str) -> Result<&'a Section> {
        let Some(name) = part.value() else {
            return Ok(part);
        };
        let path = format!("Templates:CollectionRule{kind}:{name}");
        self.root
            .at(&path)
            .with_context(|| format!("{} names {path}, which is missing", part.path))
    }

    /// A setting of `section`, or else its default among those for a `kind` of part.
    fn or_default<T>(
        &self,
        section: Option<&Section>,
        kind: &str,
        read: impl Fn(&Section) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let defaults = self.root.at(&format!("CollectionRuleDefaults:{kind}"));
        let [own, default] = [section, defaults].map(|it| it.map_or(Ok(None), &read));
        Ok(own?.or(default?))
    }
}

struct Rule {
    name: String,
    filters: Vec<Filter>,
    trigger: Trigger,
    actions: Vec<Action>,
    most_times: usize,
    /// With none, the count is for the life of the process.
    window: Option<Duration>,
    lifetime: Option<Duration>,
}

impl Rule {
    fn read<'a>(section: &'a Section, around: &Surroundings<'a>) -> Result<Self> {
        let parts = |path, kind| {
            section
                .list(path)
                .into_iter()
                .map(move |it| around.resolve(it, kind))
        };
        let trigger = section
            .at("Trigger")
            .with_context(|| section.missing("Trigger"))?;
        let limits = section
            .at("Limits")
            .map(|it| around.resolve(it, "Limits"))
            .transpose()?;
        let duration = |name| around.or_default(limits, "Limits", |it| it.duration(name));
        let most_times =
            around.or_default(limits, "Limits", |it| it.number("ActionCount", 1, 100_000))?;
        Ok(Self {
            name: section.key.clone(),
            filters: parts("Filters", "Filters")
                .map(|it| Filter::read(it?))
                .collect::<Result<_>>()?,
            trigger: Trigger::read(around.resolve(trigger, "Triggers")?, around)?,
            actions: parts("Actions", "Actions")
                .map(|it| Action::read(it?, around))
                .collect::<Result<_>>()?,
            most_times: most_times.unwrap_or(USUAL_ACTION_COUNT),
            window: duration("ActionCountSlidingWindowDuration")?,
            lifetime: duration("RuleDuration")?,
        })
    }
}

pub struct Rules {
    all: Vec<Arc<Rule>>,
    runs: Mutex<Vec<Arc<Run>>>,
}

impl Rules {
    pub fn read(around: &Surroundings<'_>) -> Result<Self> {
        let sections = around.root.list("CollectionRules");
        ensure!(
            sections.len() <= MOST_RULES,
            "there are over {MOST_RULES} CollectionRules"
        );
        let all = sections
            .into_iter()
            .map(|it| Rule::read(it, around).map(Arc::new));
        Ok(Self {
            all: all.collect::<Result<_>>()?,
            runs: Mutex::default(),
        })
    }

    pub fn has_any_at_startup(&self) -> bool {
        self.all.iter().any(|rule| rule.trigger.is_startup())
    }

    pub fn runs_for(&self, member: &Arc<Member>) -> Vec<Arc<Run>> {
        let runs = lock(&self.runs);
        runs.iter()
            .filter(|run| Arc::ptr_eq(&run.member, member))
            .cloned()
            .collect()
    }

    /// Starts the rules that are for this process and have not started. With a `hold`, only those
    /// of its start-up.
    pub fn start(
        &self,
        monitor: &Arc<Monitor>,
        member: &Arc<Member>,
        process: &Process,
        hold: Option<Hold>,
    ) {
        let started = self.runs_for(member);
        let mut runs = lock(&self.runs);
        runs.retain(|run| !run.member.is_gone());
        for rule in &self.all {
            let is_due = hold.is_none() || rule.trigger.is_startup();
            let is_new = started.iter().all(|run| !Arc::ptr_eq(&run.rule, rule));
            if !(is_due && is_new && filter::admit(&rule.filters, process)) {
                continue;
            }
            let run = Arc::new(Run {
                rule: Arc::clone(rule),
                member: Arc::clone(member),
                ends_at: rule.lifetime.map(|it| Instant::now() + it),
                progress: Mutex::default(),
            });
            runs.push(Arc::clone(&run));
            let (monitor, hold, ours) = (Arc::clone(monitor), hold.clone(), Arc::clone(&run));
            if let Err(error) = spawn("sonde-rule", move || ours.go(&monitor, hold)) {
                run.complain(&error.into());
                run.enter(State::Finished("It could not start."));
            }
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
enum State {
    #[default]
    Running,
    Acting,
    Throttled,
    Finished(&'static str),
}

#[derive(Default)]
struct Progress {
    state: State,
    times: usize,
    /// When it acted, within the window.
    recent: VecDeque<Instant>,
}

/// One rule, for one process.
pub struct Run {
    rule: Arc<Rule>,
    member: Arc<Member>,
    ends_at: Option<Instant>,
    progress: Mutex<Progress>,
}

impl Run {
    fn go(self: &Arc<Self>, monitor: &Arc<Monitor>, mut hold: Option<Hold>) {
        let mut has_complained = false;
        let reason = loop {
            if self.member.is_gone() || monitor.signals.stop_is_requested() {
                break "The process has ended.";
            }
            if self.time_left() == Some(Duration::ZERO) {
                break "Its RuleDuration is over.";
            }
            if let Some(wait) = self.throttled_for() {
                self.enter(State::Throttled);
                self.member
                    .stays_for(wait.min(self.time_left().unwrap_or(wait)));
                continue;
            }
            self.enter(State::Running);
            match self
                .rule
                .trigger
                .wait(monitor, &self.member, self.time_left())
            {
                Ok(true) => self.act(monitor, hold.take()),
                Ok(false) if self.time_left() == Some(Duration::ZERO) => {}
                outcome => {
                    if self.member.stays_for(TRY_AGAIN_AFTER)
                        && !has_complained
                        && let Err(error) = outcome
                    {
                        self.complain(&error);
                        has_complained = true;
                    }
                }
            }
            if self.rule.trigger.is_startup() {
                break "It acts once, at start-up.";
            }
            if self.rule.window.is_none() && lock(&self.progress).times >= self.rule.most_times {
                break "It has acted ActionCount times.";
            }
        };
        self.enter(State::Finished(reason));
    }

    fn act(&self, monitor: &Arc<Monitor>, hold: Option<Hold>) {
        let mut progress = lock(&self.progress);
        (progress.state, progress.times) = (State::Acting, progress.times + 1);
        progress.recent.push_back(Instant::now());
        drop(progress);
        Log::default().write(&format!(
            "Rule {} acts on process {}\n",
            self.name(),
            self.member.runtime.id()
        ));
        if let Err(error) =
            action::run_all(&self.rule.actions, monitor, &self.member, self.name(), hold)
        {
            self.complain(&error);
        }
    }

    fn complain(&self, error: &anyhow::Error) {
        let (name, pid, cause) = (self.name(), self.member.runtime.id(), format!("{error:#}"));
        Log::default().error(format_args!(
            "rule {name}, for process {pid}: {}",
            printable(&cause)
        ));
    }

    fn enter(&self, state: State) {
        lock(&self.progress).state = state;
    }

    fn time_left(&self) -> Option<Duration> {
        self.ends_at
            .map(|it| it.saturating_duration_since(Instant::now()))
    }

    fn throttled_for(&self) -> Option<Duration> {
        let (window, recent) = (self.rule.window?, &mut lock(&self.progress).recent);
        recent.retain(|at| at.elapsed() < window);
        let oldest = recent
            .front()
            .filter(|_| recent.len() >= self.rule.most_times)?;
        Some(window.saturating_sub(oldest.elapsed()))
    }

    pub fn name(&self) -> &str {
        &self.rule.name
    }

    pub fn summary(&self) -> Value {
        let (state, reason) = match lock(&self.progress).state {
            State::Running => ("Running", "It waits for its trigger."),
            State::Acting => ("ActionExecuting", "Its actions are under way."),
            State::Throttled => (
                "Throttled",
                "It has acted ActionCount times within its window.",
            ),
            State::Finished(reason) => ("Finished", reason),
        };
        json!({ "state": state, "stateReason": reason })
    }

    pub fn details(&self) -> Value {
        let mut details = self.summary();
        details["slidingWindowDurationCountdown"] = json!(self.throttled_for().map(time_span));
        details["ruleFinishedCountdown"] = json!(self.time_left().map(time_span));
        details["actionCountLimit"] = json!(self.rule.most_times);
        details["actionCountSlidingWindowDurationLimit"] = json!(self.rule.window.map(time_span));
        let progress = lock(&self.progress);
        details["lifetimeOccurrences"] = json!(progress.times);
        details["slidingWindowOccurrences"] = json!(progress.recent.len());
        details
    }
}

/// As .NET writes one.
fn time_span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let clock = format!(
        "{:02}:{:02}:{:02}",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60
    );
    match seconds / 86400 {
        0 => clock,
        days => format!("{days}.{clock}"),
    }
}
