//! A record as `sys.inputs`, in which every value is text, as with `typst compile --input`.

use std::fmt;

use semel_stream::{Failure, Inputs};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use typst::Library;
use typst::foundations::{Binding, Dict, Module, Value};
use typst::utils::LazyHash;

/// `library`, with `record` as its inputs.
pub(crate) fn library_with(library: &Library, record: &str, how: Inputs) -> Result<LazyHash<Library>, Failure> {
    let inputs = match how {
        Inputs::Json => Dict::from_iter([("data".into(), Value::Str(record.into()))]),
        _ => serde_json::Deserializer::from_str(record)
            .deserialize_map(Fields)
            .map_err(|_| Failure::invalid("the record has no fields to give as inputs; give it as JSON instead"))?,
    };
    let mut library = library.clone();
    set_inputs(&mut library.global, &inputs);
    if let Ok(Value::Module(std)) = library.std.write() {
        set_inputs(std, &inputs);
    }
    Ok(LazyHash::new(library))
}

fn set_inputs(global: &mut Module, inputs: &Dict) {
    if let Some(Ok(Value::Module(sys))) = global.scope_mut().get_mut("sys").map(Binding::write) {
        sys.scope_mut().bind("inputs".into(), Binding::detached(inputs.clone()));
    }
}

/// Keeps the order of the fields and the spelling of numbers.
struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Dict;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Dict, A::Error> {
        let mut inputs = Dict::new();
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            let text = serde_json::from_str::<Option<String>>(value.get());
            let text = text.map_or_else(|_| value.get().into(), Option::unwrap_or_default);
            inputs.insert(name.into(), Value::Str(text.into()));
        }
        Ok(inputs)
    }
}
