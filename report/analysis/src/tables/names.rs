//! Fits the names of templates and kernels to a column, giving up first what says least.

use crate::figures::printable;
use std::ops::Range;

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

/// The first `space::` of a path. By custom, a type's name has a capital and a namespace's or module's has none.
fn first_namespace(name: &str) -> Option<Range<usize>> {
    const ANONYMOUS: &str = "(anonymous namespace)";
    name.match_indices("::").find_map(|(end, _)| {
        let before = &name[..end];
        let rest = before.strip_suffix(ANONYMOUS);
        let rest = rest.unwrap_or_else(|| before.trim_end_matches(|it: char| it.is_alphanumeric() || it == '_'));
        let is_namespace =
            rest.len() < end && !rest.ends_with(':') && !before[rest.len()..].contains(char::is_uppercase);
        is_namespace.then_some(rest.len()..end + 2)
    })
}

pub fn shortened(name: &str, width: usize) -> String {
    let mut name = printable(name, usize::MAX);
    for (brackets, levels) in [(['<', '>'], 2), (['(', ')'], 1), (['<', '>'], 1)] {
        if name.chars().count() > width {
            name = [elided(&name, brackets, levels), name].into_iter().min_by_key(String::len).unwrap_or_default();
        }
    }
    if name.starts_with("void ") && name.chars().count() > width {
        name.drain(.."void ".len());
    }
    while name.chars().count() > width
        && let Some(namespace) = first_namespace(&name)
    {
        name.drain(namespace);
    }
    printable(&name, width)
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
    assert_eq!(shortened(name, 30), "scan<...>(...)");
    assert_eq!(shortened("primesieve::EratMedium::crossOff_13", 30), "EratMedium::crossOff_13");
    assert_eq!(
        shortened("<fmt::comment::Classes as core::iter::Iterator>::next", 36),
        "<Classes as iter::Iterator>::next"
    );
}
