//! libpq's password file and service file.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The password of the first line that matches a host, a port, a database and a user.
pub(super) fn read_password(file: &Path, wanted: [&str; 4]) -> Option<Vec<u8>> {
    let content = fs::read(file).ok()?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(file).ok()?) & 0o077 != 0 && !content.is_empty() {
        tracing::warn!("{} is ignored because others may read it; run chmod 600 on it", file.display());
        return None;
    }
    content.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#")).find_map(|line| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for wanted in wanted {
            let is_wildcard = rest.starts_with(b"*:");
            let (field, after) = take_field(rest);
            rest = after.filter(|_| is_wildcard || field == wanted.as_bytes())?;
        }
        Some(take_field(rest).0)
    })
}

/// The text before the first colon that no backslash escapes, and what follows that colon.
fn take_field(mut rest: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    loop {
        match rest {
            [] => return (field, None),
            [b':', after @ ..] => return (field, Some(after)),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => {
                field.push(*byte);
                rest = after;
            }
        }
    }
}

/// The name of the first file that defines `service`, and its options there.
pub(super) fn read_service(service: &str) -> Result<(String, Vec<(String, String)>), String> {
    let own =
        env::var_os("PGSERVICEFILE").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".pg_service.conf")));
    let shared = env::var_os("PGSYSCONFDIR").map_or("/etc/postgresql-common".into(), PathBuf::from);
    let files: Vec<_> = own.into_iter().chain([shared.join("pg_service.conf")]).collect();
    let heading = format!("[{service}]");
    for file in files.iter().filter(|file| file.exists()) {
        let name = file.display().to_string();
        let content = fs::read(file).map_err(|error| format!("{name}: {error}"))?;
        let content = String::from_utf8_lossy(&content);
        let mut lines = content.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.any(|line| line.starts_with(&heading)) {
            let pairs = lines.take_while(|line| !line.starts_with('[')).map(|line| line.split_once('='));
            let pairs = pairs.map(|pair| pair.map(|(name, value)| (name.into(), value.into()))).collect::<Option<_>>();
            let pairs = pairs.ok_or_else(|| format!("{name}: each line under {heading} must be name=value"))?;
            return Ok((name, pairs));
        }
    }
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    Err(format!("there is no service {heading} in {}", files.join(" or ")))
}
