//! What commands print, and what they exit with.

mod progress;

use std::io::{self, Write};

use clap::ValueEnum;

pub(super) use self::progress::progress;
use crate::{BoxError, quota::Quantity};

/// The command ran, and its answer is not the hoped-for one.
pub(super) const EXIT_ATTENTION: u8 = 3;
pub(super) const EXIT_NOT_FOUND: u8 = 4;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Wide,
    Json,
    Yaml,
}

impl Format {
    pub fn is_table(self) -> bool {
        matches!(self, Self::Text | Self::Wide)
    }

    /// Prints an answer as YAML if that is asked for, and else as JSON.
    pub fn print(self, answer: &impl serde::Serialize) -> Result<(), BoxError> {
        let text = match self {
            Self::Yaml => serde_saphyr::to_string(answer)?,
            _ => serde_json::to_string_pretty(answer)? + "\n",
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

pub(super) fn is_broken_pipe(error: &BoxError) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub(super) fn print_yaml<T: serde::Serialize>(documents: &[T]) -> Result<(), BoxError> {
    for document in documents {
        write!(io::stdout(), "---\n{}", serde_saphyr::to_string(document)?)?;
    }
    Ok(())
}

/// The digits of an amount that has saturated would mean nothing.
pub(super) fn amount_text(amount: Quantity) -> String {
    if amount.is_saturated() {
        ">1e29".into()
    } else {
        amount.to_string()
    }
}

pub(super) fn print_table(rows: &[Vec<String>]) -> io::Result<()> {
    write_table(rows, &mut io::stdout())
}

/// Writes rows with their columns aligned. The first row says how many columns there are.
pub(super) fn write_table(rows: &[Vec<String>], out: &mut impl Write) -> io::Result<()> {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
            // A formatter panics at a greater width.
            .min(u16::MAX.into())
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in rows {
        let cells: Vec<String> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        writeln!(out, "{}", cells.join("   ").trim_end())?;
    }
    Ok(())
}
