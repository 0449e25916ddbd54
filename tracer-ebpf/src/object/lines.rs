//! The line of the script for each site.

use std::sync::OnceLock;

use foldhash::HashMap;
use sonde_dsl::ir::{Program, Site, SiteId};
use sonde_dsl::source::{FileId, Sources};

#[derive(Debug, Default)]
pub struct Lines {
    sites: Vec<Site>,
    sources: Sources,
    /// Where each line of each file starts.
    starts: OnceLock<HashMap<FileId, Vec<usize>>>,
}

/// Lines and columns count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line<'a> {
    pub file: &'a str,
    pub number: u32,
    pub column: u32,
    pub text: &'a str,
}

impl Lines {
    pub fn new(program: &Program, sources: &Sources) -> Self {
        Self {
            sites: program.sites.clone(),
            sources: sources.clone(),
            starts: OnceLock::new(),
        }
    }

    /// For text from a macro, the line that called it.
    pub fn of(&self, site: SiteId) -> Option<Line<'_>> {
        const LONGEST: usize = 200;
        let site_at = |id: SiteId| self.sites.get(id.index());
        let calls = std::iter::successors(site_at(site), |site| site_at(site.expanded_from?));
        let span = calls.last()?.span;
        let (source, starts) = (self.sources.get(span.file), &self.starts()[&span.file]);
        let number = starts.partition_point(|&start| start <= span.start as usize);
        let text = &source.text[starts[number - 1]..];
        let text = text[..text.floor_char_boundary(LONGEST)]
            .lines()
            .next()
            .unwrap_or_default();
        let column = span.start - starts[number - 1] as u32 + 1;
        Some(Line {
            file: &source.name,
            number: number as u32,
            column,
            text,
        })
    }

    fn starts(&self) -> &HashMap<FileId, Vec<usize>> {
        self.starts.get_or_init(|| {
            let mut starts = HashMap::default();
            for Site { span, .. } in &self.sites {
                starts.entry(span.file).or_insert_with(|| {
                    let ends = self.sources.get(span.file).text.match_indices('\n');
                    [0].into_iter().chain(ends.map(|(at, _)| at + 1)).collect()
                });
            }
            starts
        })
    }
}
