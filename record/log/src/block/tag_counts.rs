//! How often each tag has fired in a block.

use super::literal::TAG_BITS;
use omnitrace_events::record::Tag;

#[derive(Default)]
pub struct TagCounts {
    /// It reaches as far as any tag has fired that fits a literal. The count of one that has fired is never zero.
    pub by_tag: Vec<u32>,
    fired: Vec<Tag>,
    /// For the tags that do not fit.
    others: Vec<(Tag, u32)>,
}

impl TagCounts {
    pub fn add(&mut self, tag: Tag, times: u32) {
        let index = tag.0 as usize;
        if index >= 1 << TAG_BITS {
            return self.others.push((tag, times));
        }
        self.by_tag.resize(self.by_tag.len().max(index + 1), 0);
        self.fired.extend((self.by_tag[index] == 0).then_some(tag));
        self.by_tag[index] += times;
    }

    pub fn move_to(&mut self, counts: &mut Vec<(Tag, u32)>) {
        counts.extend(self.fired.drain(..).map(|tag| (tag, std::mem::take(&mut self.by_tag[tag.0 as usize]))));
        counts.append(&mut self.others);
    }
}
