//! Each crate's top-level modules import only those that its root declares earlier.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

/// Splits code into identifiers and single punctuation characters, without its comment lines.
fn tokenize(source: &str) -> Vec<&str> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let pieces = lines.flat_map(|line| line.split_inclusive(is_separator));
    let tokens = pieces.flat_map(|piece| {
        <[&str; 2]>::from(piece.split_at(piece.find(is_separator).unwrap_or(piece.len())))
    });
    tokens.filter(|token| !token.trim().is_empty()).collect()
}

/// The first segment of each path in the use tree or path that `tokens` starts with.
fn list_first_segments<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let (mut segments, mut depth) = (Vec::new(), 0);
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match (depth, pair) {
            (0, _) => break,
            (1, ["{" | ",", segment]) if *segment != "}" => segments.push(*segment),
            _ => {}
        }
    }
    if tokens[0] == "{" { segments } else { vec![tokens[0]] }
}

/// What `source`, `depth` modules below the crate root, uses of the root besides `allowed`.
fn find_violations<'a>(source: &'a str, depth: usize, allowed: &[&str]) -> Vec<&'a str> {
    let mut violations = Vec::new();
    let (file, inline_tests) = source.split_once("\nmod tests {").unwrap_or((source, ""));
    for (code, depth) in [(file, depth), (inline_tests, depth + 1)] {
        let tokens = tokenize(code);
        for prefix in [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)] {
            let paths = (0..tokens.len()).filter_map(|i| tokens[i..].strip_prefix(&prefix[..]));
            violations.extend(paths.flat_map(list_first_segments));
        }
    }
    violations.retain(|name| !allowed.contains(name));
    violations
}

#[test]
fn modules_import_only_earlier_layers() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let manual = fs::read_to_string(project.join("docs/architecture.md")).unwrap();
    for (name, root) in
        [("app", "main.rs"), ("pipeline", "lib.rs"), ("inference", "lib.rs"), ("overlay", "lib.rs")]
    {
        let directory = project.join(name).join("src");
        let root_source = fs::read_to_string(directory.join(root)).unwrap();
        let tokens = tokenize(&root_source);
        let declarations = tokens.windows(3).filter(|it| it[0] == "mod" && it[2] == ";");
        let layers: Vec<&str> = declarations.map(|it| it[1]).collect();

        for entry in WalkDir::new(&directory) {
            let path = entry.unwrap().into_path();
            if path.extension().is_none_or(|it| it != "rs") || path == directory.join(root) {
                continue;
            }
            let module = path.strip_prefix(&directory).unwrap().with_extension("");
            let segments: Vec<_> = module.iter().filter(|segment| *segment != "mod").collect();
            let index = layers.iter().position(|layer| *layer == segments[0]).unwrap();
            // The tests that span all layers may use the root's re-exports.
            if layers[index] != "tests" {
                let source = fs::read_to_string(&path).unwrap();
                let violations = find_violations(&source, segments.len(), &layers[..=index]);
                assert!(violations.is_empty(), "{} imports {violations:?}", path.display());
            }
        }

        let section = manual.split(&format!("| Module of `{name}` |")).nth(1).unwrap();
        let cells = section.lines().take_while(|line| !line.is_empty());
        let cells = cells.filter_map(|line| line.strip_prefix('|')?.split('|').next());
        let documented: Vec<_> = cells.flat_map(|it| it.split('`').skip(1).step_by(2)).collect();
        let is_test_only = |layer: &&str| root_source.contains(&format!("(test)]\nmod {layer};"));
        let expected: Vec<_> = layers.into_iter().filter(|layer| !is_test_only(layer)).collect();
        assert_eq!(documented, expected, "docs/architecture.md, for {name}");
    }
}

#[test]
fn finds_every_form_of_import() {
    let source = "use crate::{early::{a, b}, late};\n// crate::comment\nuse super::sibling;\n\
                  fn f() { super::super::later::g(crate::Reexport) }\n\
                  mod tests { use super::super::sibling; use super::super::super::last; }";
    assert_eq!(find_violations(source, 2, &["early"]), ["late", "Reexport", "later", "last"]);
}
