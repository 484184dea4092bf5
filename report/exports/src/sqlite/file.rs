//! Writes SQLite's file format (<https://www.sqlite.org/fileformat2.html>), for tables whose rows come in order.
//!
//! Filling pages directly is several times faster than `INSERT`, and needs no C compiler to build.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const PAGE_BYTES: usize = 32 << 10;
/// SQLite locks bytes of the page at 1 GiB, which holds no data.
const LOCK_PAGE: u32 = (1 << 30) / PAGE_BYTES as u32 + 1;
const FILE_HEADER_BYTES: usize = 100;
const LEAF: u8 = 13;
const INTERIOR: u8 = 5;
/// A child takes at most 15 bytes of an interior page.
const MOST_CHILDREN: usize = PAGE_BYTES / 16;
/// How much of a long row may, and must, stay on its leaf.
const MOST_LOCAL: usize = PAGE_BYTES - 35;
const LEAST_LOCAL: usize = (PAGE_BYTES - 12) * 32 / 255 - 23;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// Also for an `INTEGER PRIMARY KEY`, which is the row's number.
    Null,
    Integer(i64),
    /// An integer in all of eight bytes, for [`Table::amend`].
    Wide(i64),
    Real(f64),
    Text(&'a str),
}

/// Lengths and row numbers stay below 2^56, where the encoding changes.
#[inline]
fn varint(value: u64, bytes: &mut Vec<u8>) {
    for group in (1..=(value | 1).ilog2() / 7).rev() {
        bytes.push((value >> (7 * group)) as u8 | 0x80);
    }
    bytes.push(value as u8 & 0x7f);
}

/// The types and the values of a row.
#[inline]
fn encode(cells: &[Cell], types: &mut Vec<u8>, values: &mut Vec<u8>) {
    for &cell in cells {
        let (kind, bits, len) = match cell {
            Cell::Real(number) if !number.is_nan() => (7, number.to_bits(), 8),
            Cell::Null | Cell::Real(_) => (0, 0, 0),
            Cell::Wide(number) => (6, number as u64, 8),
            Cell::Integer(number) => {
                let needed = (72 - (number ^ number >> 63).leading_zeros()) / 8;
                let (kind, len) = [(1, 1), (2, 2), (3, 3), (4, 4), (5, 6), (5, 6), (6, 8), (6, 8)][needed as usize - 1];
                (kind, (number as u64) << (64 - 8 * len), len)
            }
            Cell::Text(text) => {
                varint(13 + 2 * text.len() as u64, types);
                values.extend(text.as_bytes());
                continue;
            }
        };
        types.push(kind);
        values.extend(bits.to_be_bytes());
        values.truncate(values.len() - 8 + len);
    }
}

/// A node of a table's tree. Its cells fill it from the end, and their offsets follow its header.
struct Page {
    number: u32,
    bytes: Vec<u8>,
    header: usize,
    offsets_end: usize,
    cells_start: usize,
    count: u16,
}

impl Page {
    fn new(number: u32, kind: u8) -> Self {
        let (mut bytes, header) = (vec![0; PAGE_BYTES], if number == 1 { FILE_HEADER_BYTES } else { 0 });
        bytes[header] = kind;
        let offsets_end = header + if kind == LEAF { 8 } else { 12 };
        Self { number, bytes, header, offsets_end, cells_start: PAGE_BYTES, count: 0 }
    }

    #[inline]
    fn add(&mut self, cell: &[u8]) {
        self.cells_start -= cell.len();
        self.bytes[self.cells_start..][..cell.len()].copy_from_slice(cell);
        self.bytes[self.offsets_end..][..2].copy_from_slice(&(self.cells_start as u16).to_be_bytes());
        (self.offsets_end, self.count) = (self.offsets_end + 2, self.count + 1);
    }
}

pub struct Database {
    file: File,
    page_count: u32,
    outcome: io::Result<()>,
    values: Vec<u8>,
    types: Vec<u8>,
    cell: Vec<u8>,
}

/// Where a row ends.
#[derive(Clone, Copy)]
pub struct RowEnd {
    page: u32,
    offset: u32,
}

pub struct Table {
    leaf: Page,
    /// The earlier leaves, each with the number of its last row.
    leaves: Vec<(u32, u64)>,
    pub rows: u64,
}

