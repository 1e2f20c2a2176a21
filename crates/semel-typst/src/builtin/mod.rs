//! The package `@semel/std`: its Typst sources, and the native functions that they find in `sys.semel`.
//!
//! A released version never changes. The archive keeps the sources that a document read, but the native functions come
//! from the running program, so a function that must behave otherwise gets a new name.

mod codes;
mod currency;
mod formats;

use typst::Library;
use typst::foundations::{Binding, Module, Scope, Value};
use typst::syntax::package::PackageSpec;
use typst::syntax::{RootedPath, VirtualRoot};

pub(crate) const NAME: &str = "@semel/std:1.0.0";

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../std/", $name)))),*] };
}

pub(crate) const FILES: &[(&str, &str)] = files![
    "address.typ",
    "banking.typ",
    "codes.typ",
    "epc.typ",
    "export.typ",
    "formats.typ",
    "invoice.typ",
    "lib.typ",
    "swiss-data.typ",
    "swiss-slip.typ",
    "typst.toml",
    "values.typ",
];

/// No version of this package is ever read from a folder, so that a copy cannot change what is rendered.
pub(crate) fn is_reserved(spec: &PackageSpec) -> bool {
    spec.namespace == "semel" && spec.name == "std"
}

pub(crate) fn is_built_in(spec: &PackageSpec) -> bool {
    is_reserved(spec) && spec.to_string() == NAME
}

pub(crate) fn contains(path: &RootedPath) -> bool {
    matches!(path.root(), VirtualRoot::Package(spec) if is_built_in(spec))
}

/// The text of a path that the package [`contains`].
pub(crate) fn file(path: &RootedPath) -> Option<&'static str> {
    FILES.iter().find(|(name, _)| *name == path.vpath().get_without_slash()).map(|&(_, text)| text)
}

pub(crate) fn install(library: &mut Library) {
    let mut scope = Scope::new();
    scope.define_func::<codes::data_matrix>();
    scope.define_func::<codes::qr>();
    scope.define_func::<currency::money>();
    scope.define_func::<formats::date>();
    scope.define_func::<formats::number>();
    scope.define_func::<formats::percent>();
    if let Some(Ok(Value::Module(sys))) = library.global.scope_mut().get_mut("sys").map(Binding::write) {
        sys.scope_mut().define("semel", Module::new("semel", scope));
    }
}
