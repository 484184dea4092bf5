//! Fits the names of templates and kernels to a column, giving up first what says least.

use crate::figures::printable;

/// With `...` for what is inside `levels` pairs of brackets. An operator's bracket, or one that starts a path's
/// segment as in `(anonymous namespace)` and `<T as Trait>`, opens nothing.
fn elided(name: &str, [open, close]: [char; 2], levels: usize) -> String {
    let (mut text, mut depth) = (String::new(), 0);
    for (at, letter) in name.char_indices() {
        let before = &name[..at];
        let is_operator = open == '<' && before.trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
        if letter == close && depth > 0 && !is_operator && !before.ends_with('-') {
            depth -= 1;
        }
        text.extend((depth < levels).then_some(letter));
        if letter == open && !is_operator && (depth > 0 || !(at == 0 || before.ends_with([' ', ':']))) {
            depth += 1;
            text.extend((depth == levels && !name[at + 1..].starts_with(close)).then_some("..."));
        }
    }
    if depth == 0 { text } else { name.to_owned() }
}

pub fn shortened(name: &str, width: usize) -> String {
    let mut name = printable(name, usize::MAX);
    for (brackets, levels) in [(['<', '>'], 2), (['(', ')'], 1), (['<', '>'], 1)] {
        if name.chars().count() > width {
            name = [elided(&name, brackets, levels), name].into_iter().min_by_key(String::len).unwrap_or_default();
        }
    }
    printable(name.strip_prefix("void ").filter(|_| name.chars().count() > width).unwrap_or(&name), width)
}

#[test]
fn what_says_least_goes_first() {
    let name = "void (anonymous namespace)::scan<Op<double, Layout<3> >, 256>(View<double>, int)";
    assert_eq!(shortened(name, 99), name);
    assert_eq!(shortened(name, 70), "void (anonymous namespace)::scan<Op<...>, 256>(View<double>, int)");
    assert_eq!(shortened(name, 60), "void (anonymous namespace)::scan<Op<...>, 256>(...)");
    assert_eq!(shortened(name, 40), "(anonymous namespace)::scan<...>(...)");
    assert_eq!(
        shortened("Matrix<long double>::operator<<(Stream&, long) const", 36),
        "Matrix<...>::operator<<(...) const"
    );
    assert_eq!(shortened("<Grid as Iterator>::fold<Accumulator>", 30), "<Grid as Iterator>::fold<...>");
}
