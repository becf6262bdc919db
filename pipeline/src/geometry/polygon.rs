//! Shapes in normalized coordinates, which run from 0 to 1 on both axes of the frame.

use std::ops::Range;
use std::str::FromStr;

/// The maximum number of vertices in a polygon.
const MAX_VERTEX_COUNT: usize = 256;

/// An invalid point, polygon or line.
#[derive(Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages explain them")]
pub enum ShapeError {
    #[error("`{0}` is not a point; write X,Y with spaces between points, such as 0,0.5 1,0.5")]
    InvalidPoint(String),
    #[error("{0},{1} is outside the frame; give fractions of its width and height, from 0 to 1")]
    OutOfBounds(f32, f32),
    #[error("a polygon needs from 3 to {MAX_VERTEX_COUNT} points that are not all collinear")]
    InvalidPolygon,
    #[error("a line needs exactly two points, and they must differ")]
    InvalidLine,
}

/// A position in the frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NormalizedPoint {
    /// From 0 at the left to 1 at the right.
    pub x: f32,
    /// From 0 at the top to 1 at the bottom.
    pub y: f32,
}

/// A polygon. Self-intersections follow the even-odd rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Polygon(Vec<NormalizedPoint>);

/// A directed line segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LineSegment {
    /// Its first end.
    pub from: NormalizedPoint,
    /// Its second end.
    pub to: NormalizedPoint,
}

impl Polygon {
    /// Whether `point` is inside.
    pub fn contains(&self, point: NormalizedPoint) -> bool {
        self.find_crossings(point.y).filter(|&x| x > point.x).count() % 2 == 1
    }

    /// For each of `height` rows, the runs of pixels out of `width` that the polygon touches.
    /// Runs may overlap.
    pub fn compute_pixel_runs(&self, width: usize, height: usize) -> Vec<(usize, Range<usize>)> {
        let mut runs = Vec::new();
        for row in 0..height {
            let mut add_run = |a: f32, b: f32| {
                // The margin keeps an edge on a pixel boundary from claiming the next pixel.
                let start = (a.min(b) * width as f32 + 1e-3) as usize;
                let end = ((a.max(b) * width as f32 - 1e-3).ceil() as usize).min(width);
                runs.extend((start < end).then_some((row, start..end)));
            };
            let [top, middle, bottom] =
                [1e-3, 0.5, 1.0 - 1e-3].map(|offset| (row as f32 + offset) / height as f32);
            let mut crossings: Vec<f32> = self.find_crossings(middle).collect();
            crossings.sort_by(f32::total_cmp);
            crossings.as_chunks().0.iter().for_each(|&[start, end]| add_run(start, end));
            for edge in self.get_edges() {
                let LineSegment { from, to } = edge;
                if from.y.max(to.y) < top || from.y.min(to.y) > bottom {
                    continue;
                }
                if from.y == to.y {
                    add_run(from.x, to.x);
                } else {
                    add_run(
                        edge.interpolate_x(from.y.clamp(top, bottom)),
                        edge.interpolate_x(to.y.clamp(top, bottom)),
                    );
                }
            }
        }
        runs
    }

    /// Returns its sides, in order.
    pub fn get_edges(&self) -> impl Iterator<Item = LineSegment> {
        self.0
            .iter()
            .zip(self.0.iter().cycle().skip(1))
            .map(|(&from, &to)| LineSegment { from, to })
    }

    fn find_crossings(&self, y: f32) -> impl Iterator<Item = f32> {
        self.get_edges()
            .filter(move |e| (e.from.y > y) != (e.to.y > y))
            .map(move |e| e.interpolate_x(y))
    }
}

impl LineSegment {
    /// Returns the distance of `point` from the line: positive to the right of its direction on the
    /// screen, and negative to the left.
    pub fn compute_signed_distance(&self, point: NormalizedPoint) -> f32 {
        self.compute_cross_product(point) / (self.to.x - self.from.x).hypot(self.to.y - self.from.y)
    }

    /// Whether `point` is on the line or to its right.
    pub fn has_on_right(&self, point: NormalizedPoint) -> bool {
        self.compute_cross_product(point) >= 0.0
    }

