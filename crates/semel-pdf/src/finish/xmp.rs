//! The document's XMP metadata. It is added to in place, so all that it says stays as it was written.

use roxmltree::{Document, Node};

use crate::error::{Error, Result, malformed};
use crate::file::{Object, Reader, Value, decode};

const RDF: &str = "http://www.w3.org/1999/02/22-rdf-syntax-ns#";
const PDFA: &str = "http://www.aiim.org/pdfa/ns/";

/// Far above real metadata. The parser recurses, so this bounds its depth too.
const MAX_ELEMENTS: usize = 2000;

/// Properties in a namespace that PDF/A does not know, and so wants described.
pub(super) struct Schema<'a> {
    pub(super) title: &'a str,
    pub(super) namespace: &'a str,
    pub(super) prefix: &'a str,
    /// Each with its name, value and description, none of which may need escaping.
    pub(super) properties: &'a [[&'a str; 3]],
}

/// Empty if there is none.
pub(super) fn read(reader: &Reader) -> Result<String> {
    let &Value::Ref(id) = reader.catalog()?.get("Metadata") else { return Ok(String::new()) };
    let Object { value: Value::Dict(dict), stream: Some(data) } = reader.object(id)? else { return Ok(String::new()) };
    String::from_utf8(decode(&dict, &data)?.into_owned()).map_err(|_| malformed("its metadata is not UTF-8"))
}

/// Which part of PDF/A the document claims to follow.
pub(super) fn pdfa_part(xmp: &str) -> Result<Option<String>> {
    let namespace = format!("{PDFA}id/");
    if !xmp.contains(&namespace) {
        return Ok(None);
    }
    let name = (namespace.as_str(), "part");
    let document = parse(xmp)?;
    let mut claims = document.descendants();
    let part = claims.find_map(|node| if node.has_tag_name(name) { node.text() } else { node.attribute(name) });
    Ok(part.map(|part| part.trim().to_owned()))
}

pub(super) fn with_schema(xmp: &str, schema: &Schema) -> Result<String> {
    let Schema { title, namespace, prefix, properties } = schema;
    let document = parse(xmp)?;
    if document.descendants().any(|node| node.namespaces().any(|known| known.uri() == *namespace)) {
        return Err(Error::Unsupported(format!("its metadata uses the {title} already")));
    }

    let (mut values, mut described) = (String::new(), String::new());
    for [name, value, description] in *properties {
        values += &format!("<{prefix}:{name}>{value}</{prefix}:{name}>");
        described += &format!(
            "<rdf:li rdf:parseType=\"Resource\"><pdfaProperty:name>{name}</pdfaProperty:name>\
             <pdfaProperty:valueType>Text</pdfaProperty:valueType>\
             <pdfaProperty:category>external</pdfaProperty:category>\
             <pdfaProperty:description>{description}</pdfaProperty:description></rdf:li>"
        );
    }
    let entry = format!(
        "<rdf:li rdf:parseType=\"Resource\" xmlns:pdfaSchema=\"{PDFA}schema#\" xmlns:pdfaProperty=\"{PDFA}property#\">\
         <pdfaSchema:schema>{title}</pdfaSchema:schema><pdfaSchema:namespaceURI>{namespace}</pdfaSchema:namespaceURI>\
         <pdfaSchema:prefix>{prefix}</pdfaSchema:prefix>\
         <pdfaSchema:property><rdf:Seq>{described}</rdf:Seq></pdfaSchema:property></rdf:li>"
    );
    let values = format!("<rdf:Description rdf:about=\"\" xmlns:{prefix}=\"{namespace}\">{values}</rdf:Description>");

    let unusual = || Error::Unsupported("its metadata is laid out in an unusual way".into());
    let end_of = |node: Node| {
        let is_usual = node.has_children() && node.lookup_namespace_uri(Some("rdf")) == Some(RDF);
        xmp[..node.range().end].rfind("</").filter(|_| is_usual).ok_or_else(unusual)
    };
    let root = document.descendants().find(|node| node.has_tag_name((RDF, "RDF"))).ok_or_else(unusual)?;
    let extension = format!("{PDFA}extension/");
    let mut out = xmp.to_owned();
    out.insert_str(end_of(root)?, &values);
    // A second list of schemas would be a repeated property, which XMP forbids.
    match root.descendants().find(|node| node.has_tag_name((extension.as_str(), "schemas"))) {
        Some(list) => out.insert_str(end_of(list.first_element_child().ok_or_else(unusual)?)?, &entry),
        None => out.insert_str(
            end_of(root)?,
            &format!(
                "<rdf:Description rdf:about=\"\" xmlns:pdfaExtension=\"{extension}\">\
                 <pdfaExtension:schemas><rdf:Bag>{entry}</rdf:Bag></pdfaExtension:schemas></rdf:Description>"
            ),
        ),
    }
    Ok(out)
}

fn parse(xmp: &str) -> Result<Document<'_>> {
    if xmp.matches('<').count() > 2 * MAX_ELEMENTS {
        return Err(Error::Unsupported(format!("its metadata has more than {MAX_ELEMENTS} elements")));
    }
    Document::parse(xmp).map_err(|error| malformed(format!("its metadata is not XML ({error})")))
}
