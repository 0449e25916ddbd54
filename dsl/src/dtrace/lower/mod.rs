//! Lowers a D program to a script.
//!
//! DTrace runs all the clauses for a probe in one go, and they share `this->` variables. So the
//! probes that have the same clauses become one probe of the script, whose body is those clauses.

mod actions;
mod aggregate;
mod build;
mod expression;
mod names;
mod variables;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::layout::{Layout, Step};
use super::library::{self, Needs};
use super::providers::{self, Family, Match};
use super::tree::{Clause, Variable};
use super::{Matched, Options, ProbeName, Result, parse};
use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::probe::ProbePoint;
use crate::script::Script;
use crate::source::{Source, Sources, Span};
use crate::syntax::ast::{Expr, ExprKind, Macro, Operator, Probe, UnaryOperator};
use build::At;
pub use names::{is_action, is_built_in};

/// Syscalls that programs no longer make, and what the C library calls instead.
const SUPERSEDED: [(&str, &str); 5] = [
    ("open", "openat"),
    ("stat", "newfstatat"),
    ("lstat", "newfstatat"),
    ("fork", "clone"),
    ("select", "pselect6"),
];

struct Lowering<'a> {
    program: &'a parse::Program,
    options: &'a Options,
    host: &'a dyn Host,
    sources: &'a mut Sources,
    script: Script,
    layout: Layout,
    needs: Needs,
    /// The variables that hold a translated type, such as `psinfo_t *`.
    translated: HashMap<Variable, &'static str>,
    /// The macros that were made of the providers' tables, by their text.
    snippets: HashMap<&'static str, String>,
    /// The aggregations that some clause cuts or clears.
    emptied: HashSet<Rc<str>>,
    body: Body,
}

/// The probe being lowered.
struct Body {
    /// Without its function.
    probe: ProbeName,
    family: Family,
    /// Its `this->` variables.
    locals: Vec<String>,
    /// What the clause has yet to send: the steps, and the variables that hold their values.
    record: Option<(Vec<Step>, Vec<Expr>)>,
    temporaries: usize,
    /// Whether the clause's actions have read the clock.
    is_timed: Option<bool>,
}

/// Probes that differ only in their function, and have the same clauses.
struct Group {
    probe: ProbeName,
    family: Family,
    clauses: Vec<usize>,
    points: Vec<ProbePoint>,
}

pub fn lower(
    matched: Matched,
    pieces: usize,
    options: &Options,
    sources: &mut Sources,
    host: &dyn Host,
) -> Result<(Script, Layout)> {
    let mut layout = Layout {
        user_process: matched.user_process(),
        warnings: superseded_syscalls(&matched),
        matched: vec![0; pieces],
        ..Layout::default()
    };
    let Matched {
        program,
        mut script,
        settings,
        matches,
    } = matched;
    for (clause, found) in program.clauses.iter().zip(&matches) {
        layout.matched[clause.piece] += providers::distinct(found).count();
    }
    if let Some(size) = settings.string_size {
        script.config.max_strlen = size.saturating_sub(1).clamp(1, 32768) as u32;
    }
    script.config.str_trunc_trailer.clear();
    layout.settings = settings;

    let mut lowering = Lowering {
        program: &program,
        body: Body::new(ProbeName::default(), Family::Tracer),
        needs: Needs::default(),
        translated: HashMap::default(),
        snippets: HashMap::default(),
        emptied: HashSet::default(),
        options,
        host,
        sources,
        script,
        layout,
    };
    lowering.note_declared_translations();
    lowering.find_aggregations()?;
    for group in groups(matches) {
        lowering.probe(group)?;
    }
    let Lowering {
        mut script,
        layout,
        needs,
        ..
    } = lowering;
    needs.add_to(&mut script, sources, host)?;
    Ok((script, layout))
}