impl Database {
    /// `file` is empty.
    pub fn new(file: File) -> Self {
        Self { file, page_count: 1, outcome: Ok(()), values: Vec::new(), types: Vec::new(), cell: Vec::new() }
    }

    fn next_page(&self) -> u32 {
        self.page_count + if self.page_count + 1 == LOCK_PAGE { 2 } else { 1 }
    }

    fn allocate(&mut self) -> u32 {
        self.page_count = self.next_page();
        self.page_count
    }

    fn write(&mut self, page: u32, offset: usize, bytes: &[u8]) {
        if self.outcome.is_ok() {
            self.outcome = self.file.write_all_at(bytes, u64::from(page - 1) * PAGE_BYTES as u64 + offset as u64);
        }
    }

    fn write_page(&mut self, mut page: Page) {
        let fields = [page.count, page.cells_start as u16].map(u16::to_be_bytes);
        page.bytes[page.header + 3..][..4].copy_from_slice(fields.as_flattened());
        self.write(page.number, 0, &page.bytes);
    }

    /// Moves the end of a long row of `len` bytes from `self.cell` to a chain of pages.
    #[cold]
    fn overflow(&mut self, len: usize) {
        let filling = LEAST_LOCAL + (len - LEAST_LOCAL) % (PAGE_BYTES - 4);
        let local = if filling <= MOST_LOCAL { filling } else { LEAST_LOCAL };
        let rest = self.cell.split_off(self.cell.len() - len + local);
        self.cell.extend(self.next_page().to_be_bytes());
        let mut pieces = rest.chunks(PAGE_BYTES - 4).peekable();
        while let Some(piece) = pieces.next() {
            let (page, next) = (self.allocate(), pieces.peek().map_or(0, |_| self.next_page()));
            let mut bytes = [&next.to_be_bytes(), piece].concat();
            bytes.resize(PAGE_BYTES, 0);
            self.write(page, 0, &bytes);
        }
    }

    pub fn table(&mut self) -> Table {
        Table { leaf: Page::new(self.allocate(), LEAF), leaves: Vec::new(), rows: 0 }
    }

    /// Builds the tree over a table's leaves, and returns its root.
    fn close(&mut self, Table { leaf, leaves: mut level, rows }: Table) -> u32 {
        level.push((leaf.number, rows));
        self.write_page(leaf);
        while level.len() > 1 {
            // Shared out evenly, as no page may have a single child.
            let (children, pages) = (std::mem::take(&mut level), |count: usize| count.div_ceil(MOST_CHILDREN));
            let bound = |index: usize| index * children.len() / pages(children.len());
            for index in 0..pages(children.len()) {
                let (mut page, last) = (Page::new(self.allocate(), INTERIOR), bound(index + 1) - 1);
                for &(child, last_row) in &children[bound(index)..last] {
                    let mut cell = child.to_be_bytes().to_vec();
                    varint(last_row, &mut cell);
                    page.add(&cell);
                }
                page.bytes[8..12].copy_from_slice(&children[last].0.to_be_bytes());
                level.push((page.number, children[last].1));
                self.write_page(page);
            }
        }
        level[0].0
    }

    /// `schema` is `CREATE TABLE` and `CREATE VIEW` statements that fit in a page, with the former in the order of
    /// `tables`. The file is no database until this has written its first page.
    pub fn finish(mut self, schema: &str, tables: impl IntoIterator<Item = Table>, version: u32) -> io::Result<()> {
        let (mut catalogue, mut tables) =
            (Table { leaf: Page::new(1, LEAF), leaves: Vec::new(), rows: 0 }, tables.into_iter());
        for statement in schema.split_terminator(";\n").map(str::trim) {
            let name = Cell::Text(statement.split(' ').nth(2).expect("a statement names what it creates"));
            let (kind, root) = match statement.starts_with("CREATE TABLE") {
                true => ("table", self.close(tables.next().expect("each statement has its table"))),
                false => ("view", 0),
            };
            catalogue
                .add(&mut self, &[Cell::Text(kind), name, name, Cell::Integer(root.into()), Cell::Text(statement)]);
        }
        let header = &mut catalogue.leaf.bytes;
        header[..16].copy_from_slice(b"SQLite format 3\0");
        header[16..18].copy_from_slice(&(PAGE_BYTES as u16).to_be_bytes());
        // A rollback journal, no reserved bytes, and the three fractions that are always these.
        header[18..24].copy_from_slice(&[1, 1, 0, 64, 32, 32]);
        // The change counter, the size, the schema's cookie and format, UTF-8, `user_version`, and the counter again.
        for (offset, value) in [(24, 1), (28, self.page_count), (40, 1), (44, 4), (56, 1), (60, version), (92, 1)] {
            header[offset..][..4].copy_from_slice(&value.to_be_bytes());
        }
        self.write_page(catalogue.leaf);
        self.outcome
    }
}

