//! Judging samples of the `chain` workload, which every language has.
//!
//! It loops through main, outer, middle, then hot for three quarters of its time and cold for the
//! rest, each of which calls spin. Between the two, middle calls look.

const TRUNK: [&str; 3] = ["main", "outer", "middle"];

#[derive(Debug, Default, Clone)]
pub struct Tally {
    pub samples: f64,
    right: f64,
    hot: f64,
    cold: f64,
    /// The commonest of the stacks that were not right, and its weight.
    pub worst: Option<(Vec<String>, f64)>,
}

impl Tally {
    /// Takes a stack's frames, outermost first, as a script or a profile prints them.
    pub fn add(&mut self, frames: &[&str], weight: f64) {
        let names = frames.iter().filter_map(|frame| own_function(frame));
        let names = Vec::from_iter(names.skip_while(|&name| name != TRUNK[0]));
        let is_whole = !frames
            .iter()
            .any(|frame| ["[cut]", "[lost]", "[unknown]"].contains(frame));
        let is_right = match names.strip_prefix(&TRUNK) {
            Some(["hot" | "cold"] | ["hot" | "cold", "spin"] | ["look"] | []) => true,
            Some(_) => false,
            None => !names.is_empty() && TRUNK.starts_with(&names),
        };
        self.samples += weight;
        if is_whole && is_right {
            self.right += weight;
        } else if self.worst.as_ref().is_none_or(|worst| worst.1 < weight) {
            self.worst = Some((frames.iter().map(|&frame| frame.into()).collect(), weight));
        }
        match names.get(TRUNK.len()) {
            Some(&"hot") => self.hot += weight,
            Some(&"cold") => self.cold += weight,
            _ => {}
        }
    }

    pub fn percent_right(&self) -> f64 {
        100.0 * self.right / self.samples
    }

    /// How many points hot's share is from 75.
    pub fn split_error(&self) -> f64 {
        (100.0 * self.hot / (self.hot + self.cold) - 75.0).abs()
    }
}

/// The bare name in a frame such as `Chain.hot@/src/chain.java:12` or `hot (chain.py:12)`, if its
/// file is the workload's.
fn own_function(frame: &str) -> Option<&str> {
    let (function, place) = frame.rsplit_once('@').or_else(|| frame.rsplit_once(" ("))?;
    let file = place.rsplit('/').next()?;
    let name = function.split('(').next()?.rsplit(['.', ' ']).next()?;
    file.to_lowercase().starts_with("chain.").then_some(name)
}
