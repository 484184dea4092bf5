//! Names of generated code, from the `/tmp/perf-PID.map` that JIT compilers write.

use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct JitMap {
    /// By start: the end and the name.
    functions: BTreeMap<u64, (u64, String)>,
}

impl JitMap {
    pub fn add(&mut self, lines: &[u8]) {
        self.functions.extend(String::from_utf8_lossy(lines).lines().filter_map(parse));
    }

    /// The name and start of the function at `address`.
    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        let (&start, (_, name)) =
            self.functions.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        Some((name, start))
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse(line: &str) -> Option<(u64, (u64, String))> {
    let mut fields = line.trim().splitn(3, ' ');
    let [start, size] = [(); 2].map(|()| u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok());
    Some((start?, (start?.checked_add(size?)?, fields.next()?.to_owned())))
}