impl Table {
    /// Adds a row of at most 14 columns. Rows are numbered from 1.
    pub fn add(&mut self, database: &mut Database, cells: &[Cell]) -> RowEnd {
        let Database { types, values, cell, .. } = database;
        [&mut *types, &mut *values, &mut *cell].into_iter().for_each(Vec::clear);
        encode(cells, types, values);
        let len = 1 + types.len() + values.len();
        varint(len as u64, cell);
        varint(self.rows + 1, cell);
        cell.push(1 + types.len() as u8);
        cell.extend_from_slice(types);
        cell.extend_from_slice(values);
        if len > MOST_LOCAL {
            database.overflow(len);
        }
        if self.leaf.offsets_end + 2 + database.cell.len() > self.leaf.cells_start {
            let full = std::mem::replace(&mut self.leaf, Page::new(database.allocate(), LEAF));
            self.leaves.push((full.number, self.rows));
            database.write_page(full);
        }
        let end = RowEnd { page: self.leaf.number, offset: self.leaf.cells_start as u32 };
        self.leaf.add(&database.cell);
        self.rows += 1;
        end
    }

    /// Sets the last two columns of a short row, which were added as [`Cell::Wide`].
    #[inline]
    pub fn amend(&mut self, database: &mut Database, row: RowEnd, values: [i64; 2]) {
        let values = values.map(i64::to_be_bytes);
        let (bytes, start) = (values.as_flattened(), row.offset as usize - size_of_val(&values));
        if row.page == self.leaf.number {
            self.leaf.bytes[start..][..bytes.len()].copy_from_slice(bytes);
        } else {
            database.write(row.page, start, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sqlite_reads_rows_of_every_size_from_a_deep_tree() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut database = Database::new(file.reopen().unwrap());
        let (mut texts, mut numbers, empty) = (database.table(), database.table(), database.table());
        let edges =
            [MOST_LOCAL, PAGE_BYTES + MOST_LOCAL - 4, 3 * PAGE_BYTES].into_iter().flat_map(|len| len - 30..len + 9);
        let lengths: Vec<_> = edges.chain([PAGE_BYTES / 2; MOST_CHILDREN]).collect();
        for &len in &lengths {
            texts.add(&mut database, &[Cell::Text(&"x".repeat(len)), Cell::Integer(len as i64)]);
        }
        let values: Vec<i64> = (0..64).flat_map(|bit| [i64::MAX >> bit, i64::MIN >> bit, 1 << bit]).collect();
        for &value in &values {
            let row = numbers.add(&mut database, &[Cell::Integer(value), Cell::Wide(0), Cell::Wide(0)]);
            numbers.amend(&mut database, row, [value, 7]);
        }
        let schema = "CREATE TABLE texts (text, len);\nCREATE TABLE numbers (a, b, c);\nCREATE TABLE empty (a);\n";
        database.finish(schema, [texts, numbers, empty], 1).unwrap();
        let queries = "pragma integrity_check; select count(*) from texts where length(text) = len; \
                       select len from texts where rowid = 31; select a from numbers where a = b and c = 7";
        let answer = std::process::Command::new("sqlite3").arg(file.path()).arg(queries).output().unwrap();
        let values = String::from_iter(values.iter().map(|value| format!("{value}\n")));
        assert_eq!(String::from_utf8(answer.stdout).unwrap(), format!("ok\n{}\n{MOST_LOCAL}\n{values}", lengths.len()));

        let mut large = Database { page_count: LOCK_PAGE - 2, ..Database::new(file.reopen().unwrap()) };
        assert_eq!([large.allocate(), large.allocate()], [32_768, 32_770]);
    }
}
