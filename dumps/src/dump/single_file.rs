//! Single-file programs, whose executable holds their assemblies, and often the runtime too.

use sonde_stacks::assembly::Assembly;

use super::{Dump, Identity, Image, PAGE, RUNTIME};

/// It starts the runtime's description of itself for debuggers.
const SIGNATURE: &[u8] = b"DotNetRuntimeInfo\0\0\0";
/// The launcher with the runtime in it is about 12 MB.
const LARGEST_HOST: u64 = 32 << 20;

impl Dump {
    /// The runtime that is linked into the program, as the library of the same build.
    pub(super) fn embedded_runtime(&self) -> Option<Image> {
        let is_program = |image: &&Image| {
            matches!(image.identity, Identity::Native { .. }) && !image.name().contains(".so")
        };
        self.images.iter().filter(is_program).find_map(|program| {
            let build_id = self.own_mappings(program).rev().find_map(|addresses| {
                let bytes = self.bytes(addresses.start, addresses.end - addresses.start)?;
                // A version, then the build id after its length.
                let rest = &bytes[memchr::memmem::find(&bytes, SIGNATURE)? + SIGNATURE.len()..];
                let (&length, id) = rest.get(4..)?.split_first()?;
                Some(
                    id.get(..length.into())
                        .filter(|id| (8..=20).contains(&id.len()))?
                        .to_vec(),
                )
            })?;
            let path = program.path.with_file_name(RUNTIME);
            Some(Image::new(
                path,
                program.base,
                Identity::Native { build_id },
            ))
        })
    }

    /// The parts of a native image, without the assemblies that are mapped from the same file.
    pub(crate) fn own_mappings<'a>(
        &'a self,
        image: &'a Image,
    ) -> impl DoubleEndedIterator<Item = &'a std::ops::Range<u64>> {
        /// How far a part may be from where its place in the file would put it.
        const MOST_PADDING: u64 = 4 << 20;
        let own = self.core.mappings.iter().filter(move |it| {
            let [start, end] =
                [it.addresses.start, it.addresses.end].map(|at| at.wrapping_sub(image.base));
            it.path == image.path
                && start.abs_diff(it.offset) < MOST_PADDING
                && start.max(end) < LARGEST_HOST
        });
        own.map(|it| &it.addresses)
    }

    /// The assembly that is loaded at `base`, and the file that has it.
    pub(crate) fn assembly_at(&self, base: u64) -> Option<(&Image, Assembly)> {
        let image = self.image_at(base)?;
        if let Identity::Managed(_) = image.identity {
            return Some((image, image.assembly(&self.search)?));
        }
        let (file, mapping) = (image.file(&self.search)?, self.core.mapping(base)?);
        let offset = mapping.offset.checked_add(base - mapping.addresses.start)?;
        let assembly =
            Assembly::new(file.slice(offset, (file.len() as u64).checked_sub(offset)?)?)?;
        // Every program has the launcher's build id, so the file may be of another release.
        let loaded = Assembly::new(self.bytes(base, PAGE as u64 / 4)?.into())?;
        (loaded.stamp() == assembly.stamp()).then_some((image, assembly))
    }
}
