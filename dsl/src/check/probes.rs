//! Probes: finding their points, and sorting the points into units that can share one body.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::macros::Frame;
use super::{Checker, Result, Stop};
use crate::compile::Mode;
use crate::config::Leniency;
use crate::diagnostic::{Diagnostic, Severity};
use crate::ir::{self, BinaryOp, Op, Word};
use crate::probe::{ProbeKind, ProbePoint, Signature, Target};
use crate::script::fill_pattern;
use crate::source::Span;
use crate::syntax::ast::{Expr, ExprKind, Name, Probe, UnaryOperator};

/// Points of one probe that are of one kind and in one file. Once the body turns out to use
/// arguments, they also have one signature.
#[derive(Clone, Default)]
pub struct Unit {
    pub id: usize,
    pub(super) probe: usize,
    pub(super) span: Span,
    pub points: Rc<[ProbePoint]>,
    pub signature: Option<Found>,
    /// That of the points' entries, for a return probe.
    pub entry_signature: Option<Found>,
    /// What [`Stop::Split`] asks for.
    pub split_by: SplitBy,
}

type Found = std::result::Result<Arc<Signature>, String>;

#[derive(Clone, Copy, Default)]
pub enum SplitBy {
    #[default]
    Signature,
    EntrySignature,
    Pairing,
}

#[derive(Default)]
pub struct Units {
    list: Vec<Unit>,
    last_id: usize,
    /// How to run the probes that this mode leaves out.
    advice: Option<&'static str>,
}

impl Units {
    fn next_id(&mut self) -> usize {
        self.last_id += 1;
        self.last_id
    }
}

