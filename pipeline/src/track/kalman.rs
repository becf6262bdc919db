//! A constant-velocity Kalman filter for a box, with a variable time step.
//!
//! Each edge is a measurement of its own, so one that is occluded or outside the frame can be
//! discounted while the opposite edge still gives the position. Noise is in object sizes.

use std::array::from_fn;

use crate::geometry::{BoxExt, Detection, ImageBox};

/// The standard deviation of a detected edge, at a score of 1.
const EDGE_NOISE: f32 = 0.035;
/// The factor by which it grows at a score of 0.
const LOW_SCORE_NOISE_FACTOR: f32 = 3.0;
/// The standard deviation of the change in 1 s of the horizontal velocity, and of the vertical.
const HORIZONTAL_ACCELERATION: f32 = 0.5;
const VERTICAL_ACCELERATION: f32 = 0.3;
/// The same as a fraction of the speed, which is added.
const RELATIVE_ACCELERATION: f32 = 0.12;
/// The same for the position, apart from the velocity.
const POSITION_NOISE: f32 = 0.05;
/// The same for the width, and for the height.
const WIDTH_NOISE: f32 = 0.15;
const HEIGHT_NOISE: f32 = 0.08;
/// The same for the rate of growth.
const GROWTH_NOISE: f32 = 0.08;
/// The seconds over which the rate of growth decays.
const GROWTH_TIME_CONSTANT: f32 = 1.0;
/// The standard deviation of a new track's speed, in sizes per second.
const INITIAL_SPEED_DEVIATION: f32 = 3.0;
/// An edge that shrinks the box by this fraction has twice the variance, since it may be occluded.
const OCCLUSION_SHRINKAGE: f32 = 0.08;
/// The limit on that factor, so that a lasting change is adopted.
const MAX_OCCLUSION_FACTOR: f32 = 100.0;

/// The position, size and velocity of a box.
#[derive(Clone, Copy, Debug)]
pub struct BoxFilter([AxisFilter; 2]);

#[derive(Clone, Copy, Debug)]
struct AxisFilter {
    /// The center, the length, and the rates of both.
    state: [f32; 4],
    covariance: [[f32; 4]; 4],
}

impl BoxFilter {
    /// An object of unknown velocity, and of unknown extent beyond each edge that `is_truncated`.
    pub fn new(bounds: &ImageBox, is_truncated: [bool; 4]) -> Self {
        let mut filter = Self::with_speed_deviation(bounds, INITIAL_SPEED_DEVIATION);
        for edge in (0..4).filter(|&edge| is_truncated[edge]) {
            let side = if edge < 2 { -1.0 } else { 1.0 };
            filter.0[edge % 2].extend_edge(side, 0.0, 0.5 * bounds.get_size());
        }
        filter
    }

    /// An object whose velocity is known to be zero.
    pub fn new_stationary(bounds: &ImageBox) -> Self {
        Self::with_speed_deviation(bounds, 0.0)
    }

    fn with_speed_deviation(bounds: &ImageBox, speed_deviation: f32) -> Self {
        let deviations =
            [1.5 * EDGE_NOISE, 3.0 * EDGE_NOISE, speed_deviation, 0.05 * speed_deviation];
        let variances = deviations.map(|deviation| (deviation * bounds.get_size()).powi(2));
        let covariance = from_fn(|i| from_fn(|j| if i == j { variances[i] } else { 0.0 }));
        Self(from_fn(|axis| {
            let (start, end) = (bounds.edges()[axis], bounds.edges()[axis + 2]);
            AxisFilter { state: [(start + end) / 2.0, end - start, 0.0, 0.0], covariance }
        }))
    }

    /// The prediction step, over `seconds`.
    pub fn predict(&mut self, seconds: f32) {
        let (size, [x, y]) = (self.predict_bounds(0.0).get_size(), self.velocity());
        let noises =
            [[HORIZONTAL_ACCELERATION, WIDTH_NOISE], [VERTICAL_ACCELERATION, HEIGHT_NOISE]];
        for (axis, [acceleration, length_noise]) in self.0.iter_mut().zip(noises) {
            let acceleration = acceleration * size + RELATIVE_ACCELERATION * x.hypot(y);
            axis.predict(
                seconds,
                [POSITION_NOISE * size, length_noise * size, acceleration, GROWTH_NOISE * size],
            );
        }
    }

