//! The file of named tokens. It holds their digests, so a token can be read only when it is made.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use semel_queue::access::Role;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::clock::system_time_ms;

const FORMAT_VERSION: u32 = 1;
const PREFIX: &str = "semel_";
const FILE_BYTES: usize = 4 << 20;
const NAME_BYTES: usize = 64;
const PATTERNS: usize = 100;
const PATTERN_BYTES: usize = 256;

/// When a file was changed, and its size.
pub(super) type Stamp = (SystemTime, u64);

/// Whether [`TokenFile::add`] could have made this token, be it revoked by now.
pub(crate) fn looks_named(token: &str) -> bool {
    token.strip_prefix(PREFIX).is_some_and(|random| hex::decode_to_slice(random, &mut [0; 32]).is_ok())
}

/// What a token may do, and where. In a pattern, `*` stands for any text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permissions {
    /// At least one.
    pub roles: Vec<Role>,
    /// The patterns of its queues.
    pub queues: Vec<String>,
    /// The patterns of its document sets.
    pub sets: Vec<String>,
}

impl Permissions {
    /// These roles where the patterns say. With no pattern of either kind, they hold everywhere.
    pub fn new(roles: Vec<Role>, queues: Vec<String>, sets: Vec<String>) -> Self {
        if queues.is_empty() && sets.is_empty() {
            return Self { roles, queues: vec!["*".into()], sets: vec!["*".into()] };
        }
        Self { roles, queues, sets }
    }
}

/// All that is kept of a token.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedToken {
    /// What the log calls it.
    pub name: String,
    /// What it may do.
    pub permissions: Permissions,
    /// When it was made, in Unix milliseconds, if the file says.
    pub created_at: Option<i64>,
    /// A token is 256 random bits, so a quick digest without a salt is enough.
    pub(super) digest: [u8; 32],
}

/// Unknown fields are refused, so that a misspelt limit is never passed over.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    format_version: u32,
    tokens: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    roles: Vec<Role>,
    queues: Vec<String>,
    sets: Vec<String>,
    sha256: String,
    created_at: Option<i64>,
}

/// Why a file of tokens cannot be read or changed. No variant holds a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is shown in its variant's message")]
pub enum TokenError {
    /// The file does not exist.
    #[error("there is no file of tokens at {}; making the first token creates it", file.display())]
    Missing { file: PathBuf },
    /// The system refused to read or write it.
    #[error("cannot use the file of tokens {}: {cause}", file.display())]
    Io { file: PathBuf, cause: io::Error },
    /// It is something else, or has a slip in it.
    #[error("{} is not a valid file of tokens: {reason}", file.display())]
    Broken { file: PathBuf, reason: String },
    /// A later release wrote it.
    #[error("{} has format {found}, and this semel reads up to {FORMAT_VERSION}. Upgrade semel", file.display())]
    Newer { file: PathBuf, found: u64 },
    /// A name, role or pattern cannot be a token's.
    #[error("{reason}")]
    Invalid { reason: String },
    /// The name is taken.
    #[error("{} already has a token named {name}; choose another name, or revoke that one first", file.display())]
    Exists { file: PathBuf, name: String },
    /// No token has the name.
    #[error("{} has no token named {name}", file.display())]
    Unknown { file: PathBuf, name: String },
}

/// A file of named tokens. Changes take turns, and each replaces the file whole, so a broker never reads half of one.
#[derive(Debug, Clone)]
pub struct TokenFile(PathBuf);

impl TokenFile {
    /// Names the file. Nothing is read yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Its tokens, oldest first.
    pub fn list(&self) -> Result<Vec<NamedToken>, TokenError> {
        self.parse(&self.read()?)
    }

