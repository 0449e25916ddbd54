//! A script of 10,000 lines runs.

use crate::harness::*;

#[test]
fn ten_thousand_lines() {
    let (mut text, mut expected) = (
        String::from("begin {\n@seed = 1;\n$a = (uint64)@seed;\n"),
        1u64,
    );
    for line in 0..10_000u64 {
        text += &match line % 4 {
            0 => format!("$a = $a * 3 + {line};\n"),
            1 => format!("if ($a & 16) {{ $a ^= {line}; }}\n"),
            2 => format!("$v{line} = $a >> 7;\n"),
            _ => format!("$a += $v{};\n", line - 1),
        };
        expected = match line % 4 {
            0 => expected.wrapping_mul(3).wrapping_add(line),
            1 if expected & 16 != 0 => expected ^ line,
            3 => expected.wrapping_add(expected >> 7),
            _ => expected,
        };
    }
    text += "printf(\"%lx\\n\", $a);\nclear(@seed);\n}\n";
    sonde(["-"]).stdin(text).run().is(&format!("{expected:x}"));
}
