//! Qualifiers, attributes and `#pragma pack`.

use super::Parser;
use crate::c::Result;
use crate::c::layout::Attributes;

/// What `aligned` means with no number.
const STRICTEST: u32 = 16;

/// Words that have no bearing on layout.
pub fn is_qualifier(word: &str) -> bool {
    let word = word
        .strip_prefix("__")
        .map_or(word, |rest| rest.trim_end_matches("__"));
    matches!(
        word,
        "const" | "volatile" | "restrict" | "_Atomic" | "_Nonnull" | "_Nullable"
    )
}

/// The kernel's annotations.
fn is_annotation(word: &str) -> bool {
    matches!(
        word,
        "__extension__"
            | "__user"
            | "__kernel"
            | "__rcu"
            | "__iomem"
            | "__percpu"
            | "__force"
            | "__bitwise"
            | "__private"
            | "__randomize_layout"
    )
}

impl Parser<'_> {
    pub fn qualifiers(&mut self, attributes: &mut Attributes) -> Result<()> {
        self.attributes(attributes)?;
        while is_qualifier(self.text(0)) {
            self.next += 1;
            self.attributes(attributes)?;
        }
        Ok(())
    }

    pub fn attributes(&mut self, attributes: &mut Attributes) -> Result<()> {
        loop {
            match (self.text(0), self.text(1)) {
                ("__attribute__" | "__attribute", _) => {
                    self.next += 1;
                    self.expect("(")?;
                    self.expect("(")?;
                    while !self.take(")") {
                        if !self.take(",") {
                            self.attribute(attributes)?;
                        }
                    }
                    self.expect(")")?;
                }
                ("__packed", _) | ("__aligned" | "_Alignas", "(") => self.attribute(attributes)?,
                ("____cacheline_aligned" | "____cacheline_aligned_in_smp", _) => {
                    self.next += 1;
                    attributes.aligned = attributes.aligned.max(Some(64));
                }
                (word, _) if is_annotation(word) => self.next += 1,
                _ => return Ok(()),
            }
        }
    }

    fn attribute(&mut self, attributes: &mut Attributes) -> Result<()> {
        let name = self
            .take_name()
            .ok_or_else(|| self.expected("an attribute"))?;
        match name.text.trim_matches('_') {
            "packed" => attributes.packed = true,
            "aligned" | "Alignas" => {
                let mut bytes = STRICTEST;
                if self.take("(") {
                    bytes = match self.at_type() {
                        true => self.complete_type_name()?.alignment,
                        false => self.alignment()?,
                    };
                    self.expect(")")?;
                }
                attributes.aligned = attributes.aligned.max(Some(bytes));
            }
            "mode" => {
                attributes.mode = Some(match self.text(1).trim_matches('_') {
                    "QI" | "byte" => 1,
                    "HI" => 2,
                    "SI" => 4,
                    "DI" | "word" | "pointer" => 8,
                    _ => return Err(name.error("This mode is not supported")),
                });
                self.skip()?;
            }
            "vector_size" => return Err(name.error("Vector types are not supported")),
            _ if self.at("(") => self.skip()?,
            _ => {}
        }
        Ok(())
    }

    fn alignment(&mut self) -> Result<u32> {
        let wrong = self.error("An alignment must be a power of two, up to 1 MiB");
        let bytes = self.constant()?.word;
        (bytes.is_power_of_two() && bytes <= 1 << 20)
            .then_some(bytes as u32)
            .ok_or(wrong)
    }

    /// `#pragma pack` with `(N)`, `()`, `(push)`, `(push, N)` or `(pop)`.
    pub fn pack(&mut self) -> Result<()> {
        self.next += 1;
        self.expect("(")?;
        if self.take("pop") {
            self.definitions.packing.pop();
            return self.expect(")");
        }
        let mut most = None;
        if self.take("push") {
            most = self.definitions.packing.last().copied().flatten();
            self.take(",");
        } else {
            self.definitions.packing.pop();
        }
        if !self.at(")") {
            most = Some(self.alignment()?);
        }
        self.definitions.packing.push(most);
        self.expect(")")
    }
}