    /// Adds a token, and the file if need be. Returns the token, which nothing can tell again.
    pub fn add(&self, name: &str, permissions: Permissions) -> Result<String, TokenError> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| self.failed(io::Error::other(error)))?;
        let secret = format!("{PREFIX}{}", hex::encode(random));
        let (created_at, digest) = (Some(system_time_ms()), Sha256::digest(&secret).into());
        self.edit(true, |tokens| {
            if tokens.iter().any(|token| token.name == name) {
                return Err(TokenError::Exists { file: self.0.clone(), name: name.into() });
            }
            tokens.push(NamedToken { name: name.into(), permissions, created_at, digest });
            Ok(())
        })?;
        Ok(secret)
    }

    /// Changes what a token may do. Its holders keep it.
    pub fn change(&self, name: &str, change: impl FnOnce(&mut Permissions)) -> Result<(), TokenError> {
        self.edit(false, |tokens| self.place(tokens, name).map(|place| change(&mut tokens[place].permissions)))
    }

    /// Removes a token.
    pub fn revoke(&self, name: &str) -> Result<(), TokenError> {
        self.edit(false, |tokens| self.place(tokens, name).map(|place| drop(tokens.remove(place))))
    }

    fn place(&self, tokens: &[NamedToken], name: &str) -> Result<usize, TokenError> {
        let place = tokens.iter().position(|token| token.name == name);
        place.ok_or_else(|| TokenError::Unknown { file: self.0.clone(), name: name.into() })
    }

    fn failed(&self, cause: io::Error) -> TokenError {
        TokenError::Io { file: self.0.clone(), cause }
    }

    pub(super) fn stamp(&self) -> Option<Stamp> {
        let metadata = fs::metadata(&self.0).ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    }

    pub(super) fn read(&self) -> Result<Vec<u8>, TokenError> {
        let mut text = Vec::new();
        match File::open(&self.0).and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut text)) {
            Ok(_) => Ok(text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(TokenError::Missing { file: self.0.clone() }),
            Err(error) => Err(self.failed(error)),
        }
    }

    /// An empty file has no tokens.
    pub(super) fn parse(&self, text: &[u8]) -> Result<Vec<NamedToken>, TokenError> {
        let broken = |reason: String| TokenError::Broken { file: self.0.clone(), reason };
        if text.len() > FILE_BYTES {
            return Err(broken(format!("it is over the limit of {FILE_BYTES} bytes")));
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if text.trim_ascii().is_empty() {
            return Ok(Vec::new());
        }
        let any: serde_json::Value = serde_json::from_slice(text).map_err(|error| broken(error.to_string()))?;
        match any["format_version"].as_u64() {
            Some(found) if found > FORMAT_VERSION.into() => {
                return Err(TokenError::Newer { file: self.0.clone(), found });
            }
            Some(1..) => {}
            _ => return Err(broken("it has no format_version".into())),
        }
        let stored: Stored = serde_json::from_slice(text).map_err(|error| broken(error.to_string()))?;
        let token = |Entry { name, roles, queues, sets, sha256, created_at }| {
            let mut digest = [0; 32];
            hex::decode_to_slice(sha256, &mut digest)
                .map_err(|_| format!("the sha256 of {name} is not 64 hex digits"))?;
            Ok(NamedToken { name, permissions: Permissions { roles, queues, sets }, created_at, digest })
        };
        let tokens = stored.tokens.into_iter().map(token).collect::<Result<Vec<_>, String>>().map_err(broken)?;
        check(&tokens).map_err(broken)?;
        Ok(tokens)
    }

    fn edit(
        &self,
        create: bool,
        edit: impl FnOnce(&mut Vec<NamedToken>) -> Result<(), TokenError>,
    ) -> Result<(), TokenError> {
        // A link is followed, since the broker may know the file by its other name.
        let target = fs::canonicalize(&self.0).unwrap_or_else(|_| self.0.clone());
        let parent = target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // The file itself is replaced, so it could not carry the lock.
        let folder = File::open(parent).and_then(|folder| folder.lock().map(|()| folder));
        let folder = folder.map_err(|error| self.failed(error))?;
        let mut tokens = match self.list() {
            Err(TokenError::Missing { .. }) if create => Vec::new(),
            listed => listed?,
        };
        edit(&mut tokens)?;
        let text = check(&tokens).and_then(|()| encode(tokens)).map_err(|reason| TokenError::Invalid { reason })?;
        replace(&target, parent, &text).and_then(|()| folder.sync_all()).map_err(|error| self.failed(error))
    }
}

/// Keeps the owner and mode, or a revocation made as root would leave a file that the broker cannot read.
fn replace(target: &Path, folder: &Path, text: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(old) = fs::metadata(target) {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(target).map(drop).map_err(Into::into)
}

fn encode(tokens: Vec<NamedToken>) -> Result<String, String> {
    let entry = |NamedToken { name, permissions: Permissions { roles, queues, sets }, created_at, digest }| Entry {
        name,
        roles,
        queues,
        sets,
        sha256: hex::encode(digest),
        created_at,
    };
    let stored = Stored { format_version: FORMAT_VERSION, tokens: tokens.into_iter().map(entry).collect() };
    let text = serde_json::to_string_pretty(&stored).map_err(|error| error.to_string())? + "\n";
    if text.len() > FILE_BYTES {
        return Err(format!("the file of tokens would pass its limit of {FILE_BYTES} bytes; revoke unused ones"));
    }
    Ok(text)
}

fn check(tokens: &[NamedToken]) -> Result<(), String> {
    let made_of = |text: &str, most, signs: &str| {
        (1..=most).contains(&text.len()) && text.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it))
    };
    let (mut names, mut digests) = (HashSet::new(), HashSet::new());
    for NamedToken { name, permissions: Permissions { roles, queues, sets }, digest, .. } in tokens {
        if !made_of(name, NAME_BYTES, "_.-@") {
            return Err(format!("{name:?} cannot name a token; use up to {NAME_BYTES} letters, digits and _ . - @"));
        }
        if !names.insert(name) || !digests.insert(digest) {
            return Err(format!("the token {name} has the name or the sha256 of an earlier one"));
        }
        if roles.is_empty() {
            return Err(format!("the token {name} has no role"));
        }
        if queues.len().max(sets.len()) > PATTERNS {
            return Err(format!("the token {name} has more than {PATTERNS} patterns of one kind"));
        }
        if let Some(bad) = queues.iter().find(|pattern| !made_of(pattern, PATTERN_BYTES, "_.:-*")) {
            return Err(format!(
                "{bad:?} can match no queue; use up to {PATTERN_BYTES} letters, digits and _ . : - with * for any text"
            ));
        }
        if let Some(bad) =
            sets.iter().find(|it| !(1..=PATTERN_BYTES).contains(&it.len()) || it.contains(char::is_control))
        {
            return Err(format!(
                "{bad:?} can match no document set; use up to {PATTERN_BYTES} bytes, with * for any text"
            ));
        }
    }
    Ok(())
}
