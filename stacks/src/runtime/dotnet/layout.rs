//! Where .NET keeps things. From version 9 on, the runtime describes most of it itself.

use serde_json::Value;

use crate::runtime::Inspector;
use crate::unwind::Refusal;

pub struct Version {
    major: u32,
    /// The pointers that lead from a module to its image, where the runtime does not say.
    image_path: &'static [u64],
    /// A generic type's method table names the module that instantiated it, and elsewhere its own.
    pub overrides_modules: bool,
    /// In a method table: the offset of the word that holds its type's row, and the shift.
    pub type_row: (u64, u32),
    /// In the description of a dynamic method.
    pub dynamic_name: u64,
    /// The offset of the number of locals in a patchpoint's record, and its size without them.
    pub patchpoint: (u64, u64),
    /// The map from machine code to IL is in fields of fixed width.
    pub packs_bounds: bool,
}

const VERSIONS: &[Version] = &[
    Version {
        major: 8,
        image_path: &[272, 8, 120, 8],
        overrides_modules: true,
        type_row: (8, 16),
        dynamic_name: 24,
        patchpoint: (8, 32),
        packs_bounds: false,
    },
    Version {
        major: 9,
        image_path: &[],
        overrides_modules: false,
        type_row: (8, 8),
        dynamic_name: 32,
        patchpoint: (8, 32),
        packs_bounds: false,
    },
    Version {
        major: 10,
        image_path: &[],
        overrides_modules: false,
        type_row: (8, 8),
        dynamic_name: 32,
        patchpoint: (16, 40),
        packs_bounds: true,
    },
];

/// Whether the frames of this version can be named.
pub fn knows_dotnet(major: u32) -> bool {
    VERSIONS.iter().any(|it| it.major == major)
}

pub struct Layout {
    pub version: &'static Version,
    pub image_path: Vec<u64>,
}

impl Layout {
    pub fn read(process: &Inspector) -> Result<Self, Refusal> {
        let major = major_version(process.target.host.module.elf.bytes());
        let version = VERSIONS.iter().find(|it| Some(it.major) == major);
        let layout = version.and_then(|version| {
            let image_path = match version.image_path {
                [] => vec![described(process)?["types"]["Module"]["Base"].as_u64()? & 0xffff],
                path => path.into(),
            };
            Some(Self {
                version,
                image_path,
            })
        });
        layout.ok_or_else(|| match major {
            _ if !process.is_alive() => Refusal::NotRunning,
            Some(major) if knows_dotnet(major) => {
                Refusal::Unknown(format!("Single-file .NET {major}"))
            }
            Some(major) => Refusal::Unknown(format!(".NET {major}")),
            None => Refusal::Unknown("This .NET".into()),
        })
    }
}

fn major_version(library: &[u8]) -> Option<u32> {
    const MARK: &[u8] = b"@(#)Version ";
    // It is among the data, near the end.
    let text = &library[memchr::memmem::rfind(library, MARK)? + MARK.len()..];
    let digits = text.get(..4)?.split(|&byte| byte == b'.').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn described(process: &Inspector) -> Option<Value> {
    const LENGTH: u64 = 12;
    const TEXT: u64 = 16;
    let descriptor = (process.target.host).symbol("DotNetRuntimeContractDescriptor")?;
    let length = process.u32(descriptor.checked_add(LENGTH)?)?.min(1 << 20);
    let text = process.bytes(process.pointer(descriptor.checked_add(TEXT)?)?, length)?;
    serde_json::from_slice(&text).ok()
}
