//! Names as C# programmers write them, from the runtime's spelling.

/// How deep type arguments are rewritten.
const DEEPEST: usize = 32;

/// ``List`1[[System.String, System.Private.CoreLib]]`` becomes `List<System.String>`, wherever it
/// is in `name`.
pub fn readable(name: &str) -> String {
    one_line(&rewrite(name, DEEPEST))
}

/// Whether a type or a method comes with .NET, or with Microsoft's other packages.
pub fn is_library(name: &str) -> bool {
    let starts = [
        "System.",
        "Microsoft.",
        "Interop.",
        "Interop+",
        "ILStubClass.",
    ];
    starts.iter().any(|start| name.starts_with(start))
}

/// A program chooses its names, and one must not pass for several lines of output.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}

fn rewrite(mut rest: &str, depth: usize) -> String {
    let mut done = String::new();
    while let Some((before, list)) = rest.find("[[").map(|at| rest.split_at(at)) {
        let Some((arguments, after)) = arguments(&list[1..]).filter(|_| depth > 0) else {
            break;
        };
        let arguments: Vec<_> = arguments.iter().map(|it| rewrite(it, depth - 1)).collect();
        let (earlier, owner) = before.split_at(before.rfind(['(', ' ']).map_or(0, |at| at + 1));
        done += earlier;
        distribute(owner, &arguments, &mut done);
        rest = after;
    }
    done + rest
}

/// Splits `[A, assembly],[B, assembly]]rest` into the types and the rest.
fn arguments(list: &str) -> Option<(Vec<&str>, &str)> {
    let (mut found, mut depth, mut start) = (Vec::new(), 0, None);
    for (at, byte) in list.bytes().enumerate() {
        match (byte, depth) {
            (b']', 0) => return Some((found, &list[at + 1..])),
            (b'[', 0) => start = Some(at + 1),
            (b',' | b']', 1) => found.extend(start.take().map(|start| &list[start..at])),
            _ => {}
        }
        depth += i32::from(byte == b'[') - i32::from(byte == b']');
    }
    None
}

/// A nested type's list also holds the arguments of the types around it.
fn distribute(owner: &str, mut arguments: &[String], into: &mut String) {
    let mut parts = owner.split('`');
    *into += parts.next().unwrap_or_default();
    for part in parts {
        let after = part.trim_start_matches(|it: char| it.is_ascii_digit());
        let count = part[..part.len() - after.len()].parse().unwrap_or(0);
        *into += &match arguments.split_off(..count) {
            Some(own) if count > 0 => format!("<{}>{after}", own.join(", ")),
            _ => format!("`{part}"),
        };
    }
    if !arguments.is_empty() {
        *into += &format!("<{}>", arguments.join(", "));
    }
}

/// The name in the source, of a field that the compiler made for a property, a local variable of
/// an async method, or a parameter of a primary constructor.
pub fn source_name(field: &str) -> &str {
    let inner = field.strip_prefix('<').and_then(|it| it.split_once('>'));
    match inner {
        Some(("", "4__this")) => "this",
        Some((name, _)) if !name.is_empty() => name,
        _ => field,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_arguments_go_where_csharp_puts_them() {
        for (given, expected) in [
            ("System.Int32[,][]", "System.Int32[,][]"),
            ("D`2+Entry[[K, a],[V[,], b]][]", "D<K, V[,]>+Entry[]"),
            ("B`1+Box`1[[R, a],[P+<Go>d__1, b]]", "B<R>+Box<P+<Go>d__1>"),
            ("L`1[[L`1[[S, a]], a]]", "L<L<S>>"),
            (
                "T`1[[S, a]].Run[[I, a]](F`1<S>, Int32)",
                "T<S>.Run<I>(F`1<S>, Int32)",
            ),
            ("Cut`1[[S, a", "Cut`1[[S, a"),
            ("two\nlines", "two\\nlines"),
        ] {
            assert_eq!(readable(given), expected);
        }
    }

    #[test]
    fn no_name_is_a_problem() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = ["[[", "]", "[", ",", "`", "2", "é", " ", "(", "+"];
        for _ in 0..20_000 {
            let name: String = (0..12)
                .map(|_| parts[random.usize(..parts.len())])
                .collect();
            assert!(readable(&name).len() <= 3 * name.len());
        }
    }
}
