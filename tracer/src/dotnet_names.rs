//! Names for the stacks of `dotnet` probes, in front of those for all other stacks.

use sonde_dsl::record::Record;
use sonde_report::names::{Detail, Frame, Language, StackEnd, Symbols};
use sonde_user::dotnet::Names;

/// A runtime puts no more frames than this in an event.
const MOST_FRAMES: usize = 100;

pub struct WithDotnet<S> {
    dotnet: Names,
    others: S,
}

impl<S> WithDotnet<S> {
    pub fn new(dotnet: Names, others: S) -> Self {
        Self { dotnet, others }
    }
}

impl<S: Symbols> Symbols for WithDotnet<S> {
    fn stack(
        &mut self,
        user: bool,
        leaf: &[u8],
        detail: Detail,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) -> StackEnd {
        let mut words = Record(leaf);
        let space = words.word();
        if !user || !self.dotnet.knows(space) {
            return self.others.stack(user, leaf, detail, visit);
        }
        let count = words.0.len() / 8;
        let wants_names = matches!(detail, Detail::Function | Detail::Source);
        for address in (0..count).map(|_| words.word()) {
            let symbol = wants_names.then(|| self.dotnet.symbol(space, address));
            let unnamed = Frame {
                address,
                ..Frame::default()
            };
            visit(&symbol.flatten().as_ref().map_or(unnamed, |symbol| Frame {
                function: Some(&symbol.name),
                module: symbol.module.as_deref(),
                language: Language::Managed,
                ..unnamed
            }));
        }
        match count {
            MOST_FRAMES => StackEnd::Cut,
            _ => StackEnd::Whole,
        }
    }

    fn frame(
        &mut self,
        address_space: Option<u64>,
        address: u64,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) {
        let Some(space) = address_space.filter(|&space| self.dotnet.knows(space)) else {
            return self.others.frame(address_space, address, visit);
        };
        let symbol = self.dotnet.symbol(space, address);
        visit(&Frame {
            address,
            function: symbol.as_ref().map(|it| &*it.name),
            ..Frame::default()
        });
    }
}
