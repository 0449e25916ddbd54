//! Maps: their declarations, and what the walks have learnt of their key and value types.

mod hidden;
mod read;
mod write;

use std::rc::Rc;

use foldhash::HashMap;

use super::guess::Waiting;
use super::value::{Origin, Value};
use super::{Checker, Result, Stop};
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::ir::{Map, MapDeclaration, MapId, MapValue, SiteId};
use crate::source::Span;
use crate::syntax::ast::Name;
use crate::types::Type;

/// The kinds in `let @m = KIND(n);`, and whether each evicts. The engine chooses per-CPU storage.
const KINDS: [(&str, bool); 5] = [
    ("hash", false),
    ("percpuhash", false),
    ("percpuarray", false),
    ("lruhash", true),
    ("percpulruhash", true),
];

#[derive(Default)]
pub struct Maps {
    ids: HashMap<Rc<str>, MapId>,
    facts: Vec<Facts>,
    /// Some probes were left out, and they may be the ones that assign a map.
    pub(super) may_lack_assignments: bool,
}

/// What the walks so far have learnt about a map.
struct Facts {
    name: Rc<str>,
    site: SiteId,
    /// `Some(None)` once it is known to have no key.
    key: Option<Option<Type>>,
    value: Option<MapValue>,
    origin: Origin,
    declaration: Option<MapDeclaration>,
    is_used: bool,
    is_assigned: bool,
    waiting: Waiting,
    twin: Option<MapId>,
    /// Where each part of the key was first written.
    key_spans: Vec<Span>,
}

impl Maps {
    fn add(&mut self, name: Rc<str>, site: SiteId) -> MapId {
        self.facts.push(Facts {
            name,
            site,
            key: None,
            value: None,
            origin: Origin::Computed,
            declaration: None,
            is_used: false,
            is_assigned: false,
            waiting: Waiting::default(),
            twin: None,
            key_spans: Vec::new(),
        });
        MapId(self.facts.len() as u32 - 1)
    }

    pub(super) fn start_walk(&mut self) {
        self.facts
            .iter_mut()
            .for_each(|facts| facts.waiting = Waiting::default());
    }

    pub(super) fn forget_types(&mut self) {
        for facts in &mut self.facts {
            (facts.key, facts.value) = (None, None);
            (facts.is_used, facts.is_assigned) = (false, false);
        }
    }
}

