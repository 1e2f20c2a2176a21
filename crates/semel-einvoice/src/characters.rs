//! XML has no way to write most control characters, and leaving one out would change a name or a reference.

use serde_json::Value;

use crate::Violation;

/// Finds the texts that XML cannot hold.
pub(crate) fn check(metadata: &Value) -> Vec<Violation> {
    let mut broken = Vec::new();
    visit(metadata, &String::new, &mut broken);
    broken
}

/// `place` gives the name of the value, with `{}` where a key of it would go.
fn visit(value: &Value, place: &dyn Fn() -> String, broken: &mut Vec<Violation>) {
    let Value::Object(entries) = value else { return };
    for (key, value) in entries {
        let named = |name: &str| match place() {
            place if place.is_empty() => name.to_owned(),
            place => place.replace("{}", name),
        };
        match value {
            Value::String(text) => {
                if let Some(illegal) = text.chars().find(|&character| is_illegal(character)) {
                    let message = format!("has the character U+{:04X}, which XML cannot hold", u32::from(illegal));
                    broken.push(Violation::new("XML", named(key), message));
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let place = || match key.as_str() {
                        "taxes" => "vat-{}".to_owned(),
                        _ => {
                            let number = item["number"].as_u64().unwrap_or(index as u64 + 1);
                            named(&format!("{{}} of {} {number}", key.trim_end_matches('s')))
                        }
                    };
                    visit(item, &place, broken);
                }
            }
            _ => visit(value, &|| named(&format!("{key}.{{}}")), broken),
        }
    }
}

fn is_illegal(character: char) -> bool {
    matches!(character, '\0'..='\u{8}' | '\u{B}' | '\u{C}' | '\u{E}'..='\u{1F}' | '\u{FFFE}' | '\u{FFFF}')
}
