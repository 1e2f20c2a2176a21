//! Whether the files and fonts behind an issued document are still the same. Each set is looked at once a run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use semel_core::Digest;

use crate::ledger::{Changes, Ledger, LedgerError, Table};
use crate::{Renderer, Sources};

pub(super) struct SourceSets<'a> {
    renderer: &'a mut dyn Renderer,
    /// By the set's digest and then by template: the names that have changed.
    changed: HashMap<Option<Digest>, HashMap<String, Vec<String>>>,
    /// The sets that the ledger is known to hold.
    stored: HashMap<Digest, Sources>,
    used: HashSet<Digest>,
}

impl<'a> SourceSets<'a> {
    pub(super) fn new(renderer: &'a mut dyn Renderer) -> Self {
        Self { renderer, changed: HashMap::new(), stored: HashMap::new(), used: HashSet::new() }
    }

    /// The names in a stored set that `template` would not find the same today.
    pub(super) fn changed(
        &mut self,
        ledger: &mut Ledger,
        set: Option<Digest>,
        template: &str,
    ) -> Result<&[String], LedgerError> {
        let by_template = self.changed.entry(set).or_default();
        if !by_template.contains_key(template) {
            let stored =
                set.map(|set| ledger.get_one::<Sources>(Table::Sources, &set.to_string())).transpose()?.flatten();
            let names = match stored {
                Some(sources) => {
                    let differs =
                        |&(name, digest): &(&str, Digest)| self.renderer.source_digest(template, name) != Some(digest);
                    let names = sources.iter().filter(differs).map(|(name, _)| name.to_owned()).collect();
                    self.stored.insert(sources.digest(), sources);
                    names
                }
                None => vec!["perhaps the template".to_owned()],
            };
            by_template.insert(template.into(), names);
        }
        Ok(&by_template[template])
    }

    /// Adds a set to the ledger unless it is there.
    pub(super) fn store(&mut self, sources: &Sources, changes: &mut Changes) {
        self.stored.entry(sources.digest()).or_insert_with_key(|digest| {
            changes.put(Table::Sources, &digest.to_string(), sources);
            sources.clone()
        });
    }

    pub(super) fn mark_used(&mut self, set: Option<Digest>) {
        self.used.extend(set);
    }

    pub(super) fn used(&self) -> BTreeMap<String, BTreeSet<Digest>> {
        let mut all: BTreeMap<String, BTreeSet<Digest>> = BTreeMap::new();
        for (name, digest) in self.used.iter().filter_map(|set| self.stored.get(set)).flat_map(Sources::iter) {
            all.entry(name.into()).or_default().insert(digest);
        }
        all
    }
}
