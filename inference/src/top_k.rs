//! The top-k (anchor, class) pairs of one image, collected from all workers in fixed memory.

use std::cmp::Ordering;

/// A class logit above the threshold, and its anchor.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub logit: f32,
    pub level: u16,
    pub y: u16,
    pub x: u16,
    /// An index into the classes that the head was lowered for.
    pub class: u16,
}

impl Candidate {
    pub fn new(logit: f32, level: usize, y: usize, x: usize, class: usize) -> Self {
        Self { logit, level: level as u16, y: y as u16, x: x as u16, class: class as u16 }
    }

    /// Descending logit. Ties are broken by position, so the order is independent of thread timing.
    fn compare_rank(&self, other: &Self) -> Ordering {
        let get_position = |it: &Self| (it.level, it.y, it.x, it.class);
        let by_position = || get_position(self).cmp(&get_position(other));
        other.logit.total_cmp(&self.logit).then_with(by_position)
    }
}

pub struct TopK {
    candidates: Vec<Candidate>,
    capacity: usize,
    /// At least `capacity` candidates have this logit or a higher one.
    min_logit: f32,
}

impl TopK {
    /// Keeps the best `capacity`.
    pub fn new(capacity: usize) -> Self {
        Self {
            candidates: Vec::with_capacity(2 * capacity),
            capacity,
            min_logit: f32::NEG_INFINITY,
        }
    }

    pub fn clear(&mut self) {
        self.candidates.clear();
        self.min_logit = f32::NEG_INFINITY;
    }

    pub fn push_candidate(&mut self, candidate: Candidate) {
        if candidate.logit < self.min_logit {
            return;
        }
        self.candidates.push(candidate);
        if self.candidates.len() == 2 * self.capacity {
            self.candidates.select_nth_unstable_by(self.capacity - 1, Candidate::compare_rank);
            self.min_logit = self.candidates[self.capacity - 1].logit;
            self.candidates.truncate(self.capacity);
        }
    }

    /// Returns the candidates by descending logit.
    pub fn sort_candidates(&mut self) -> &[Candidate] {
        self.candidates.sort_unstable_by(Candidate::compare_rank);
        self.candidates.truncate(self.capacity);
        &self.candidates
    }
}
