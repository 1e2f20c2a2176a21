//! Addresses from a record. The pattern is taken apart before any value is put in, so a value stays in its place.

use lettre::Address;
use lettre::message::Mailbox;
use semel_stream::record::Pattern;
use serde_json::value::RawValue;

use crate::Error;

const MAX_NAME_CHARS: usize = 200;
const MAX_ADDRESS_BYTES: usize = 254;

/// Addresses that may hold fields.
pub(super) struct Addresses(Vec<Entry>);

struct Entry {
    name: Option<Pattern>,
    address: Pattern,
    /// The address is one field and nothing else, which alone may give several.
    is_cell: bool,
}

impl Addresses {
    pub(super) fn new<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Self, Error> {
        let pattern = |text: &str| Pattern::prose(text).map(Pattern::with_empty_fields);
        let entry = |text: String| {
            let (name, address) = parts(&text);
            let is_cell = address.starts_with('{') && address.find('}') == Some(address.len() - 1);
            Ok(Entry { name: name.map(pattern).transpose()?, address: pattern(address)?, is_cell })
        };
        let mut all = Vec::new();
        for text in texts {
            for part in text.split(';') {
                if entries(part).windows(2).any(|pair| !pair[0].contains(['@', '<']) && pair[1].contains("<{")) {
                    return Err(Error::Mail(format!(
                        "in {text:?}, a comma may be part of a name or end an address; put the name in double quotes, or separate addresses by semicolons"
                    )));
                }
            }
            all.extend(entries(text).into_iter().map(entry).collect::<Result<Vec<_>, Error>>()?);
        }
        Ok(Self(all))
    }

    /// The addresses that hold no field, so that a mistake in one stops the run and not each message.
    pub(super) fn fixed(&self) -> Result<Vec<Address>, String> {
        let fixed = self.0.iter().filter(|entry| entry.address.is_constant());
        fixed.map(|entry| address(&entry.address.fill("", RawValue::NULL, str::to_owned)?)).collect()
    }

    /// An empty field gives none.
    pub(super) fn fill(&self, key: &str, record: &RawValue) -> Result<Vec<Mailbox>, String> {
        let mut all = Vec::new();
        for Entry { name, address: pattern, is_cell } in &self.0 {
            let name = name.as_ref().map(|name| name.fill(key, record, str::to_owned)).transpose()?;
            let text = pattern.fill(key, record, str::to_owned)?;
            let found = if *is_cell { cell(&text) } else { address(&text).map(|it| vec![it.into()]) };
            let found = found.map_err(|cause| format!("in {pattern}, {cause}"))?;
            all.extend(found.into_iter().map(|it| mailbox(name.as_deref().or(it.name.as_deref()), it.email)));
        }
        Ok(all)
    }
}

impl std::fmt::Display for Addresses {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.iter().map(|entry| entry.address.to_string()).collect::<Vec<_>>().join(", "))
    }
}

/// Splits at semicolons, line ends and commas, but not inside quotes, nor in a name such as `Doe, Jane <jane@x.org>`.
fn entries(text: &str) -> Vec<String> {
    let (mut entries, mut entry, mut is_quoted) = (Vec::new(), String::new(), false);
    for (at, letter) in text.char_indices() {
        is_quoted ^= letter == '"';
        let is_in_name = || {
            let next = text[at + 1..].split([';', '\n', '\r']).next().unwrap_or_default();
            !entry.contains(['@', '{']) && next.split_once('<').is_some_and(|(name, _)| !name.contains('@'))
        };
        match letter {
            ';' | '\n' | '\r' if !is_quoted => entries.push(std::mem::take(&mut entry)),
            ',' if !is_quoted && !is_in_name() => entries.push(std::mem::take(&mut entry)),
            _ => entry.push(letter),
        }
    }
    entries.push(entry);
    entries.retain(|entry| !entry.trim().is_empty());
    entries
}

/// The name, if there is one, and the address.
fn parts(entry: &str) -> (Option<&str>, &str) {
    match entry.trim().strip_suffix('>').and_then(|entry| entry.rsplit_once('<')) {
        Some((name, address)) => (Some(name.trim().trim_matches('"')), address.trim()),
        None => (None, entry.trim()),
    }
}

/// Every part must be an address, so that nobody is left out in silence.
fn cell(text: &str) -> Result<Vec<Mailbox>, String> {
    if text.len() > super::letter::MAX_RECIPIENTS * (MAX_NAME_CHARS + MAX_ADDRESS_BYTES) {
        return Err("the text is too long for a list of addresses".into());
    }
    let mut all = Vec::new();
    for entry in entries(text) {
        match parts(&entry) {
            // It is a header, or an address that lacks its separator.
            (Some(name), inner) if name.contains([':', '<', '>', '@']) && name.trim_matches('\'') != inner => {
                return Err(format!("{:?} is not an address", entry.trim()));
            }
            (name @ Some(_), inner) => all.push(mailbox(name, address(inner)?)),
            (None, words) => {
                let several: Result<Vec<_>, _> =
                    words.split_whitespace().map(|word| address(word).map(Mailbox::from)).collect();
                all.extend(several.map_err(|_| format!("{words:?} is not an address"))?);
            }
        }
    }
    Ok(all)
}

