//! Prints rows as aligned columns, CSV or JSON lines.

use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

/// The characters that begin a formula in a spreadsheet, in half and full width.
const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// A spreadsheet may split a cell at these, depending on its locale.
const CELL_SEPARATORS: [char; 5] = [',', ';', '\t', '\r', '\n'];

pub fn print_json_lines(rows: impl Iterator<Item = Result<impl Serialize>>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in rows {
        writeln!(out, "{}", serde_json::to_string(&row?)?)?;
    }
    Ok(out.flush()?)
}

pub fn print_csv<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = Result<[String; N]>>,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(io::stdout().lock());
    writer.write_record(header)?;
    for row in rows {
        let result = writer.write_record(row?.map(|cell| escape_formulas(&cell)));
        // The library's error type would hide a closed pipe.
        result.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })?;
    }
    Ok(writer.flush()?)
}

/// Omits the column `CAMERA` if all its cells are equal. Empty cells are shown as `-`.
pub fn print_columns<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = Result<[String; N]>>,
) -> Result<()> {
    // One string for each row, with NUL between its cells, needs a fraction of the memory.
    let (mut lines, mut widths) = (vec![header.join("\0")], header.map(str::len));
    let (camera_column, mut cameras) =
        (header.iter().position(|&it| it == "CAMERA"), HashSet::new());
    for row in rows {
        let row = row?.map(|cell| if cell.is_empty() { "-".into() } else { cell });
        for (width, cell) in widths.iter_mut().zip(&row) {
            *width = cell.chars().count().max(*width);
        }
        cameras.extend(camera_column.map(|column| row[column].clone()));
        lines.push(row.join("\0"));
    }
    let hidden_column = camera_column.filter(|_| cameras.len() < 2);
    let mut out = io::BufWriter::new(io::stdout().lock());
    for line in lines {
        for (column, (cell, width)) in line.split('\0').zip(widths).enumerate() {
            if column == N - 1 {
                writeln!(out, "{cell}")?;
            } else if Some(column) != hidden_column {
                write!(out, "{cell:width$}  ")?;
            }
        }
    }
    Ok(out.flush()?)
}

/// Inserts an apostrophe wherever a spreadsheet could begin a cell with a formula.
fn escape_formulas(cell: &str) -> String {
    let escape_part = |part: &str| {
        let text = part.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
        format!("{}{part}", if text.starts_with(FORMULA_PREFIXES) { "'" } else { "" })
    };
    cell.split_inclusive(CELL_SEPARATORS).map(escape_part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_escaped_and_other_text_is_unchanged() {
        for (cell, expected) in [
            ("=1+1", "'=1+1"),
            (" @A1", "' @A1"),
            ("\t-1", "\t'-1"),
            ("a;\"+b,＝c", "a;'\"+b,'＝c"),
            ("2027-01-02T17:00:00+01:00", "2027-01-02T17:00:00+01:00"),
            ("", ""),
        ] {
            assert_eq!(escape_formulas(cell), expected);
        }
    }
}