    /// The update step. An edge of `detection` that `is_truncated` by the frame is only a bound.
    pub fn correct(&mut self, detection: &Detection, is_truncated: [bool; 4]) {
        let predicted = self.predict_bounds(0.0);
        let noise = EDGE_NOISE * (1.0 + (LOW_SCORE_NOISE_FACTOR - 1.0) * (1.0 - detection.score));
        let variance = (noise * predicted.get_size()).powi(2);
        let (expected, measured) = (predicted.edges(), detection.bounds.edges());
        for (index, axis) in self.0.iter_mut().enumerate() {
            let length = expected[index + 2] - expected[index];
            let shrinkage = length - (measured[index + 2] - measured[index]);
            let edges = [(index, -1.0), (index + 2, 1.0)];
            for (edge, side) in edges.into_iter().filter(|&(edge, _)| !is_truncated[edge]) {
                let inset = side * (expected[edge] - measured[edge]);
                let excess = inset.min(shrinkage).max(0.0) / (OCCLUSION_SHRINKAGE * length);
                let factor = (1.0 + excess * excess).min(MAX_OCCLUSION_FACTOR);
                axis.correct(side / 2.0, measured[edge], factor * variance);
            }
            for (edge, side) in edges.into_iter().filter(|&(edge, _)| is_truncated[edge]) {
                let gap = (side * (measured[edge] - axis.state[0]) - axis.state[1] / 2.0).max(0.0);
                axis.extend_edge(side, gap, 2.0 * gap);
            }
        }
    }

    /// Returns the variances of the next detection's center, in square pixels.
    pub fn get_innovation_variances(&self) -> [f32; 2] {
        let noise = (2.0 * EDGE_NOISE * self.predict_bounds(0.0).get_size()).powi(2);
        self.0.map(|axis| axis.covariance[0][0] + noise)
    }

    /// In pixels per second.
    pub fn velocity(&self) -> [f32; 2] {
        self.0.map(|axis| axis.state[2])
    }

    /// Returns the standard deviations of the position and of the velocity.
    pub fn get_deviations(&self) -> [f32; 2] {
        [0, 2].map(|i| self.0[0].covariance[i][i].max(self.0[1].covariance[i][i]).max(0.0).sqrt())
    }

    /// Returns the box extrapolated by `seconds`. It may extend beyond the frame.
    pub fn predict_bounds(&self, seconds: f32) -> ImageBox {
        let [[left, right], [top, bottom]] = self.0.each_ref().map(|axis| {
            let [center, length, velocity, _] = axis.state;
            [-0.5, 0.5].map(|side| center + velocity * seconds + side * length.max(1.0))
        });
        ImageBox { left, top, right, bottom }
    }
}

impl AxisFilter {
    /// `noises` are the standard deviations that the four states gain in 1 s.
    fn predict(&mut self, seconds: f32, noises: [f32; 4]) {
        let decay = (-seconds / GROWTH_TIME_CONSTANT).exp();
        let growth_seconds = GROWTH_TIME_CONSTANT * (1.0 - decay);
        let advance = |[center, length, velocity, growth]: [f32; 4]| {
            [
                center + seconds * velocity,
                length + growth_seconds * growth,
                velocity,
                decay * growth,
            ]
        };
        self.state = advance(self.state);
        let product = self.covariance.map(advance);
        self.covariance = from_fn(|column| advance(product.map(|row| row[column])));
        let variances = noises.map(|noise| noise * noise * seconds);
        (0..4).for_each(|i| self.covariance[i][i] += variances[i]);
        self.covariance[0][0] += variances[2] * seconds * seconds / 3.0;
        self.covariance[0][2] += variances[2] * seconds / 2.0;
        self.covariance[2][0] = self.covariance[0][2];
    }

    /// Moves the edge on `side` outward by `distance`, and adds `deviation` to its uncertainty. The
    /// opposite edge and the velocity do not change.
    fn extend_edge(&mut self, side: f32, distance: f32, deviation: f32) {
        let direction = [side / 2.0, 1.0, 0.0, 0.0];
        self.state = from_fn(|i| self.state[i] + direction[i] * distance);
        let variance = deviation * deviation;
        self.covariance = from_fn(|i| {
            from_fn(|j| self.covariance[i][j] + direction[i] * direction[j] * variance)
        });
    }

    /// Applies a `measurement` of the center plus `weight` times the length.
    fn correct(&mut self, weight: f32, measurement: f32, variance: f32) {
        let observe = |values: [f32; 4]| values[0] + weight * values[1];
        let cross = self.covariance.map(observe);
        let total_variance = observe(cross).max(0.0) + variance;
        let innovation = measurement - observe(self.state);
        self.state = from_fn(|i| self.state[i] + cross[i] / total_variance * innovation);
        self.covariance =
            from_fn(|i| from_fn(|j| self.covariance[i][j] - cross[i] * cross[j] / total_variance));
    }
}
