//! Fuzzing targets: the language, C, D, the formatter and the editor's questions.

use std::path::Path;

use sonde_fuzz::{Target, keep, seeds};

use crate::host::{Host, ProbeError};
use crate::probe::{self, ProbeKind, ProbePoint};
use crate::source::{FileId, Source};
use crate::{Compilation, Options, Style, dtrace, editor};

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "script", seeds: scripts, run: script, rounds: 100 },
    Target { name: "c-header", seeds: headers, run: header, rounds: 300 },
    Target { name: "d-script", seeds: d_scripts, run: d_script, rounds: 60 },
    Target { name: "formatter", seeds: scripts, run: formatter, rounds: 200 },
    Target { name: "editor", seeds: scripts, run: questions, rounds: 30 },
];

/// Every probe exists here, and the only file is one header.
struct Machine<'a>(&'a str);

impl Host for Machine<'_> {
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        let kind = match pattern.split(':').next() {
            Some("begin" | "BEGIN") => ProbeKind::Begin,
            Some("end" | "END") => ProbeKind::End,
            Some("k" | "kprobe") => ProbeKind::Kprobe,
            Some("u" | "uprobe") => ProbeKind::Uprobe,
            _ => ProbeKind::Tracepoint,
        };
        Ok(vec![ProbePoint {
            kind,
            name: pattern.into(),
            function: None,
            target: probe::Target::None,
        }])
    }

    fn header(&self, name: &str, _: Option<&Path>) -> Option<Source> {
        (name == "a.h").then(|| Source::new(name, self.0))
    }
}

fn source(input: &[u8]) -> Source {
    Source::new("input", &String::from_utf8_lossy(input))
}

fn options() -> Options {
    Options {
        allow_unsafe: true,
        positional: vec!["1".into(), "two".into()],
        ..Options::default()
    }
}

fn is_accepted(compiled: Compilation) -> bool {
    for diagnostic in &compiled.diagnostics {
        keep(diagnostic.render(&compiled.sources));
    }
    compiled.program.is_some()
}

fn scripts() -> Vec<Vec<u8>> {
    let mut all = seeds::examples("bt");
    all.extend(seeds::files("examples", "bt"));
    all
}

fn script(input: &[u8]) -> bool {
    is_accepted(crate::compile(source(input), &options(), &Machine("")))
}

fn headers() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "#pragma once\n#define JOIN(a, b) a##b\n#define TEXT(x, ...) #x __VA_ARGS__\n#define N (10 << 1)
#if defined(N) && N % 3 > 1 || !0\nenum e { A = -JOIN(1, 0), B = N ? 'a' : 0x7fUL };\n#elif 1\n#error no\n#endif\n#undef TEXT
struct s { enum e kind; char name[N / 2][sizeof(long)]; };",
        "#include <linux/types.h>\n#pragma pack(push, 2)\ntypedef unsigned long long int big_t, *big_p;
struct s { int a : 3, : 0; union { __u8 c[4]; struct s *next; }; void (*call)(int, ...); const big_t rest[];
} __attribute__((packed, aligned(16)));\n#pragma pack(pop)\n#define N ((big_t)sizeof(struct s))",
        "#ifndef A\n#define A \\\n 1 /* one */\n#include \"a.h\"\n#else\nextern int f(void);
static inline int g(int x) { return \"}\"[x]; }\nstruct s { _Bool b; typeof(int) i; double d; };\n#define N 010\n#endif",
    ])
}

fn header(input: &[u8]) -> bool {
    const USER: &str = "#include \"a.h\"\nk:f { print(*(struct s *)8); print(N); }";
    let (user, header) = (Source::new("user", USER), String::from_utf8_lossy(input));
    is_accepted(crate::compile(user, &options(), &Machine(&header)))
}

fn d_scripts() -> Vec<Vec<u8>> {
    let mut all = seeds::examples("d");
    all.extend(seeds::texts(&[
        r#"#pragma D option quiet
#define TWICE(x) ((x) * 2)
inline int LIMIT = TWICE(5); struct p { int x; }; struct p ps[string]; enum c { RED }; self int k[int]; this string s;
BEGIN, END /$1 > 0/ { ps["a"].x = self->k[1]++ ^^ RED; this->s = strjoin($$2, "/b"); exit(LIMIT); }"#,
        r#"BEGIN { @a[1, "k"] = lquantize(3, -10, 100, 5); @b = llquantize(7, 10, 0, 4, 20); @c[2] = stddev(4); }
END { trunc(@a, 5); normalize(@c, 2); printa("%d %-8s %@d\n", @a); clear(@c); }"#,
        r#"BEGIN { x = sizeof (long) ? (char)-1 : 'a'; if (x < 0) printf("%*d %.*s %Y\n", 3, x, 2, substr("abc", -2), 1);
else trace(basename(strtok("a/b", "/"))); s = speculation(); speculate(s); trace(1); } tick-1s { commit(s); }"#,
    ]));
    all
}

fn d_script(input: &[u8]) -> bool {
    let piece = dtrace::Piece {
        source: source(input),
        last_part: dtrace::LastPart::Name,
    };
    // An operand that the program does not use is an error.
    let uses = |name| piece.source.text.contains(name);
    let count = if uses("$2") {
        2
    } else {
        usize::from(uses("$1"))
    };
    let options = dtrace::Options {
        operands: options().positional[..count].into(),
        ..Default::default()
    };
    is_accepted(dtrace::compile(&[piece], &options, &Machine("")).0)
}

fn formatter(input: &[u8]) -> bool {
    let style = [Style::Compact, Style::Spread][input.len() % 2];
    let lay_out = |text: &str| crate::lay_out(FileId(0), text, style);
    let Ok(text) = lay_out(&source(input).text) else {
        return false;
    };
    assert!(lay_out(&text).is_ok(), "the formatter broke it:\n{text}");
    true
}

fn questions(input: &[u8]) -> bool {
    let script = source(input);
    let sum: usize = input.iter().map(|&byte| usize::from(byte)).sum();
    let offset = (script.text).floor_char_boundary(sum % (script.text.len() + 1));
    keep(editor::definition(&script.text, offset));
    keep(editor::describe(&script, offset, &options(), &Machine("")));
    keep(editor::complete(&script, offset, &options(), &Machine("")));
    true
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
