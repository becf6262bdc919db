//! Class names, and the groups `animal` and `vehicle`.

const VEHICLES: [&str; 8] =
    ["bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat"];
const ANIMALS: [&str; 10] =
    ["bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"];

/// Returns the classes that raise events by default: people, vehicles and animals for a COCO model,
/// and all for any other.
pub fn get_default_event_classes(labels: &[String]) -> Vec<usize> {
    let classes = ["person", "vehicle", "animal"].map(|name| find_classes(labels, name)).concat();
    let is_coco = labels.len() == 80 && classes.len() == 1 + VEHICLES.len() + ANIMALS.len();
    if is_coco { classes } else { (0..labels.len()).collect() }
}

/// Returns the indices of the `labels` that `name` stands for: the one that is spelled exactly so,
/// or else the first with the same normalized name, or else the members of a group.
pub fn find_classes(labels: &[String], name: &str) -> Vec<usize> {
    let normalized = normalize_label(name);
    let exact = labels.iter().position(|label| label == name);
    match exact.or_else(|| labels.iter().position(|label| normalize_label(label) == normalized)) {
        Some(class) => vec![class],
        None => (0..labels.len()).filter(|&class| matches_label(name, &labels[class])).collect(),
    }
}

/// Whether `name` is `label` or its group, in any spelling.
pub fn matches_label(name: &str, label: &str) -> bool {
    let name = normalize_label(name);
    name == normalize_label(label) || get_group(label) == Some(&name)
}

/// Returns `vehicle` or `animal`, if `label` is one of their COCO classes.
pub fn get_group(label: &str) -> Option<&'static str> {
    let label = normalize_label(label);
    let groups = [("vehicle", &VEHICLES[..]), ("animal", &ANIMALS[..])];
    groups.into_iter().find(|(_, members)| members.contains(&&*label)).map(|(group, _)| group)
}

/// Normalizes `name` for comparison: lowercase, with a space for each `_` or `-`.
pub fn normalize_label(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '-'], " ")
}
