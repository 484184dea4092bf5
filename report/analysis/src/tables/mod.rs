//! Profiles as tables: text that fits a terminal, and CSV.

mod csv_file;
mod flat;
mod names;
mod rates;
mod text;

pub use csv_file::{CsvFile, STATISTICS_COLUMNS, statistics_fields, text_field};
pub use flat::{STATISTICS_HEADINGS, statistics_cells, titles};
pub use names::shortened;
pub use text::{Layout, Table, bounded, percent};
