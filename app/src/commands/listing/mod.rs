//! The commands that read a recording directory.

pub mod counts;
pub mod events;
mod table;

use std::collections::BTreeSet;

use pisight_pipeline::labels::{get_group, normalize_label};
use pisight_pipeline::storage::{EventFilter, StoredNames};

use crate::config::find_closest_match;

/// Warns of each name in `filter` that is not among `names`, and suggests the nearest. That is no
/// error, since a valid class or zone may have had no event yet.
fn warn_of_unknown_names(filter: &EventFilter, names: StoredNames) {
    let StoredNames { cameras, mut labels, zones, lines } = names;
    let groups = BTreeSet::from_iter(labels.iter().filter_map(|label| get_group(label)));
    labels.extend(groups.into_iter().map(String::from));
    for (kind, requested, stored) in [
        ("class", &filter.labels, labels),
        ("zone", &filter.zones, zones),
        ("line", &filter.lines, lines),
        ("camera", &filter.cameras, cameras),
    ] {
        let stored = Vec::from_iter(stored.iter().map(String::as_str).filter(|it| !it.is_empty()));
        for name in requested {
            let normalized = normalize_label(name);
            if stored.iter().any(|it| normalize_label(it) == normalized) {
                continue;
            }
            let hint = match find_closest_match(&normalized, stored.iter().copied()) {
                Some(similar) => format!("; did you mean \"{similar}\"?"),
                None if stored.is_empty() => String::new(),
                None => format!("; the stored names are {}", stored.join(", ")),
            };
            tracing::warn!("nothing is stored for the {kind} \"{name}\"{hint}");
        }
    }
}
