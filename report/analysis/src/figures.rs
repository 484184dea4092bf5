//! Numbers and names for people to read.

/// `1,234,567`
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Three significant digits and the first unit that keeps them below a thousand.
fn scaled(value: u64, units: [&str; 4]) -> String {
    let step = (0..3).find(|&step| (value as f64) < 999.5 * 1000f64.powi(step)).unwrap_or(3);
    let scaled = value as f64 / 1000f64.powi(step);
    let decimals = if step == 0 { 0 } else { usize::from(scaled < 99.95) + usize::from(scaled < 9.995) };
    format!("{scaled:.decimals$} {}", units[step as usize])
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, ["ns", "us", "ms", "s"])
}

pub fn bytes(value: u64) -> String {
    scaled(value, ["B", "kB", "MB", "GB"])
}

/// At most `width` characters, none of which can command a terminal. A long text loses its middle.
pub fn printable(text: &str, width: usize) -> String {
    if text.len() <= width && !text.contains(char::is_control) {
        return text.to_owned();
    }
    let escaped = text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] });
    let escaped: Vec<_> = escaped.collect();
    if escaped.len() <= width {
        return escaped.into_iter().collect();
    }
    let (head, tail) = (width / 2 - 1, width - width / 2 - 2);
    escaped[..head].iter().chain(&['.'; 3]).chain(&escaped[escaped.len() - tail..]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        assert_eq!([0, 999, 1000, 15_000_000].map(count), ["0", "999", "1,000", "15,000,000"]);
        let times = [17, 1000, 99_960, 999_600, 12_340_000, 7_200_000_000_000].map(duration);
        assert_eq!(times, ["17 ns", "1.00 us", "100 us", "1.00 ms", "12.3 ms", "7200 s"]);
    }

    #[test]
    fn names_stay_text_and_fit() {
        assert_eq!(printable("a\x1b[2Jb\n", 40), "a\\u{1b}[2Jb\\n");
        assert_eq!(printable("outer::middle::inner", 12), "outer...nner");
    }
}
