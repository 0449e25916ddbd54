//! Names for the addresses of managed code.
//!
//! A runtime reports each method as it is compiled, and lists all that it has in the rundown at the
//! end of a session. Only the rundown has the precompiled ones.

use std::collections::BTreeMap;
use std::io::Read;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::ipc::{Provider, RUNDOWN_PROVIDER, RUNTIME_PROVIDER, Runtime, SessionConfig};
use crate::nettrace::{Cursor, Event, Reader};
use crate::{Error, Result};

/// Enough for a million methods. Later ones go unnamed.
const MOST_BYTES: usize = 384 << 20;
const TEXT_OVERHEAD: usize = 64;
/// How many of the methods that once began at or below an address are looked at.
const MOST_REPLACED: usize = 256;
const LOADER: u64 = 0x8;
const JIT: u64 = 0x10;
const PRECOMPILED: u64 = 0x20;
const AT_END: u64 = 0x100;

/// One body of code. A method that is compiled again has several.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Method {
    pub start: u64,
    pub size: u32,
    pub module_id: u64,
    pub token: u32,
    /// With its namespace.
    pub class: Arc<str>,
    pub name: Arc<str>,
    /// As in `void  (int32,class System.String)`.
    pub signature: Arc<str>,
    unloaded_at: Option<NonZeroU64>,
}

impl Method {
    /// What one takes, with its place in a map and without its texts.
    const BYTES: usize = size_of::<Self>() + 48;

