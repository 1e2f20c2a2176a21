use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::edit::Edit;
use super::xmp::{self, Schema};
use crate::error::{Error, Result};
use crate::file::{Dict, Object, Value};

/// An invoice or credit note in CII XML, to be attached as Factur-X and ZUGFeRD ask. The XML is not looked into.
#[derive(Clone, Copy, Debug)]
pub struct FacturX<'a> {
    xml: &'a [u8],
}

impl<'a> FacturX<'a> {
    /// The name of the attachment.
    pub const FILE_NAME: &'static str = "factur-x.xml";

    /// XML in the profile EN 16931.
    pub fn new(xml: &'a [u8]) -> Self {
        Self { xml }
    }

    // Issued documents must come out the same when they are made again, so no byte that this adds may ever change.
    pub(super) fn attach(&self, edit: &mut Edit) -> Result<()> {
        let reader = edit.reader;
        let metadata = xmp::read(reader)?;
        let (&Value::Ref(metadata_id), Some("3")) =
            (edit.catalog.get("Metadata"), xmp::pdfa_part(&metadata)?.as_deref())
        else {
            return Err(Error::NotPdfA3);
        };
        let mut files = reader.names("EmbeddedFiles")?.0;
        if files.iter().any(|(name, _)| name.eq_ignore_ascii_case(Self::FILE_NAME.as_bytes())) {
            return Err(Error::Unsupported(format!("it has an attachment named {} already", Self::FILE_NAME)));
        }
        let dict = Dict::of_type("Metadata").with("Subtype", Value::name("XML"));
        edit.set(metadata_id, Object::stream(dict, xmp::with_schema(&metadata, &SCHEMA)?.into_bytes()));

        let info = reader.dict(reader.trailer().get("Info"))?.unwrap_or_default();
        let date = info.get(if info.has("ModDate") { "ModDate" } else { "CreationDate" }).clone();
        let dict = Dict::of_type("EmbeddedFile")
            .with("Subtype", Value::name("text/xml"))
            .with("Params", Dict::default().with("Size", Value::word(self.xml.len())).with("ModDate", date))
            .with("Filter", Value::name("FlateDecode"));
        let mut packed = ZlibEncoder::new(Vec::new(), Compression::new(6));
        packed.write_all(self.xml)?;
        let contents = edit.add(Object::stream(dict, packed.finish()?));
        let file = edit.add(
            Dict::of_type("Filespec")
                .with("F", Value::text(Self::FILE_NAME))
                .with("UF", Value::text(Self::FILE_NAME))
                .with("Desc", Value::text("Factur-X/ZUGFeRD invoice"))
                .with("AFRelationship", Value::name("Alternative"))
                .with("EF", Dict::default().with("F", contents).with("UF", contents)),
        );

        files.push((Self::FILE_NAME.as_bytes().into(), file.into()));
        files.sort_by(|a, b| a.0.cmp(&b.0));
        let files: Vec<_> = files.into_iter().flat_map(|(name, file)| [Value::String(name), file]).collect();
        let names = reader.dict(edit.catalog.get("Names"))?.unwrap_or_default();
        let names = names.with("EmbeddedFiles", Dict::default().with("Names", files));
        edit.catalog = edit.extended(edit.catalog.clone(), "AF", file)?.with("Names", names);
        Ok(())
    }
}

const SCHEMA: Schema = Schema {
    title: "Factur-X PDFA Extension Schema",
    namespace: "urn:factur-x:pdfa:CrossIndustryDocument:invoice:1p0#",
    prefix: "fx",
    properties: &[
        ["DocumentFileName", FacturX::FILE_NAME, "The attachment that holds the invoice"],
        ["DocumentType", "INVOICE", "The kind of business document"],
        ["Version", "1.0", "The version of Factur-X"],
        ["ConformanceLevel", "EN 16931", "The profile that the XML follows"],
    ],
};
