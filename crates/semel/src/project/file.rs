//! Reading `semel.toml`. No message quotes a line of it, which may hold a password.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::{Spanned, Value};

use super::flags::{Flag, Kind, Settings, Step};
use crate::terminal::printable;

const MAX_BYTES: u64 = 1 << 20;
/// Left in a file, each would one day send documents twice, or not at all.
const NOT_IN_A_FILE: [&str; 4] = ["again", "batch", "test-to", "unrecorded"];

type Table<T> = BTreeMap<Spanned<String>, T>;

pub(super) struct Project {
    path: PathBuf,
    /// In the file's order. There is at least one.
    sets: Vec<Set>,
}

pub(super) struct Set {
    pub name: String,
    /// With paths that start from the current folder.
    pub settings: Settings,
    /// Its tables `send`, and then its tables `bundle`.
    pub later: Vec<(Step, Settings)>,
}

impl Project {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let (mut text, shown) = (String::new(), path.display());
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
            Ok(bytes) if bytes as u64 > MAX_BYTES => return Err(format!("{shown} is over 1 MiB; split it")),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(format!("there is no {shown}; name the file with --config, or start with `semel init`"));
            }
            Err(error) => return Err(format!("cannot read {shown}: {error}")),
        }
        let sets = sets(&text, path.parent().unwrap_or(Path::new(""))).map_err(|(offset, cause)| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            printable(&format!("{shown}, line {line}: {cause}"))
        })?;
        if sets.is_empty() {
            return Err(format!("{shown} has no set; start one with a line such as [invoices]"));
        }
        Ok(Self { path: path.into(), sets })
    }

    /// The sets with these names, or all for none.
    pub(super) fn choose(&self, names: &[String]) -> Result<Vec<&Set>, String> {
        if names.is_empty() {
            return Ok(self.sets.iter().collect());
        }
        let find = |name: &String| {
            self.sets.iter().find(|set| set.name == *name).ok_or_else(|| {
                let hint = if Path::new(name).is_file() { ". To read that file, put --rows before it" } else { "" };
                format!("{} has no set {name:?}; its sets are {}{hint}", self.path.display(), self.names())
            })
        };
        names.iter().map(find).collect()
    }

    /// The only set of a file needs no name.
    pub(super) fn one(&self, name: Option<&str>) -> Result<&Set, String> {
        match self.choose(name.map(String::from).as_slice())?[..] {
            [set] => Ok(set),
            _ => Err(format!("say with --set which set is meant: {}", self.names())),
        }
    }

    pub(super) fn names(&self) -> String {
        printable(&self.sets.iter().map(|set| set.name.as_str()).collect::<Vec<_>>().join(", "))
    }

    pub(super) fn fault_in(&self, set: &Set, cause: &str) -> String {
        printable(&format!("{}, set [{}]: {cause}", self.path.display(), set.name))
    }
}

/// A fault comes with its place in `text`.
fn sets(text: &str, folder: &Path) -> Result<Vec<Set>, (usize, String)> {
    let malformed = |error: toml::de::Error| {
        (error.span().map_or(0, |span| span.start), error.message().trim_end().replace('\n', "; "))
    };
    let outline: Table<Value> = toml::from_str(text).map_err(malformed)?;
    if let Some((key, _)) = outline.iter().find(|(_, value)| !value.is_table()) {
        let cause = format!("`{}` is in no set; put it under a line such as [invoices]", key.get_ref());
        return Err((key.span().start, cause));
    }
    let mut tables = Vec::from_iter(toml::from_str::<Table<Table<Value>>>(text).map_err(malformed)?);
    tables.sort_by_key(|(name, _)| name.span().start);

    let mut sets = Vec::new();
    for (name, table) in tables {
        let (mut settings, mut later) = (Settings::default(), Vec::new());
        for (key, value) in table {
            let here = |cause: String| (key.span().start, cause);
            match Step::ALL[1..].iter().find(|step| step.name() == key.get_ref()) {
                Some(&step) => {
                    later.extend(tables_of(step, value, folder).map_err(here)?.into_iter().map(|it| (step, it)))
                }
                None => add(&mut settings, Step::Render, (key.get_ref(), value), folder).map_err(here)?,
            }
        }
        later.sort_by_key(|(step, _)| *step);
        sets.push(Set { name: name.into_inner(), settings, later });
    }
    Ok(sets)
}

