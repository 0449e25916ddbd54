//! What an editor can ask about a place in a script, which may be half written.

mod context;

use std::ops::Range;

use crate::builtins;
use crate::check::inspect::{Inspection, inspect};
use crate::compile::Options;
use crate::config::Config;
use crate::host::Host;
use crate::source::Source;
use context::{Context, Place};

const STATEMENTS: [&str; 16] = [
    "if", "else", "for", "while", "unroll", "let", "return", "break", "continue", "sizeof",
    "offsetof", "typeof", "typeinfo", "comptime", "true", "false",
];

/// What is at the cursor, and the text that it covers.
pub enum Answer<T> {
    /// The name of a probe, which only the machine can say more about.
    Probe(Range<usize>),
    Known(Range<usize>, T),
    Nothing,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Completion {
    pub text: String,
    pub kind: Kind,
    /// A type or a signature.
    pub detail: String,
    /// Markdown.
    pub documentation: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Field,
    Variable,
    Function,
    Keyword,
    Type,
    Setting,
    Probe,
}

impl Completion {
    pub fn new(text: impl Into<String>, kind: Kind) -> Self {
        Self {
            text: text.into(),
            kind,
            detail: String::new(),
            documentation: String::new(),
        }
    }
}

/// What could be written at byte `offset`. Needs as much stack as [`crate::compile`].
pub fn complete(
    script: &Source,
    offset: usize,
    options: &Options,
    host: &dyn Host,
) -> Answer<Vec<Completion>> {
    let text = &*script.text;
    let context = Context::at(text, offset);
    let (start, before) = (context.word.start, text[..context.word.start].trim_end());
    let typed = &text[start..offset];
    let named = |kind| move |name: &str| Completion::new(name, kind);
    let mut found: Vec<_> = match context.place {
        Place::Prose => return Answer::Nothing,
        Place::Heading => return Answer::Probe(start..offset),
        Place::Settings => Config::default()
            .readings()
            .iter()
            .map(|(name, _)| *name)
            .map(named(Kind::Setting))
            .collect(),
        Place::Code
            if before.ends_with("->") || before.ends_with('.') && !before.ends_with("..") =>
        {
            let field = |(name, detail): (String, String)| Completion {
                detail,
                ..Completion::new(name, Kind::Field)
            };
            let inspection = look_at(script, &context, options, host);
            inspection
                .into_iter()
                .flat_map(|found| found.siblings)
                .map(field)
                .collect()
        }
        Place::Code if matches!(last_word(before), "struct" | "union" | "enum") => {
            let names = host.type_names(&format!("{} {typed}", last_word(before)));
            names
                .iter()
                .filter_map(|name| name.rsplit(' ').next())
                .map(named(Kind::Type))
                .collect()
        }
        Place::Code if typed.starts_with(['$', '@']) => {
            // Maps are shared, but a variable belongs to its probe.
            let scope = if typed.starts_with('$') {
                context.item_start..start
            } else {
                0..text.len()
            };
            let others = [
                &text[scope.start..start],
                &text[context.word.end.min(scope.end)..scope.end],
            ];
            others
                .into_iter()
                .flat_map(words)
                .map(named(Kind::Variable))
                .collect()
        }
        Place::Code => {
            let provided = builtins::documented()
                .into_iter()
                .map(|(name, documentation)| Completion {
                    detail: documentation.split('`').nth(1).unwrap_or_default().into(),
                    documentation,
                    ..Completion::new(name.replace("argN", "arg0"), Kind::Function)
                });
            let own = definitions(text).map(|(name, heading)| Completion {
                detail: text[heading].into(),
                ..Completion::new(name, Kind::Function)
            });
            provided
                .chain(own)
                .chain(STATEMENTS.map(named(Kind::Keyword)))
                .collect()
        }
    };
    found.retain(|completion| completion.text.starts_with(typed));
    found.sort();
    found.dedup_by(|left, right| left.text == right.text);
    Answer::Known(start..offset, found)
}

/// Markdown about the word at byte `offset`.
pub fn describe(
    script: &Source,
    offset: usize,
    options: &Options,
    host: &dyn Host,
) -> Answer<String> {
    let text = &*script.text;
    let context = Context::at(text, offset);
    let word = &text[context.word.clone()];
    match context.place {
        _ if word.is_empty() => return Answer::Nothing,
        Place::Prose | Place::Settings => return Answer::Nothing,
        Place::Heading => return Answer::Probe(context.word),
        Place::Code => {}
    }
    let mut sections = Vec::new();
    let Inspection { ty, siblings } = look_at(script, &context, options, host).unwrap_or_default();
    sections.extend(ty.map(|ty| format!("```\n{word}: {ty}\n```\n")));
    if siblings.is_empty() {
        let own = definitions(text).filter(|(name, _)| *name == word);
        let own: Vec<_> = own
            .map(|(_, heading)| with_comment(text, heading))
            .collect();
        let provided = builtins::documentation(word).filter(|_| own.is_empty());
        sections.extend(own.into_iter().chain(provided));
    }
    match sections.is_empty() {
        true => Answer::Nothing,
        false => Answer::Known(context.word, sections.join("\n")),
    }
}

/// Where the macro or function that is named at byte `offset` is defined.
pub fn definition(text: &str, offset: usize) -> Option<Range<usize>> {
    let word = &text[Context::at(text, offset).word];
    Some(definitions(text).find(|(name, _)| *name == word)?.1)
}

/// Checks the script as it stands, or else with what is open at the cursor closed.
fn look_at(
    script: &Source,
    context: &Context,
    options: &Options,
    host: &dyn Host,
) -> Option<Inspection> {
    let (before, after) = script.text.split_at(context.word.end);
    let filler = if context.word.is_empty() { "_" } else { "" };
    let next_line = after.find('\n').map_or("", |end| &after[end..]);
    let (statement, all) = (context.closers(false), context.closers(true));
    let endings = [
        ("", after),
        (";", after),
        (&*statement, next_line),
        (&*all, ""),
    ];
    endings.into_iter().find_map(|(ending, rest)| {
        let text = format!("{before}{filler}{ending}{rest}").into();
        inspect(
            Source {
                text,
                ..script.clone()
            },
            context.word.start,
            options,
            host,
        )
    })
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c| !context::is_in_word(c))
}

fn last_word(text: &str) -> &str {
    words(text).next_back().unwrap_or_default()
}

/// The name and the heading of each macro and function.
fn definitions(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    text.lines().filter_map(move |line| {
        let heading = line.split('{').next()?.trim();
        let rest = heading
            .strip_prefix("macro ")
            .or(heading.strip_prefix("fn "))?;
        let start = heading.as_ptr().addr() - text.as_ptr().addr();
        Some((
            words(rest.trim_start()).next()?,
            start..start + heading.len(),
        ))
    })
}

fn with_comment(text: &str, heading: Range<usize>) -> String {
    let above = text[..heading.start]
        .trim_end_matches([' ', '\t'])
        .lines()
        .rev();
    let mut comment: Vec<_> = above
        .map_while(|line| line.trim().strip_prefix("//"))
        .collect();
    comment.reverse();
    let lines = comment
        .iter()
        .map(|line| format!("{}\n", line.trim_start_matches('/').trim()));
    format!("```\n{}\n```\n{}", &text[heading], String::from_iter(lines))
}
