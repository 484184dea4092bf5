//! The JSON format's nesting as elements, under `timemory_xml`.

use super::{Fault, Item, is_spent, line_finder};
use quick_xml::events::Event;
use quick_xml::{Reader, escape};

/// An element that has not ended yet.
struct Open {
    name: String,
    offset: usize,
    text: String,
    has_children: bool,
    value: Option<String>,
}

/// Whether the innermost element holds the settings; and if so, whether they are a run's metadata.
fn holds_settings(open: &[Open]) -> Option<bool> {
    let is = |depth: usize, name| open.len().checked_sub(depth).is_some_and(|at| open[at].name == name);
    (is(1, "settings") && open.len() <= 4).then(|| is(2, "metadata"))
}

pub fn items(text: &str) -> Result<Vec<Item>, Fault> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut items, mut has_settings) = (Vec::<Open>::new(), Vec::new(), false);
    let line_at = line_finder(text);
    loop {
        let offset = reader.buffer_position() as usize;
        let not_xml = |why: &dyn std::fmt::Display| (line_at(offset), format!("this is not XML: {why}"));
        let piece = match reader.read_event().map_err(|error| not_xml(&error))? {
            Event::Start(start) => {
                open.last_mut().into_iter().for_each(|parent| parent.has_children = true);
                let name = start.name().as_ref().to_owned();
                open.push(Open { name, offset, text: String::new(), has_children: false, value: None });
                has_settings |= holds_settings(&open).is_some();
                continue;
            }
            Event::End(_) => {
                let Some(ended) = open.pop() else { continue };
                let own_text = (!ended.has_children).then(|| ended.text.trim().to_owned());
                match (holds_settings(&open), open.last_mut()) {
                    (Some(is_metadata), _)
                        if ended.name == "cereal_class_version" || is_spent(&ended.name, is_metadata) => {}
                    (Some(_), _) => {
                        let line = line_at(ended.offset);
                        let value = ended
                            .value
                            .or(own_text)
                            .ok_or_else(|| (line, format!("<{}> has no <value>", ended.name)))?;
                        items.push(Item { line, key: ended.name, value, is_export: false });
                    }
                    (None, Some(parent)) if ended.name == "value" => parent.value = own_text,
                    (None, _) => {}
                }
                continue;
            }
            Event::Text(piece) => piece.to_string(),
            Event::CData(piece) => piece.to_string(),
            Event::GeneralRef(name) => {
                escape::unescape(&format!("&{};", &*name)).map_err(|error| not_xml(&error))?.into_owned()
            }
            Event::Eof => match open.last() {
                Some(last) => return Err(not_xml(&format!("<{}> does not end", last.name))),
                None if has_settings => return Ok(items),
                None => return Err((1, "expected <timemory_xml><omnitrace><settings>".into())),
            },
            _ => continue,
        };
        open.last_mut().into_iter().for_each(|element| element.text.push_str(&piece));
    }
}