    /// Whether the line through `from` and `to` passes between this segment's endpoints.
    pub fn is_between_ends(&self, from: NormalizedPoint, to: NormalizedPoint) -> bool {
        let step = Self { from, to };
        step.compute_signed_distance(self.from) * step.compute_signed_distance(self.to) <= 0.0
    }

    fn compute_cross_product(&self, point: NormalizedPoint) -> f32 {
        let Self { from, to } = self;
        (to.x - from.x) * (point.y - from.y) - (to.y - from.y) * (point.x - from.x)
    }

    fn interpolate_x(&self, y: f32) -> f32 {
        self.from.x + (y - self.from.y) / (self.to.y - self.from.y) * (self.to.x - self.from.x)
    }
}

impl FromStr for Polygon {
    type Err = ShapeError;

    fn from_str(text: &str) -> Result<Self, ShapeError> {
        let polygon = Self(parse_points(text)?);
        let has_point_off_line = |edge: LineSegment| {
            polygon.0.iter().any(|&point| edge.compute_signed_distance(point).abs() > 1e-6)
        };
        let is_valid =
            polygon.0.len() <= MAX_VERTEX_COUNT && polygon.get_edges().any(has_point_off_line);
        if is_valid { Ok(polygon) } else { Err(ShapeError::InvalidPolygon) }
    }
}

impl FromStr for LineSegment {
    type Err = ShapeError;

    fn from_str(text: &str) -> Result<Self, ShapeError> {
        match parse_points(text)?[..] {
            [from, to] if from != to => Ok(Self { from, to }),
            _ => Err(ShapeError::InvalidLine),
        }
    }
}

/// Reads `X,Y X,Y ...`, with or without a space after each comma.
fn parse_points(text: &str) -> Result<Vec<NormalizedPoint>, ShapeError> {
    let text = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
    let parse = |point: &str| {
        let numbers = point.split_once(',').and_then(|(x, y)| x.parse().ok().zip(y.parse().ok()));
        match numbers.ok_or_else(|| ShapeError::InvalidPoint(point.to_owned()))? {
            (x @ 0.0..=1.0, y @ 0.0..=1.0) => Ok(NormalizedPoint { x, y }),
            (x, y) => Err(ShapeError::OutOfBounds(x, y)),
        }
    };
    text.split_whitespace().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_invalid_shapes() {
        let error = |text: &str| text.parse::<Polygon>().unwrap_err();
        assert_eq!(error("0,0 1,0"), ShapeError::InvalidPolygon);
        assert_eq!(error(""), ShapeError::InvalidPolygon);
        assert_eq!(error("0,0 0.5,0.5 1,1"), ShapeError::InvalidPolygon);
        assert_eq!(error("0,0 640,0 0,1"), ShapeError::OutOfBounds(640.0, 0.0));
        assert_eq!(error("0,0 0,5,1 1,1"), ShapeError::InvalidPoint("0,5,1".into()));
        assert!(matches!(error("0,0 nan,1 1,1"), ShapeError::OutOfBounds(..)));
        assert_eq!("0.5,0 0.5,0".parse::<LineSegment>(), Err(ShapeError::InvalidLine));
        assert_eq!("0, 0  1, 0 1 ,1".parse::<Polygon>(), "0,0 1,0 1,1".parse());
    }

    #[test]
    fn pixel_runs_cover_every_point_of_random_polygons() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let vertices = (0..random.usize(3..8))
                .map(|_| NormalizedPoint { x: random.f32(), y: random.f32() });
            let polygon = Polygon(vertices.collect());
            let runs = polygon.compute_pixel_runs(33, 17);
            for _ in 0..500 {
                let (column, row) = (random.usize(..33), random.usize(..17));
                let [x, y] = [(column, 33.0), (row, 17.0)]
                    .map(|(pixel, length)| (pixel as f32 + 0.01 + 0.98 * random.f32()) / length);
                let is_covered = runs.iter().any(|(r, run)| *r == row && run.contains(&column));
                assert!(
                    is_covered || !polygon.contains(NormalizedPoint { x, y }),
                    "{polygon:?} {x},{y}"
                );
            }
        }
    }
}