fn superseded_syscalls(matched: &Matched) -> Vec<Diagnostic> {
    let traced = matched
        .matches
        .iter()
        .flatten()
        .filter(|found| found.name.provider == "syscall");
    let traced: HashSet<_> = traced.map(|found| &*found.name.function).collect();
    let descriptions = || {
        matched
            .program
            .clauses
            .iter()
            .flat_map(|clause| &clause.descriptions)
    };
    let warning = |(old, new): (&str, &str)| {
        let description = descriptions().find(|each| each.parts.function == old)?;
        let message = format!("On Linux, the C library's {old}() makes the syscall {new}.");
        (traced.contains(old) && !traced.contains(new))
            .then(|| Diagnostic::warning(description.span, message))
    };
    SUPERSEDED.into_iter().filter_map(warning).collect()
}

fn groups(matches: Vec<Vec<Match>>) -> Vec<Group> {
    let (mut probes, mut positions) = (Vec::<Group>::new(), HashMap::default());
    for (clause, found) in matches.into_iter().enumerate() {
        for Match {
            name,
            family,
            points,
        } in found
        {
            let position = *positions
                .entry((name.clone(), family))
                .or_insert(probes.len());
            match probes.get_mut(position) {
                Some(probe) if probe.clauses.last() == Some(&clause) => {}
                Some(probe) => probe.clauses.push(clause),
                None => probes.push(Group {
                    probe: ProbeName {
                        function: String::new(),
                        ..name
                    },
                    clauses: vec![clause],
                    family,
                    points,
                }),
            }
        }
    }
    let (mut groups, mut positions) = (Vec::<Group>::new(), HashMap::default());
    for mut probe in probes {
        let key = (probe.probe.clone(), probe.family, probe.clauses.clone());
        let position = *positions.entry(key).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.points.append(&mut probe.points),
            None => groups.push(probe),
        }
    }
    // Several of `sched`'s probes fire at one event, in an order that programs rely on.
    groups.sort_by_key(|group| match group.family {
        Family::Stable(probe, _) => std::ptr::from_ref(probe).addr(),
        _ => 0,
    });
    groups
}

impl Body {
    fn new(probe: ProbeName, family: Family) -> Self {
        Self {
            probe,
            family,
            locals: Vec::new(),
            record: None,
            temporaries: 0,
            is_timed: None,
        }
    }
}

