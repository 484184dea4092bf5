//! Settings as a config file, in each of the formats.

use crate::{Effective, Format};
use quick_xml::escape::escape;
use serde_json::json;

/// As the text format reads it back.
fn quoted(value: &str) -> Option<String> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "%_-+./,:=@|".contains(letter);
    match value {
        _ if value.chars().all(is_plain) => Some(value.to_owned()),
        _ if value.contains(['\n', '\r']) => None,
        _ if !value.contains('\'') => Some(format!("'{value}'")),
        _ => (!value.contains(['"', '$'])).then(|| format!("\"{value}\"")),
    }
}

fn text(settings: &[Effective], with_help: bool) -> Result<String, String> {
    let width = settings.iter().map(|setting| setting.name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for section in settings.chunk_by(|a, b| a.section == b.section) {
        text += &format!("{}# {}\n", if text.is_empty() { "" } else { "\n" }, section[0].section);
        for Effective { name, value, help, shape, .. } in section {
            let value = quoted(value).ok_or_else(|| format!("the text format cannot hold {name}'s value; use json"))?;
            text.extend(with_help.then(|| format!("\n# {help} ({shape})\n")));
            text += format!("{name:width$} = {value}").trim_end();
            text += "\n";
        }
    }
    Ok(text)
}

pub fn config_text(settings: &[Effective], format: Format, with_help: bool) -> Result<String, String> {
    Ok(match format {
        Format::Text => text(settings, with_help)?,
        Format::Json => {
            let fields = settings.iter().map(|Effective { name, value, help, .. }| {
                (
                    name.clone(),
                    if with_help { json!({"value": value, "description": help}) } else { json!({"value": value}) },
                )
            });
            format!("{:#}\n", json!({"omnitrace": {"settings": serde_json::Map::from_iter(fields)}}))
        }
        Format::Xml => {
            let elements = settings.iter().map(|Effective { name, value, help, .. }| {
                let help =
                    if with_help { format!("<description>{}</description>", escape(*help)) } else { String::new() };
                format!("      <{name}><value>{}</value>{help}</{name}>\n", escape(value))
            });
            format!(
                "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<timemory_xml>\n  <omnitrace>\n    <settings>\n{}    \
                 </settings>\n  </omnitrace>\n</timemory_xml>\n",
                elements.collect::<String>()
            )
        }
    })
}
