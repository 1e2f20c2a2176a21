//! Changes to a file, which are appended as a revision or, with a password, written out whole.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::Password;
use super::cipher::{Cipher, random};
use crate::error::{Error, Result, malformed};
use crate::file::{Dict, Id, IndexStyle, MAX_OBJECT_NUMBER, Object, Reader, Value, Writer};

/// More than any finishing adds.
const SPARE_NUMBERS: u32 = 100;

pub(crate) struct Edit<'a> {
    pub(crate) reader: &'a Reader<'a>,
    pub(crate) catalog: Dict<'a>,
    root: Id,
    changed: BTreeMap<Id, Object<'a>>,
    unused: u32,
    encryption: Option<(Id, Cipher)>,
}

impl<'a> Edit<'a> {
    pub(super) fn new(reader: &'a Reader<'a>) -> Result<Self> {
        if reader.is_encrypted() {
            return Err(Error::Encrypted);
        }
        let &Value::Ref(root) = reader.trailer().get("Root") else { return Err(malformed("it has no catalog")) };
        let unused = reader.unused_number();
        if unused > MAX_OBJECT_NUMBER - SPARE_NUMBERS {
            return Err(Error::Unsupported(format!("it would have more than {MAX_OBJECT_NUMBER} objects")));
        }
        Ok(Self { reader, catalog: reader.catalog()?, root, changed: BTreeMap::new(), unused, encryption: None })
    }

    pub(crate) fn next_id(&mut self) -> Id {
        self.unused += 1;
        Id::new(self.unused - 1)
    }

    pub(crate) fn set(&mut self, id: Id, object: impl Into<Object<'a>>) {
        self.changed.insert(id, object.into());
    }

    pub(crate) fn add(&mut self, object: impl Into<Object<'a>>) -> Id {
        let id = self.next_id();
        self.set(id, object);
        id
    }

    /// A copy of `dict` with one more item in its list `key`. The old list stays, as others may share it.
    pub(crate) fn extended(&self, dict: Dict<'a>, key: &'a str, item: Id) -> Result<Dict<'a>> {
        let mut items = self.reader.array(dict.get(key))?;
        items.push(item.into());
        Ok(dict.with(key, items))
    }

    fn version(&self) -> Result<[u8; 3]> {
        let version = self.reader.version()?;
        Ok(if self.encryption.is_some() { version.max(*b"1.7") } else { version })
    }

    /// Announces the use of something that came between PDF 1.7 and 2.0.
    pub(crate) fn declare_extension(&mut self, developer: &'a str, level: u8) -> Result<()> {
        let extensions = self.reader.dict(self.catalog.get("Extensions"))?.unwrap_or_default();
        if self.version()? == *b"1.7" && !extensions.has(developer) {
            let extension =
                Dict::default().with("BaseVersion", Value::name("1.7")).with("ExtensionLevel", Value::word(level));
            self.catalog.set("Extensions", extensions.with(developer, extension));
        }
        Ok(())
    }

    pub(super) fn encrypt(&mut self, password: &Password) -> Result<()> {
        let (cipher, dict) = Cipher::locked_by(password)?;
        self.encryption = Some((self.add(dict), cipher));
        self.declare_extension("ADBE", 8)
    }

    /// Gives the file, and where the object that was added last starts in it.
    pub(crate) fn write(&self) -> Result<(Vec<u8>, usize)> {
        let mut objects = self.changed.clone();
        objects.insert(self.root, self.catalog.clone().into());
        let trailer = self.reader.trailer().only(&["Root", "Info"]);
        match &self.encryption {
            Some((lock, cipher)) => self.write_encrypted(objects, trailer, *lock, cipher),
            None => self.write_revision(objects, trailer),
        }
    }

    fn write_revision(&self, objects: BTreeMap<Id, Object>, trailer: Dict) -> Result<(Vec<u8>, usize)> {
        let start = [self.reader.bytes(), b"\n"].concat();
        let (length, mut last) = (start.len(), 0);
        let mut writer = Writer::after(start, length as u64);
        for (id, object) in objects {
            last = writer.output().len();
            writer.object(id, object)?;
        }

        // The first identifier stays with a document for life, and the second tells its revisions apart.
        let old = self.reader.array(self.reader.trailer().get("ID"))?;
        let known = old.last().map_or(self.reader.bytes(), Value::bytes);
        let digest = Sha256::new_with_prefix(known).chain_update(&writer.output()[length..]).finalize();
        let revision = Value::string(&digest[..16]);
        let identifiers = vec![old.first().unwrap_or(&revision).clone(), revision];

        let (previous, style) = self.reader.newest_section();
        let trailer = trailer.with("ID", identifiers).with("Prev", Value::word(previous));
        Ok((writer.finish(trailer, self.unused, style)?, last))
    }

    fn write_encrypted(
        &self,
        mut objects: BTreeMap<Id, Object<'a>>,
        trailer: Dict,
        lock: Id,
        cipher: &Cipher,
    ) -> Result<(Vec<u8>, usize)> {
        for id in self.reader.ids() {
            if !self.changed.contains_key(&id) && id != self.root {
                let object = self.reader.object(id)?;
                objects.insert(id, if describes_layout(&object.value) { Value::Null.into() } else { object });
            }
        }
        let (mut writer, mut last) = (Writer::new(Vec::new(), self.version()?)?, 0);
        for (id, object) in objects {
            last = writer.output().len();
            writer.object(id, if id == lock { object } else { cipher.encrypt(object)? })?;
        }
        // The old identifier is a digest of the plain document, against which a guess at its contents could be tested.
        let identifier = Value::string(random::<16>()?.to_vec());
        let trailer = trailer.with("ID", vec![identifier; 2]).with("Encrypt", lock);
        Ok((writer.finish(trailer, self.unused, IndexStyle::Table)?, last))
    }
}

fn describes_layout(value: &Value) -> bool {
    let Value::Dict(dict) = value else { return false };
    dict.get("Type").is_name("ObjStm") || dict.get("Type").is_name("XRef") || dict.has("Linearized")
}
