//! `omnitrace.settings.NAME.value`, or the same under `omnitrace.metadata`.

use super::{Fault, Item, is_spent, line_at};
use serde_json::Value;

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        Value::Array(values) => Some(values.iter().map(text_of).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Object(fields) => text_of(fields.get("value")?),
        other => Some(other.to_string()),
    }
}

/// The parser keeps no positions, so the key is looked for again.
fn line_of(text: &str, key: &str) -> usize {
    let quoted = format!("\"{key}\"");
    let mut places = text.match_indices(&quoted).map(|(at, _)| at);
    line_at(text, places.find(|at| text[at + quoted.len()..].trim_start().starts_with(':')).unwrap_or(0))
}

pub fn items(text: &str) -> Result<Vec<Item>, Fault> {
    let tree: Value =
        serde_json::from_str(text).map_err(|error| (error.line(), format!("this is not JSON: {error}")))?;
    let mut roots = tree.as_object().into_iter().flat_map(|roots| roots.values());
    let found = roots.find_map(|root| {
        let own = root["settings"].as_object().map(|settings| (settings, false));
        own.or_else(|| Some((root["metadata"]["settings"].as_object()?, true)))
    });
    let expected = r#"expected {"omnitrace": {"settings": {"OMNITRACE_NAME": {"value": ...}}}}"#;
    let (settings, is_metadata) = found.ok_or((1, expected.to_owned()))?;
    let settings = settings.iter().filter(|(key, _)| *key != "cereal_class_version" && !is_spent(key, is_metadata));
    let items = settings.map(|(key, value)| {
        let line = line_of(text, key);
        let value = text_of(value).ok_or_else(|| (line, format!("{key:?} has no \"value\"")))?;
        Ok(Item { line, key: key.clone(), value, is_export: false })
    });
    let mut items = items.collect::<Result<Vec<_>, _>>()?;
    items.sort_by_key(|item| item.line);
    Ok(items)
}