/// One table, or several written `[[SET.send]]`.
fn tables_of(step: Step, value: Value, folder: &Path) -> Result<Vec<Settings>, String> {
    let read = |value| {
        let Value::Table(table) = value else {
            return Err(format!("`{0}` is a table; write a line like [invoices.{0}]", step.name()));
        };
        let mut settings = Settings::default();
        for (key, value) in table {
            if NOT_IN_A_FILE.contains(&key.as_str()) {
                return Err(format!("`{key}` would hold for every run, so give it as a flag when it is needed"));
            }
            add(&mut settings, step, (&key, value), folder)?;
        }
        Ok(settings)
    };
    if let Value::Array(tables) = value { tables.into_iter().map(read).collect() } else { Ok(vec![read(value)?]) }
}

fn add(settings: &mut Settings, step: Step, (key, value): (&str, Value), folder: &Path) -> Result<(), String> {
    let flag = step.flags().find(|flag| flag.name() == key).ok_or_else(|| {
        let (own, likeness) = (step == Step::Render, |name: &str| strsim::jaro_winkler(&key.to_lowercase(), name));
        let tables = Step::ALL[1..].iter().map(|step| step.name()).filter(|_| own);
        let nearest = step.flags().map(Flag::name).chain(tables).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        format!(
            "unknown key `{key}`; the nearest is `{}`. The keys are {}the flags of `semel {}`",
            nearest.unwrap_or_default(),
            if own { "`rows` and " } else { "" },
            step.name()
        )
    })?;
    settings.set(flag, values(flag, value, folder)?);
    Ok(())
}

fn values(flag: Flag, value: Value, folder: &Path) -> Result<Vec<OsString>, String> {
    match value {
        Value::Array(items) if flag.is_repeatable() => items.into_iter().map(|item| word(flag, item, folder)).collect(),
        value => Ok(vec![word(flag, value, folder)?]),
    }
}

fn word(flag: Flag, value: Value, folder: &Path) -> Result<OsString, String> {
    let name = flag.name();
    Ok(match (flag.kind(), value) {
        (Kind::Switch, Value::Boolean(is_on)) => is_on.to_string().into(),
        (Kind::Switch, _) => return Err(format!("`{name}` is true or false, without quotes")),
        (Kind::Path, Value::String(text)) if text.is_empty() => return Err(format!("`{name}` is empty")),
        (Kind::Path, Value::String(text)) if text != "-" && !text.contains("://") => folder.join(text).into(),
        (Kind::Command, Value::String(line)) if !folder.as_os_str().is_empty() => started_in(folder, &line)?.into(),
        (_, Value::String(text)) => text.into(),
        (Kind::Text, Value::Integer(number)) => number.to_string().into(),
        (Kind::Text, Value::Datetime(date)) => date.to_string().into(),
        _ if flag.is_repeatable() => return Err(format!("`{name}` takes a text in quotes, or a list of them")),
        _ => return Err(format!("`{name}` takes one text in quotes")),
    })
}

/// A shell command that runs `line` in `folder`, or else exits with the code for "nothing was done".
fn started_in(folder: &Path, line: &str) -> Result<String, String> {
    let folder = std::path::absolute(folder).map_err(|error| format!("cannot find {}: {error}", folder.display()))?;
    let folder = folder.to_str().ok_or_else(|| format!("the path {} is not UTF-8; rename it", folder.display()))?;
    Ok(format!("cd -P '{}' || exit 75; {line}", folder.replace('\'', r"'\''")))
}
