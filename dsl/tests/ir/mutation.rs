//! Damaged scripts get an error or compile. They never panic or hang.

use fastrand::Rng;
use sonde_dsl::random::script;

use crate::harness::*;

const SCRIPTS: [&str; 4] = [
    "#include <linux/fs.h>\n#define N(x) (x##0 + 1)\n#if defined(A) || N(1) > 2\ntypedef struct s { int a : 3, b[N(2)];
     union { char c[4]; struct s *next; }; void (*f)(int); } __attribute__((packed)) s_t;\n#endif
     enum e { A = 1 << 2, B }; k:f { $s = (s_t *)64; print(($s->next->c, $s.b[B], (enum e)$s.a, sizeof(*$s), EPERM)); }",
    "config = { max_strlen = 16; stack_mode = raw } let @m = lruhash(10);
     macro add($a, @b, c) { $a += c; @b[c] = $a; $a } begin { let $x: int64 = 1; print(add($x, @m, 2)); }",
    "u:a:b, t:c:d /pid == $1 && str($2) != \"x\"/ { @[kstack(3), ustack(perf), probe] = hist(nsecs, 2); }
     end { print(@, 10, 2); clear(@); for ($i : 0..$#) { if comptime (is_str($i)) { fail(\"%d\", 1); } } }",
    "begin { $r = (a = 1, b = (\"x\", -1)); $p = &$r; @t = tseries($r.a, 1s, 5); let $q: typeof($r) = *$p;
     print(typeinfo($q).1); unroll(2) { $r.a++; } print(offsetof(struct x, y.z) ?: (uint8[8])1); }",
];

const PIECES: &str = r#"( ) { } [ ] , ; : .. . -> * & - ! ~ ? = == += ++ << / % @ @m $x $1 $# _ " ' \ /* // # ## é
    0 1 -1 64 65536 4294967296 0x7fffffffffffffff 0x8000000000000000 18446744073709551615 1e30 "" "%s" "%99999d"
    () (1,) (a=1) comm args ctx kstack ustack retval arg0 count() if else for while let return break macro
    comptime typeof sizeof struct enum void bool string buffer int8 uint64 (int8[0]) (string) (void*) [0]"#;

/// The reference's examples use every builtin.
fn corpus() -> Vec<String> {
    let reference = sonde_dsl::reference();
    let is_script = |line: &&str| line.contains(" {") && line.ends_with('}');
    let examples: Vec<_> = reference
        .lines()
        .filter(is_script)
        .map(String::from)
        .collect();
    assert!(examples.len() > 50, "the reference has changed its form");
    let own = SCRIPTS.iter().cycle().take(40).map(|&text| text.into());
    let random = (0..3).map(|seed| script(seed, &["t:a"], true));
    examples.into_iter().chain(own).chain(random).collect()
}

/// Words, strings, and other characters one by one.
fn split(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || "_$@".contains(c);
    let mut tokens = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => rest[1..].find('"').map_or(1, |inside| inside + 2),
            _ if in_word(first) => rest.find(|c| !in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = &rest[length..];
    }
    tokens
}

fn mutant(seed: u64, corpus: &[Vec<&str>]) -> String {
    let mut rng = Rng::with_seed(seed);
    let pieces: Vec<_> = PIECES.split_whitespace().collect();
    let is_operand =
        |token: &&str| token.starts_with(|c: char| c.is_alphanumeric() || "\"$@".contains(c));
    let mut tokens = rng.choice(corpus).unwrap().clone();
    for _ in 0..rng.u8(1..3) {
        let donor = rng.choice(corpus).unwrap();
        let (at, from) = (rng.usize(..=tokens.len()), rng.usize(..donor.len()));
        let end = tokens.len().min(at + rng.usize(..4));
        // Most changes keep the syntax, so that they reach the checker.
        let operands: Vec<_> = (1..tokens.len())
            .filter(|&at| is_operand(&tokens[at]))
            .collect();
        match (rng.u8(..10), rng.choice(operands)) {
            (0..3, Some(at)) => {
                tokens[at] = donor[from..]
                    .iter()
                    .copied()
                    .find(is_operand)
                    .unwrap_or("0")
            }
            (3..6, Some(at)) => tokens[at] = rng.choice(&pieces).unwrap(),
            (6, _) => {
                drop(tokens.splice(at..end, donor[from..].iter().copied().take(rng.usize(..12))))
            }
            (7, _) => drop(tokens.splice(at..end, rng.choice(pieces.iter().copied()))),
            (8, _) => drop(tokens.splice(at..at, tokens[at..end].repeat(rng.usize(..40)))),
            _ => tokens.extend(donor),
        }
    }
    tokens.concat()
}

/// Whether it compiled; `None` if something panicked.
fn compiles(text: &str) -> Option<bool> {
    let attempt = || match naive(text) {
        Ok(program) => {
            let better = optimized(&program);
            // A damaged loop may run to the evaluator's limit, which takes too long.
            if ["while", "for"].iter().all(|word| !text.contains(word)) {
                evaluated(&better);
            }
            true
        }
        Err(messages) => {
            assert!(messages.contains("ERROR: "));
            false
        }
    };
    std::panic::catch_unwind(attempt).ok()
}

#[test]
fn mutated_scripts() {
    let corpus = corpus();
    let corpus: Vec<_> = corpus.iter().map(|text| split(text)).collect();
    let seeds = seeds(0..1500);
    let (total, mut accepted, mut failed) = (seeds.end - seeds.start, 0, Vec::new());
    on_large_stack(|| {
        for seed in seeds {
            let text = mutant(seed, &corpus);
            match compiles(&text) {
                Some(compiled) => accepted += u64::from(compiled),
                None => failed.push(format!("seed {seed}: {text}")),
            }
        }
    });
    assert!(failed.is_empty(), "{}", failed.join("\n"));
    assert!(
        accepted * 20 >= total,
        "only {accepted} of {total} got past the checker"
    );
}
