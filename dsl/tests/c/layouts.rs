//! Declarations, and where their fields go.

use fastrand::Rng;
use sonde_dsl::types::{Int, Type};

use crate::harness::*;

const INTEGERS: [(&str, u32); 9] = [
    ("signed char", 8),
    ("unsigned char", 8),
    ("short", 16),
    ("short unsigned int", 16),
    ("int", 32),
    ("unsigned", 32),
    ("long", 64),
    ("unsigned long long", 64),
    ("_Bool", 1),
];

const OTHERS: [&str; 9] = [
    "float",
    "double",
    "long double",
    "__int128",
    "enum small",
    "enum wide",
    "enum tiny",
    "loose",
    "void *",
];

const SHARED: &str = "enum small { A = -1 }; enum wide { B = 1L << 40 };
    enum __attribute__((packed)) tiny { C = 300 }; typedef long loose __attribute__((aligned(4)));\n";

fn attribute(rng: &mut Rng) -> String {
    match rng.u8(..14) {
        0 => " __attribute__((packed))".into(),
        1 => format!(" __attribute__((__aligned__({})))", 1 << rng.u8(..6)),
        2 => format!(" __attribute__((packed, aligned({})))", 1 << rng.u8(..4)),
        _ => String::new(),
    }
}

fn members(rng: &mut Rng, earlier: &[String], fields: &mut u32, depth: u32) -> String {
    let member = |_| {
        *fields += 1;
        let name = format!("f{fields}");
        let (int, bits) = rng.choice(INTEGERS).unwrap();
        let declaration = match rng.u8(..14) {
            0..4 => format!("{int} {name} : {}", rng.u32(1..=bits)),
            4 => format!("{int} : {}", rng.u32(..=bits) * rng.u32(..2)),
            5 => format!("{} {name}", rng.choice(OTHERS).unwrap()),
            6 => format!("const {int} {name}[{}][2]", rng.u8(..4)),
            7 => format!("{int} (*{name}[2])(int, void (*)(void))"),
            8 if !earlier.is_empty() => format!("{} {name}", rng.choice(earlier).unwrap()),
            9 if depth > 0 => {
                let keyword = rng.choice(["struct", "union"]).unwrap();
                format!(
                    "{keyword} {{ {} }}",
                    members(rng, earlier, fields, depth - 1)
                )
            }
            10 => format!("{int} *{name}, {name}_next"),
            _ => format!("{int} {name}"),
        };
        format!("{declaration}{}; ", attribute(rng))
    };
    (0..6).map(member).collect::<Vec<_>>()[..rng.usize(1..=6)].concat()
}

#[test]
fn random_structs_are_laid_out_as_cc_does() {
    let mut rng = Rng::with_seed(1);
    let (mut text, mut names) = (SHARED.to_owned(), Vec::new());
    for index in 0..600 {
        let name = format!(
            "{} s{index}",
            rng.choice(["struct", "struct", "union"]).unwrap()
        );
        let body = members(&mut rng, &names[..names.len().min(20)], &mut 0, 2);
        let definition = format!("{name} {{ {body}}}{};\n", attribute(&mut rng));
        text += &match rng.u8(..8) {
            0 => format!(
                "#pragma pack(push, {})\n{definition}#pragma pack(pop)\n",
                1 << rng.u8(..4)
            ),
            _ => definition,
        };
        names.push(name);
    }
    same_layouts(&text, &Machine::default().accepts(&text), &names);
}

fn fields(text: &str, name: &str) -> String {
    let Some(Type::Struct(definition)) = Machine::default().accepts(text).find_type(name) else {
        panic!("no {name}");
    };
    let fields = definition
        .fields
        .iter()
        .map(|field| format!("{} {}@{}", field.ty, field.name, field.offset));
    fields.collect::<Vec<_>>().join(", ")
}

#[test]
fn declarators() {
    let text = "struct s { char *a[2], (*b)[3]; int (*call)(int); struct s *next; u16 rest[]; }";
    let expected =
        "int8 *[2] a@0, int8[3] * b@16, void * call@24, struct s * next@32, uint16[0] rest@40";
    assert_eq!(fields(text, "struct s"), expected);
}

#[test]
fn semicolons_are_optional() {
    let text =
        "struct a { int x } enum e { E } union b { struct a a; enum e e } typedef union b b_t;";
    assert_eq!(fields(text, "b_t"), "struct a a@0, enum e e@0");
}

