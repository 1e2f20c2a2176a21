//! The OpenAPI description, and checking a request against it.

use std::collections::{HashMap, HashSet};

use axum::http::StatusCode;
use semel_wire::msgpack;
use serde_json::{Map, Value, json};

use super::operation::{Gives, Takes};
use super::{JSON, Operation, ROOT};
use crate::http::problem::Problem;

const OVERVIEW: &str = "Pushes, reads and steers jobs under the same rules and tokens as the wire protocol. \
    Times are Unix milliseconds, and durations are milliseconds. A response may gain fields in any release.";

fn reference(kind: &str, name: &str) -> Value {
    json!({"$ref": format!("#/components/{kind}/{name}")})
}

fn content(schema: Option<&str>) -> Value {
    schema.map_or(json!({}), |schema| json!({"schema": reference("schemas", schema)}))
}

/// The parameters and schemas that operations name: those of `components.json`, and those of the mounts.
pub(in crate::http) struct Components(Value);

impl Components {
    pub(in crate::http) fn own() -> Result<Self, String> {
        let mut own = Self(json!({}));
        own.add(include_str!("components.json")).map(|()| own)
    }

    pub(in crate::http) fn add(&mut self, json: &str) -> Result<(), String> {
        let unreadable = |error| format!("their components cannot be read: {error}");
        let kinds: HashMap<String, Map<String, Value>> = serde_json::from_str(json).map_err(unreadable)?;
        for (kind, components) in kinds {
            for (name, component) in components {
                match &mut self.0[&kind][&name] {
                    place @ Value::Null => *place = component,
                    known if *known == component => {}
                    _ => return Err(format!("two different {kind} are named {name}")),
                }
            }
        }
        Ok(())
    }

    /// Refuses operations that clash, or that name a component which is not here.
    pub(in crate::http) fn check(&self, operations: &[Operation]) -> Result<(), String> {
        let (mut routes, mut ids, mut spellings) = (HashSet::new(), HashSet::new(), HashMap::new());
        for operation @ Operation { method, path, id, .. } in operations {
            let shape: Vec<_> = path.split('/').map(|part| if part.starts_with('{') { "{}" } else { part }).collect();
            if !routes.insert((method, path)) || !ids.insert(id) || *spellings.entry(shape).or_insert(path) != path {
                return Err(format!("{operation:?} ({id}) clashes with an earlier operation"));
            }
            let taken = if let Takes::Json(schema) = operation.body { Some(schema) } else { None };
            let schemas = operation.responses.iter().filter_map(|gives| gives.schema).chain(taken);
            let parameters = operation.all_parameters().map(|name| ("parameters", name));
            let mut named = parameters.chain(schemas.map(|name| ("schemas", name)));
            if let Some((kind, name)) = named.find(|(kind, name)| self.0[kind][name].is_null()) {
                return Err(format!("{operation:?} names {name}, which is not among the {kind}"));
            }
        }
        Ok(())
    }

    pub(super) fn describe(&self, operations: &[Operation]) -> Value {
        let mut paths = json!({});
        for operation in operations {
            paths[format!("{ROOT}{}", operation.path)][operation.method.as_str().to_lowercase()] = describe(operation);
        }
        json!({
            "openapi": "3.1.0",
            "info": {"title": "semel", "version": env!("CARGO_PKG_VERSION"), "description": OVERVIEW},
            // The second entry is for a broker without tokens.
            "security": [{"token": []}, {}],
            "paths": paths,
            "components": self.0,
        })
    }

    pub(super) fn query_of<'a>(&'a self, operation: &Operation) -> Vec<Parameter<'a>> {
        let all = operation.parameters.iter().map(|name| &self.0["parameters"][name]);
        all.filter(|parameter| parameter["in"] == "query").map(Parameter).collect()
    }

    /// Whether the schema says which fields there are.
    pub(super) fn has_fields(&self, schema: &str) -> bool {
        self.0["schemas"][schema]["properties"].is_object()
    }

    /// Refuses a field that the schema lacks, which the wire protocol would ignore. The engine checks the values.
    pub(super) fn check_fields(&self, body: msgpack::Value<'_>, schema: &str) -> Result<(), Problem> {
        check(&self.0, body, &self.0["schemas"][schema]).map_err(|fault| Problem::Invalid(format!("body{fault}.")))
    }
}

fn describe(operation: &Operation) -> Value {
    let mut responses = json!({"default": reference("responses", "Problem")});
    for Gives { status, media_type, schema } in &operation.responses {
        let response = &mut responses[status.to_string()];
        let reason = StatusCode::from_u16(*status).ok().and_then(|status| status.canonical_reason());
        response["description"] = reason.unwrap_or_default().into();
        response["content"][media_type] = content(*schema);
    }
    if operation.responses.is_empty() {
        responses["204"] = json!({"description": "No Content"});
    }
    let mut described = json!({
        "operationId": operation.id,
        "summary": operation.summary,
        "x-role": operation.role.name(),
        "parameters": operation.all_parameters().map(|name| reference("parameters", name)).collect::<Vec<_>>(),
        "responses": responses,
    });
    let taken: Value = match operation.body {
        Takes::Nothing => return described,
        Takes::Json(schema) => json!({JSON: content(Some(schema))}),
        Takes::Bytes(media_types) => media_types.iter().map(|&media_type| (media_type, content(None))).collect(),
    };
    described["requestBody"] = json!({"required": true, "content": taken});
    described
}

/// A parameter of the query string.
#[derive(Clone, Copy)]
pub(super) struct Parameter<'a>(&'a Value);

impl<'a> Parameter<'a> {
    pub(super) fn name(self) -> &'a str {
        self.0["name"].as_str().unwrap_or_default()
    }

    /// What was given, as the type that it is described to have, or else the default.
    pub(super) fn read(self, given: &[&str]) -> Result<Value, Problem> {
        let (name, schema) = (self.name(), &self.0["schema"]);
        let wrong = |rule: &str| Problem::Invalid(format!("The parameter {name} {rule}."));
        let text = match given {
            [] if self.0["required"] == true => return Err(wrong("is required")),
            [] => return Ok(schema["default"].clone()),
            _ if schema["type"] == "array" && self.0["explode"] == true => return Ok(given.into()),
            [text] => *text,
            _ => return Err(wrong("is given twice")),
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

/// The error starts with the path to the fault.
fn check(components: &Value, value: msgpack::Value<'_>, schema: &Value) -> Result<(), String> {
    let target = schema["$ref"].as_str().and_then(|target| components.pointer(target.strip_prefix("#/components")?));
    let schema = target.unwrap_or(schema);
    if let (Some(items), Some(schema)) = (value.as_array(), schema.get("items")) {
        return items.enumerate().try_for_each(|(index, item)| {
            check(components, item, schema).map_err(|fault| format!("[{index}]{fault}"))
        });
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
            check(components, value, schema).map_err(|fault| format!(".{key}{fault}"))?;
        }
    }
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    required.find(|key| value.get(key).is_none()).map_or(Ok(()), |key| Err(format!(".{key} is required")))
}
