//! The files in the working folder from which bunqueue takes its settings. We take none from them, but a broker must
//! not come up open, or on an empty store, because of that.

use std::fs;
use std::path::Path;

use super::variables::{is_known, is_sign, is_tokens};
use super::{Args, DEFAULT_DB};

const CONFIG_FILES: [&str; 3] = ["bunqueue.config.ts", "bunqueue.config.js", "bunqueue.config.mjs"];
/// Bun loads these by itself, so bunqueue's users may not know that they rely on them.
const VARIABLE_FILES: [&str; 8] = [
    ".env",
    ".env.local",
    ".env.production",
    ".env.production.local",
    ".env.development",
    ".env.development.local",
    ".env.test",
    ".env.test.local",
];
const STORES: [&str; 3] = ["BUNQUEUE_DATA_PATH", "BQ_DATA_PATH", "BUNQUEUE_POSTGRES_URL"];

/// Returns the warnings. `args` must have taken in the environment.
pub(super) fn check(args: &Args) -> Result<Vec<String>, String> {
    let is_open = args.tokens.is_empty() && args.token_file.is_none();
    let is_empty = args.db.is_none() && !Path::new(DEFAULT_DB).exists();
    let mut warnings = Vec::new();
    for file in CONFIG_FILES.into_iter().chain(VARIABLE_FILES).filter(|file| Path::new(file).is_file()) {
        let text = match fs::read(file) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => {
                warnings.push(format!("cannot look for bunqueue's settings in {file}: {error}"));
                continue;
            }
        };
        let (has_tokens, has_store, unused) = if CONFIG_FILES.contains(&file) {
            let has_any = |keys: &[&str]| keys.iter().any(|key| text.contains(key));
            (has_any(&["tokens", "TOKENS"]), has_any(&["dataPath", "postgres"]), "bunqueue's settings".to_owned())
        } else {
            let names: Vec<_> = text.lines().filter_map(name_in).collect();
            let is_unused = |name: &&str| is_known(name) && std::env::var_os(name).is_none();
            let unused: Vec<_> = names.iter().copied().filter(is_unused).collect();
            let has_tokens = names.iter().any(|name| is_tokens(name));
            if !names.iter().any(|name| is_sign(name)) || (unused.is_empty() && !has_tokens) {
                continue;
            }
            (has_tokens, unused.iter().any(|name| STORES.contains(name)), unused.join(", "))
        };
        if has_tokens && is_open {
            return Err(format!(
                "{file} has bunqueue's tokens, but semel does not read it, and the broker would be open; export \
                 AUTH_TOKENS or give --tokens, or start in another folder if the file is not meant for this broker"
            ));
        }
        if has_store && is_empty {
            return Err(format!(
                "{file} names bunqueue's store, but semel does not read it, and would start on an empty one; give \
                 --db, after `semel import` has brought the jobs there"
            ));
        }
        if !unused.is_empty() {
            warnings.push(format!("ignoring {unused} in {file}, which is not read; give flags, or export variables"));
        }
    }
    Ok(warnings)
}

/// The variable that a line sets. Bun takes `NAME: value` too.
fn name_in(line: &str) -> Option<&str> {
    let (before, _) = line.trim_start_matches('\u{feff}').split_once(['=', ':'])?;
    match before.split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export", name] => Some(name),
        _ => None,
    }
}
