//! A prefix in S3 as a place for backups, with the settings and retries that documents have.

use std::error::Error;
use std::path::Path;

use semel_broker::Shelf;
use semel_stream::commit::{Committer, S3Committer};

type Cause = Box<dyn Error + Send + Sync>;

pub(super) struct Bucket(S3Committer);

impl Bucket {
    pub(super) fn connect(url: &str) -> Result<Self, Cause> {
        Ok(Self(S3Committer::connect(url)?))
    }
}

impl Shelf for Bucket {
    fn location(&self) -> String {
        self.0.location()
    }

    fn list(&self) -> Result<Vec<String>, Cause> {
        Ok(self.0.list()?)
    }

    fn put(&self, name: &str, file: &Path) -> Result<(), Cause> {
        Ok(self.0.publish(name, file)?)
    }

    fn delete(&self, name: &str) -> Result<(), Cause> {
        Ok(self.0.delete(name)?)
    }
}
