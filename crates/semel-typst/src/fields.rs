//! Says which fields a record has, when a template asks for one that it has not.

use std::collections::BTreeSet;

use serde_json::Value;
use typst::syntax::{FileId, SyntaxNode, VirtualRoot, ast};

const MAX_LISTED: usize = 60;

pub(crate) fn hints(record: &[u8], wanted: &str) -> Vec<String> {
    let Ok(record) = serde_json::from_slice::<Value>(record) else { return Vec::new() };
    let mut survey = Survey { wanted, fields: BTreeSet::new(), nearest: None, odd_item: None };
    survey.visit(&record, "");

    let mut hints = Vec::new();
    if let Some(item) = survey.odd_item {
        hints.push(format!("`{item}` has no `{wanted}`, though other items of that list do"));
    } else if let Some((_, field)) = survey.nearest {
        hints.push(format!("did you mean `{field}`?"));
    }
    let mut listed: Vec<_> = survey.fields.iter().take(MAX_LISTED).map(|(_, path)| path.clone()).collect();
    if survey.fields.len() > MAX_LISTED {
        listed.push(format!("and {} more", survey.fields.len() - MAX_LISTED));
    }
    hints.push(if listed.is_empty() {
        "the record has no fields".to_owned()
    } else {
        format!("the record's fields are: {}", listed.join(", "))
    });
    hints
}

/// Whether this piece of a template's own `file` is the field's name in quotes, as `data.at` takes it.
pub(crate) fn is_named(node: &SyntaxNode, file: FileId, path: &str) -> bool {
    let is_name = |text: &str| text == path || Some(text) == path.rsplit('.').next();
    *file.root() == VirtualRoot::Project && node.cast::<ast::Str>().is_some_and(|text| is_name(&text.get()))
}

struct Survey<'a> {
    wanted: &'a str,
    /// Paths such as `lines[].amount`, the shallowest first.
    fields: BTreeSet<(usize, String)>,
    nearest: Option<(f64, String)>,
    odd_item: Option<String>,
}

impl Survey<'_> {
    fn visit(&mut self, value: &Value, path: &str) {
        match value {
            Value::Object(fields) => {
                for (name, value) in fields {
                    let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                    if self.fields.insert((path.matches('.').count(), path.clone())) {
                        self.compare(name, &path);
                    }
                    self.visit(value, &path);
                }
            }
            Value::Array(items) => {
                let has_it = |item: &Value| item.get(self.wanted).is_some();
                if items.iter().any(has_it)
                    && let Some(index) = items.iter().position(|item| !has_it(item))
                {
                    self.odd_item.get_or_insert_with(|| format!("{path}[{index}]"));
                }
                let path = format!("{path}[]");
                items.iter().for_each(|item| self.visit(item, &path));
            }
            _ => {}
        }
    }

    fn compare(&mut self, name: &str, path: &str) {
        let likeness = strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &self.wanted.to_lowercase());
        if path != self.wanted && likeness > self.nearest.as_ref().map_or(0.7, |(best, _)| *best) {
            self.nearest = Some((likeness, path.to_owned()));
        }
    }
}
