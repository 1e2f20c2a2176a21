//! Everything that is served: the broker's own operations and files, and those of its mounts.

use std::collections::HashSet;

use super::api::{self, Components, Operation};
use super::assets;
use crate::mount::Mount;

/// A part of the dashboard that a mount brings. Its files are named as under `/assets/`.
pub(super) struct Section {
    pub(super) id: &'static str,
    pub(super) label: &'static str,
    pub(super) module: &'static str,
    pub(super) styles: Vec<&'static str>,
}

pub(crate) struct Catalog {
    pub(super) components: Components,
    pub(super) operations: Vec<Operation>,
    pub(super) files: Vec<(&'static str, &'static str)>,
    pub(super) sections: Vec<Section>,
}

impl Catalog {
    /// The error says what clashes, or is named and not there.
    pub(crate) fn new(mounts: Vec<Mount>) -> Result<Self, String> {
        let (operations, files) = (api::operations().collect(), assets::FILES.to_vec());
        let mut all = Self { components: Components::own()?, operations, files, sections: Vec::new() };
        for Mount { components, operations, files, sections } in mounts {
            components.into_iter().try_for_each(|json| all.components.add(json))?;
            let names = files.iter().map(|&(name, _)| name);
            for [id, label, module] in sections {
                if !names.clone().any(|name| name == module) {
                    return Err(format!("the section {id} names {module}, which is not among its mount's files"));
                }
                let styles = names.clone().filter(|name| name.ends_with(".css")).collect();
                all.sections.push(Section { id, label, module, styles });
            }
            all.operations.extend(operations);
            all.files.extend(files);
        }
        let mut names = HashSet::new();
        if let Some((name, _)) = all.files.iter().find(|(name, _)| !names.insert(*name)) {
            return Err(format!("two files are named {name}"));
        }
        all.components.check(&all.operations)?;
        Ok(all)
    }
}
