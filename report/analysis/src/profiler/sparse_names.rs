//! A value for each name, at the cost of two loads. With a plain table for each thread, memory would go by the threads
//! times the names.

use omnitrace_events::Name;

const PAGE: usize = 64;

pub struct SparseNameTable<T> {
    /// Which page has the values of each [`PAGE`] names. The first stays at its defaults, and stands for all unused ones.
    places: Vec<u32>,
    pages: Vec<[T; PAGE]>,
}

impl<T: Copy + Default> Default for SparseNameTable<T> {
    fn default() -> Self {
        Self { places: Vec::new(), pages: vec![[T::default(); PAGE]] }
    }
}

impl<T: Copy + Default> SparseNameTable<T> {
    /// For a hot loop, which then has the table's bounds in registers.
    #[inline(always)]
    pub fn reader(&self) -> impl Fn(Name) -> Option<T> {
        let (places, pages) = (&self.places[..], &self.pages[..]);
        move |name| Some(pages.get(*places.get(name.index() / PAGE)? as usize)?[name.index() % PAGE])
    }

    #[inline]
    pub fn get(&self, name: Name) -> T {
        self.reader()(name).unwrap_or_default()
    }

    pub fn set(&mut self, name: Name, value: T) {
        self.places.resize(self.places.len().max(name.index() / PAGE + 1), 0);
        let place = &mut self.places[name.index() / PAGE];
        if *place == 0 {
            *place = self.pages.len() as u32;
            self.pages.push([T::default(); PAGE]);
        }
        self.pages[*place as usize][name.index() % PAGE] = value;
    }
}

#[test]
fn a_sparse_table_has_only_the_pages_that_were_set() {
    let names: Vec<_> = (0..10 * PAGE).map(|number| Name::new("sparse", &number.to_string())).collect();
    let (mut table, chosen) = (SparseNameTable::default(), [7 * PAGE, 3]);
    chosen.into_iter().for_each(|number| table.set(names[number], number));
    for (number, &name) in names.iter().enumerate() {
        assert_eq!(table.get(name), if chosen.contains(&number) { number } else { 0 });
    }
    assert_eq!(table.pages.len(), 1 + chosen.len());
}
