//! strace's `-e trace=` expressions.

use crate::signature::{Argument, Outcome, Signature, Word};
use crate::table::{GROUPS, signature};

/// Which of `names` an expression such as `trace=openat,%network` or `!read,write` selects.
pub fn select(expression: &str, names: &[&str]) -> Result<Vec<bool>, String> {
    let set = match expression.split_once('=') {
        None => expression,
        Some(("trace" | "t", set)) => set,
        Some((other, _)) => return Err(format!("-e {other}= is not supported, only -e trace=")),
    };
    let (set, is_negated) = set
        .strip_prefix('!')
        .map_or((set, false), |rest| (rest, true));
    let mut chosen = vec![false; names.len()];
    for word in set.split(',').map(str::trim) {
        let (word, may_be_missing) = word
            .strip_prefix('?')
            .map_or((word, false), |rest| (rest, true));
        let mut any = may_be_missing || word == "none";
        for (chosen, name) in chosen.iter_mut().zip(names) {
            let matches = word == "all"
                || word == *name
                || (!names.contains(&word) && is_in_class(word.trim_start_matches('%'), name));
            *chosen |= matches;
            any |= matches;
        }
        if !any {
            return Err(format!("invalid system call '{word}'"));
        }
    }
    Ok(chosen
        .into_iter()
        .map(|chosen| chosen != is_negated)
        .collect())
}

fn is_in_class(class: &str, name: &str) -> bool {
    let has = |test: fn(Argument) -> bool| {
        signature(name).is_some_and(|own: &Signature| {
            own.plain_arguments().any(|(_, argument)| test(argument))
        })
    };
    match class {
        "file" => has(|argument| matches!(argument, Argument::Path | Argument::FilledPath)),
        "desc" => {
            let own = signature(name).map(|own| own.outcome);
            let is_direct = has(|argument| {
                matches!(argument, Argument::Word(Word::Descriptor | Word::Directory))
            }) || matches!(
                own,
                Some(Outcome::Word(Word::Descriptor) | Outcome::Polled | Outcome::Selected)
            ) || name.starts_with("pipe");
            is_direct && (name == "sendfile" || !is_in_class("network", name))
        }
        "stat" => name.contains("stat") && !name.contains("statfs") && name != "ustat",
        "network" if name == "sendfile" => true,
        "net" => is_in_class("network", name),
        _ => GROUPS.iter().any(|(classes, calls)| {
            classes.contains(&class) && calls.iter().any(|call| call.name == name)
        }),
    }
}
