//! A row as one stack of a profile.
//!
//! A record's fields stand in their own order, outermost first, and some names have a meaning:
//!
//! | Field | Meaning |
//! |---|---|
//! | `pid`, `tid`, `comm` | The thread. Only `comm` is also a frame. |
//! | `time`, `end_time` | When the weight accrued, in nanoseconds; 0 if that was not kept |
//! | `waker_*` | What ended a wait. It stands upside down after `--`; its numbers are not shown. |
//!
//! Any other key gives its plain values first, then user stacks, then kernel stacks.

use super::{Field, StackRow};
use crate::profile::{FrameId, Kind, Profile, Span};

impl StackRow {
    /// `delimited` puts `-` between a user stack and a kernel stack.
    pub fn add_to(&self, profile: &mut Profile, delimited: bool) {
        let mut fields: Vec<_> = self.fields.iter().collect();
        if fields.iter().all(|(name, _)| name.is_empty()) {
            fields.sort_by_key(|(_, field)| match field {
                Field::Stack { user, .. } => 2 - u8::from(*user),
                _ => 0,
            });
        }

        let mut path = Vec::new();
        let (mut follows_stack, mut has_waker) = (false, false);
        for (name, field) in fields {
            let is_waker = name.starts_with("waker_");
            let own = Self::frames(name, field, is_waker, profile);
            if own.is_empty() {
                continue;
            }
            let is_stack = matches!(field, Field::Stack { .. });
            if is_waker && !has_waker {
                path.push(profile.frame("--", Kind::Label, ""));
            } else if delimited && is_stack && follows_stack {
                path.push(profile.frame("-", Kind::Label, ""));
            }
            (follows_stack, has_waker) = (is_stack, has_waker || is_waker);
            path.extend(own);
        }

        let id = |name| self.number(name).map(|id| id as u32);
        let (pid, tid) = (id("pid").unwrap_or(0), id("tid").or(id("pid")));
        let thread = match (tid, self.field("comm")) {
            (Some(tid), Some(Field::Text(name))) => profile.thread(pid, tid, name),
            _ => profile.thread(pid, tid.unwrap_or(0), ""),
        };
        let span = self
            .number("time")
            .filter(|&time| time > 0)
            .map(|first| Span {
                first,
                last: self.number("end_time").unwrap_or(first),
            });
        let stack = profile.stack(path);
        profile.add(thread, stack, self.weight, span);
    }

    fn frames(name: &str, field: &Field, is_waker: bool, profile: &mut Profile) -> Vec<FrameId> {
        let is_hidden = is_waker || ["pid", "tid", "time", "end_time"].contains(&name);
        match field {
            Field::Number(_) if is_hidden => Vec::new(),
            Field::Number(number) => vec![profile.frame(&number.to_string(), Kind::Label, "")],
            Field::Text(text) if text.is_empty() => Vec::new(),
            Field::Text(text) => vec![profile.frame(text, Kind::Label, "")],
            Field::Stack { frames, .. } if is_waker => (frames.iter())
                .map(|frame| profile.frame(&frame.name, Kind::Waker, &frame.module))
                .collect(),
            Field::Stack { frames, .. } => (frames.iter().rev())
                .map(|frame| profile.frame(&frame.name, frame.kind, &frame.module))
                .collect(),
        }
    }
}
