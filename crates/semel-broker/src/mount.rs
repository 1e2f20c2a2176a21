//! Serving a program's own routes and pages on the broker's HTTP address.
//!
//! They are behind the same tokens, guards and memory limits as the broker's, and in the same OpenAPI description.
//!
//! ```
//! use semel_broker::mount::{Call, Mount, Operation, Response};
//! use semel_broker::{Broker, Options, Role, Storage};
//!
//! let greet = |call: Call| async move { Ok(Response::json(200, &format!("Hello, {}", call.caller().name()).into())) };
//! let mount = Mount::new()
//!     .components(r#"{"schemas": {"Greeting": {"type": "string"}}}"#)
//!     .operation(Operation::get("/greeting", "greet", Role::Read, greet).gives("Greeting"));
//!
//! let mut options = Options::new(Storage::Memory);
//! options.http = Some(([127, 0, 0, 1], 0).into());
//! Broker::start_with(options, vec![mount])?.shutdown();
//! # Ok::<(), semel_broker::Error>(())
//! ```

use serde_json::{Map, Value};

pub use crate::http::{Call, Operation};

/// Operations, files and dashboard sections to serve. [`Broker::start_with`](crate::Broker::start_with) checks them.
#[derive(Debug, Default)]
#[must_use]
pub struct Mount {
    pub(crate) components: Vec<&'static str>,
    pub(crate) operations: Vec<Operation>,
    pub(crate) files: Vec<(&'static str, &'static str)>,
    pub(crate) sections: Vec<[&'static str; 3]>,
}

impl Mount {
    /// One that serves nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds OpenAPI components, as JSON with the keys `parameters` and `schemas`. They share their names with the
    /// broker's own.
    pub fn components(mut self, json: &'static str) -> Self {
        self.components.push(json);
        self
    }

    /// Adds an operation.
    pub fn operation(self, operation: Operation) -> Self {
        self.operations([operation])
    }

    /// Adds several.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.operations.extend(operations);
        self
    }

    /// Serves a script, style sheet or SVG picture at `/assets/{name}`, to anyone.
    pub fn file(mut self, name: &'static str, text: &'static str) -> Self {
        self.files.push((name, text));
        self
    }

    /// Gives the dashboard a section at `#/{id}`, for the tokens that have any document set.
    ///
    /// `module` names a [`file`](Self::file) that exports `page`. The mount's style sheets are loaded with it.
    pub fn section(mut self, id: &'static str, label: &'static str, module: &'static str) -> Self {
        self.sections.push([id, label, module]);
        self
    }
}

/// What an operation answers.
#[derive(Debug)]
#[must_use]
pub struct Response {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Vec<u8>,
}

impl Response {
    /// One without a body.
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    /// One with a body of any type.
    pub fn bytes(status: u16, media_type: &str, body: Vec<u8>) -> Self {
        Self { body, ..Self::empty(status) }.header("content-type", media_type)
    }

    /// One with JSON.
    pub fn json(status: u16, body: &Value) -> Self {
        Self::bytes(status, "application/json", format!("{body}\n").into_bytes())
    }

    /// Adds a header. If it cannot be one, as with a line break in it, the answer is a 500.
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }
}

/// A refusal, which is sent in the form of RFC 9457.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub(crate) status: u16,
    pub(crate) code: &'static str,
    detail: String,
    pub(crate) members: Map<String, Value>,
}

impl Problem {
    /// `code` is for programs, and `detail` for people.
    pub fn new(status: u16, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into(), members: Map::new() }
    }

    /// A 400, as the broker's own operations give it.
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(400, "invalid", detail)
    }

    /// A 404, likewise.
    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(404, "not-found", detail)
    }

    /// Adds an extension member.
    #[must_use]
    pub fn with(mut self, key: &'static str, value: Value) -> Self {
        self.members.insert(key.into(), value);
        self
    }
}
