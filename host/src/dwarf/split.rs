//! Split DWARF: the `.dwo` and `.dwp` files of `-gsplit-dwarf`.

use std::path::{Path, PathBuf};

use gimli::{Dwarf, DwarfPackage, Reader as _, Unit, UnitRef};
use sonde_stacks::elf::Elf;

use super::{DebugInfo, Reader, section};

impl DebugInfo {
    pub(super) fn load_split(
        &self,
        skeleton: UnitRef<'_, Reader>,
    ) -> Option<(Dwarf<Reader>, Unit<Reader>)> {
        let id = skeleton.dwo_id?;
        let packaged = || self.package()?.find_cu(id, skeleton.dwarf).ok()?;
        let loose = self
            .dwo_paths(skeleton)
            .into_iter()
            .flatten()
            .filter_map(|path| {
                let elf = self.open(&path)?;
                let mut dwarf = Dwarf::load(|id| section(&elf, id.dwo_name(), &self.size)).ok()?;
                dwarf.make_dwo(skeleton.dwarf);
                Some(dwarf)
            });
        packaged().into_iter().chain(loose).find_map(|dwarf| {
            let mut unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            unit.copy_relocated_attributes(skeleton.unit);
            (unit.dwo_id == Some(id)).then_some((dwarf, unit))
        })
    }

    fn open(&self, path: &Path) -> Option<Elf> {
        Elf::from_file(&self.root.open(path).ok()?).ok()
    }

    fn package(&self) -> Option<&DwarfPackage<Reader>> {
        let load = || {
            let elf = self.open(&self.path.with_added_extension("dwp"))?;
            let section = |name| section(&elf, name, &self.size);
            DwarfPackage::load(|id| section(id.dwo_name()), section(None).ok()?).ok()
        };
        self.package.get_or_init(load).as_ref()
    }

    /// Where the compiler wrote it, then beside the program.
    fn dwo_paths(&self, skeleton: UnitRef<'_, Reader>) -> Option<[PathBuf; 2]> {
        let path = |text: &Reader| Some(PathBuf::from(&*text.to_string_lossy().ok()?));
        let name = path(&skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?)?;
        let directory = skeleton
            .comp_dir
            .as_ref()
            .and_then(path)
            .unwrap_or_default();
        Some([
            directory.join(&name),
            self.path.with_file_name(name.file_name()?),
        ])
    }
}