impl Lowering<'_> {
    fn probe(&mut self, group: Group) -> Result<()> {
        let clauses = group
            .clauses
            .iter()
            .map(|&index| &self.program.clauses[index]);
        let clauses: Vec<_> = clauses.collect();
        let at = At(clauses[0].descriptions[0].span);
        self.body = Body::new(group.probe, group.family);
        let clauses = clauses.into_iter().map(|clause| self.clause(clause));
        let clauses = clauses.collect::<Result<Vec<_>>>()?;
        let locals = self.body.locals.iter().map(|name| at.declare(name, None));
        let mut body = at.block(locals.chain(clauses).collect(), None);

        let mut predicate = None;
        let mut is_at_syscall = matches!(group.family, Family::Syscall { .. });
        match group.family {
            Family::Stable(_, source) => {
                self.needs.note_provider(&self.body.probe.provider);
                is_at_syscall = source.at.starts_with("t:syscalls");
                body = self.at_source(at, source, body)?;
            }
            Family::Code {
                process: Some(process),
                ..
            } if self.layout.user_process.is_none() => {
                predicate =
                    Some(at.binary(at.word("pid"), Operator::Equal, at.integer(process.into())));
            }
            _ => {}
        }
        // Until the command's `exec`, its syscalls are the tracer's.
        if let (true, true, Some(target)) = (
            is_at_syscall,
            self.options.target_is_held,
            self.options.target,
        ) {
            let is_held = self.library(at, "is_held", [at.integer(target.into())]);
            predicate = Some(at.unary(UnaryOperator::Not, is_held));
        }

        let pattern = at.name(&format!("#{}", self.script.probes.len()));
        self.script.found.insert(pattern.text.clone(), group.points);
        self.script.probes.push(Rc::new(Probe {
            patterns: vec![pattern],
            predicate,
            body,
        }));
        Ok(())
    }

    fn at_source(&mut self, at: At, source: &providers::Source, mut body: Expr) -> Result<Expr> {
        if !source.next.is_empty() {
            let step = at.assign(at.variable("$it"), None, self.snippet(at, source.next)?);
            let round = at.block(vec![body, step], None);
            body = at.expr(ExprKind::While(
                self.snippet(at, source.when)?.into(),
                round.into(),
            ));
        } else if !source.when.is_empty() {
            body = at.choose(self.snippet(at, source.when)?, body, None);
        }
        if source.subject.is_empty() {
            return Ok(body);
        }
        let subject = at.declare("$it", Some(self.snippet(at, source.subject)?));
        Ok(at.block(vec![subject, body], None))
    }

    fn clause(&mut self, clause: &Clause) -> Result<Expr> {
        let at = At(clause.descriptions[0].span);
        self.body.is_timed = None;
        let predicate = clause
            .predicate
            .as_ref()
            .map(|predicate| self.value(predicate));
        let predicate = predicate.transpose()?;

        self.body.is_timed = Some(false);
        if clause.statements.is_empty() {
            self.body.record = Some(Default::default());
        }
        let mut statements = self.statements(&clause.statements, at)?;
        // As in DTrace, all of a clause happens at one time.
        if self.body.is_timed == Some(true) {
            statements.insert(0, at.declare("timestamp", Some(names::clock(at))));
        }
        let actions = at.block(statements, None);
        Ok(match predicate {
            Some(predicate) => at.choose(predicate, actions, None),
            None => actions,
        })
    }

    /// A call to one of the library's macros, which is given the maps and variables that it names.
    fn library(&mut self, at: At, name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
        self.needs.note_macro(name);
        let own = library::macros(name).find(|(rest, _)| rest.is_empty());
        let parameters = own
            .into_iter()
            .flat_map(|(_, parameters)| parameters.split(", "));
        let mut state = Vec::new();
        for parameter in parameters.filter(|parameter| library::is_state(parameter)) {
            state.push(if parameter.starts_with('@') {
                at.map(parameter, Vec::new())
            } else {
                self.local(at, parameter)
            });
        }
        at.call(name, state.into_iter().chain(arguments))
    }

    /// A variable that all the clauses of one firing share.
    fn local(&mut self, at: At, name: &str) -> Expr {
        if !self.body.locals.iter().any(|known| known == name) {
            self.body.locals.push(name.into());
        }
        at.variable(name)
    }

    /// Text from a provider's table. It becomes a macro, so that errors lead back to `at`.
    fn snippet(&mut self, at: At, text: &'static str) -> Result<Expr> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"$@_".contains(c));
        let mut parameters: Vec<_> = words.filter(|word| word.starts_with(['$', '@'])).collect();
        parameters.sort_unstable();
        parameters.dedup();
        if !self.snippets.contains_key(text) {
            let name = format!("#{}", self.snippets.len());
            let file = self.sources.add(Source::new("dtrace/providers", text));
            let own = At(Span::new(file, 0, 0));
            let is_type = |name: &str| name.contains("int");
            self.script.macros.add(Rc::new(Macro {
                signature: None,
                name: own.name(&name),
                parameters: parameters.iter().map(|each| own.name(each)).collect(),
                body: crate::syntax::parse_expression(file, text, &is_type)?,
            }))?;
            self.snippets.insert(text, name);
        }
        let argument = |name: &str| match name.starts_with('$') {
            true => at.variable(name),
            false => at.map(name, Vec::new()),
        };
        Ok(at.call(&self.snippets[text], parameters.into_iter().map(argument)))
    }
}
