//! Reads C text on a machine with a few types and headers.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use sonde_dsl::c::Definitions;
use sonde_dsl::host::{Host, NameTable, ProbeError};
use sonde_dsl::probe::ProbePoint;
use sonde_dsl::source::{Source, Sources, Span};
use sonde_dsl::types::{Enum, Int, Struct, Type};

#[derive(Default)]
pub struct Machine {
    /// The user's headers: each name and text.
    pub headers: Vec<(String, String)>,
    pub has_system_headers: bool,
}

impl Host for Machine {
    fn expand(&self, _pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        unreachable!("C names no probes")
    }

    fn find_type(&self, name: &str, _point: Option<&ProbePoint>) -> Option<Type> {
        match name {
            "sector_t" => Some(Type::U64),
            "struct from_kernel" => Some(Type::Struct(Arc::new(Struct {
                name: name.into(),
                size: 24,
                fields: Vec::new(),
            }))),
            _ => None,
        }
    }

    fn find_enumerator(&self, name: &str) -> Option<Arc<Enum>> {
        let variants = vec![(name.into(), 11)];
        (name == "__REQ_SYNC").then(|| {
            Arc::new(Enum {
                name: String::new(),
                int: Int::U32,
                variants,
            })
        })
    }

    fn kernel_version(&self) -> (u32, u32, u32) {
        (5, 10, 300)
    }

    fn names(&self, _table: NameTable) -> Vec<Option<String>> {
        vec![Some("read".into()), None, Some("open".into())]
    }

    fn header(&self, name: &str, _from: Option<&Path>) -> Option<Source> {
        let (_, text) = self.headers.iter().find(|(own, _)| own == name)?;
        Some(Source::new(name, text))
    }

    fn system_header(&self, name: &str) -> Option<Source> {
        let architecture = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
        let directories = [architecture.as_str(), "/usr/include"].into_iter();
        let mut paths = directories.map(|directory| format!("{directory}/{name}"));
        let found =
            paths.find_map(|path| Some(Source::new(&path, &std::fs::read_to_string(&path).ok()?)));
        found.filter(|_| self.has_system_headers)
    }
}

impl Machine {
    pub fn with_headers(headers: &[(&str, &str)]) -> Self {
        Self {
            headers: headers
                .iter()
                .map(|&(name, text)| (name.into(), text.into()))
                .collect(),
            has_system_headers: false,
        }
    }

    pub fn with_system_headers() -> Self {
        Self {
            headers: Vec::new(),
            has_system_headers: true,
        }
    }

    /// The definitions, or the rendered error.
    pub fn read(&self, text: &str) -> Result<Definitions, String> {
        let mut sources = Sources::default();
        let span = Span::new(sources.add(Source::new("stdin", text)), 0, text.len());
        let mut definitions = Definitions::default();
        match definitions.read(span, &mut sources, self) {
            Ok(()) => Ok(definitions),
            Err(error) => Err(error.render(&sources)),
        }
    }

    #[track_caller]
    pub fn accepts(&self, text: &str) -> Definitions {
        self.read(text).unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    pub fn refuses(&self, text: &str, message: &str) {
        let error = self.read(text).map(drop).expect_err("accepted");
        assert!(error.contains(message), "{error}");
    }

    /// The value of a constant expression that follows `text`.
    #[track_caller]
    pub fn value(&self, text: &str, expression: &str) -> i128 {
        let definitions = self.accepts(&format!("{text}\nenum {{ result = {expression} }}"));
        variant(&definitions, "result")
    }
}

pub fn variant(definitions: &Definitions, name: &str) -> i128 {
    let found = definitions.find_enumerator(name).unwrap();
    let (_, word) = found.variants.iter().find(|(own, _)| own == name).unwrap();
    found.int.number(*word)
}

#[track_caller]
pub fn value(text: &str, expression: &str) -> i128 {
    Machine::default().value(text, expression)
}

#[track_caller]
pub fn refuses(text: &str, message: &str) {
    Machine::default().refuses(text, message);
}

/// The lines that a program prints, compiled by `cc` from `definitions` and the body of `main`.
pub fn run_c(definitions: &str, body: &str) -> Vec<String> {
    let binary = format!(
        "{}/c-{}-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id(),
        fastrand::u64(..)
    );
    let mut compiler = Command::new("cc")
        .args([
            "-w",
            "-Wno-packed-bitfield-compat",
            "-xc",
            "-",
            "-o",
            &binary,
        ])
        .stdin(Stdio::piped())
        .spawn()
        .expect("these tests need cc");
    let text =
        format!("{definitions}\nint printf(const char *, ...);\nint main(void) {{\n{body}\n}}");
    compiler
        .stdin
        .take()
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
    assert!(compiler.wait().unwrap().success());
    let output = Command::new(&binary).output().unwrap();
    std::fs::remove_file(binary).unwrap();
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(String::from)
        .collect()
}

/// Checks the size of each type, and the place of each of its fields, against the C compiler.
pub fn same_layouts(text: &str, definitions: &Definitions, names: &[String]) {
    let (mut body, mut ours) = (String::new(), Vec::new());
    for name in names {
        let ty = definitions
            .find_type(name)
            .unwrap_or_else(|| panic!("no {name}"));
        body += &format!("printf(\"{name}: %zu\\n\", sizeof({name}));\n");
        ours.push(format!("{name}: {}", ty.size()));
        let Type::Struct(definition) = ty else {
            continue;
        };
        for field in &definition.fields {
            let own = &field.name;
            body += &format!("#undef {own}\n");
            body += &match field.bits {
                Some(_) => format!(
                    "{{ static {name} v; __builtin_memset(&v, 0, sizeof v); v.{own} = -1; bits(\"{name}.{own}\", &v, sizeof v); }}\n"
                ),
                None if field.ty.size() == 0 => format!(
                    "printf(\"{name}.{own}: %zu 0\\n\", 8 * __builtin_offsetof({name}, {own}));\n"
                ),
                None => format!(
                    "printf(\"{name}.{own}: %zu %zu\\n\", 8 * __builtin_offsetof({name}, {own}), 8 * sizeof((({name} *)0)->{own}));\n"
                ),
            };
            let (shift, width) = field.bits.map_or((0, field.ty.size() * 8), |bits| {
                (bits.shift, bits.width.into())
            });
            ours.push(format!(
                "{name}.{own}: {} {width}",
                field.offset * 8 + u32::from(shift)
            ));
        }
    }
    let bits = "int printf(const char *, ...);
        static void bits(const char *name, void *value, int size) {
            int first = 0, count = 0;
            for (int bit = 0; bit < size * 8; bit++)
                if (((unsigned char *)value)[bit / 8] >> bit % 8 & 1 && !count++) first = bit;
            printf(\"%s: %d %d\\n\", name, first, count);
        }";
    let theirs = run_c(&format!("{text}\n{bits}"), &body);
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let name = ours.split([':', '.']).next().unwrap();
        let definition = text
            .lines()
            .find(|line| line.contains(&format!("{name} {{")));
        assert_eq!(ours, theirs, "{}", definition.unwrap_or_default());
    }
}
