//! The checked-in tables. They are part of the program, so a fault in one is a bug, and a test reads them all.

use serde::de::DeserializeOwned;

/// The rows of a tab-separated table with a header and `#` comments.
pub fn rows<T: DeserializeOwned>(table: &'static str) -> impl Iterator<Item = T> {
    let reader = csv::ReaderBuilder::new().delimiter(b'\t').comment(Some(b'#')).from_reader(table.as_bytes());
    reader.into_deserialize().map(|row| row.expect("a valid table"))
}
