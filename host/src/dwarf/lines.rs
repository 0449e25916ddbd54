//! From a source line to addresses.

use std::path::{Component, Path, PathBuf};

use gimli::{ColumnType, Reader as _, UnitRef};

use super::{DebugInfo, Reader};

impl DebugInfo {
    /// Where each statement on a line starts. `file` is the end of the source file's path.
    pub fn statements(&self, file: &str, line: u64, column: Option<u64>) -> Vec<u64> {
        let file = normal(Path::new(file));
        let units = (0..self.own_units).filter_map(|index| self.skeleton(index));
        let found = units.filter_map(|unit| statements(unit, &file, line, column));
        self.limited(|| found.flatten().collect())
    }
}

fn statements(
    unit: UnitRef<'_, Reader>,
    file: &Path,
    line: u64,
    column: Option<u64>,
) -> Option<Vec<u64>> {
    let program = unit.line_program.clone()?;
    let header = program.header();
    let path = |text: Reader| Some(PathBuf::from(&*text.to_string_lossy().ok()?));
    let text = |value| path(unit.attr_string(value).ok()?);
    let is_wanted = |index: &u64| {
        header.file(*index).is_some_and(|entry| {
            let parts = [
                unit.comp_dir.clone().and_then(path),
                entry.directory(header).and_then(text),
                text(entry.path_name()),
            ];
            normal(&PathBuf::from_iter(parts.into_iter().flatten())).ends_with(file)
        })
    };
    let files: Vec<u64> = (0..=header.file_names().len() as u64)
        .filter(is_wanted)
        .collect();
    files.first()?;
    let mut addresses = Vec::new();
    let mut rows = program.rows();
    while let Ok(Some((_, row))) = rows.next_row() {
        let is_in_column = column.is_none_or(
            |wanted| matches!(row.column(), ColumnType::Column(its) if its.get() == wanted),
        );
        let is_on_line = files.binary_search(&row.file_index()).is_ok()
            && row.line().map(u64::from) == Some(line);
        if row.is_stmt() && !row.end_sequence() && is_on_line && is_in_column {
            addresses.push(row.address());
        }
    }
    Some(addresses)
}

/// Without `.` and `..`.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = normal.pop(),
            _ => normal.push(part),
        }
    }
    normal
}
