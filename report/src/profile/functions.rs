//! Weights by function.

use serde_json::json;

use super::{Frame, Kind, Profile};

#[derive(Debug, Clone, Copy)]
pub struct FunctionWeight<'a> {
    pub frame: &'a Frame,
    /// Of the stacks that end in the function.
    pub own: u64,
    /// Of the stacks that hold it, however many times.
    pub total: u64,
}

impl Profile {
    /// Every function, the one with the most weight of its own first.
    pub fn functions(&self) -> Vec<FunctionWeight<'_>> {
        let unweighed = |frame| FunctionWeight {
            frame,
            own: 0,
            total: 0,
        };
        let mut functions: Vec<_> = self.frames.all.iter().map(unweighed).collect();
        let mut last_seen_in = vec![usize::MAX; functions.len()];
        for (index, sample) in self.samples.iter().enumerate() {
            for (depth, frame) in self.frames_of(sample.stack).enumerate() {
                let function = &mut functions[frame.index()];
                if depth == 0 {
                    function.own = function.own.saturating_add(sample.weight);
                }
                if std::mem::replace(&mut last_seen_in[frame.index()], index) != index {
                    function.total = function.total.saturating_add(sample.weight);
                }
            }
        }
        functions.retain(|f| f.own > 0 || (f.total > 0 && f.frame.kind != Kind::Label));
        functions.sort_by_key(|f| (std::cmp::Reverse((f.own, f.total)), &f.frame.name));
        functions
    }
}

impl FunctionWeight<'_> {
    /// One object, on one line.
    pub fn json(&self, time: &str) -> String {
        let (name, module) = (&*self.frame.name, &*self.frame.module);
        let (own, total) = (self.own, self.total);
        let object =
            json!({"time": time, "function": name, "module": module, "self": own, "total": total});
        object.to_string()
    }
}
