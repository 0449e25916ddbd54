//! Lays a script out in one style. Only blanks change: each statement gets a line, and the
//! author's comments, blank lines and breaks inside a statement stay.

use std::ops::Range;

use super::{Pair, Parsed, Result, Rule};
use crate::diagnostic::Diagnostic;
use crate::source::{FileId, Span};

const INDENT: &str = "  ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// A heading breaks where its author broke it, and a block of one statement may share a line.
    Compact,
    /// As bpftrace's `--fmt`: each name, predicate and outer brace starts a line.
    Spread,
}

#[derive(Debug, Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    /// [`Rule::EOI`] for the few marks that the grammar has no rule for.
    rule: Rule,
    parent: Rule,
    starts_statement: bool,
    /// It is part of a block that stays on one line, and is not its first brace.
    is_inline: bool,
    /// What the author put before it.
    blanks: &'a str,
}

pub fn lay_out(file: FileId, text: &str, style: Style) -> Result<String> {
    let before = tokens(file, text, style)?;
    let laid_out = write(&before, style);
    let spelling = |token: &Token| (token.rule, token.text.trim_end().to_owned());
    match tokens(file, &laid_out, style) {
        Ok(after) if after.iter().map(spelling).eq(before.iter().map(spelling)) => Ok(laid_out),
        _ => Err(Diagnostic::error(
            Span::new(file, 0, 1),
            "This script cannot be laid out without changing its meaning",
        )),
    }
}

struct Scanner<'a> {
    text: &'a str,
    position: usize,
    starts_statement: bool,
    /// The inside of the outermost block that stays on one line.
    inline: Range<usize>,
    style: Style,
    tokens: Vec<Token<'a>>,
}

fn tokens(file: FileId, text: &str, style: Style) -> Result<Vec<Token<'_>>> {
    let mut scanner = Scanner {
        text,
        position: 0,
        starts_statement: false,
        inline: 0..0,
        style,
        tokens: Vec::new(),
    };
    for pair in Parsed::new(file, text)?.pairs {
        scanner.visit(pair, Rule::script, true);
    }
    Ok(scanner.tokens)
}

impl<'a> Scanner<'a> {
    fn visit(&mut self, pair: Pair<'a>, parent: Rule, may_be_inline: bool) {
        let (rule, span) = (pair.as_rule(), pair.as_span());
        let is_punctuation = matches!(rule, Rule::semicolon | Rule::open_brace | Rule::close_brace);
        self.starts_statement |= rule == Rule::setting
            || matches!(parent, Rule::script | Rule::block) && !is_punctuation;
        let is_inline = self.inline.contains(&span.start());
        if matches!(rule, Rule::block | Rule::config)
            && !is_inline
            && may_be_inline
            && self.style == Style::Compact
            && fits_a_line(&pair)
        {
            let brace = span.as_str().find('{').unwrap_or(0);
            self.inline = span.start() + brace + 1..span.end();
        }
        // The branches of an `if` are spread together.
        let mut blocks = pair
            .clone()
            .into_inner()
            .filter(|child| child.as_rule() == Rule::block);
        let may_be_inline =
            rule != Rule::conditional || is_inline || blocks.all(|block| fits_a_line(&block));
        let mut inner = pair.into_inner().peekable();
        if inner.peek().is_some() && rule != Rule::length {
            return inner.for_each(|child| self.visit(child, rule, may_be_inline));
        }
        while let Some((length, rule)) =
            loose_token(self.text[self.position..span.start()].trim_start())
        {
            self.push(length, rule, parent);
        }
        if span.start() < span.end() {
            self.push(span.as_str().trim_end().len(), rule, parent);
        }
    }

    /// Takes any blanks, and then `length` bytes.
    fn push(&mut self, length: usize, rule: Rule, parent: Rule) {
        let rest = &self.text[self.position..];
        let (blanks, rest) = rest.split_at(rest.len() - rest.trim_start().len());
        let is_inline = self.inline.contains(&(self.position + blanks.len()));
        self.position += blanks.len() + length;
        let starts_statement = self.starts_statement;
        self.starts_statement &= rule == Rule::COMMENT;
        self.tokens.push(Token {
            text: &rest[..length],
            rule,
            parent,
            starts_statement,
            is_inline,
            blanks,
        });
    }
}

