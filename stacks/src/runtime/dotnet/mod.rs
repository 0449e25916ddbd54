//! .NET: methods that were compiled at run time or shipped compiled, named from their assemblies.
//!
//! Nothing is asked of the runtime, so this works with diagnostics turned off, and on a process that
//! is stopped or hung.

mod bounds;
mod frame;
mod images;
mod jitted;
mod layout;
pub(crate) mod precompiled;

use super::{Call, Findings, Inspector, Signature};
use crate::assembly::Table;
use crate::symbols::Language;
use crate::trace::Location;
use crate::unwind::ahead::{Ahead, Exit, look_ahead};
use crate::unwind::{Activation, Generated, Kind, Rule, Step, arch};
use images::Images;
use jitted::{Identity, Jitted};
use layout::Layout;
pub use layout::knows_dotnet;

pub(crate) const KIND: Kind = Kind {
    signature: Signature {
        export: "g_dacTable",
        library: "libcoreclr",
    },
    open: |process| {
        Ok(Box::new(DotNet {
            reader: Reader {
                layout: Layout::read(process)?,
                images: Images::default(),
            },
            sites: Findings::default(),
        }))
    },
};

struct DotNet {
    reader: Reader,
    /// `None` for a stub.
    sites: Findings<Location, Option<Step>>,
}

struct Reader {
    layout: Layout,
    images: Images,
}

impl Generated for DotNet {
    fn step(&mut self, process: &Inspector, frame: &mut Activation<'_>) -> Option<Step> {
        if frame.module.is_some() {
            return None;
        }
        let (at, start) = (frame.location, frame.mapping.start);
        let find = || {
            let step = self.reader.describe(process, at, start);
            step.is_some()
                .then_some(0)
                .or_else(|| process.anchor(at.address))?;
            Some(step)
        };
        let step = self.sites.get(process, at, find).flatten();
        if at.is_return {
            return step;
        }
        let Some(step) = step else {
            let ahead = look_ahead(process.memory(), at.address, None);
            let (Ahead::Returns(exit) | Ahead::Enters(exit) | Ahead::Vanishes(exit)) = ahead else {
                return None;
            };
            return Some(Step {
                rule: Some(frame.try_exit(process, exit)?),
                frames: process
                    .intern(Language::DotNet, vec![Call::named("[stub]")])
                    .into(),
            });
        };
        // An epilogue can end in a jump to another method. So can a `switch`, with its frame whole.
        let tail_call = match look_ahead(process.memory(), at.address, None) {
            Ahead::Vanishes(exit) if exit != Exit::default() => frame.try_exit(process, exit),
            _ => None,
        };
        Some(Step {
            rule: tail_call.or(step.rule),
            ..step
        })
    }
}

impl Reader {
    fn describe(&mut self, process: &Inspector, at: Location, mapping: u64) -> Option<Step> {
        let (call, rule) = match self.images.with_code(process, mapping, at.instruction()) {
            Some((image, base)) => {
                let code = image.precompiled()?;
                let rva = u32::try_from(at.instruction().checked_sub(base)?).ok()?;
                let found = code.find(rva)?;
                let description = image.assembly.at(found.piece.description)?;
                let offset = rva - found.piece.start + u32::from(at.is_return);
                let call = |method| image.call(method, || code.il_offset(&found, rva));
                let rule = frame::rule(process.memory(), at, &description, offset);
                (found.method.and_then(call), rule)
            }
            None => self.jitted(process, at, mapping)?,
        };
        Some(Step {
            frames: process
                .intern(Language::DotNet, call.into_iter().collect())
                .into(),
            rule: rule.or_else(|| Some(arch::chained_frame())),
        })
    }

    fn jitted(
        &mut self,
        process: &Inspector,
        at: Location,
        mapping: u64,
    ) -> Option<(Option<Call>, Option<Rule>)> {
        let code = Jitted::around(process, at.instruction(), mapping)?;
        let description = code.base + u64::from(code.piece.description);
        let description = process.some_bytes(description, frame::LONGEST_DESCRIPTION)?;
        let offset = (at.address - code.base) as u32 - code.piece.start;
        let rule = frame::rule(process.memory(), at, &description, offset);
        Some((self.name(process, &code, at.instruction()), rule))
    }

    fn name(&mut self, process: &Inspector, code: &Jitted, pc: u64) -> Option<Call> {
        match code.identity(process, &self.layout)? {
            Identity::Dynamic(function) => Some(Call::named(function)),
            Identity::Defined {
                module,
                owner,
                method,
            } => {
                let mut path = self.layout.image_path.iter();
                let base = path.try_fold(module, |at, offset| process.pointer(at + offset))?;
                let image = self.images.at_base(process, base)?;
                // Three separate records agree, so none of them was misread.
                let methods = image.metadata.members(owner, Table::MethodDef);
                methods.contains(&method).then_some(())?;
                image.call(method, || code.il_offset(process, &self.layout, pc))
            }
        }
    }
}
