//! The names of types, for people to read.

use std::borrow::Cow;

/// What fits on a line beside an address and a field.
const LONG: usize = 100;

/// The runtime's name for a type, spelled as in C#: ``List`1[Order][]`` is `List<Order>[]`.
pub fn readable_type_name(name: &str) -> String {
    let (mut readable, mut closers) = (String::new(), Vec::new());
    let mut rest = name.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            '`' => while rest.next_if(char::is_ascii_digit).is_some() {},
            '[' if matches!(rest.peek(), Some(']' | ',' | '*')) => {
                readable.push('[');
                closers.push(']');
            }
            '[' => {
                readable.push('<');
                closers.push('>');
            }
            ']' => readable.push(closers.pop().unwrap_or(c)),
            _ => readable.push(c),
        }
    }
    readable
}

/// A long name loses the namespaces of its type arguments: `System.List<Order>`.
pub fn brief_type_name(name: &str) -> Cow<'_, str> {
    if name.len() <= LONG {
        return name.into();
    }
    let (mut brief, mut depth) = (String::new(), 0usize);
    for part in name.split_inclusive(['<', '>', ',', ' ']) {
        brief += match depth {
            0 => part,
            _ => part.rsplit('.').next().unwrap_or(part),
        };
        depth += usize::from(part.ends_with('<'));
        depth = depth.saturating_sub(part.ends_with('>').into());
    }
    brief.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_arguments_of_long_names_are_cut() {
        let name =
            |space: &str| format!("A.Map<{space}.Key, {space}.List<{space}.P+<Go>d__1>>+Node.Run");
        assert_eq!(brief_type_name(&name("N")), name("N"));
        assert_eq!(
            brief_type_name(&name("Microsoft.Extensions.DependencyInjection")),
            "A.Map<Key, List<P+<Go>d__1>>+Node.Run"
        );
    }
}
