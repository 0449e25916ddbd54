//! The event that ends a recording.

use sonde_dotnet::nettrace::Event;

#[derive(Clone, Default, clap::Args)]
pub struct StoppingEvent {
    /// Stop at the first event of this provider
    #[arg(long = "stopping-event-provider-name", value_name = "PROVIDER")]
    pub provider: Option<String>,
    /// Stop only at an event with this name
    #[arg(
        long = "stopping-event-event-name",
        value_name = "EVENT",
        requires = "provider"
    )]
    pub event: Option<String>,
    /// Stop only at an event whose fields have these values
    #[arg(long = "stopping-event-payload-filter", value_name = "FIELD:VALUE,...")]
    #[arg(requires = "event", value_delimiter = ',', value_parser = pair)]
    pub fields: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as FIELD:VALUE")?;
    Ok((name.into(), value.into()))
}

impl StoppingEvent {
    #[inline]
    pub fn is(&self, event: &Event<'_>) -> bool {
        let is_same = |wanted: &String, found: &str| {
            // Microsoft's tools write RequestStart as Request/Start.
            let wanted = wanted.bytes().filter(|byte| *byte != b'/');
            (wanted.map(|it| it.to_ascii_lowercase()))
                .eq(found.bytes().map(|it| it.to_ascii_lowercase()))
        };
        let has = |(name, value): &(String, String)| {
            event.value(name).is_some_and(|it| it.to_string() == *value)
        };
        (self.provider.as_ref()).is_some_and(|it| is_same(it, &event.ty.provider))
            && (self.event.as_ref()).is_none_or(|it| is_same(it, &event.ty.name))
            && self.fields.iter().all(has)
    }
}
