//! The sets of documents that a `semel.toml` describes, and the commands that read it: `run`, `send`, `bundle`
//! and `serve`.
//!
//! A table is a command line, written down. Its keys become that command's flags, which are then parsed as ever, so
//! this module knows few of them but by [`flags`].

mod command;
mod file;
mod flags;
pub(crate) mod one_step;
pub(crate) mod run;
pub(crate) mod served;

use std::path::Path;

use semel_documents::BoxError;

use self::file::Project;

const DEFAULT_FILE: &str = "semel.toml";

/// The output and the ledger that `semel run` would use for a set. The only set of a file needs no name.
pub(crate) fn locate(config: Option<&Path>, set: Option<&str>) -> Result<(String, Option<String>), BoxError> {
    let project = Project::read(config.unwrap_or(Path::new(DEFAULT_FILE)))?;
    let set = project.one(set)?;
    let out = set.settings.text("out").ok_or_else(|| project.fault_in(set, "it has no `out`"))?;
    Ok((out.into(), set.settings.text("state").map(String::from)))
}

#[cfg(test)]
mod tests {
    use super::locate;

    #[test]
    fn a_set_is_located_from_the_folder_of_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let (file, inside) = (folder.path().join("semel.toml"), |name| format!("{}/{name}", folder.path().display()));
        let first = "[a]\nout = 'pdf'\nstate = 'a.db'\n";
        std::fs::write(&file, first).unwrap();
        assert_eq!(locate(Some(&file), None).unwrap(), (inside("pdf"), Some(inside("a.db"))));

        std::fs::write(&file, format!("{first}[b]\nout = 's3://b/c'\nstate = 'postgres://d/e'")).unwrap();
        assert_eq!(locate(Some(&file), Some("b")).unwrap(), ("s3://b/c".into(), Some("postgres://d/e".into())));
        assert!(locate(Some(&file), None).unwrap_err().to_string().ends_with("a, b"));
    }
}