    fn parse(mut from: Cursor<'_>) -> Option<Self> {
        let text = |from: &mut Cursor<'_>| Some(String::from(from.utf16()?).into());
        Some(Self {
            module_id: from.u64().and_then(|_id| from.u64())?,
            start: from.u64()?,
            size: from.u32().filter(|size| *size > 0)?,
            token: from.u32()?,
            class: from.u32().and_then(|_flags| text(&mut from))?,
            name: text(&mut from)?,
            signature: text(&mut from)?,
            unloaded_at: None,
        })
    }

    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size.into()
    }

    /// As in `(int32,class System.String)`.
    pub fn parameters(&self) -> &str {
        let start = (self.signature.find("  (").map(|at| at + 2)).or(self.signature.find('('));
        start.map_or("", |start| &self.signature[start..])
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Module {
    pub path: String,
    /// The file's name, without `.dll`.
    pub name: String,
}

/// The methods of one process.
#[derive(Debug, Default)]
pub struct Methods {
    /// The last method at each place, by its start. None overlap.
    latest: BTreeMap<u64, Box<Method>>,
    /// Methods whose memory was used again, by their start and the time at which they went.
    replaced: BTreeMap<(u64, u64), Box<Method>>,
    /// Most classes, names and signatures belong to many methods, which share them.
    texts: HashSet<Arc<str>>,
    modules: HashMap<u64, Module>,
    bytes: usize,
}

impl Methods {
    /// The rundown keywords that list names and nothing else.
    pub const RUNDOWN: u64 = LOADER | JIT | PRECOMPILED | AT_END;

    /// What a session needs, to hear of methods as they are compiled.
    pub fn provider() -> Provider {
        Provider::new(RUNTIME_PROVIDER, LOADER | JIT, 5)
    }

    /// A session that has been asked to end at once, and so lists what the process has now.
    pub(crate) fn rundown(runtime: &Runtime) -> Result<impl Read> {
        let session = runtime.start(&SessionConfig {
            rundown: Self::RUNDOWN,
            // A session must name a provider, but it need not exist.
            ..SessionConfig::new(vec![Provider::new("Sonde-Rundown", 0, 1)])
        })?;
        session.finish()
    }

    /// Learns every method that a process has now.
    pub fn refresh(&mut self, runtime: &Runtime) -> Result<()> {
        let mut reader = Reader::new(Self::rundown(runtime)?);
        while let Some(event) = reader.next_event()? {
            self.observe(&event);
            if self.bytes > MOST_BYTES {
                return Err(Error::Protocol("the runtime lists too many methods".into()));
            }
        }
        Ok(())
    }

    /// Takes any event, and gives whether it was about a method or a module.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) -> bool {
        matches!(event.ty.id, 143 | 144 | 152..=154) && self.learn(event)
    }

    fn learn(&mut self, event: &Event<'_>) -> bool {
        match (&*event.ty.provider, event.ty.id) {
            (RUNTIME_PROVIDER, 143) | (RUNDOWN_PROVIDER, 143 | 144) => {
                if let Some(method) = Method::parse(event.raw()) {
                    self.add(method, event.time);
                }
            }
            (RUNTIME_PROVIDER, 144) => {
                let gone = Method::parse(event.raw());
                if let Some(method) = gone.and_then(|gone| self.latest.get_mut(&gone.start)) {
                    method.unloaded_at = NonZeroU64::new(event.time);
                }
            }
            (RUNTIME_PROVIDER, 152) | (RUNDOWN_PROVIDER, 153 | 154) => {
                self.add_module(event.raw());
            }
            _ => return false,
        }
        true
    }

    fn add(&mut self, mut method: Method, time: u64) {
        if self
            .latest
            .get(&method.start)
            .is_some_and(|it| **it == method)
        {
            return;
        }
        if self.bytes > MOST_BYTES {
            let replaced = std::mem::take(&mut self.replaced);
            replaced.into_values().for_each(|old| self.forget(*old));
        }
        let last = method.start.saturating_add(u64::from(method.size) - 1);
        while let Some((&start, old)) = self.latest.range(..=last).next_back()
            && (start >= method.start || old.contains(method.start))
            && let Some(old) = self.latest.remove(&start)
        {
            let until = old.unloaded_at.map_or(time, u64::from);
            if let Some(twin) = self.replaced.insert((start, until), old) {
                self.forget(*twin);
            }
        }
        if self.bytes > MOST_BYTES {
            return;
        }
        self.bytes += Method::BYTES;
        for text in [&mut method.class, &mut method.name, &mut method.signature] {
            if let Some(shared) = self.texts.get(text) {
                *text = shared.clone();
            } else {
                self.bytes += TEXT_OVERHEAD + text.len();
                self.texts.insert(text.clone());
            }
        }
        self.latest.insert(method.start, method.into());
    }

    fn forget(&mut self, method: Method) {
        self.bytes -= Method::BYTES;
        for text in [method.class, method.name, method.signature] {
            // The set has it too.
            if Arc::strong_count(&text) == 2 && self.texts.remove(&text) {
                self.bytes -= TEXT_OVERHEAD + text.len();
            }
        }
    }

    fn add_module(&mut self, mut from: Cursor<'_>) -> Option<()> {
        let id = from.u64().filter(|_| self.bytes <= MOST_BYTES)?;
        from.skip(16)?;
        let path = String::from(from.utf16()?);
        let file = path.rsplit(['/', '\\']).next()?;
        let stem = [".dll", ".exe"].iter().find_map(|it| file.strip_suffix(it));
        let name = stem.unwrap_or(file).to_owned();
        let bytes = |module: &Module| size_of::<Module>() + module.path.len() + module.name.len();
        let module = Module { path, name };
        self.bytes += bytes(&module);
        self.bytes -= self.modules.insert(id, module).as_ref().map_or(0, bytes);
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Method> {
        self.latest.values().map(|it| &**it)
    }

    /// The last method that was at an address.
    pub fn find(&self, address: u64) -> Option<&Method> {
        let (_, method) = self.latest.range(..=address).next_back()?;
        method.contains(address).then_some(method)
    }

    /// The method that was at an address at the time of an event. The memory of dynamic methods
    /// and of collectible assemblies is used again.
    pub fn find_at(&self, address: u64, time: u64) -> Option<&Method> {
        let below = self.replaced.range(..=(address, u64::MAX)).rev();
        (below.take(MOST_REPLACED))
            .filter(|((_, until), method)| time < *until && method.contains(address))
            .min_by_key(|((_, until), _)| *until)
            .map(|(_, method)| &**method)
            .or_else(|| self.find(address))
    }

    pub fn module(&self, id: u64) -> Option<&Module> {
        self.modules.get(&id)
    }

    /// As in `Shop.Orders.Add(int32)`.
    pub fn name(&self, method: &Method) -> String {
        let dot = if method.class.is_empty() { "" } else { "." };
        [&*method.class, dot, &method.name, method.parameters()].concat()
    }

    /// As in `Shop!Shop.Orders.Add(int32)`, the way that Microsoft's tools show a frame.
    pub fn frame(&self, address: u64, time: u64) -> Option<String> {
        let method = self.find_at(address, time)?;
        let module = self.module(method.module_id).map_or("?", |it| &it.name);
        Some(format!("{module}!{}", self.name(method)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_used_again_has_each_name_in_its_time() {
        let mut methods = Methods::default();
        for (name, start, size, time) in [("a", 10, 5, 1), ("b", 15, 5, 1), ("c", 12, 4, 7)] {
            let (name, class, signature) = (name.into(), "".into(), "".into());
            methods.add(
                Method {
                    start,
                    size,
                    name,
                    class,
                    signature,
                    ..Method::default()
                },
                time,
            );
        }
        let names = |time| {
            [9, 10, 14, 15, 19].map(|at| methods.find_at(at, time).map_or("", |it| &it.name))
        };
        assert_eq!(names(6), ["", "a", "a", "b", "b"]);
        assert_eq!(names(7), ["", "", "c", "c", ""]);

        // The three share an empty class and signature, which outlast the two that go.
        assert_eq!(methods.texts.len(), 4);
        let replaced = std::mem::take(&mut methods.replaced);
        replaced.into_values().for_each(|old| methods.forget(*old));
        assert_eq!(methods.bytes, Method::BYTES + 2 * TEXT_OVERHEAD + 1);
    }
}
