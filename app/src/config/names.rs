//! Matching of names as users type them.

use pisight_pipeline::labels::{self, normalize_label};

use super::origin::Located;
use crate::error::UsageError;

/// Returns the indices of the classes and class groups `names`, matched in any letter case and with
/// `_` or `-` for a space.
pub fn find_classes(
    class_names: &[String],
    names: &[Located<String>],
) -> Result<Vec<usize>, UsageError> {
    let mut classes = Vec::new();
    for Located { value: name, origin } in names {
        let matches = labels::find_classes(class_names, name);
        if matches.is_empty() {
            let (name, hint) = (name.trim(), suggest_class(class_names, name));
            return Err(origin.create_error(format!("the model has no class \"{name}\"; {hint}")));
        }
        classes.extend(matches);
    }
    Ok(classes)
}

fn suggest_class(class_names: &[String], name: &str) -> String {
    let groups =
        class_names.iter().filter_map(|label| labels::get_group(label)).map(|it| it as &str);
    let choices = class_names.iter().map(String::as_str).chain(groups);
    match find_closest_match(&normalize_label(name), choices) {
        Some(similar) => format!("did you mean \"{similar}\"?"),
        None if class_names.len() <= 100 => format!("it has {}", class_names.join(", ")),
        None => "`pisight inspect` lists its classes".to_owned(),
    }
}

/// Returns the choice of which `text` is probably a misspelling.
pub fn find_closest_match<'a>(
    text: &str,
    choices: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let scored = choices.map(|choice| (strsim::jaro_winkler(text, &choice.to_lowercase()), choice));
    let best = scored.max_by(|(a, _), (b, _)| a.total_cmp(b));
    best.filter(|&(similarity, _)| similarity > 0.8).map(|(_, choice)| choice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::origin::Origin;

    #[test]
    fn ignores_case_and_separators_and_suggests_a_correction() {
        let names = ["person", "traffic light", "Écureuil", "cat", "dog"].map(String::from);
        let find = |name: &str| find_classes(&names, &[Origin::Flag.attach(name.to_owned())]);
        assert_eq!(find(" Traffic_Light").unwrap(), [1]);
        assert_eq!(find("écureuil").unwrap(), [2]);
        assert_eq!(find("Animal").unwrap(), [3, 4]);
        assert!(find("vehicle").is_err());
        let error = find("persn").unwrap_err().to_string();
        assert_eq!(error, "the model has no class \"persn\"; did you mean \"person\"?");
    }
}
