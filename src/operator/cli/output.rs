//! What commands print, and what they exit with.

use std::io::{self, Write};

use clap::ValueEnum;

use crate::BoxError;

/// The command ran, and its answer is not the hoped-for one.
pub(super) const EXIT_ATTENTION: u8 = 3;
pub(super) const EXIT_NOT_FOUND: u8 = 4;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

pub(super) fn print_yaml<T: serde::Serialize>(documents: &[T]) -> Result<(), BoxError> {
    for document in documents {
        write!(io::stdout(), "---\n{}", serde_saphyr::to_string(document)?)?;
    }
    Ok(())
}

/// Prints rows with their columns aligned. The first row says how many columns there are.
pub(super) fn print_table(rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in rows {
        let cells: Vec<String> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        writeln!(io::stdout(), "{}", cells.join("   ").trim_end())?;
    }
    Ok(())
}
