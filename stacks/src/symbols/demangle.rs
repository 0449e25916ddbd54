//! Linker names to source names.

use std::fmt::{self, Write};

use super::Language;

/// A short mangled name can stand for gigabytes of text.
const LONGEST: usize = 8 << 10;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }
}

/// The source name and its language, or `None` for a name that is not mangled.
pub fn demangle(name: &str) -> Option<(String, Language)> {
    let mut text = Bounded(String::new());
    if is_rust(name)
        && let Ok(demangled) = rustc_demangle::try_demangle(name)
    {
        write!(text, "{demangled:#}").ok()?;
        return Some((text.0, Language::Rust));
    }
    let symbol = cpp_demangle::Symbol::new(name.starts_with("_Z").then_some(name)?).ok()?;
    symbol
        .structured_demangle(&mut text, &cpp_demangle::DemangleOptions::new())
        .ok()?;
    Some((text.0, Language::Cpp))
}

/// Rust's older scheme is a subset of C++'s, told apart by the hash that ends each name.
fn is_rust(name: &str) -> bool {
    let ends_in_hash = |(start, _)| name.as_bytes().get(start + 19usize) == Some(&b'E');
    name.starts_with("_R")
        || (name.starts_with("_ZN") && name.rmatch_indices("17h").any(ends_in_hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_languages_apart() {
        let check = |name, expected: &str, language| {
            assert_eq!(demangle(name), Some((expected.into(), language)))
        };
        check("_ZN6shapes4areaEi", "shapes::area(int)", Language::Cpp);
        check(
            "_ZN3app3run17h0123456789abcdefE",
            "app::run",
            Language::Rust,
        );
        check("_RNvCs1234_3app3run", "app::run", Language::Rust);
        assert_eq!(demangle("main"), None);
    }
}