/// Whether a block is on one line, and neither it nor any in it has a second statement.
fn fits_a_line(block: &Pair) -> bool {
    const LONGEST: usize = 100;
    let is_simple = |pair: Pair| {
        let is_statement = |part: &Pair| {
            use Rule::*;
            !matches!(
                part.as_rule(),
                semicolon | open_brace | close_brace | config_word | equals
            )
        };
        !matches!(pair.as_rule(), Rule::block | Rule::config)
            || pair.into_inner().filter(is_statement).count() <= 1
    };
    let mut marks = block
        .as_str()
        .bytes()
        .filter(|&byte| byte == b'\n' || !byte.is_ascii_whitespace());
    marks.by_ref().take(LONGEST).all(|byte| byte != b'\n')
        && marks.next().is_none()
        && is_simple(block.clone())
        && block.clone().into_inner().flatten().all(is_simple)
}

/// The length of the comment or mark that `gap` starts with.
fn loose_token(gap: &str) -> Option<(usize, Rule)> {
    Some(match gap.as_bytes() {
        [] => return None,
        [b'/', b'/', ..] => (gap.find('\n').unwrap_or(gap.len()), Rule::COMMENT),
        [b'/', b'*', ..] => (gap[2..].find("*/")? + 4, Rule::COMMENT),
        [b'.', b'.', ..] => (2, Rule::EOI),
        _ => (gap.chars().next()?.len_utf8(), Rule::EOI),
    })
}

/// The text between a pair of brackets.
#[derive(Clone, Copy, Default)]
struct Level {
    /// The indent of the line that its bracket is on.
    outer: usize,
    /// That of a line that continues a statement.
    continued: usize,
    /// That of the latest line that started in it, or else `outer`.
    latest: usize,
    is_condition: bool,
}

fn write(tokens: &[Token], style: Style) -> String {
    let mut text = String::new();
    let mut level = Level {
        continued: 1,
        ..Level::default()
    };
    let mut outer_levels = Vec::new();
    // The last token that was no comment.
    let mut code: Option<&Token> = None;
    for (position, token) in tokens.iter().enumerate() {
        use Rule::*;
        let closed =
            matches!(token.rule, close_brace | close_paren | close_bracket).then_some(level);
        if closed.is_some() {
            level = outer_levels.pop().unwrap_or(level);
        }
        if let Some(previous) = tokens[..position].last() {
            let breaks = token.blanks.matches('\n').count();
            let follows_end =
                code.is_none_or(|code| matches!(code.rule, semicolon | open_brace | close_brace));
            let is_outermost = outer_levels.is_empty();
            let is_heading = is_outermost && starts_heading_line(previous, token);
            let is_fresh =
                token.starts_statement || token.rule == COMMENT && follows_end || is_heading;
            let is_joined = matches!(token.rule, open_brace | else_word)
                && previous.rule != COMMENT
                && !is_heading;
            let must_break = match token.rule {
                COMMENT => false,
                _ if is_heading && !token.starts_statement => style == Style::Spread,
                rule => !token.is_inline && (is_fresh || rule == close_brace),
            };
            let is_empty_block = (previous.rule, token.rule) == (open_brace, close_brace);
            if (must_break || breaks > 0 && !is_joined) && !is_empty_block {
                let is_at_edge = previous.rule == open_brace || token.rule == close_brace;
                text += if breaks > 1 && !is_at_edge {
                    "\n\n"
                } else {
                    "\n"
                };
                let indent = match closed {
                    Some(closed) => closed.outer,
                    None => level.continued - usize::from(is_fresh),
                };
                level.latest = indent;
                text += &INDENT.repeat(indent);
            } else if token.rule == COMMENT && token.blanks.starts_with("  ") {
                // Comments at the ends of lines are often lined up.
                text += token.blanks;
            } else if is_spaced(previous, token) {
                text.push(' ');
            }
        }
        text += token.text.trim_end();
        if matches!(token.rule, open_brace | open_paren | open_bracket) {
            let outer = if outer_levels.is_empty() && token.rule == open_brace {
                0
            } else {
                level.latest
            };
            // What continues a condition must not line up with the block under it.
            let is_keyword =
                |code: &Token| matches!(code.rule, if_word | while_word) || code.text == "comptime";
            let is_condition = token.rule != open_brace
                && (code.is_some_and(is_keyword) || level.is_condition && outer == level.outer);
            outer_levels.push(level);
            level = Level {
                continued: outer + 1 + usize::from(token.rule == open_brace || is_condition),
                latest: outer,
                is_condition,
                outer,
            };
        }
        code = Some(token).filter(|token| token.rule != COMMENT).or(code);
    }
    text + "\n"
}

