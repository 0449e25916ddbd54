//! Where an object holds references, from the map that the collector keeps just below each method
//! table.

use foldhash::HashMap;

use super::Runtime;
use super::types::Type;
use super::values::Object;
use crate::dac::Sos;
use crate::dac::records::Collectible;

const MOST_SERIES: u64 = 1 << 16;

#[derive(Default)]
pub struct Layout {
    /// The offset of each run of references, and its length less the object's size.
    runs: Vec<(u64, i64)>,
    /// For an array of structs: where the first reference is, and for each run in an element its
    /// count and the bytes that follow it.
    repeated: Option<(u64, Vec<[u32; 2]>)>,
    /// An instance keeps its collectible assembly loaded, through this object.
    allocator: Option<u64>,
}

/// What each object keeps alive through a dependent handle, as a `ConditionalWeakTable` does.
pub type Dependents = HashMap<u64, Vec<u64>>;

impl Runtime {
    fn layout(&self, ty: &Type) -> Option<Layout> {
        let below = |words: u64| self.dump.word(ty.address.checked_sub(words * 8)?);
        let collectible =
            (self.dac).get::<Collectible>(Sos::MethodTableCollectibleData, &[ty.address]);
        let collectible = collectible.filter(|it| it.is_collectible != 0);
        let mut layout = Layout {
            allocator: collectible.and_then(|it| self.dump.word(it.allocator_handle)),
            ..Layout::default()
        };
        let series = if ty.data.has_pointers == 0 {
            0
        } else {
            below(1)?.cast_signed()
        };
        let each = 0..Some(series.unsigned_abs()).filter(|&count| count < MOST_SERIES)?;
        if series >= 0 {
            let run = |index| Some((below(2 + 2 * index)?, below(3 + 2 * index)?.cast_signed()));
            layout.runs = each.map(run).collect::<Option<_>>()?;
            layout.runs.sort_unstable();
        } else {
            let run = |index| below(3 + index).map(|word| [word as u32, (word >> 32) as u32]);
            let runs: Vec<_> = each.map(run).collect::<Option<_>>()?;
            layout.repeated =
                Some((below(2)?, runs)).filter(|it| it.1.iter().all(|run| run[0] > 0));
        }
        Some(layout)
    }

    pub fn dependents(&self) -> Dependents {
        const DEPENDENT: u32 = 6;
        let mut all = Dependents::default();
        for handle in self.handles().iter().filter(|it| it.kind == DEPENDENT) {
            if let Some(key) = self.dump.word(handle.address) {
                all.entry(key).or_default().push(handle.secondary);
            }
        }
        all
    }

    /// Calls `visit` with each object that this one keeps alive, and the offset of the reference
    /// if it is stored in the object. `word` reads memory.
    #[inline]
    pub fn each_reference(
        &self,
        object: &Object,
        dependents: &Dependents,
        mut word: impl FnMut(u64) -> Option<u64>,
        mut visit: impl FnMut(u64, Option<u64>),
    ) {
        let layout = (object.ty.layout).get_or_init(|| self.layout(&object.ty).unwrap_or_default());
        let size = object.size();
        // The last word of an object's size is the header of the next.
        let end = size - 8;
        let mut run = |start: u64, length: u64| {
            for offset in (start..start.saturating_add(length).min(end)).step_by(8) {
                match word(object.address + offset)? {
                    0 => {}
                    target => visit(target, Some(offset)),
                }
            }
            Some(())
        };
        for &(start, length) in &layout.runs {
            run(start, size.saturating_add_signed(length));
        }
        if let Some((mut offset, runs)) = layout.repeated.as_ref().map(|it| (it.0, &it.1)) {
            for &[count, gap] in runs.iter().cycle() {
                let length = u64::from(count) * 8;
                if offset >= end || run(offset, length).is_none() {
                    break;
                }
                offset += length + u64::from(gap);
            }
        }
        let dependents = dependents.get(&object.address).into_iter().flatten();
        (layout.allocator.iter().chain(dependents)).for_each(|&target| visit(target, None));
    }
}
