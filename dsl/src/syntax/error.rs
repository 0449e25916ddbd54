//! Syntax errors in words.

use pest::error::{Error, ErrorVariant, InputLocation};

use super::Rule;
use crate::diagnostic::Diagnostic;
use crate::source::{FileId, Span};

pub fn explain(error: &Error<Rule>, file: FileId, text: &str) -> Diagnostic {
    let (InputLocation::Pos(start) | InputLocation::Span((start, _))) = error.location;
    let rest = &text[start..];
    let word = rest.find(|c: char| !(c.is_alphanumeric() || "_$@".contains(c)));
    let length = word
        .unwrap_or(rest.len())
        .max(rest.chars().next().map_or(0, char::len_utf8));
    let token = &rest[..length];
    // At the end of the text, point just past the last thing written.
    let start = if rest.is_empty() {
        text.trim_end().len()
    } else {
        start
    };
    let span = Span::new(file, start, start + length);

    let ErrorVariant::ParsingError { positives, .. } = &error.variant else {
        return Diagnostic::error(span, "The script is nested too deeply");
    };
    let found = match token {
        "" => "end of file".to_owned(),
        _ => format!(
            "'{}'",
            token.chars().take(40).collect::<String>().escape_debug()
        ),
    };
    let mut expected: Vec<_> = positives
        .iter()
        .filter_map(|&rule| describe(rule))
        .collect();
    expected.sort_unstable();
    expected.dedup();
    let mut message = format!("syntax error, unexpected {found}");
    if let Some((last, others)) = expected.split_last() {
        message += ", expecting ";
        if !others.is_empty() {
            message += &(others.join(", ") + " or ");
        }
        message += last;
    }
    let hint = match token {
        "\"" => Some("A string must end on the line where it starts."),
        "\u{201c}" | "\u{201d}" => Some("Write strings between straight quotes: \"."),
        _ if rest.starts_with("/*") => Some("This comment is never closed."),
        _ => None,
    };
    Diagnostic::error(span, message).with_hint(hint.map(String::from))
}

/// Rules that could merely prolong what came before go unmentioned.
fn describe(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::close_brace => "'}'",
        Rule::close_paren => "')'",
        Rule::close_bracket => "']'",
        Rule::open_brace | Rule::block => "'{'",
        Rule::colon => "':'",
        Rule::comma => "','",
        Rule::semicolon => "';'",
        Rule::slash => "'/'",
        Rule::equals => "'='",
        Rule::infix => "an operator",
        Rule::expression | Rule::chain | Rule::integer | Rule::simple => "an expression",
        Rule::probe | Rule::pattern => "a probe",
        Rule::field_name => "a field",
        Rule::type_name => "a type",
        Rule::typed_parameter => "a parameter such as '$n: int64'",
        Rule::setting | Rule::setting_word => "a setting",
        _ => return None,
    })
}
