//! Files of class names: one per line, or the `names` of a dataset's YAML file.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pisight_inference::model::sanitize_name;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const MAX_BYTES: u64 = 2_000_000;
/// Separators after a line's class number. A space is one too, but is also common inside names.
const NUMBER_SEPARATORS: [char; 7] = [':', ',', ';', '.', ')', '=', '\t'];

/// Reads the class names in `path`, which must contain `class_count` of them.
pub fn read_labels(path: &Path, class_count: usize) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    let extension = path.extension().unwrap_or_default();
    let is_yaml =
        ["yaml", "yml", "json"].iter().any(|candidate| extension.eq_ignore_ascii_case(candidate));
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(anyhow::Error::from)
        .and_then(|_| parse_labels(&bytes, is_yaml, class_count))
        .with_context(|| format!("cannot use the labels in {}", path.display()))
}

fn parse_labels(bytes: &[u8], is_yaml: bool, class_count: usize) -> Result<Vec<String>> {
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the file is over 2 MB; give one name per line");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "the file is not UTF-8 text; save it as UTF-8");
    let lines: Vec<&str> =
        text.split(['\r', '\n']).filter(|line| !sanitize_name(line).is_empty()).collect();
    let is_yaml = is_yaml || lines.iter().any(|line| line.starts_with("names:"));
    let names = if is_yaml { parse_yaml(&text)? } else { parse_lines(&lines)? };
    let names: Vec<String> = names.iter().map(|name| sanitize_name(name)).collect();
    ensure!(
        names.len() == class_count,
        "the file has {} {} and the model {class_count} classes; give each class one name, in the \
         order of training, and nothing else",
        names.len(),
        if is_yaml { "names" } else { "lines" }
    );
    ensure!(!names.contains(&String::new()), "a class has an empty name");
    Ok(names)
}

/// Reads a list or a map from class numbers, either under `names` or as the whole document.
fn parse_yaml(text: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Dataset<Names> {
        names: Names,
    }
    fn deserialize_names<Names: DeserializeOwned>(text: &str) -> Option<Names> {
        let dataset = serde_saphyr::from_str(text).map(|Dataset { names }| names);
        dataset.or_else(|_| serde_saphyr::from_str(text)).ok()
    }
    if let Some(names) = deserialize_names(text) {
        return Ok(names);
    }
    let numbered = deserialize_names::<BTreeMap<String, String>>(text).and_then(|names| {
        names.into_iter().map(|(number, name)| Some((number.parse().ok()?, name))).collect()
    });
    sort_by_number(numbered.context(
        "expected YAML whose `names` is a list, or a map from distinct class numbers to names",
    )?)
}

fn parse_lines(lines: &[&str]) -> Result<Vec<String>> {
    let copy_lines = || lines.iter().map(|&line| line.to_owned()).collect();
    let numbered: Option<Vec<_>> = lines.iter().map(|line| split_number(line, true)).collect();
    let separated_count = lines.iter().filter_map(|line| split_number(line, false)).count();
    let Some(numbered) = numbered else {
        ensure!(
            2 * separated_count <= lines.len(),
            "only {separated_count} of its {} lines start with a class number; number all or none",
            lines.len()
        );
        return Ok(copy_lines());
    };
    // In "1 euro" and "2 euro" the numbers belong to the names.
    let distinct_names: HashSet<&String> = numbered.iter().map(|(_, name)| name).collect();
    let is_zero_based_sequence = numbered.iter().map(|(number, _)| *number).eq(0..lines.len());
    if separated_count == 0 && distinct_names.len() < lines.len() && !is_zero_based_sequence {
        return Ok(copy_lines());
    }
    sort_by_number(numbered)
}

/// Splits `3: dog`, and with `allows_space` also `3 dog`. `3.5 mm` has no class number.
fn split_number(line: &str, allows_space: bool) -> Option<(usize, String)> {
    let line = line.trim();
    let (digits, rest) = line.split_at(line.find(|c: char| !c.is_ascii_digit())?);
    let is_decimal =
        |name: &str| rest.starts_with('.') && name.starts_with(|c: char| c.is_ascii_digit());
    let name = match rest.trim_start_matches(' ').strip_prefix(NUMBER_SEPARATORS) {
        Some(name) => Some(name).filter(|name| !is_decimal(name)),
        None => rest.strip_prefix(' ').filter(|_| allows_space),
    };
    let name = name.map(str::trim).filter(|name| !name.is_empty())?;
    Some((digits.parse().ok()?, name.to_owned()))
}

