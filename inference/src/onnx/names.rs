//! Class names, which Ultralytics stores as a Python dict literal.

use std::str::Chars;

use crate::model::sanitize_name;

/// One name for each of `count` classes. Without usable metadata they are `class 0` and so on.
pub fn parse_class_names(metadata: Option<&str>, count: usize) -> Vec<String> {
    let names = metadata.and_then(|literal| parse_dict(literal, count));
    let mut names = names.unwrap_or_else(|| vec![String::new(); count]);
    for (class, name) in names.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
        *name = format!("class {class}");
    }
    names
}

/// Reads `{0: 'cat', 1: "dog's bowl"}`, which must name each class exactly once.
fn parse_dict(literal: &str, count: usize) -> Option<Vec<String>> {
    let mut names = vec![None; count];
    let mut rest = literal.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    while !rest.is_empty() {
        let (key, value) = rest.split_once(':')?;
        let class: usize = key.trim().trim_matches(['"', '\'']).parse().ok()?;
        let mut characters = value.trim_start().chars();
        if names.get_mut(class)?.replace(sanitize_name(&parse_string(&mut characters)?)).is_some() {
            return None;
        }
        rest = characters.as_str().trim_start();
        rest = if rest.is_empty() { rest } else { rest.strip_prefix(',')?.trim_start() };
    }
    names.into_iter().collect()
}

/// Reads one string as Python's `repr` writes it.
fn parse_string(characters: &mut Chars) -> Option<String> {
    let quote = characters.next().filter(|c| matches!(c, '\'' | '"'))?;
    let mut text = String::new();
    loop {
        match characters.next()? {
            '\\' => text.push(parse_escape(characters)?),
            c if c == quote => return Some(text),
            c => text.push(c),
        }
    }
}

fn parse_escape(characters: &mut Chars) -> Option<char> {
    let digits = match characters.next()? {
        'x' => 2,
        'u' => 4,
        'U' => 8,
        'n' | 'r' | 't' => return Some(' '),
        other => return Some(other),
    };
    let code =
        (0..digits).try_fold(0, |code, _| Some(code * 16 + characters.next()?.to_digit(16)?));
    char::from_u32(code?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_python_dict_literal() {
        let literal =
            r#"{1: "neighbour's car", 0: 'a: {b}, \'c\' "d" \\', 2: '犬\xa0\u200dx\n', }"#;
        let expected = [r#"a: {b}, 'c' "d" \"#, "neighbour's car", "犬\u{a0}\u{200d}x"];
        assert_eq!(parse_class_names(Some(literal), 3), expected);
    }

    #[test]
    fn mismatched_names_fall_back_to_class_indices() {
        for literal in ["{0: 'a'}", "{0: 'a', 0: 'b'}", "{1: 'a', 2: 'b'}", "{0: 'a', 1: 'b}", ""] {
            assert_eq!(parse_class_names(Some(literal), 2), ["class 0", "class 1"], "{literal}");
        }
    }

    #[test]
    fn mutated_literals_yield_one_printable_name_per_class() {
        let mut random = fastrand::Rng::with_seed(1);
        let original: Vec<char> =
            r#"{0: 'piéton\x1b', 1: "a's", 2: '\U0001f415犬'}"#.chars().collect();
        for _ in 0..20_000 {
            let mut literal = original.clone();
            for _ in 0..random.usize(1..4) {
                literal[random.usize(..original.len())] = original[random.usize(..original.len())];
            }
            let names = parse_class_names(Some(&String::from_iter(literal)), 3);
            assert_eq!(names.len(), 3);
            assert!(names.iter().all(|name| !name.is_empty() && !name.contains(char::is_control)));
        }
    }
}
