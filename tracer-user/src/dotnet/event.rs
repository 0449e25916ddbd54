//! What a probe sees of one event.

use sonde_dotnet::nettrace::{Event, Value};
use sonde_dsl::eval::World;
use sonde_dsl::ir::{ConstId, EventField, FieldPart, Input};
use sonde_dsl::types::DynamicKind;

use super::fields::{self, Path};
use super::threads::Threads;
use crate::clock::Clocks;

pub struct Firing<'a> {
    pub event: &'a Event<'a>,
    pub paths: &'a [Path],
    pub point: usize,
    /// How long a sampled thread ran and waited, or whether a throw is a rethrow.
    pub derived: [u64; 2],
    pub address_space: u64,
    pub clocks: Clocks,
    pub threads: &'a mut Threads,
    pub text: &'a mut Vec<u8>,
}

impl<'a> Firing<'a> {
    #[inline]
    fn named(&self, name: ConstId) -> Option<Value<'a>> {
        (self.paths.get(name.index())?).follow(self.event, self.derived)
    }
}

impl World for Firing<'_> {
    #[inline]
    fn input(&mut self, input: Input) -> u64 {
        match input {
            Input::Field(EventField::Named(name), part) => {
                self.named(name).map_or(0, |it| fields::word(it, part))
            }
            Input::Field(EventField::All, FieldPart::Kind) => DynamicKind::Composite as u64,
            Input::PointIndex => self.point as u64,
            Input::Pid | Input::GlobalPid => self.threads.pid().unwrap_or(self.event.pid).into(),
            Input::Tid | Input::GlobalTid => self.threads.tid(self.event.thread).into(),
            Input::Uid => self.threads.owner().0.into(),
            Input::Gid => self.threads.owner().1.into(),
            Input::Cpu => (self.event.processor & i32::MAX as u32).into(),
            Input::AddressSpace => self.address_space,
            _ => self.clocks.input(input, self.event.time),
        }
    }

    fn comm(&mut self, pid: Option<u64>) -> &[u8] {
        match pid {
            None => self.threads.name(self.event.thread, self.event.time),
            Some(pid) => self.threads.name_of_process(pid as u32),
        }
    }

    fn stack(&mut self, _user: bool) -> Option<&[u64]> {
        Some(self.event.stack)
    }

    #[inline]
    fn field(&mut self, field: EventField) -> &[u8] {
        let ty = self.event.ty;
        self.text.clear();
        match field {
            EventField::Named(name) => {
                if let Some(value) = self.named(name) {
                    fields::write_text(value, self.text);
                    if let Path::Endpoint(_) = self.paths[name.index()] {
                        super::endpoint::respell(self.text);
                    }
                }
            }
            EventField::All => fields::write_object(self.event.values(), self.text),
            EventField::Name => return ty.name.as_bytes(),
            EventField::Probe => {
                for part in [
                    "dotnet:",
                    sonde_host::dotnet_provider_name(&ty.provider),
                    ":",
                    &ty.name,
                ] {
                    self.text.extend(part.as_bytes());
                }
            }
        }
        self.text
    }
}
