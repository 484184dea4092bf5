//! Fits the names of templates and kernels to a column, giving up first what says least.

use crate::figures::printable;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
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

/// The words of a name, without the paths that lead to them.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let paths = name.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    paths.filter_map(|path| path.rsplit("::").next()).filter(|word| !word.is_empty())
}

/// Shortens each name to its width. Where different ones would then read the same, each gets a word of its own back.
pub fn shortened_apart(names: &[(&str, usize)]) -> Vec<String> {
    let short = Vec::from_iter(names.iter().map(|&(name, width)| shortened(name, width)));
    let mut alike = FxHashMap::<&str, FxHashSet<&str>>::default();
    names.iter().zip(&short).for_each(|((name, _), short)| _ = alike.entry(short).or_default().insert(name));
    // For each short name, in how many of its full ones each word is.
    let mut counts = FxHashMap::<(&str, &str), usize>::default();
    for (&short, names) in alike.iter().filter(|(_, names)| names.len() > 1) {
        let all = names.iter().flat_map(|name| FxHashSet::from_iter(words(name)));
        all.for_each(|word| *counts.entry((short, word)).or_default() += 1);
    }
    let apart = |(&(name, width), short): (&(&str, usize), &String)| {
        let group = alike[&**short].len();
        // The rarest word tells most, and of those a functor's long name more than a number.
        let rank = |word: &&str| Some((*counts.get(&(&**short, *word))?, Reverse(word.len())));
        let word = words(name).filter(|word| rank(word).is_some_and(|(count, _)| count < group)).min_by_key(rank);
        word.map_or(short.clone(), |word| {
            let word = printable(word, width / 2);
            format!("{} {word}", shortened(name, width.saturating_sub(word.chars().count() + 1)))
        })
    };
    names.iter().zip(&short).map(apart).collect()
}

#[test]
fn kernels_of_one_template_stay_apart() {
    let kernel = |size, functor| {
        format!(
            "void at::native::vectorized_elementwise_kernel<{size}, at::native::{functor}<float>, std::array<char*, 3ul> >(int)"
        )
    };
    let names = [kernel(4, "FillFunctor"), kernel(8, "CUDAFunctor_add"), kernel(4, "FillFunctor"), "gemm".into()];
    let (fill, add) = (
        "vectorized_elementwise_kernel<...>(...) FillFunctor",
        "vectorized_elementwise_kernel<...>(...) CUDAFunctor_add",
    );
    assert_eq!(shortened_apart(&names.each_ref().map(|name| (&**name, 55))), [fill, add, fill, "gemm"]);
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
