//! Builds a script's top-level items.

use std::rc::Rc;

use super::ast::{Item, Macro, MapDeclaration, Name, Probe, Setting, Signature};
use super::{Builder, Pair, Result, Rule, parts, required};

impl Builder<'_> {
    pub(super) fn item(&mut self, pair: Pair) -> Result<Option<Item>> {
        let span = self.span(&pair);
        let rule = pair.as_rule();
        let mut inner = parts(pair);
        Ok(Some(match rule {
            Rule::config => {
                let settings = inner.filter(|part| part.as_rule() == Rule::setting);
                Item::Config(
                    span,
                    settings
                        .map(|part| self.setting(part))
                        .collect::<Result<_>>()?,
                )
            }
            Rule::import => {
                let text = self.text(&required(inner.next()))?.into();
                Item::Import(Name { text, span })
            }
            Rule::map_declaration => Item::MapDeclaration(MapDeclaration {
                name: self.name(&required(inner.next())),
                kind: self.name(&required(inner.next())),
                most_keys: self.expression(required(inner.next()))?,
            }),
            Rule::macro_definition => {
                let name = self.name(&required(inner.next()));
                let body = required(inner.next_back());
                self.parameters = inner.flat_map(parts).map(|part| self.name(&part)).collect();
                let body = self.block(body)?;
                let parameters = std::mem::take(&mut self.parameters);
                Item::Macro(Rc::new(Macro {
                    name,
                    parameters,
                    signature: None,
                    body,
                }))
            }
            Rule::function => Item::Macro(Rc::new(self.function(inner)?)),
            Rule::probe => {
                let body = required(inner.next_back());
                let mut patterns = Vec::new();
                let mut predicate = None;
                for part in inner {
                    match part.as_rule() {
                        Rule::pattern => patterns.push(self.name(&part)),
                        Rule::predicate => {
                            predicate = Some(self.expression(required(parts(part).next()))?)
                        }
                        _ => {}
                    }
                }
                let body = self.block(body)?;
                Item::Probe(Rc::new(Probe {
                    patterns,
                    predicate,
                    body,
                }))
            }
            _ => return Ok(None),
        }))
    }

    fn function<'p>(
        &mut self,
        mut inner: impl DoubleEndedIterator<Item = Pair<'p>>,
    ) -> Result<Macro> {
        let name = self.name(&required(inner.next()));
        let (mut names, mut parameters) = (Vec::new(), Vec::new());
        for mut parameter in parts(required(inner.next())).map(parts) {
            names.push(self.name(&required(parameter.next())));
            parameters.push(self.type_name(required(parameter.next()))?);
        }
        let body = required(inner.next_back());
        let result = inner.next().map(|ty| self.type_name(ty)).transpose()?;
        Ok(Macro {
            name,
            parameters: names,
            signature: Some(Signature { parameters, result }),
            body: self.block(body)?,
        })
    }

    fn setting(&self, pair: Pair) -> Result<Setting> {
        let span = self.span(&pair);
        let mut inner = parts(pair);
        let name = required(inner.next()).as_str().into();
        let value = required(inner.next());
        let value = match value.as_rule() {
            Rule::string => self.text(&value)?,
            _ => value.as_str().to_owned(),
        };
        Ok(Setting { name, value, span })
    }

    fn text(&self, string: &Pair) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(string)?).into_owned())
    }
}