fn mailbox(name: Option<&str>, address: Address) -> Mailbox {
    let name = name.map(|name| one_line(name).chars().take(MAX_NAME_CHARS).collect::<String>());
    Mailbox::new(name.filter(|name| !name.is_empty()), address)
}

pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}'));
    words.map(str::trim).filter(|words| !words.is_empty()).collect::<Vec<_>>().join(" ")
}

/// A domain beyond ASCII is spelt so that any server takes it, unless the rest of the address needs SMTPUTF8 anyway.
fn address(text: &str) -> Result<Address, String> {
    let read = || {
        let text = text.trim();
        let text = text.get(..7).filter(|start| start.eq_ignore_ascii_case("mailto:")).map_or(text, |_| &text[7..]);
        let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || "\";,<>".contains(letter);
        let (user, domain) =
            text.split_once('@').filter(|_| !text.contains(is_odd) && text.len() <= MAX_ADDRESS_BYTES)?;
        let address = Address::new(user, domain).ok()?;
        match user.is_ascii() && !domain.is_ascii() {
            true => Address::new(user, url::Host::parse(domain).ok()?.to_string()).ok(),
            false => Some(address),
        }
    };
    read().ok_or_else(|| format!("{text:?} is not an address"))
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;
    use serde_json::{Value, json};

    use super::Addresses;

    fn filled(pattern: &str, record: Value) -> Result<Vec<String>, String> {
        let all = Addresses::new([&pattern.to_owned()]).unwrap().fill("K", &to_raw_value(&record).unwrap())?;
        Ok(all.into_iter().map(|it| format!("{}|{}", it.name.unwrap_or_default(), it.email)).collect())
    }

    #[test]
    fn a_cell_is_read_as_people_fill_it() {
        let cell = |value: Value| filled("{E-Mail}", json!({"e_mail": value})).unwrap();
        for two in [
            "a@x.org, b@y.org",
            " a@x.org;b@y.org; ",
            "a@x.org\r\nb@y.org",
            "a@x.org b@y.org",
            "MAILTO:a@x.org,<b@y.org>",
        ] {
            assert_eq!(cell(json!(two)), ["|a@x.org", "|b@y.org"], "{two}");
        }
        assert_eq!(cell(json!(["a@x.org", "b@y.org"])), ["|a@x.org", "|b@y.org"]);
        assert_eq!(
            cell(json!("Doe, Jo <j@x.org>; \"Roe; Al\" <a@x.org>, c@x.org")),
            ["Doe, Jo|j@x.org", "Roe; Al|a@x.org", "|c@x.org"]
        );
        assert_eq!(
            cell(json!("info@müller.example, jörg@müller.example")),
            ["|info@xn--mller-kva.example", "|jörg@müller.example"]
        );
        assert!([json!(""), json!(" "), json!(null), json!([])].map(cell).iter().all(Vec::is_empty));
    }

    #[test]
    fn a_value_adds_no_recipient() {
        let name = "Eve <eve@evil.test>, x\r\nBcc: eve@evil.test";
        let named = filled("{name} <{email}>, copy@x.org", json!({"name": name, "email": "a@x.org"}));
        assert_eq!(named.unwrap(), ["Eve <eve@evil.test>, x Bcc: eve@evil.test|a@x.org", "|copy@x.org"]);
        assert!(Addresses::new([&"{last}, {first} <{email}>".to_owned()]).is_err());
        let quoted = filled(
            "\"{last}, {first}\" <{email}>",
            json!({"last": "eve@evil.test", "first": "Al", "email": "a@x.org"}),
        );
        assert_eq!(quoted.unwrap(), ["eve@evil.test, Al|a@x.org"]);
        assert!(filled("{user}@x.org", json!({"user": "eve@evil.test, a"})).is_err());
        for odd in
            ["a@x.org\r\nBcc: eve@evil.test", "a@x.org\nBcc: <eve@evil.test>", "a@x.org <b@x.org>", "n/a", "a@x.org>\0"]
        {
            assert!(filled("{email}", json!({"email": odd})).unwrap_err().contains("is not an address"), "{odd}");
        }
        assert!(filled("{email}", json!({"mail": "a@x.org"})).unwrap_err().contains("no field `email`"));
        assert_eq!(filled("{email?}", json!({})), Ok(vec![]));
    }
}
