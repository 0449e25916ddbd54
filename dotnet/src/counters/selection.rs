//! Which counters are wanted, as in `System.Runtime[cpu-usage,working-set],My.Meter`.

use std::str::FromStr;

/// Before a name, this leaves out the meter that has it too.
const ONLY_SOURCE: &str = "EventCounters\\";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection(Vec<Group>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Group {
    provider: String,
    is_source_only: bool,
    /// Empty for all of them.
    names: Vec<String>,
}

impl Group {
    fn names(&self, name: &str) -> bool {
        self.names.iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    /// A meter's name may end in a wildcard.
    fn is_of(&self, provider: &str) -> bool {
        match self.provider.strip_suffix('*') {
            Some(prefix) => provider.starts_with(prefix),
            None => self.provider.eq_ignore_ascii_case(provider),
        }
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut groups = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let (provider, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
            let (names, after) = match after.strip_prefix('[') {
                Some(list) => list.split_once(']').ok_or("a '[' is never closed")?,
                None => ("", after),
            };
            rest = match after.trim_start().strip_prefix(',') {
                Some(rest) => rest.trim_start(),
                None if after.is_empty() => "",
                None => return Err(format!("a comma should come before '{after}'")),
            };
            let source = provider.trim().strip_prefix(ONLY_SOURCE);
            let provider = source.unwrap_or(provider).trim();
            if provider.is_empty() || provider.contains(']') || text.contains(['"', ';']) {
                return Err("write it as PROVIDER[COUNTER,COUNTER],PROVIDER".into());
            }
            let names = names.split(',').map(str::trim).filter(|it| !it.is_empty());
            groups.push(Group {
                provider: provider.into(),
                is_source_only: source.is_some(),
                names: names.map(String::from).collect(),
            });
        }
        match groups.is_empty() {
            true => Err("no provider is named".into()),
            false => Ok(Self(groups)),
        }
    }
}

impl Selection {
    /// The names that may be EventSources, each once.
    pub(super) fn sources(&self) -> impl Iterator<Item = &str> {
        let names = self.0.iter().map(|group| &*group.provider);
        let mut names: Vec<_> = names.filter(|name| !name.ends_with('*')).collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter()
    }

    /// The meters and instruments, as the runtime takes them.
    pub(super) fn meters(&self) -> String {
        let groups = self.0.iter().filter(|group| !group.is_source_only);
        let specifications = groups.flat_map(
            |Group {
                 provider, names, ..
             }| match names.len() {
                0 => vec![provider.clone()],
                _ => (names.iter().map(|name| format!("{provider}\\{name}"))).collect(),
            },
        );
        specifications.collect::<Vec<_>>().join(",")
    }

    /// From .NET 9, `System.Runtime` is a meter too, and says the same things better. So a source
    /// that `has_meter` shows only the counters that are asked for by name.
    pub(super) fn has_event_counter(&self, source: &str, name: &str, has_meter: bool) -> bool {
        let mut groups = self.0.iter().filter(|group| group.is_of(source));
        groups.any(|it| it.names(name) || it.names.is_empty() && (it.is_source_only || !has_meter))
    }

    pub(super) fn has_instrument(&self, meter: &str, name: &str) -> bool {
        let mut groups = self.0.iter().filter(|group| group.is_of(meter));
        groups.any(|it| !it.is_source_only && (it.names.is_empty() || it.names(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chooses_sources_meters_and_counters() {
        let selection: Selection = "A[x, y], EventCounters\\B ,C".parse().unwrap();
        assert_eq!(selection.meters(), "A\\x,A\\y,C");
        assert!(selection.sources().eq(["A", "B", "C"]));
        assert!(selection.has_instrument("A", "y") && !selection.has_instrument("A", "z"));
        assert!(!selection.has_instrument("B", "z"));
        let beside_meter = |source| selection.has_event_counter(source, "x", true);
        assert_eq!(["A", "B", "C"].map(beside_meter), [true, true, false]);
        for broken in ["", "A[x", "A[x]B", "[x]", "A]", "A;b=c"] {
            assert!(broken.parse::<Selection>().is_err(), "{broken}");
        }
    }
}
