//! From metadata to XML, and with stock Typst from the arguments of `invoice(...)` to an outside judge.

#![allow(clippy::unwrap_used)]

mod judged;
mod typst;
mod xml;
