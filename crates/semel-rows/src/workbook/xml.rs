//! The XML parts of a workbook's archive.

use std::borrow::Cow;
use std::io::BufReader;
use std::ops::ControlFlow;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

use super::damaged;
use crate::Error;
use crate::input_file::CheckedReader;

pub(super) type Archive = ZipArchive<CheckedReader>;

/// Calls `visit` with each event of a part, until it breaks. An empty element starts and ends like any other.
pub(super) fn read(
    archive: &mut Archive,
    part: usize,
    mut visit: impl FnMut(Event<'_>) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let mut reader = Reader::from_reader(BufReader::new(archive.by_index(part).map_err(damaged)?));
    reader.config_mut().expand_empty_elements = true;
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(damaged)?;
        if event == Event::Eof || visit(event)?.is_break() {
            return Ok(());
        }
    }
}

/// Calls `visit` with the start of each element of a part.
pub(super) fn elements(
    archive: &mut Archive,
    part: usize,
    mut visit: impl FnMut(&BytesStart<'_>),
) -> Result<(), Error> {
    read(archive, part, |event| {
        if let Event::Start(element) = event {
            visit(&element);
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// The first attribute called `name`, whatever its prefix.
pub(super) fn attribute<'a>(element: &'a BytesStart<'_>, name: &str) -> Option<Cow<'a, str>> {
    let mut attributes = element.attributes();
    let found = attributes.with_checks(false).flatten().find(|found| found.key.local_name().as_ref() == name)?;
    found.normalized_value(XmlVersion::Implicit1_0).ok()
}