impl Checker<'_> {
    pub(super) fn declare_maps(&mut self) -> Result<()> {
        for declaration in &self.script.map_declarations {
            let (name, kind) = (&declaration.name, &declaration.kind);
            let Some(&(_, evicts)) = KINDS.iter().find(|(known, _)| *known == &*kind.text) else {
                let hint = "Valid map types: hash, lruhash, percpuhash, percpulruhash".to_owned();
                return Err(self
                    .error_at(kind.span, format!("Invalid bpf map type: {}", kind.text))
                    .with_hint(hint));
            };
            let size = &declaration.most_keys;
            let most_keys = self
                .number(size, "A map's size")
                .map_err(|stop| match stop {
                    Stop::Pending(_) => {
                        self.error_at(size.span, "A map's size must be an integer literal")
                    }
                    other => other,
                })?;
            if most_keys == 0 || self.maps.ids.contains_key(&name.text) {
                return Err(self.error_at(
                    name.span,
                    format!("{} must be declared once, with room for a key", name.text),
                ));
            }
            let map = self.mention_map(name)?;
            self.map(map).declaration = Some(MapDeclaration { most_keys, evicts });
        }
        Ok(())
    }

    fn map(&mut self, map: MapId) -> &mut Facts {
        &mut self.maps.facts[map.index()]
    }

    /// The map of this name, which now counts as used.
    pub(super) fn map_id(&mut self, name: &Name) -> Result<MapId> {
        let map = self.mention_map(name)?;
        self.map(map).is_used = true;
        Ok(map)
    }

    pub(super) fn mention_map(&mut self, name: &Name) -> Result<MapId> {
        let frame = &self.frames[self.frame];
        if frame.call.is_some() && frame.function.is_none() && name.sigil().is_some() {
            return frame.map(&name.text).ok_or_else(|| {
                let text = &name.text;
                let message = format!("Unhygienic access to map: {text}. Pass it into the macro.");
                self.error_at(name.span, message)
            });
        }
        if let Some(&map) = self.maps.ids.get(&name.text) {
            return Ok(map);
        }
        let site = self.at(name.span, |this| this.code.site());
        let map = self.maps.add(name.text.clone(), site);
        self.maps.ids.insert(name.text.clone(), map);
        Ok(map)
    }

    /// A name that is aggregated into both with and without a key stands for two maps.
    fn aggregated_map(&mut self, map: MapId, has_key: bool) -> MapId {
        let Facts {
            name,
            key,
            value,
            twin,
            ..
        } = &self.maps.facts[map.index()];
        let differs = key.as_ref().is_some_and(|key| key.is_some() != has_key);
        match twin {
            _ if !differs || matches!(value, Some(MapValue::Plain(_))) => map,
            Some(twin) => *twin,
            None => {
                let twin = self.maps.add(name.clone(), self.code.site());
                self.map(twin).is_assigned = true;
                self.map(map).twin = Some(twin);
                twin
            }
        }
    }

    /// The map, and the other one of its name if there is one.
    pub fn with_twin(&self, map: MapId) -> impl Iterator<Item = MapId> + use<> {
        std::iter::once(map).chain(self.maps.facts[map.index()].twin)
    }

    /// Makes integers of the maps that have no value type and that `pick` accepts. Tells whether
    /// there was one.
    pub(super) fn guess_map_values(&mut self, pick: fn(Waiting) -> bool) -> bool {
        let untyped = self
            .maps
            .facts
            .iter_mut()
            .filter(|facts| facts.value.is_none() && pick(facts.waiting));
        untyped
            .map(|facts| facts.value = Some(MapValue::Plain(Value::integer(0).ty)))
            .count()
            > 0
    }

    /// With a key, a map that is never assigned prints nothing and can be looped over.
    pub(super) fn guess_map_keys(&mut self) -> bool {
        let untyped = self
            .maps
            .facts
            .iter_mut()
            .filter(|facts| facts.key.is_none());
        untyped
            .map(|facts| facts.key = Some(Some(Value::integer(0).ty)))
            .count()
            > 0
    }

    pub(super) fn finish_maps(&mut self) -> Vec<Map> {
        let all = std::mem::take(&mut self.maps.facts);
        let assigned: Vec<_> = all
            .iter()
            .filter(|facts| facts.is_assigned)
            .map(|facts| &facts.name)
            .collect();
        let is_sound = !super::has_error(&self.walk.diagnostics) && !self.maps.may_lack_assignments;
        for facts in all
            .iter()
            .filter(|facts| is_sound && !facts.is_assigned)
            .take(super::MOST_DIAGNOSTICS)
        {
            let span = self.code.spans(facts.site).next().unwrap_or_default();
            if !facts.is_used && facts.declaration.is_some() {
                self.report(Diagnostic::warning(
                    span,
                    format!("Unused map: {}", facts.name),
                ));
            } else if facts.is_used && facts.declaration.is_none() {
                let hint = did_you_mean(&facts.name, &assigned);
                let message = match facts.name.starts_with('@') {
                    true => format!("Undefined map: {}", facts.name),
                    false => format!("Nothing is ever assigned to {}", facts.name),
                };
                self.report(Diagnostic::error(span, message).with_hint(hint));
            }
        }
        let map = |facts: &Facts| Map {
            name: facts.name.to_string(),
            key: facts.key.clone().flatten(),
            key_texts: self.texts_of(&facts.key_spans),
            value: facts.value.clone().unwrap_or(MapValue::Count),
            declaration: facts.declaration,
            site: facts.site,
        };
        all.iter().map(map).collect()
    }
}
