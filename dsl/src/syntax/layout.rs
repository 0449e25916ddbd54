//! Lays a script out in one style. Only blanks change: each statement gets a line, and the
//! author's comments, blank lines and breaks inside a statement stay.

use super::{Pair, Parsed, Result, Rule};
use crate::diagnostic::Diagnostic;
use crate::source::{FileId, Span};

const INDENT: &str = "  ";

#[derive(Debug, Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    /// [`Rule::EOI`] for the few marks that the grammar has no rule for.
    rule: Rule,
    parent: Rule,
    starts_statement: bool,
    /// What the author put before it.
    blanks: &'a str,
}

pub fn lay_out(file: FileId, text: &str) -> Result<String> {
    let before = tokens(file, text)?;
    let laid_out = write(&before);
    let spelling = |token: &Token| (token.rule, token.text.trim_end().to_owned());
    match tokens(file, &laid_out) {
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
    tokens: Vec<Token<'a>>,
}

fn tokens(file: FileId, text: &str) -> Result<Vec<Token<'_>>> {
    let mut scanner = Scanner {
        text,
        position: 0,
        starts_statement: false,
        tokens: Vec::new(),
    };
    for pair in Parsed::new(file, text)?.pairs {
        scanner.visit(pair, Rule::script);
    }
    Ok(scanner.tokens)
}

impl<'a> Scanner<'a> {
    fn visit(&mut self, pair: Pair<'a>, parent: Rule) {
        let (rule, span) = (pair.as_rule(), pair.as_span());
        let is_punctuation = matches!(rule, Rule::semicolon | Rule::open_brace | Rule::close_brace);
        self.starts_statement |= rule == Rule::setting
            || matches!(parent, Rule::script | Rule::block) && !is_punctuation;
        let mut inner = pair.into_inner().peekable();
        if inner.peek().is_some() && rule != Rule::length {
            return inner.for_each(|child| self.visit(child, rule));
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
        self.position += blanks.len() + length;
        let starts_statement = self.starts_statement;
        self.starts_statement &= rule == Rule::COMMENT;
        self.tokens.push(Token {
            text: &rest[..length],
            rule,
            parent,
            starts_statement,
            blanks,
        });
    }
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

fn write(tokens: &[Token]) -> String {
    let mut text = String::new();
    let mut depth = 0usize;
    // The last token that was no comment.
    let mut code: Option<&Token> = None;
    for (index, token) in tokens.iter().enumerate() {
        depth -= usize::from(token.rule == Rule::close_brace);
        if let Some(previous) = index.checked_sub(1).map(|index| &tokens[index]) {
            let breaks = token.blanks.matches('\n').count();
            let follows_end = code.is_none_or(|code| {
                matches!(
                    code.rule,
                    Rule::semicolon | Rule::open_brace | Rule::close_brace
                )
            });
            let is_fresh = token.starts_statement
                || token.rule == Rule::close_brace
                || token.rule == Rule::COMMENT && follows_end
                || depth == 0 && starts_heading_line(previous, token);
            let is_joined = matches!(token.rule, Rule::open_brace | Rule::else_word)
                && previous.rule != Rule::COMMENT;
            let is_empty_block =
                (previous.rule, token.rule) == (Rule::open_brace, Rule::close_brace);
            if is_fresh && token.rule != Rule::COMMENT && !is_empty_block
                || breaks > 0 && !is_joined && !is_empty_block
            {
                let is_at_edge =
                    previous.rule == Rule::open_brace || token.rule == Rule::close_brace;
                text += if breaks > 1 && !is_at_edge {
                    "\n\n"
                } else {
                    "\n"
                };
                text += &INDENT.repeat(depth + usize::from(!is_fresh));
            } else if is_spaced(previous, token) {
                text.push(' ');
            }
        }
        text += token.text.trim_end();
        depth += usize::from(token.rule == Rule::open_brace);
        code = Some(token)
            .filter(|token| token.rule != Rule::COMMENT)
            .or(code);
    }
    text + "\n"
}

/// A probe's names, its predicate and its brace each start a line.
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
        (_, semicolon | comma | close_paren | close_bracket | close_brace) => false,
        (_, open_bracket | length | dot | step) | (open_paren | open_bracket | dot | star, _) => {
            false
        }
        // Signs can run together into other tokens, and `(x) - 1` need not be a cast.
        (slash | prefix, prefix) => as_written,
        (close_paren, _) if previous.parent == cast => as_written,
        (prefix, _) => previous.text == "comptime",
        (slash, _) | (_, slash) => false,
        (EOI, _) | (_, EOI) => previous.text == "_",
        (_, open_paren) => matches!(token.parent, parenthesised | cast | for_loop),
        (_, colon) => token.parent != declaration,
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
        assert_eq!(lay_out(FileId(0), untidy).unwrap(), TIDY);
        assert_eq!(lay_out(FileId(0), TIDY).unwrap(), TIDY);
    }
}
