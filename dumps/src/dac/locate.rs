//! Finding the DAC that was built with the dump's runtime. Any other would misread it.

use anyhow::{Context, Result, bail};
use sonde_stacks::file::{Bytes, Root};

use crate::dump::{Dump, Identity, RUNTIME, map};
use crate::store::{DAC, Key};

/// The library, and where it is from.
pub fn locate(dump: &Dump) -> Result<(Bytes, String)> {
    let (runtime, search) = (dump.runtime()?, &dump.search);
    if let Some(path) = &search.dac {
        let path = std::path::absolute(path)?;
        let library = map(&Root::default(), &path);
        let name = path.display().to_string();
        return Ok((
            library.with_context(|| format!("cannot read {name}"))?,
            name,
        ));
    }
    // A DAC does not say which runtime it is for, but it is installed beside that one.
    let mut others = String::new();
    for (root, folder) in search.places(&runtime.path) {
        let Some(library) = map(&root, &folder.join(DAC)) else {
            continue;
        };
        let neighbour = map(&root, &folder.join(RUNTIME)).map(|file| Identity::of(&file));
        let fault = match neighbour {
            Some(Some(identity)) if identity == runtime.identity => {
                return Ok((library, folder.join(DAC).display().to_string()));
            }
            Some(_) => "is of another build".into(),
            None => format!("has no {RUNTIME} beside it to show its build"),
        };
        others += &format!("\n  The one in {} {fault}.", folder.display());
    }
    let key = Key::debugging(DAC, &runtime.identity);
    if let Some(library) = search.cached(key).next() {
        return Ok((library, "the symbol cache".into()));
    }
    bail!(
        "no matching DAC: the dump needs the {DAC} that came with {} (build id {}).{others}\n  \
         Fetch it with `sonde dotnet symbol DUMP`, copy the runtime's files to the dump's folder, \
         or name it with --dac.",
        runtime.path.display(),
        runtime.identity,
    )
}
