//! `omnitrace.settings.NAME.value`, or the same under `omnitrace.metadata`.

use super::{Fault, Item, is_spent, line_finder};
use serde_json::Value;
use std::collections::HashMap;

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        Value::Array(values) => Some(values.iter().map(text_of).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Object(fields) => text_of(fields.get("value")?),
        other => Some(other.to_string()),
    }
}

/// The parser keeps no positions, so the keys are looked for again: each text between quotes that a colon follows.
fn lines_of_keys(text: &str) -> HashMap<&str, usize> {
    let (quotes, line_at): (Vec<_>, _) = (text.match_indices('"').map(|(at, _)| at).collect(), line_finder(text));
    let keys = quotes.windows(2).rev().filter(|pair| text[pair[1] + 1..].trim_start().starts_with(':'));
    keys.map(|pair| (&text[pair[0] + 1..pair[1]], line_at(pair[0]))).collect()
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
    let lines = lines_of_keys(text);
    let items = settings.map(|(key, value)| {
        let line = lines.get(&**key).copied().unwrap_or(1);
        let value = text_of(value).ok_or_else(|| (line, format!("{key:?} has no \"value\"")))?;
        Ok(Item { line, key: key.clone(), value, is_export: false })
    });
    let mut items = items.collect::<Result<Vec<_>, _>>()?;
    items.sort_by_key(|item| item.line);
    Ok(items)
}