impl Checker<'_> {
    pub(super) fn enter(&mut self, unit: Unit) {
        self.entry.start_unit();
        self.code.take_function();
        self.code.position = ir::Site {
            span: unit.span,
            expanded_from: None,
        };
        self.unit = unit;
        self.variables.live.clear();
        self.frames = vec![Frame::default()];
        self.frame = 0;
    }

    pub(super) fn units(&mut self) -> Result<Units> {
        let mut units = Units::default();
        self.enter(Unit::default());
        for (index, probe) in self.script.probes.iter().enumerate() {
            if self.is_switched_off(probe)? {
                self.maps.may_lack_assignments = true;
                continue;
            }
            let mut groups: Vec<(Span, Vec<ProbePoint>)> = Vec::new();
            let mut positions = HashMap::default();
            for (span, point) in self.points_of(probe, &mut units) {
                let file = if let Target::User(site) = &point.target {
                    Some(site.path.clone())
                } else {
                    None
                };
                self.keys_by_tid |= point.kind == ProbeKind::Dotnet;
                // The tracer fires such a probe once for each point.
                let alone = point.kind.is_fired_by_tracer().then_some(groups.len());
                let position = *positions
                    .entry((point.kind, file, alone))
                    .or_insert(groups.len());
                if position == groups.len() {
                    groups.push((span, Vec::new()));
                }
                groups[position].1.push(point);
            }
            for (span, points) in groups {
                let unit = Unit {
                    id: units.next_id(),
                    probe: index,
                    span,
                    points: points.into(),
                    ..Unit::default()
                };
                units.list.push(unit);
            }
        }
        if let (true, Some(advice)) = (units.list.is_empty(), units.advice) {
            self.report(Diagnostic::new(
                Severity::Error,
                Vec::new(),
                format!("No probes attached; {advice}."),
            ));
        }
        if super::has_error(&self.walk.diagnostics) {
            return Err(Stop::Pending(None));
        }
        Ok(units)
    }

    /// A predicate that is `comptime` and false removes its probe, whose points need not exist.
    fn is_switched_off(&mut self, probe: &Probe) -> Result<bool> {
        let Some(
            predicate @ Expr {
                kind: ExprKind::Unary(UnaryOperator::Comptime, _),
                ..
            },
        ) = &probe.predicate
        else {
            return Ok(false);
        };
        match self.unevaluated(|this| this.condition(predicate)) {
            Err(stop @ Stop::Fatal(_)) => Err(stop),
            result => Ok(matches!(result, Ok(Word::Imm(0)))),
        }
    }

    /// Each point, with the name in the script that gave it.
    fn points_of(&mut self, probe: &Probe, units: &mut Units) -> Vec<(Span, ProbePoint)> {
        let mut points = Vec::new();
        let mut earlier = HashSet::default();
        for pattern in &probe.patterns {
            let mut found = self.expand_pattern(pattern);
            found.retain(|point| point.kind.is_fired_by_tracer() || !earlier.contains(&point.name));
            earlier.extend(found.iter().map(|point| point.name.clone()));
            points.extend(found.into_iter().map(|point| (pattern.span, point)));
        }
        if let ([], [first, ..], Some(last)) =
            (&points[..], &probe.patterns[..], probe.patterns.last())
        {
            let span = first.span.to(last.span);
            match self.script.config.missing_probes {
                Leniency::Error => self.report(Diagnostic::error(span, "Probe has no valid attach points.")),
                Leniency::Warn => self.report(Diagnostic::warning(
                    span,
                    "Probe has no valid attach points. It is being removed which may cause issues with program behavior.",
                )),
                Leniency::Ignore => {}
            }
        }
        let mode = self.options.mode;
        let other_mode = points.iter().find_map(|(_, point)| match point.kind {
            ProbeKind::Test => Some("use --test to run test probes"),
            ProbeKind::Bench => Some("use --bench to run benchmark probes"),
            _ => None,
        });
        units.advice = units.advice.or(other_mode);
        points.retain(|(_, point)| match point.kind {
            ProbeKind::Test => mode == Mode::Test,
            ProbeKind::Bench => mode == Mode::Bench,
            _ => true,
        });
        self.maps.may_lack_assignments |= points.is_empty();
        points
    }

    fn expand_pattern(&mut self, pattern: &Name) -> Vec<ProbePoint> {
        if let Some(points) = self.script.found.get(&pattern.text) {
            // That front end has its own rules about what must be assigned.
            self.maps.may_lack_assignments = true;
            return points.clone();
        }
        let text = match fill_pattern(pattern, &self.options.positional) {
            Ok(text) => text,
            Err(error) => {
                self.report(error);
                return Vec::new();
            }
        };
        let expanded = match self.script.config.missing_probes {
            Leniency::Ignore => self.host.expand_without_hints(&text),
            _ => self.host.expand(&text),
        };
        for warning in self.host.take_warnings() {
            self.report(Diagnostic::warning(pattern.span, warning));
        }
        expanded.unwrap_or_else(|error| {
            let message = error.message.trim_end_matches('.');
            let (severity, message) = match (error.missing, self.script.config.missing_probes) {
                (false, _) => (Severity::Error, error.message.clone()),
                (true, Leniency::Ignore) => return Vec::new(),
                // A wildcard may match nothing, as long as the probe has other points.
                (true, _) if text.contains('*') && error.hint.is_none() => return Vec::new(),
                (true, Leniency::Warn) => (Severity::Warning, format!("{message}. Skipping.")),
                (true, Leniency::Error) => (Severity::Error, format!("{message}.")),
            };
            self.report(
                Diagnostic::new(severity, vec![pattern.span], message).with_hint(error.hint),
            );
            Vec::new()
        })
    }

    pub(super) fn lower_units(&mut self, units: &mut Units) -> Result<Vec<ir::Probe>> {
        let mut waiting = std::mem::take(&mut units.list);
        waiting.reverse();
        let (mut probes, mut entries) = (Vec::new(), Vec::new());
        while let Some(unit) = waiting.pop() {
            let events = self.code.event_count();
            match self.lower_unit(&unit) {
                Err(Stop::Split) => {
                    self.code.forget_events(events);
                    waiting.extend(self.split(&self.unit, units).into_iter().rev());
                }
                probe => {
                    let (probe, entry) = probe?;
                    probes.push(probe);
                    entries.extend(entry);
                    units.list.push(unit);
                }
            }
        }
        // Entries come after the script's own probes, whose time is then no part of `latency`.
        probes.append(&mut entries);
        probes.append(&mut self.upkeep_probes()?);
        Ok(probes)
    }

    /// Gives the probe, and the one that it needs on its call's entry.
    fn lower_unit(&mut self, unit: &Unit) -> Result<(ir::Probe, Option<ir::Probe>)> {
        self.enter(unit.clone());
        let site = self.code.site();
        let probe = &self.script.probes[unit.probe];
        self.skip_unless_followed()?;
        self.declare_hoisted();
        if let Some(predicate) = &probe.predicate {
            let passes = self.condition_or_unknown(predicate)?;
            let fails = self.code.with(BinaryOp::Eq, passes, 0);
            self.at(predicate.span, |this| {
                this.code
                    .when(fails, |code| code.emit(Op::Return(Word::Imm(0))))
            });
        }
        self.statement(&probe.body)?;
        let entry = self.finish_entry(site, probe.predicate.as_ref())?;
        let probe = ir::Probe {
            points: unit.points.to_vec(),
            body: self.code.take_function(),
            site,
            purpose: ir::Purpose::Script,
        };
        Ok((probe, entry))
    }

    fn split(&self, unit: &Unit, units: &mut Units) -> Vec<Unit> {
        let refine = |known: &Option<Found>, point: &ProbePoint| match known {
            None => self.host.signature(point),
            Some(_) => self.host.full_signature(point),
        };
        let mut groups: Vec<(_, Vec<ProbePoint>)> = Vec::new();
        for point in unit.points.iter() {
            let mut traits = (unit.signature.clone(), unit.entry_signature.clone(), None);
            let entry = || self.host.entry_of(point);
            match unit.split_by {
                SplitBy::Signature => traits.0 = Some(refine(&unit.signature, point)),
                SplitBy::EntrySignature => {
                    traits.1 = entry().map(|(entry, _)| refine(&unit.entry_signature, &entry));
                }
                SplitBy::Pairing => traits.2 = entry().map(|(_, pairing)| pairing),
            }
            match groups.iter_mut().find(|(own, _)| *own == traits) {
                Some((_, points)) => points.push(point.clone()),
                None => groups.push((traits, vec![point.clone()])),
            }
        }
        let part = |((signature, entry_signature, _), points): (_, Vec<_>)| Unit {
            id: units.next_id(),
            points: points.into(),
            signature,
            entry_signature,
            split_by: SplitBy::default(),
            ..*unit
        };
        groups.into_iter().map(part).collect()
    }
}
