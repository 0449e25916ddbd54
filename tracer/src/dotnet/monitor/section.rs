//! Settings as .NET has them: a tree of text, whose keys ignore case.
//!
//! Files, variables, a request's query and its body all become such a tree, so a rule's action and
//! a route read the same parameters with the same code.

use std::cell::Cell;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::dotnet::duration;

const DEEPEST: usize = 32;
/// Each part holds its whole path, and is found by a search of its siblings.
const LONGEST_PATH: usize = 512;
const MOST_CHILDREN: usize = 2000;

#[derive(Debug, Default)]
pub struct Section {
    pub key: String,
    /// From the root, as in `Egress:FileSystem`.
    pub path: String,
    value: Option<String>,
    children: Vec<Section>,
    was_read: Cell<bool>,
}

impl Section {
    pub fn child_mut(&mut self, key: &str) -> &mut Self {
        let found = (self.children.iter()).position(|it| it.key.eq_ignore_ascii_case(key));
        let index = found.unwrap_or(self.children.len());
        if found.is_none() {
            self.children.push(self.empty_child(key));
        }
        &mut self.children[index]
    }

    /// Stands in for a part whose every setting has a default.
    pub fn empty_child(&self, key: &str) -> Self {
        Self {
            key: key.into(),
            path: self.path_of(key),
            ..Self::default()
        }
    }

    fn path_of(&self, key: &str) -> String {
        let colon = if self.path.is_empty() { "" } else { ":" };
        format!("{}{colon}{key}", self.path)
    }

    pub fn at_mut(&mut self, path: &str) -> &mut Self {
        path.splitn(DEEPEST, ':').fold(self, Self::child_mut)
    }

    pub fn set(&mut self, path: &str, value: impl Into<String>) {
        self.at_mut(path).value = Some(value.into());
    }

    /// Adds to what is there, and replaces what has the same path. In a file, unlike a request's
    /// body, a key may be a whole path.
    pub fn merge(&mut self, json: Value, keys_are_paths: bool) -> Result<()> {
        let count = (json.as_array().map(Vec::len)).or(json.as_object().map(|it| it.len()));
        ensure!(
            self.path.len() <= LONGEST_PATH,
            "a setting's name has over {LONGEST_PATH} bytes"
        );
        ensure!(
            count <= Some(MOST_CHILDREN),
            "a list or object has over {MOST_CHILDREN} items"
        );
        match json {
            Value::Object(members) => {
                for (key, value) in members {
                    match keys_are_paths {
                        true => self.at_mut(&key),
                        false => self.child_mut(&key),
                    }
                    .merge(value, keys_are_paths)?;
                }
            }
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.child_mut(&index.to_string())
                        .merge(item, keys_are_paths)?;
                }
            }
            Value::Null => self.value = None,
            Value::String(text) => self.value = Some(text),
            other => self.value = Some(other.to_string()),
        }
        Ok(())
    }

    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split(':').try_fold(self, |section, key| {
            (section.children.iter()).find(|it| it.key.eq_ignore_ascii_case(key))
        })
    }

    /// An array's items are in order, whichever source gave each.
    pub fn list(&self, path: &str) -> Vec<&Self> {
        let mut items = Vec::from_iter(self.at(path).into_iter().flat_map(|it| &it.children));
        items.sort_by_key(|it| it.key.parse::<u32>().ok());
        items
    }

    pub fn value(&self) -> Option<&str> {
        self.was_read.set(true);
        self.value.as_deref()
    }

    pub fn values(&self, path: &str) -> Vec<&str> {
        self.list(path)
            .into_iter()
            .filter_map(Self::value)
            .collect()
    }

    /// Empty text is no value.
    pub fn text(&self, path: &str) -> Option<&str> {
        self.at(path)?.value().filter(|it| !it.is_empty())
    }

    pub fn needed(&self, path: &str) -> Result<&str> {
        self.text(path).with_context(|| self.missing(path))
    }

    pub fn missing(&self, path: &str) -> String {
        format!("{} is missing", self.path_of(path))
    }

    pub fn parsed<T, E: Display>(
        &self,
        path: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let complain = |text, cause| anyhow!("{} is '{text}': {cause}", self.path_of(path));
        let parse =
            |text: &str| parse(text.trim()).map_err(|cause| complain(text.to_owned(), cause));
        self.text(path).map(parse).transpose()
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        &self,
        path: &str,
        least: T,
        most: T,
    ) -> Result<Option<T>> {
        self.parsed(path, |text| {
            let number = text.parse().ok().filter(|it| least <= *it && *it <= most);
            number.ok_or_else(|| format!("it must be a number from {least} to {most}"))
        })
    }

    pub fn choice<T: Copy>(&self, path: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.parsed(path, |text| choose(text, choices))
    }

    pub fn needed_choice<T: Copy>(&self, path: &str, choices: &[(&str, T)]) -> Result<T> {
        self.choice(path, choices)?
            .with_context(|| self.missing(path))
    }

    pub fn flag(&self, path: &str) -> Result<Option<bool>> {
        self.choice(path, &[("true", true), ("false", false)])
    }

    pub fn duration(&self, path: &str) -> Result<Option<Duration>> {
        self.parsed(path, |text| {
            let duration = duration::parse(text).map_err(anyhow::Error::msg)?;
            ensure!(duration.as_secs() <= 365 * 86400, "it is over a year");
            Ok(duration)
        })
    }

    /// The paths of the values that nothing has asked for.
    pub fn unread(&self) -> Vec<&str> {
        let own = (self.value.is_some() && !self.was_read.get()).then_some(&*self.path);
        own.into_iter()
            .chain(self.children.iter().flat_map(Self::unread))
            .collect()
    }
}

pub fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices
        .iter()
        .find(|it| it.0.eq_ignore_ascii_case(text.trim()));
    found.map(|it| it.1).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|it| it.0));
        format!("it must be one of {}", names.join(", "))
    })
}
