//! The fuzzing target for a tool's header, and the flags that it declares.

use std::ffi::OsString;

use sonde_fuzz::keep;

use super::{Header, Syntax, TOOLS};

pub fn headers() -> Vec<Vec<u8>> {
    let header = |text: &str| text.split("\n\n").next().unwrap_or_default().into();
    TOOLS.iter().map(|(_, text)| header(text)).collect()
}

/// Headers are built into the binary, and its tests declare each to clap, which asserts that it is
/// sound. So the input is a header that is only parsed, and the arguments of a real tool.
pub fn header(input: &[u8]) -> bool {
    let text: &'static str = String::from_utf8_lossy(input).into_owned().leak();
    let (name, script) = TOOLS[input.len() % TOOLS.len()];
    let words = text.split_whitespace().rev().take(4);
    let words = Vec::from_iter([name].into_iter().chain(words).map(OsString::from));
    let syntax = Syntax::new(name, &Header::parse(script).unwrap()).unwrap();
    keep(syntax.with_nothing_required().parse(&words));
    Header::parse(text).is_ok_and(|header| Syntax::parameters(name, &header).is_ok())
}
