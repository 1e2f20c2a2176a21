//! Tasks that are put aside until the whole input has been read, as JSON in an unnamed temporary file.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};

use super::task::Task;

#[derive(Default)]
pub(super) struct Waiting {
    file: Option<BufWriter<File>>,
    pub count: u64,
}

impl Waiting {
    pub(super) fn push(&mut self, task: &Task) -> io::Result<()> {
        self.count += 1;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        Ok(serde_json::to_writer(file, task)?)
    }

    /// Gives them back in order, if there are any.
    pub(super) fn take(&mut self) -> io::Result<Option<impl Iterator<Item = io::Result<Task>> + use<>>> {
        let Some(file) = std::mem::take(self).file else { return Ok(None) };
        let mut file = file.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        Ok(Some(serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter().map(|task| Ok(task?))))
    }
}
