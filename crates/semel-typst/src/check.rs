//! Finds, without running a template, the faults that would fail every record.

use std::collections::HashSet;

use semel_stream::Manifest;
use typst::diag::{At, FileError, SourceDiagnostic, SourceResult, StrResult, bail};
use typst::foundations::PathOrStr;
use typst::syntax::ast::{self, Arg, Expr};
use typst::syntax::package::{PackageManifest, PackageSpec};
use typst::syntax::{FileId, RootedPath, Span, SyntaxKind, SyntaxNode, VirtualPath, VirtualRoot};

use crate::builtin;
use crate::files::Files;
use crate::world::Template;

/// The functions whose first argument is a path.
const LOADERS: [&str; 10] = ["bibliography", "cbor", "csv", "image", "json", "plugin", "read", "toml", "xml", "yaml"];

/// Parses the template and all that it imports or includes by a literal path, in packages too, through `files`.
pub(crate) fn check(template: Template, manifest: &Manifest, files: &Files) -> SourceResult<()> {
    let walk = Walk::through(template, manifest.date.is_some(), None, files)?;
    if !walk.has_date && !walk.may_set_date && manifest.profiles().any(|profile| profile.starts_with("a-")) {
        bail!(Span::detached(), "PDF/A error: missing document date");
    }
    Ok(())
}

pub(crate) type Sought<'a> = &'a dyn Fn(&SyntaxNode, FileId) -> bool;

/// Whether the same files have such a piece of code.
pub(crate) fn finds(template: Template, sought: Sought<'_>, files: &Files) -> bool {
    Walk::through(template, true, Some(sought), files).is_ok_and(|walk| walk.has_found)
}

/// Throughout, `certain` means that the code runs whatever the record. Only then is a missing file or date a fault.
struct Walk<'a> {
    template: Template,
    files: &'a Files,
    has_date: bool,
    /// The template gives the document a date, or runs code that was not looked at.
    may_set_date: bool,
    sought: Option<Sought<'a>>,
    has_found: bool,
    pending: Vec<(FileId, Span, bool)>,
}

impl<'a> Walk<'a> {
    fn through(template: Template, has_date: bool, sought: Option<Sought<'a>>, files: &'a Files) -> SourceResult<Self> {
        let pending = vec![(template.main, Span::detached(), true)];
        let mut walk = Self { template, files, has_date, may_set_date: false, sought, has_found: false, pending };
        let mut seen = HashSet::new();
        while let Some((id, named_at, certain)) = walk.pending.pop() {
            if seen.insert((id, certain)) {
                walk.file(id, named_at, certain)?;
            }
        }
        Ok(walk)
    }

    fn file(&mut self, id: FileId, named_at: Span, certain: bool) -> SourceResult<()> {
        let source = match self.files.source(id) {
            Err(_) if !certain => return Ok(()),
            source => source.at(named_at)?,
        };
        let (errors, _) = source.root().errors_and_warnings();
        // A user cannot mend a package, so one is refused only for what is sure to run.
        if !errors.is_empty() && (certain || *id.root() == VirtualRoot::Project) {
            return Err(errors.into_iter().map(SourceDiagnostic::from).collect());
        }
        let mut nodes = vec![(source.root(), certain)];
        while let Some((node, certain)) = nodes.pop() {
            self.node(node, id, certain)?;
            nodes.extend(node.children().rev().map(|child| (child, certain && !may_skip_children(node))));
        }
        Ok(())
    }

    fn node(&mut self, node: &SyntaxNode, file: FileId, certain: bool) -> SourceResult<()> {
        self.has_found |= self.sought.is_some_and(|sought| sought(node, file));
        match node.cast::<Expr>() {
            Some(Expr::ModuleImport(import)) => self.import(import.source(), node.span(), file, certain)?,
            Some(Expr::ModuleInclude(include)) => self.import(include.source(), node.span(), file, certain)?,
            Some(Expr::SetRule(rule)) if last_name(rule.target()) == Some("document") => {
                self.may_set_date |=
                    rule.args().items().any(|arg| !matches!(arg, Arg::Named(named) if named.name().as_str() != "date"));
            }
            Some(Expr::FuncCall(call)) => self.call(call, node.span(), file, certain)?,
            _ => {}
        }
        Ok(())
    }

    fn import(&mut self, source: Expr, span: Span, file: FileId, certain: bool) -> SourceResult<()> {
        let Expr::Str(path) = source else {
            self.may_set_date = true;
            return Ok(());
        };
        let path = path.get();
        let resolved = if path.starts_with('@') {
            self.may_set_date |= path != builtin::NAME;
            path.parse::<PackageSpec>().and_then(|spec| entry_point(&spec, self.files)).at(span)
        } else {
            PathOrStr::Str(path.into()).resolve(file).at(span)
        };
        let outcome = resolved.map(|path| self.pending.push((path.intern(), span, certain)));
        if certain { outcome } else { Ok(()) }
    }

    fn call(&mut self, call: ast::FuncCall, span: Span, file: FileId, certain: bool) -> SourceResult<()> {
        match (last_name(call.callee()), call.callee(), call.args().items().next()) {
            (Some("today"), Expr::FieldAccess(access), _)
                if certain && !self.has_date && last_name(access.target()) == Some("datetime") =>
            {
                bail!(span, "unable to get the current date")
            }
            (Some("eval"), ..) => self.may_set_date = true,
            (Some(name), _, Some(Arg::Pos(Expr::Str(path)))) if LOADERS.contains(&name) => {
                // A file that is missing is no fault here: the template may have its own function of that name.
                let id = PathOrStr::Str(path.get().into()).resolve(file).map(RootedPath::intern);
                if let Some(id) = id.ok().filter(|&id| id != self.template.record) {
                    let _ = self.files.bytes(id);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

pub(crate) fn entry_point(spec: &PackageSpec, files: &Files) -> StrResult<RootedPath> {
    let path = VirtualPath::new("typst.toml").map_err(|error| error.to_string())?;
    let id = RootedPath::new(VirtualRoot::Package(spec.clone()), path).intern();
    let bytes = files.bytes(id)?;
    let manifest: PackageManifest = toml::from_str(bytes.as_str().map_err(FileError::from)?)
        .map_err(|error| format!("the manifest of {spec} is malformed ({})", error.message()))?;
    manifest.validate(spec)?;
    PathOrStr::Str(manifest.package.entrypoint.into()).resolve(id).map_err(|error| error.message().clone())
}

fn may_skip_children(node: &SyntaxNode) -> bool {
    use SyntaxKind::{Binary, Closure, Conditional, Contextual, ForLoop, WhileLoop};
    matches!(node.kind(), Binary | Closure | Conditional | Contextual | ForLoop | WhileLoop)
        || node.cast::<ast::SetRule>().is_some_and(|rule| rule.condition().is_some())
}

/// `image`, for both `image` and `std.image`.
fn last_name(expr: Expr<'_>) -> Option<&str> {
    match expr {
        Expr::Ident(name) => Some(name.as_str()),
        Expr::FieldAccess(access) => Some(access.field().as_str()),
        _ => None,
    }
}
