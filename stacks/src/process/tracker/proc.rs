//! What the kernel's reports do not tell: a process's root, and the mappings of one that is older than they.

use std::sync::Arc;

use super::{Tracker, is_due};
use crate::maps;
use crate::process::origin::Origin;
use crate::process::space::SpaceId;

impl Tracker {
    /// Finds the process's root, or failing that its parent's.
    pub(super) fn locate(&mut self, id: SpaceId) {
        let Some(space) = self.spaces.get(&id) else {
            return;
        };
        // Only a perf map needs more than the root, and a child most often keeps its parent's.
        let suffices = |origin: &Arc<Origin>| {
            !space.has_generated_code() && origin.root.is_of_process(id.pid())
        };
        let parent = space.parent;
        if self.is_running(id) && space.origin.as_ref().is_some_and(suffices)
            || self.read_origin(id)
            || self.has_own_origin(id)
        {
            return;
        }
        let Some(parent) = parent.filter(|&parent| self.knows(parent)) else {
            return;
        };
        if self.spaces[&parent].origin.is_none() {
            self.read_origin(parent);
        }
        if let Some(origin) = self.spaces[&parent].origin.clone() {
            self.space(id).origin = Some(origin);
        }
    }

    pub(super) fn has_own_origin(&self, id: SpaceId) -> bool {
        let origin = self.spaces.get(&id).and_then(|space| space.origin.as_ref());
        origin.is_some_and(|origin| origin.is_of(id.pid()))
    }

    pub(super) fn read_origin(&mut self, id: SpaceId) -> bool {
        let origin = self.is_running(id).then(|| self.files.origin(id.pid()));
        let Some(Some(origin)) = origin else {
            return false;
        };
        self.space(id).origin = Some(Arc::new(origin));
        true
    }

    pub(super) fn complete(&mut self, id: SpaceId) {
        if self.space(id).complete || self.read_proc(id) {
            return;
        }
        // It is gone, but a fork changes little.
        let Some(parent) = self
            .space(id)
            .parent
            .filter(|parent| self.spaces.contains_key(parent))
        else {
            return;
        };
        if self.space(parent).complete || self.read_proc(parent) {
            for mapping in self.space(parent).mappings.clone() {
                if !self.space(id).conflicts_with(&mapping) {
                    self.space(id).insert(mapping);
                }
            }
            self.space(id).complete = true;
        }
    }

    pub(super) fn read_proc(&mut self, id: SpaceId) -> bool {
        if !self.is_current(id) || !is_due(&mut self.space(id).read_at) {
            return false;
        }
        let entries = maps::read(id.pid()).unwrap_or_default();
        // What was read belongs to a later space if the process has just called exec.
        self.catch_up();
        if entries.is_empty() || !self.is_current(id) {
            return false;
        }
        let space = self.space(id);
        entries
            .into_iter()
            .filter(|entry| entry.executable)
            .for_each(|entry| space.insert(entry.into()));
        space.complete = true;
        self.locate(id);
        true
    }
}
