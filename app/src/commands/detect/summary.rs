//! The largest count of each class in a file, without the noise of single frames.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use pisight_pipeline::time::MonotonicTime;

/// A count is the median over this much video, so it must hold for half of it.
const WINDOW: Duration = Duration::from_millis(500);

/// Object counts by class index.
pub type ClassCounts = BTreeMap<usize, usize>;

#[derive(Debug, Default)]
pub struct ClassSummary {
    frame_count: u64,
    window: VecDeque<(MonotonicTime, ClassCounts)>,
    max_counts: ClassCounts,
}

impl ClassSummary {
    /// Adds a detected frame, given the class of each of its objects.
    pub fn add_frame(&mut self, time: MonotonicTime, classes: impl Iterator<Item = usize>) {
        let is_expired = |(earlier, _): &mut (MonotonicTime, ClassCounts)| time - *earlier > WINDOW;
        if self.window.front_mut().is_some_and(is_expired) {
            self.update_max_counts();
            while self.window.pop_front_if(is_expired).is_some() {}
        }
        let mut counts = ClassCounts::new();
        classes.for_each(|class| *counts.entry(class).or_default() += 1);
        self.window.push_back((time, counts));
        self.frame_count += 1;
    }

    /// Returns the number of frames, and the largest count of each class that was present.
    pub fn finish(mut self) -> (u64, ClassCounts) {
        self.update_max_counts();
        (self.frame_count, self.max_counts)
    }

    fn update_max_counts(&mut self) {
        let mut samples = BTreeMap::<usize, Vec<usize>>::new();
        for (&class, &count) in self.window.iter().flat_map(|(_, counts)| counts) {
            samples.entry(class).or_default().push(count);
        }
        for (class, mut counts) in samples {
            counts.sort_unstable_by(|a, b| b.cmp(a));
            if let Some(&median) = counts.get(self.window.len() / 2) {
                let max_count = self.max_counts.entry(class).or_default();
                *max_count = median.max(*max_count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarize(frame_count: u64, get_classes: impl Fn(u64) -> Vec<usize>) -> Vec<(usize, usize)> {
        let mut summary = ClassSummary::default();
        for index in 0..frame_count {
            let time = MonotonicTime(Duration::from_millis(100 * index));
            summary.add_frame(time, get_classes(index).into_iter());
        }
        summary.finish().1.into_iter().collect()
    }

    #[test]
    fn ignores_brief_detections_and_bridges_brief_gaps() {
        let counts = summarize(50, |index| match index {
            0 | 49 => vec![7],
            20 => vec![1, 1, 1],
            10..30 if index % 4 != 1 => vec![1, 1],
            _ => vec![],
        });
        assert_eq!(counts, [(1, 2)]);
    }

    #[test]
    fn counts_every_object_of_an_image() {
        assert_eq!(summarize(1, |_| vec![3, 0, 3]), [(0, 1), (3, 2)]);
    }
}
