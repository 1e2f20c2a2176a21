//! What the end of a run says of its deliveries.

use indicatif::HumanCount;
use semel_documents::{Ambiguity, Deliveries};
use serde_json::{Value, json};

use super::closing::some_keys;
use crate::terminal::shell_word;

pub(super) fn line(deliveries: &Deliveries) -> String {
    let Deliveries { sent, sent_before, failed, ambiguous, refused, no_address, not_started, .. } = deliveries;
    let counts = [
        (*sent, "sent", true),
        (*sent_before, "sent before", true),
        (*failed, "failed", true),
        (ambiguous.len() as u64, "ambiguous", true),
        (refused.len() as u64, "refused", false),
        (no_address.len() as u64, "skipped for want of an address", false),
        (*not_started, "not started", false),
    ];
    let shown = counts.into_iter().filter(|&(count, _, is_always)| is_always || count > 0);
    format!(
        "Deliveries: {}",
        shown.map(|(n, what, _)| format!("{} {what}", HumanCount(n))).collect::<Vec<_>>().join(", ")
    )
}

pub(super) fn json(deliveries: &Deliveries, state: &str) -> Value {
    let mut object = json!(deliveries);
    for (index, open) in deliveries.ambiguous.iter().enumerate() {
        let entry = &mut object["ambiguous"][index];
        [entry["if_sent"], entry["if_not_sent"]] = resolutions(open, state).map(Value::from);
    }
    object
}

pub(super) fn advice(deliveries: &Deliveries, state: &str) -> Vec<String> {
    let Deliveries { failed, refused, no_address, not_in_input, held_back, ambiguous, .. } = deliveries;
    let mut lines = Vec::from_iter((*failed > 0).then(|| "The same command tries the failed deliveries again.".into()));
    let lists = [
        (
            refused,
            "The command refused",
            "None is tried again until you say so with `semel doc resolve KEY --as unsent`.".to_owned(),
        ),
        (no_address, "The command had no address for", "Each is tried again once its record has changed.".into()),
        (
            not_in_input,
            "Of those not in this input, the ledger has no delivery for",
            "To deliver them, run a file that holds their rows.".into(),
        ),
        (
            held_back,
            "Issued and not delivered:",
            "To deliver them, run the records that they were made from, or reissue them.".into(),
        ),
    ];
    let lists = lists.into_iter().filter(|(keys, ..)| !keys.is_empty());
    lines.extend(lists.map(|(keys, what, cure)| format!("{what} {}. {cure}", some_keys(keys))));
    for open in ambiguous {
        let [if_sent, if_not_sent] = resolutions(open, state);
        lines.push(format!(
            "ambiguous: {} may or may not have been delivered, and waits until you say. Its provider key is {}.\n  if it was:     {if_sent}\n  if it was not: {if_not_sent}",
            open.operation, open.provider_key
        ));
    }
    if ambiguous.len() > 1 {
        lines.push("To settle several at once: semel doc resolve KEY... --as sent|unsent".into());
    }
    lines
}

/// The commands that settle it as sent, and as not sent.
fn resolutions(Ambiguity { scope, operation, .. }: &Ambiguity, state: &str) -> [String; 2] {
    let (database, key) = (database_word(state), shell_word(operation));
    ["done", "not-done"].map(|how| format!("semel once resolve --db {database} --scope {scope} --key={key} --as {how}"))
}

/// The ledger's address for a command that is printed. One that holds a password is left to a variable.
fn database_word(state: &str) -> String {
    let has_password = state.split_once("://").is_some_and(|(_, rest)| {
        rest.contains("password") || rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    });
    if has_password { r#""${SEMEL_STATE:?set it to the --state URL}""#.into() } else { shell_word(state) }
}

#[cfg(test)]
mod tests {
    use super::database_word;

    #[test]
    fn a_printed_address_is_whole_or_has_no_password() {
        assert_eq!(
            database_word("postgres://app@db:5432/x?sslmode=require"),
            "'postgres://app@db:5432/x?sslmode=require'"
        );
        for url in ["postgres://app:s3cret@db/x", "postgres://app:s3@cret@db/x", "postgres://db/x?password=s3cret"] {
            assert!(database_word(url).starts_with("\"${SEMEL_STATE"), "{url}");
        }
    }
}