/// A probe's names, its predicate and its brace can each start a line.
fn starts_heading_line(previous: &Token, token: &Token) -> bool {
    match token.rule {
        Rule::open_brace => token.parent == Rule::block,
        Rule::pattern => previous.rule == Rule::comma,
        Rule::slash => previous.parent == Rule::probe || previous.rule == Rule::COMMENT,
        _ => false,
    }
}

fn is_spaced(previous: &Token, token: &Token) -> bool {
    use Rule::*;
    let as_written = !token.blanks.is_empty();
    match (previous.rule, token.rule) {
        (COMMENT, _) | (_, COMMENT) => true,
        (_, semicolon | comma | close_paren | close_bracket)
        | (open_brace, close_brace)
        | (question, colon) => false,
        (_, close_brace) => true,
        (slash, open_brace) => true,
        (_, slash) if previous.parent == probe => true,
        (_, open_bracket | length | dot | step) | (open_paren | open_bracket | dot | star, _) => {
            false
        }
        // Signs can run together into other tokens, and `(x) - 1` need not be a cast.
        (slash | prefix, prefix) => as_written,
        (close_paren, _) if previous.parent == cast => as_written,
        (prefix, _) => previous.text == "comptime",
        (slash, _) | (_, slash) => false,
        (EOI, _) | (_, EOI) => previous.text == "_" || token.text == "_",
        (_, open_paren) => matches!(token.parent, parenthesised | cast | for_loop),
        (_, colon) => !matches!(token.parent, declaration | typed_parameter | function),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIDY: &str = r#"#!/usr/bin/env bpftrace
#include <linux/sched.h>
config = {
  max_strlen = 5;
}

// Why.
macro twice(a, $b)
{
  a + -$b
}
kprobe:a,
uprobe:/bin/sh:b
/pid == 1 && comm != "a  b"/
{
  @x[1, 2] = count(); // Trailing.
  if ($a > - -1) {
    print(*(int8 *)$p);
  } else {
    _ = $b ? args->a.b[1] : 2;
  }

  for ($i : 0..3) {
    $x++;
    /* Last. */
  }
  printf("%d",
    1);
}
"#;

    #[test]
    fn only_blanks_change() {
        let untidy = r#"#!/usr/bin/env bpftrace
#include <linux/sched.h>
config={max_strlen=5;}


   // Why.
macro twice( a,$b ){a+ - $b} kprobe:a,uprobe:/bin/sh:b /pid==1&&comm!="a  b"/{@x[1,2]=count ();// Trailing.
if($a>- -1)
{print(*(int8*)$p);}
else{_=$b?args->a.b[1]:2;}

for($i:0 .. 3){$x ++;
/* Last. */} printf("%d",
1);}"#;
        assert_eq!(lay_out(FileId(0), untidy, Style::Spread).unwrap(), TIDY);
        assert_eq!(lay_out(FileId(0), TIDY, Style::Spread).unwrap(), TIDY);
        assert_eq!(lay_out(FileId(0), TIDY, Style::Compact).unwrap(), TIDY);
    }

    #[test]
    fn short_blocks_and_headings_stay_on_their_lines() {
        let untidy = "fn f($a :int8) :int8{return $a?:1;} k:a,k:b/pid/{if(1){a}else{b;c}
if(a||
b){$x=(
1,
2
);}   // Lined up.
}";
        let tidy = "\
fn f($a: int8): int8 { return $a ?: 1; }
k:a, k:b /pid/ {
  if (1) {
    a
  } else {
    b;
    c
  }
  if (a ||
      b) {
    $x = (
      1,
      2
    );
  }   // Lined up.
}
";
        assert_eq!(lay_out(FileId(0), untidy, Style::Compact).unwrap(), tidy);
    }
}
