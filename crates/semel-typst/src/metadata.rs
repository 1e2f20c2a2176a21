//! What a template tells semel through labelled `metadata`: its exports, and its invoice.

use semel_stream::Failure;
use semel_stream::record::Exports;
use typst::foundations::{Label, Selector, Value};
use typst::introspection::{Introspector, MetadataElem};
use typst::syntax::ast::{self, Arg, Expr};
use typst::syntax::{FileId, SyntaxNode, VirtualRoot};
use typst::utils::PicoStr;
use typst_layout::PagedDocument;

use crate::builtin;

const EXPORT_LABEL: &str = "semel-export";
const INVOICE_LABEL: &str = "semel-invoice";
const MAX_EXPORT_BYTES: usize = 64 << 10;

fn labelled(document: &PagedDocument, label: &str) -> Vec<Value> {
    let found = Label::new(PicoStr::intern(label)).map(|label| document.introspector().query(&Selector::Label(label)));
    found.iter().flatten().filter_map(|content| Some(content.to_packed::<MetadataElem>()?.value.clone())).collect()
}

pub(crate) fn invoices(document: &PagedDocument) -> Result<Vec<serde_json::Value>, Failure> {
    let json = labelled(document, INVOICE_LABEL).iter().map(serde_json::to_value).collect::<Result<_, _>>();
    json.map_err(|error| Failure::render(format!("the metadata <{INVOICE_LABEL}> cannot be read: {error}")))
}

/// Fails if the document is one invoice, and has another number than the run gave it.
pub(crate) fn check_number(document: &PagedDocument, given: &str) -> Result<(), Failure> {
    let [Value::Dict(invoice)] = &labelled(document, INVOICE_LABEL)[..] else { return Ok(()) };
    match invoice.get("number").ok().and_then(text) {
        Some(stated) if stated != given.trim() => Err(Failure::render(format!(
            "the invoice has the number {stated:?}, and not the one that the run gives it; in the template, write \
             invoice(number: data.number, ...)"
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn exports(document: &PagedDocument) -> Result<Exports, Failure> {
    let (mut exports, mut size_bytes) = (Exports::new(), 0);
    for value in labelled(document, EXPORT_LABEL) {
        let Value::Dict(values) = value else {
            return Err(Failure::render(format!(
                "the metadata <{EXPORT_LABEL}> must be a dictionary, like (total: 7)"
            )));
        };
        for (name, value) in values {
            let text = text(&value).ok_or_else(|| {
                let kind = value.ty();
                Failure::render(format!("the export `{name}` is of the type {kind}; export a text, a number or a date"))
            })?;
            match exports.get(name.as_str()) {
                Some(earlier) if *earlier == text => continue,
                Some(earlier) => {
                    return Err(Failure::render(format!(
                        "`{name}` is exported as {earlier:?} and as {text:?}; keep one"
                    )));
                }
                None => size_bytes += name.len() + text.len(),
            }
            if size_bytes > MAX_EXPORT_BYTES {
                return Err(Failure::render("the exports are over the limit of 64 KiB; export less"));
            }
            exports.insert(name.into(), text);
        }
    }
    Ok(exports)
}

/// As a table's cell would have it.
fn text(value: &Value) -> Option<String> {
    Some(match value {
        Value::None => String::new(),
        Value::Str(text) => text.as_str().into(),
        Value::Bool(truth) => truth.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Decimal(number) => number.to_string().replace('\u{2212}', "-"),
        Value::Datetime(date) => format!("{:04}-{:02}-{:02}", date.year()?, date.month()?, date.day()?),
        _ => return None,
    })
}

/// Whether this piece of `file` may export `name`: a call of `export` that may name it, the label itself, or
/// code from a computed path.
pub(crate) fn may_export(node: &SyntaxNode, file: FileId, name: &str) -> bool {
    if let Some(label) = node.cast::<ast::Label>() {
        return label.get() == EXPORT_LABEL && !builtin::contains(&file);
    }
    let source = node.cast::<ast::ModuleImport>().map(|import| import.source());
    if let Some(source) = source.or_else(|| node.cast::<ast::ModuleInclude>().map(|include| include.source())) {
        return *file.root() == VirtualRoot::Project && !matches!(source, Expr::Str(_));
    }
    let Some(call) = node.cast::<ast::FuncCall>() else { return false };
    let is_export = match call.callee() {
        Expr::Ident(function) => function.as_str() == "export",
        Expr::FieldAccess(access) => access.field().as_str() == "export",
        _ => false,
    };
    is_export && call.args().items().any(|arg| !matches!(arg, Arg::Named(named) if named.name().as_str() != name))
}
