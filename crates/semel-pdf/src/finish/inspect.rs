//! Questions about a finished file.

use crate::error::{Error, Result, malformed};
use crate::file::{Object, Reader, Value, decode};

/// Checks that these bytes are a whole PDF: it has pages, and each object is where the index says.
///
/// Of an encrypted file it checks what can be read without the password.
pub fn check(pdf: &[u8]) -> Result<()> {
    let reader = Reader::new(pdf)?;
    let objects = reader.ids().into_iter().map(|id| reader.object(id).map(drop));
    let mut results = objects.chain([reader.pages(usize::MAX).map(drop)]);
    results.find(|result| !matches!(result, Ok(()) | Err(Error::Encrypted))).unwrap_or(Ok(()))
}

/// The attachment of this name, such as [`FacturX::FILE_NAME`](crate::FacturX::FILE_NAME), of up to 64 MiB.
pub fn attachment(pdf: &[u8], name: &str) -> Result<Option<Vec<u8>>> {
    let reader = Reader::new(pdf)?;
    if reader.is_encrypted() {
        return Err(Error::Encrypted);
    }
    let (files, written) = (reader.names("EmbeddedFiles")?.0, Value::text(name));
    let Some((_, file)) = files.iter().find(|(key, _)| **key == *name.as_bytes() || **key == *written.bytes()) else {
        return Ok(None);
    };
    let file = reader.dict(file)?.unwrap_or_default();
    if let &Value::Ref(id) = reader.dict(file.get("EF"))?.unwrap_or_default().get("F")
        && let Object { value: Value::Dict(dict), stream: Some(data) } = reader.object(id)?
    {
        return Ok(Some(decode(&dict, &data)?.into_owned()));
    }
    Err(malformed(format!("the contents of its attachment {name} are missing")))
}
