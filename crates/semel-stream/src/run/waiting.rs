//! Tasks that are put aside until the whole input has been read, as JSON in an unnamed temporary file.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};

use super::task::Task;
use crate::finish::Password;

#[derive(Default)]
pub(super) struct Waiting {
    file: Option<BufWriter<File>>,
    pub count: u64,
    /// One for each task that has one. They stay off the disk.
    passwords: Vec<Password>,
}

impl Waiting {
    pub(super) fn push(&mut self, task: &Task) -> io::Result<()> {
        self.count += 1;
        self.passwords.extend(task.job().and_then(|job| job.manifest.password.clone()));
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        Ok(serde_json::to_writer(file, task)?)
    }

    /// Gives them back in order, if there are any.
    pub(super) fn take(&mut self) -> io::Result<Option<impl Iterator<Item = io::Result<Task>> + use<>>> {
        let Self { file: Some(file), passwords, .. } = std::mem::take(self) else { return Ok(None) };
        let mut file = file.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        let mut passwords = passwords.into_iter();
        let complete = move |task: serde_json::Result<Task>| {
            let mut task = task?;
            if let Some((_, job)) = task.job_mut().filter(|(_, job)| job.manifest.password.is_some()) {
                job.manifest.password = passwords.next().or(job.manifest.password.take());
            }
            Ok(task)
        };
        Ok(Some(serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter().map(complete)))
    }
}
