//! Matching text against a pattern that is known at compile time.
//!
//! The pattern becomes an automaton with one bit for each state, so the text is read once, with no
//! backtracking. State `n` means that the first `n` characters of the pattern have matched.

use super::Call;
use crate::check::{Checker, Code, Result, Value};
use crate::ir::{BinaryOp, Data, Op, Word};
use crate::types::{Int, Type};

const LONGEST_PATTERN: usize = 1024;
const BITS: usize = u64::BITS as usize;

/// Which bytes one character of the pattern matches.
type Class = [bool; 256];

#[derive(Default)]
struct Pattern {
    classes: Vec<Class>,
    /// The states that a `*` follows.
    stars: Vec<usize>,
}

impl Pattern {
    fn parse(mut rest: &[u8]) -> Pattern {
        let mut pattern = Pattern::default();
        while let Some(&first) = rest.split_off_first() {
            let only = |wanted: u8| std::array::from_fn(|byte| byte == usize::from(wanted));
            match first {
                b'*' => pattern.stars.push(pattern.classes.len()),
                b'?' => pattern.classes.push([true; 256]),
                b'[' => (pattern.classes).push(bracket(&mut rest).unwrap_or_else(|| only(first))),
                b'\\' => pattern
                    .classes
                    .push(only(*rest.split_off_first().unwrap_or(&first))),
                _ => pattern.classes.push(only(first)),
            }
        }
        pattern
    }

    /// The text that every match starts with.
    fn prefix(&self) -> Vec<u8> {
        let fixed = &self.classes[..self.stars.first().copied().unwrap_or(self.classes.len())];
        let only_byte = |class: &Class| {
            let mut bytes = (0..=u8::MAX).filter(|&byte| class[usize::from(byte)]);
            bytes.next().filter(|_| bytes.next().is_none())
        };
        fixed.iter().map_while(only_byte).collect()
    }
}

/// The same test at compile time.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let Pattern { classes, stars } = Pattern::parse(pattern.as_bytes());
    let mut states = vec![false; classes.len() + 1];
    states[0] = true;
    for byte in text.bytes() {
        for state in (0..states.len()).rev() {
            let arrives = state > 0 && states[state - 1] && classes[state - 1][usize::from(byte)];
            states[state] = arrives || states[state] && stars.contains(&state);
        }
    }
    states[classes.len()]
}

/// Takes what follows a `[`, unless it is never closed.
fn bracket(rest: &mut &[u8]) -> Option<Class> {
    let is_negated = matches!(rest.first(), Some(b'!' | b'^'));
    let mut inside = &rest[usize::from(is_negated)..];
    let (mut class, mut is_first) = ([is_negated; 256], true);
    let unescaped = |byte: u8, inside: &mut &[u8]| match byte {
        b'\\' => inside.split_off_first().copied(),
        _ => Some(byte),
    };
    loop {
        let next = *inside.split_off_first()?;
        if next == b']' && !std::mem::take(&mut is_first) {
            *rest = inside;
            return Some(class);
        }
        is_first = false;
        let low = unescaped(next, &mut inside)?;
        let high = match *inside {
            [b'-', high, ..] if high != b']' => {
                inside = &inside[2..];
                unescaped(high, &mut inside)?
            }
            _ => low,
        };
        (low..=high).for_each(|byte| class[usize::from(byte)] = !is_negated);
    }
}

pub(super) fn glob(c: &mut Checker, call: &Call) -> Result<Value> {
    let text = super::strings::text(c, call, &call[0])?;
    let pattern = c.literal_bytes(&call[1], &call.role("pattern"))?;
    if pattern.len() > LONGEST_PATTERN {
        return Err(c.error(format!("A pattern can be at most {LONGEST_PATTERN} bytes")));
    }
    let pattern = Pattern::parse(&pattern);
    let (code, prefix) = (&mut c.code, pattern.prefix());
    let right = Data::Const(code.constant(&prefix));
    let is_whole =
        prefix.len() == pattern.classes.len() && pattern.stars.iter().all(|&at| at == prefix.len());
    let limit = (!is_whole || !pattern.stars.is_empty()).then_some(Word::Imm(prefix.len() as u64));
    let starts_right = match (prefix.len(), limit) {
        (0, Some(_)) => Word::Imm(1),
        _ => code.compute(|dst| Op::Equal {
            dst,
            left: text,
            right,
            limit,
        }),
    };
    if is_whole {
        return Ok(Value::word(Type::Bool, starts_right));
    }
    let matches = code.variable(Word::Imm(0));
    code.when(starts_right, |code| {
        let outcome = run(code, &pattern, text, prefix.len());
        code.set(matches, outcome);
    });
    Ok(Value::word(Type::Bool, matches.into()))
}

/// Runs the automaton over all of `src` but its first `matched` bytes. Gives 0 or 1.
fn run(code: &mut Code, pattern: &Pattern, src: Data, matched: usize) -> Word {
    const SHIFT_RIGHT: BinaryOp = BinaryOp::Shr { signed: false };
    let last = pattern.classes.len();
    let bit = |word: usize, state: usize| u64::from(state / BITS == word) << (state % BITS);
    let states: Vec<_> = (0..=last / BITS)
        .map(|word| code.variable(Word::Imm(bit(word, matched))))
        .collect();
    let length = code.compute(|dst| Op::Length { dst, src });
    code.count(Word::Imm(matched as u64), length, |code, offset| {
        let int = Int::U8;
        let byte = code.compute(|dst| Op::Get {
            dst,
            src,
            offset,
            int,
        });
        let mut carry = Word::Imm(0);
        for (word, &state) in states.iter().enumerate() {
            let entered_by = |byte: usize| {
                let classes = pattern.classes.iter().enumerate();
                classes
                    .map(|(at, class)| bit(word, at + 1) * u64::from(class[byte]))
                    .sum()
            };
            let entered = code.lookup((0..256).map(entered_by).collect(), byte);
            let shifted = code.with(BinaryOp::Shl, state.into(), 1);
            let shifted = code.binary(BinaryOp::Or, shifted, carry);
            carry = code.with(SHIFT_RIGHT, state.into(), 63);
            let advanced = code.binary(BinaryOp::And, shifted, entered);
            let looping = pattern.stars.iter().fold(0, |all, &at| all | bit(word, at));
            let stayed = code.with(BinaryOp::And, state.into(), looping);
            let next = code.binary(BinaryOp::Or, advanced, stayed);
            code.set(state, next);
        }
    });
    let reached = code.with(
        SHIFT_RIGHT,
        states[last / BITS].into(),
        (last % BITS) as u64,
    );
    code.with(BinaryOp::And, reached, 1)
}
