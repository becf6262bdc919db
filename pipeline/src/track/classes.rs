//! What the tracker knows of each class, and the majority vote over a track's detections.

/// Votes are halved at this count, so that a long-lived track can still change its label.
const MAX_VOTE_COUNT: u32 = 256;

/// The tracker's settings for one class.
#[derive(Clone, Copy, Debug)]
pub struct ClassSettings {
    /// The minimum score at which an object is tracked and drawn.
    pub threshold: f32,
    /// Classes of one group, such as car and truck, may be detected for the same object.
    pub group: Option<&'static str>,
}

/// Whether the detector is likely to confuse the classes `a` and `b`.
pub fn are_related(classes: &[ClassSettings], a: usize, b: usize) -> bool {
    a == b || (classes[a].group.is_some() && classes[a].group == classes[b].group)
}

/// The most frequent classes of a track with their counts, in descending order.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClassVotes([(usize, u32); 4]);

impl ClassVotes {
    pub fn get_majority(&self) -> usize {
        self.0[0].0
    }

    pub fn contains(&self, class: usize) -> bool {
        self.0.iter().any(|&(voted_class, count)| voted_class == class && count > 0)
    }

    /// A fifth class replaces the least frequent.
    pub fn add_vote(&mut self, class: usize) {
        let index = self.0.iter().position(|&(voted_class, _)| voted_class == class);
        let entry = &mut self.0[index.unwrap_or(3)];
        *entry = (class, if index.is_some() { entry.1 + 1 } else { 1 });
        self.0.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        if self.0[0].1 >= MAX_VOTE_COUNT {
            self.0.iter_mut().for_each(|(_, count)| *count /= 2);
        }
    }
}