#[test]
fn a_typedef_may_come_before_its_struct() {
    let text =
        "typedef struct node node_t, *link_t; struct node { link_t next; }; struct s { node_t n; }";
    assert_eq!(fields(text, "node_t"), "struct node * next@0");
    assert_eq!(value(text, "sizeof(struct s)"), 8);
}

#[test]
fn other_types_come_from_the_host() {
    let text = "struct s { struct from_kernel k; sector_t at; struct absent __user *p; }";
    assert_eq!(
        fields(text, "struct s"),
        "struct from_kernel k@0, uint64 at@24, struct absent * p@32"
    );
    assert_eq!(
        value(
            "struct from_kernel { char c; };",
            "sizeof(struct from_kernel)"
        ),
        1
    );
}

#[test]
fn names_of_c_types() {
    let definitions = Machine::default().accepts("");
    for (name, int) in [
        ("unsigned long", Int::U64),
        ("char", Int::I8),
        ("uint16_t", Int::U16),
    ] {
        assert_eq!(definitions.find_type(name), Some(Type::Int(int)));
    }
    assert_eq!(definitions.find_type("unsigned_thing"), None);
}

#[test]
fn functions_and_variables_are_skipped() {
    let text = "extern unknown_t f(struct x *), g; static const int table[] = { 1, 2 };
        static inline struct y *h(void) { struct local { int z; } l; if (1) { return 0; } }
        _Static_assert(1, \"}\"); struct s { int a; } instance;";
    assert_eq!(fields(text, "struct s"), "int32 a@0");
    assert_eq!(
        Machine::default().accepts(text).find_type("struct local"),
        None
    );
}

#[test]
fn constant_expressions_are_as_cc_has_them() {
    let text = "struct s { char a; struct { int b, c; } in; }; enum { X = 3, Y, Z = Y * 2 };";
    let expressions = [
        "1 + 2 * 3 - 4 / 2 % 3",
        "-7 / 2",
        "-7 % 2",
        "-1 < 1u",
        "-1 < 1L",
        "-1L < 1u",
        "~0u",
        "~0",
        "1 << 31 >> 31",
        "0x80000000 >> 31",
        "-0x80000000",
        "-2147483648",
        "010 | 0b11 ^ 5 & 6",
        "'a' + '\\n' + '\\x7f' + '\\0'",
        "0 && 1 / 0",
        "1 || 1 / 0",
        "0 ? 1 / 0 : 2 ? -1 : 1u",
        "!5 + !!5",
        "(unsigned char)300",
        "(short)-1 >= 0",
        "(_Bool)4",
        "sizeof(long) + sizeof(struct s)",
        "sizeof(1) + sizeof(1L)",
        "sizeof(int (*)[3])",
        "_Alignof(struct s)",
        "__builtin_offsetof(struct s, in.c)",
        "(Z) - X",
        "3 > 2 == 1 != 0",
    ];
    let print = |expression| format!("printf(\"%lld\\n\", (long long)({expression}));");
    for (expression, theirs) in expressions
        .iter()
        .zip(run_c(text, &expressions.map(print).concat()))
    {
        assert_eq!(value(text, expression).to_string(), theirs, "{expression}");
    }
}

#[test]
fn errors_name_their_cause() {
    for (text, message) in [
        (
            "struct s { foo x; }",
            "stdin:1:12-15: ERROR: Unknown type name 'foo'",
        ),
        (
            "typedef int thing_t; struct s { thing_ x; }",
            "Did you mean 'thing_t'?",
        ),
        (
            "struct s { struct s inner; }",
            "Unknown type name 'struct s'",
        ),
        (
            "struct s { int a; } struct s { int a; }",
            "Redefinition of 'struct s'",
        ),
        ("enum { A } enum { A }", "Redefinition of 'A'"),
        (
            "struct s { int a; union { int a; }; }",
            "two fields named 'a'",
        ),
        ("struct s { int a int b; }", "Expected ';', found 'int'"),
        ("struct s { int a;", "Expected a type after this"),
        ("struct s { char a : 9; }", "width must be 1 to 8"),
        ("struct s { char *a : 1; }", "must be an integer"),
        ("struct s { void a; }", "no size"),
        ("struct s { int a[-1]; }", "cannot be negative"),
        ("struct s { int a[N]; }", "Unknown constant 'N'"),
        ("struct s { int a[1 / 0]; }", "Division by zero"),
        ("struct s { int a[1.5]; }", "Cannot read 1.5"),
        ("struct s { short char a; }", "'short char' is not a type"),
        (
            "struct s { int a; } __attribute__((aligned(3)))",
            "power of two",
        ),
    ] {
        refuses(text, message);
    }
}