/// The numbers must count from 0 or from 1, in any order.
fn sort_by_number(mut numbered: Vec<(usize, String)>) -> Result<Vec<String>> {
    numbered.sort();
    let first_number = numbered.first().map_or(0, |(number, _)| (*number).min(1));
    for ((number, name), expected) in numbered.iter().zip(first_number..) {
        ensure!(
            *number == expected,
            "\"{}\" has class number {number} where {expected} is expected; start each line with \
             `0: `, `1: ` and so on, in the order of training",
            sanitize_name(name)
        );
    }
    Ok(numbered.into_iter().map(|(_, name)| name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 3] = ["piéton", "neighbor's car", "2 CV"];

    fn parse(bytes: &[u8], class_count: usize) -> Result<Vec<String>> {
        parse_labels(bytes, false, class_count)
    }

    #[test]
    fn encodings_numbering_and_yaml_give_the_same_names() {
        let windows_text = "\u{feff}piéton\r\nneighbor's car \r\n2 CV\r\n\r\n";
        let utf16: Vec<u8> = windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(&utf16, 3).unwrap(), NAMES);
        for text in [
            "piéton\nneighbor's car\n2 CV",
            windows_text,
            "0: piéton\n1: neighbor's car\n2: 2 CV",
            "1. piéton\n2. neighbor's car\n3. 2 CV",
            "2 2 CV\n0 piéton\n1 neighbor's car",
            "3\t2 CV\n2\tneighbor's car\n1\tpiéton",
            "train: images\nnc: 3\nnames: [piéton, \"neighbor's car\", '2 CV']",
            "names:\n  2: 2 CV # vintage\n  0: piéton\n  1: neighbor's car\nval: x",
            "path: ../data\r\nnames:\r\n- piéton\r\n- neighbor's car\r\n- 2 CV\r\n",
        ] {
            assert_eq!(parse(text.as_bytes(), 3).unwrap(), NAMES, "{text}");
        }
        let json = serde_json::to_vec(&NAMES).unwrap();
        assert_eq!(parse_labels(&json, true, 3).unwrap(), NAMES);
    }

    #[test]
    fn numbers_that_belong_to_names_are_kept() {
        for names in [["1 euro", "2 euro"], ["007", "1"], ["1.5 mm", "2.5 mm"], ["no", "3D"]] {
            assert_eq!(parse(names.join("\n").as_bytes(), 2).unwrap(), names);
            let yaml = format!("names: [{}]", names.join(", "));
            assert_eq!(parse(yaml.as_bytes(), 2).unwrap(), names);
        }
    }

    #[test]
    fn random_bytes_are_rejected_or_give_one_printable_name_for_each_class() {
        let fragments: Vec<&[u8]> =
            b"\n|\n|\r\n|0|1:| |dog|\xe7\x8a\xac|\t|\x1b|\0|\xff\xfe|\xef\xbb\xbf|\
            \xe2\x80\x8b|names:|- "
                .split(|&byte| byte == b'|')
                .collect();
        let (mut random, mut accepted_count) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let chosen = (0..random.usize(..12)).map(|_| *random.choice(&fragments).unwrap());
            let bytes = chosen.collect::<Vec<_>>().concat();
            let Ok(names) = parse(&bytes, 2) else { continue };
            let is_printable = |name: &String| !name.is_empty() && !name.contains(char::is_control);
            assert!(names.len() == 2 && names.iter().all(is_printable), "{bytes:?}: {names:?}");
            accepted_count += 1;
        }
        assert!(accepted_count > 100);
    }

    #[test]
    fn ambiguous_files_are_rejected() {
        for (bytes, expected) in [
            (&b"background\ncat\ndog\nbird"[..], "4 lines and the model 3 classes"),
            (b"pi\xe9ton\ndog\nbird", "save it as UTF-8"),
            (b"0: cat\n1: dog\n1: bird", "class number 1 where 2 is expected"),
            (b"1 cat\n2 dog\n16 bird", "class number 16 where 3 is expected"),
            (b"id,name\n0,cat\n1,dog", "only 2 of its 3 lines"),
            (b"train: a\nnc: 2\nnames: [cat, dog]", "2 names and the model 3 classes"),
            (b"train: a\nnc: 3\nnames: coco.names", "`names` is a list"),
        ] {
            let message = parse(bytes, 3).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
