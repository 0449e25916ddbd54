//! Putting an interpreter's frames in their places among native ones.
//!
//! Each time that native code calls interpreted code, the evaluator gets a native frame, and the
//! walker reports a boundary. So the groups of frames between boundaries pair with the evaluator's
//! frames, and each group takes the place of the native frame that is running it.

use crate::trace::{End, Location, Trace};

/// What a native frame does for the interpreter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// See [`super::Evaluator`].
    Entry,
    Core,
    Switch,
    /// Code in no file. It may have taken over an entry's frame, as that of PHP's compiler does.
    Generated,
    Other,
}

/// `groups` are innermost first, and `roles` has one for each location of the trace.
pub fn weave(
    trace: &mut Trace,
    mut roles: Vec<Role>,
    mut groups: Vec<Vec<Location>>,
    limit: Option<usize>,
) {
    while groups.pop_if(|group| group.is_empty()).is_some() {}
    let is_limited = Some(trace.locations.len()) == limit;
    let own = roles.iter().take_while(|&&role| role != Role::Switch);
    let entries = own.filter(|&&role| role == Role::Entry).count();
    if trace.end == End::Whole && !is_limited && entries == groups.len() + 1 {
        // The innermost has not begun its function yet, or has finished it.
        groups.insert(0, Vec::new());
    }
    let generated = roles.iter_mut().filter(|role| **role == Role::Generated);
    for role in generated.take(groups.len().saturating_sub(entries)) {
        *role = Role::Entry;
    }
    let mut groups = groups.into_iter();
    let mut group = groups.next().unwrap_or_default();
    let (mut woven, mut last_placed) = (Vec::new(), 0);
    for (&location, role) in trace.locations.iter().zip(roles) {
        if !matches!(role, Role::Entry | Role::Core) || group.is_empty() {
            woven.push(location);
        } else {
            woven.append(&mut group);
        }
        if role == Role::Entry {
            group = groups.next().unwrap_or_default();
            last_placed = woven.len();
        }
    }
    // The rest ran on a part of the native stack that is not here, or on another stack.
    let place = match trace.end == End::Whole && !is_limited {
        true => last_placed,
        false => woven.len(),
    };
    woven.splice(place..place, group.into_iter().chain(groups.flatten()));
    if let Some(limit) = limit.filter(|&limit| woven.len() >= limit) {
        woven.truncate(limit);
        trace.end = End::Whole;
    }
    trace.locations = woven;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a frame. A capital starts the name of its role, and `|` is a boundary.
    fn woven(native: &str, end: End, interpreted: &str, limit: Option<usize>) -> String {
        let locations = |text: &str| Vec::from_iter(text.bytes().map(|it| Location::at(it.into())));
        let roles = Vec::from_iter(native.chars().map(|letter| match letter {
            'E' => Role::Entry,
            'C' => Role::Core,
            'S' => Role::Switch,
            'G' => Role::Generated,
            _ => Role::Other,
        }));
        let mut trace = Trace {
            space: None,
            locations: locations(native),
            end,
        };
        weave(
            &mut trace,
            roles,
            interpreted.split('|').map(locations).collect(),
            limit,
        );
        (trace.locations.iter().map(|it| it.address as u8 as char)).collect()
    }

    #[test]
    fn each_group_replaces_the_frame_that_runs_it() {
        assert_eq!(woven("aEbEc", End::Whole, "12|3|", None), "a12b3c");
        assert_eq!(woven("aCEbCEc", End::Whole, "12|3|", None), "a12Eb3Ec");
        assert_eq!(woven("aEbEc", End::Whole, "12|", None), "aEb12c");
        assert_eq!(woven("aEbEc", End::Whole, "|12||", None), "aEb12c");
        assert_eq!(woven("aESEc", End::Whole, "12|", None), "a12SEc");
        assert_eq!(woven("aGbEc", End::Whole, "12|3|", None), "a12b3c");
        assert_eq!(woven("aGbEc", End::Whole, "12|", None), "aGb12c");
    }

    #[test]
    fn no_frame_is_lost_with_the_native_ones() {
        assert_eq!(woven("aEb", End::Cut, "1|2|3|", None), "a1b23");
        assert_eq!(woven("aEb", End::Whole, "1|2|3|", None), "a123b");
    }

    #[test]
    fn a_limit_counts_both_kinds() {
        assert_eq!(woven("aEb", End::Whole, "123", Some(3)), "a12");
        assert_eq!(woven("abc", End::Whole, "123", Some(3)), "abc");
        assert_eq!(woven("EbE", End::Whole, "1|", Some(3)), "1bE");
    }
}
