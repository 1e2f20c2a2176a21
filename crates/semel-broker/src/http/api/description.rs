//! The OpenAPI description, and checking a request against it.

use std::sync::LazyLock;

use semel_wire::msgpack;
use serde_json::{Value, json};

use super::{Operation, ROOT};
use crate::http::problem::Problem;

static COMPONENTS: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("components.json")).expect("components.json is JSON"));

const OVERVIEW: &str = "Pushes, reads and steers jobs under the same rules and tokens as the wire protocol. \
    Times are Unix milliseconds, and durations are milliseconds. A response may gain fields in any release.";

fn reference(kind: &str, name: &str) -> Value {
    json!({"$ref": format!("#/components/{kind}/{name}")})
}

fn content(schema: &str) -> Value {
    json!({"application/json": {"schema": reference("schemas", schema)}})
}

pub(super) fn of(operations: impl Iterator<Item = Operation>) -> Value {
    let mut paths = json!({});
    for operation in operations {
        paths[format!("{ROOT}{}", operation.path)][operation.method.as_str().to_lowercase()] = describe(&operation);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "semel", "version": env!("CARGO_PKG_VERSION"), "description": OVERVIEW},
        // The second entry is for a broker without tokens.
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": *COMPONENTS,
    })
}

fn describe(operation: &Operation) -> Value {
    let in_path = operation.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameters = in_path.chain(operation.parameters.iter().copied()).map(|name| reference("parameters", name));
    let mut success = json!({"description": operation.status.canonical_reason()});
    if let Some(schema) = operation.response {
        success["content"] = content(schema);
    }
    let mut described = json!({
        "operationId": operation.id,
        "summary": operation.summary,
        "parameters": parameters.collect::<Vec<_>>(),
        "responses": {(operation.status.as_str()): success, "default": reference("responses", "Problem")},
    });
    if let Some(schema) = operation.body {
        described["requestBody"] = json!({"required": true, "content": content(schema)});
    }
    described
}

/// A parameter of the query string.
#[derive(Clone, Copy)]
pub(super) struct Parameter(&'static Value);

impl Parameter {
    pub(super) fn all_of(operation: &Operation) -> impl Iterator<Item = Self> {
        let all = operation.parameters.iter().map(|name| &COMPONENTS["parameters"][name]);
        all.filter(|parameter| parameter["in"] == "query").map(Self)
    }

    pub(super) fn name(self) -> &'static str {
        self.0["name"].as_str().unwrap_or_default()
    }

    /// What was given, as the type that it is described to have, or else the default.
    pub(super) fn read(self, given: Option<&str>) -> Result<Value, Problem> {
        let (name, schema) = (self.name(), &self.0["schema"]);
        let wrong = |rule: &str| Problem::Invalid(format!("The parameter {name} {rule}."));
        let Some(text) = given else {
            return if self.0["required"] == true { Err(wrong("is required")) } else { Ok(schema["default"].clone()) };
        };
        if let (Some(least), Some(most)) = (schema["minimum"].as_u64(), schema["maximum"].as_u64()) {
            let number = text.parse::<u64>().ok().filter(|number| (least..=most).contains(number));
            return number
                .map(Value::from)
                .ok_or_else(|| wrong(&format!("must be a whole number from {least} to {most}")));
        }
        match &schema["enum"] {
            choices @ Value::Array(all) if !all.contains(&text.into()) => {
                Err(wrong(&format!("must be one of {choices}")))
            }
            _ if schema["type"] == "array" => Ok(text.split(',').collect()),
            _ => Ok(text.into()),
        }
    }
}

/// Refuses a field that the schema lacks, which the wire protocol would ignore. The engine checks the values.
pub(super) fn check_fields(body: msgpack::Value<'_>, schema: &str) -> Result<(), Problem> {
    check(body, &COMPONENTS["schemas"][schema]).map_err(|fault| Problem::Invalid(format!("body{fault}.")))
}

/// The error starts with the path to the fault.
fn check(value: msgpack::Value<'_>, schema: &Value) -> Result<(), String> {
    let target = schema["$ref"].as_str().and_then(|target| COMPONENTS.pointer(target.strip_prefix("#/components")?));
    let schema = target.unwrap_or(schema);
    if let (Some(items), Some(schema)) = (value.as_array(), schema.get("items")) {
        return items
            .enumerate()
            .try_for_each(|(index, item)| check(item, schema).map_err(|fault| format!("[{index}]{fault}")));
    }
    let Some(known) = schema["properties"].as_object() else { return Ok(()) };
    let Some(entries) = value.as_map() else {
        return if schema["type"] == "object" { Err(" must be an object".into()) } else { Ok(()) };
    };
    for (key, value) in entries.named() {
        let Some(schema) = known.get(key) else {
            let (key, known) = (&key[..key.floor_char_boundary(100)], known.keys().cloned().collect::<Vec<_>>());
            return Err(format!(" has no field {key:?}. Its fields are {}", known.join(", ")));
        };
        if !value.is_nil() {
            check(value, schema).map_err(|fault| format!(".{key}{fault}"))?;
        }
    }
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    required.find(|key| value.get(key).is_none()).map_or(Ok(()), |key| Err(format!(".{key} is required")))
}
