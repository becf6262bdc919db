//! The pixels that the overlay draws.

use pisight_overlay::{
    Canvas, CaptionPosition, LabeledBox, Overlay, Panel, PanelCell, PixelEncoding, Plane, Scene,
    Stroke, Tag, TextSize, Typeface, get_palette_color,
};

const ENCODING: PixelEncoding =
    PixelEncoding::Yuv420 { weights: (0.2126, 0.0722), full_range: false };
const BACKGROUND: u8 = 100;
const PADDING: usize = 7;

#[derive(PartialEq)]
struct TestImage {
    planes: [Vec<u8>; 3],
    width: usize,
    height: usize,
}

impl TestImage {
    fn new(width: usize, height: usize) -> Self {
        let plane =
            |step| vec![BACKGROUND; (width.div_ceil(step) + PADDING) * height.div_ceil(step)];
        Self { planes: [1, 2, 2].map(plane), width, height }
    }

    fn stride(&self, plane: usize) -> usize {
        self.width.div_ceil([1, 2, 2][plane]) + PADDING
    }

    fn as_canvas(&mut self) -> Canvas<'_> {
        let mut strides = [0, 1, 2].map(|plane| self.stride(plane)).into_iter();
        let planes = self
            .planes
            .each_mut()
            .map(|samples| Plane { samples, stride: strides.next().unwrap() });
        Canvas { planes, width: self.width, height: self.height, encoding: ENCODING }
    }

    fn get_pixel(&self, x: usize, y: usize) -> [u8; 3] {
        [(0, 1), (1, 2), (2, 2)]
            .map(|(i, step)| self.planes[i][y / step * self.stride(i) + x / step])
    }

    /// Pixels of a label's text.
    fn count_dark_pixels(&self) -> usize {
        self.planes[0].iter().filter(|&&luma| luma < 60).count()
    }
}

fn create_overlay(name: &str) -> Overlay {
    Overlay::new(&Typeface::default(), &[name.to_owned()], TextSize::Normal)
}

fn create_box(edges: [f32; 4]) -> LabeledBox {
    LabeledBox { id: None, class: 0, score: Some(0.9), color: get_palette_color(0), edges }
}

fn draw_image(overlay: &mut Overlay, scene: Scene, width: usize, height: usize) -> TestImage {
    let mut image = TestImage::new(width, height);
    overlay.draw_scene(&mut image.as_canvas(), &scene);
    image
}

fn draw_labeled_image(name: &str, edges: [f32; 4], width: usize, height: usize) -> TestImage {
    let scene = Scene { boxes: &[create_box(edges)], ..Scene::default() };
    draw_image(&mut create_overlay(name), scene, width, height)
}

#[test]
fn labels_of_a_crowd_do_not_overlap() {
    let edges = [300.0, 200.0, 400.0, 500.0];
    let single_count = draw_labeled_image("person", edges, 1280, 720).count_dark_pixels();
    let boxes = [0, 1, 2, 3, 4, 5].map(|index| create_box(edges.map(|it| it + 6.0 * index as f32)));
    let scene = Scene { boxes: &boxes, ..Scene::default() };
    let image = draw_image(&mut create_overlay("person"), scene, 1280, 720);
    assert_eq!(image.count_dark_pixels(), boxes.len() * single_count);
}

#[test]
fn displaced_label_returns_only_once_its_first_position_is_clear_by_a_margin() {
    let mut overlay = create_overlay("cat");
    let mut is_label_above = |other_top: f32| {
        let boxes = [(1, other_top), (2, 300.0)]
            .map(|(id, top)| LabeledBox { id: Some(id), ..create_box([100.0, top, 300.0, 600.0]) });
        let image =
            draw_image(&mut overlay, Scene { boxes: &boxes, ..Scene::default() }, 1280, 720);
        image.get_pixel(150, 298)[0] != BACKGROUND
    };
    assert_eq!([270.0, 280.0, 270.0, 200.0].map(&mut is_label_above), [true, false, false, true]);
}

#[test]
fn stroke_covers_its_line_at_any_angle_and_nothing_else() {
    for end in [[500, 300], [300, 500], [100, 101], [480, 296], [300, 300]] {
        let ends = [[300, 300], end].map(|point: [usize; 2]| point.map(|it| it as f32));
        let strokes = &[Stroke { ends, color: [255; 3], opacity: 1.0 }];
        let scene = Scene { strokes, ..Scene::default() };
        let image = draw_image(&mut create_overlay("cat"), scene, 1280, 720);
        for step in 0..=20 {
            let [x, y] = end.map(|it| (300 * (20 - step) + it * step) / 20);
            assert!(image.get_pixel(x, y)[0] > 220, "{end:?} at {x}, {y}");
        }
        let length = (ends[1][0] - 300.0).hypot(ends[1][1] - 300.0) as usize;
        let drawn_count = image.planes[0].iter().filter(|&&luma| luma != BACKGROUND).count();
        assert!(drawn_count <= 8 * (length + 8), "{end:?}: {drawn_count}");
    }
}

#[test]
fn box_outline_has_class_color_and_no_fill() {
    let image = draw_labeled_image("cat", [100.0, 100.0, 300.0, 200.0], 640, 360);
    for (x, y) in [(100, 150), (299, 150), (200, 100), (200, 199)] {
        assert_eq!(image.get_pixel(x, y), ENCODING.encode(get_palette_color(0)));
    }
    for (x, y) in [(99, 150), (300, 150), (200, 150), (200, 200)] {
        assert_eq!(image.get_pixel(x, y), [BACKGROUND; 3]);
    }
}

#[test]
fn label_is_unclipped_in_corners_and_scales_with_image() {
    let unclipped =
        draw_labeled_image("person", [600.0, 300.0, 700.0, 400.0], 1280, 720).count_dark_pixels();
    assert!(unclipped > 200);
    for (x, y) in [(-20.0, -20.0), (1270.0, -20.0), (-20.0, 710.0), (1270.0, 710.0)] {
        assert_eq!(
            draw_labeled_image("person", [x, y, x + 50.0, y + 50.0], 1280, 720).count_dark_pixels(),
            unclipped
        );
    }
    assert!(
        draw_labeled_image("person", [600.0, 300.0, 700.0, 400.0], 3840, 2160).count_dark_pixels()
            > 8 * unclipped
    );
}

#[test]
fn name_without_glyphs_falls_back_to_class_index() {
    let draw_name = |name| draw_labeled_image(name, [100.0, 100.0, 300.0, 200.0], 640, 360);
    assert!(draw_name("自転車") == draw_name("class 0"));
    assert!(draw_name("vélo") != draw_name("class 0"));
    assert!(draw_name("vélo") != draw_name("velo"));
}

#[test]
fn prefers_supplied_font_and_rejects_invalid_font() {
    let serif = Typeface::with_font(dejavu::serif::regular().to_vec()).unwrap();
    let edges = [100.0, 100.0, 300.0, 200.0];
    let mut overlay = Overlay::new(&serif, &["cat".to_owned()], TextSize::Normal);
    let scene = Scene { boxes: &[create_box(edges)], ..Scene::default() };
    let image = draw_image(&mut overlay, scene, 640, 360);
    assert!(image != draw_labeled_image("cat", edges, 640, 360));
    assert!(Typeface::with_font(b"<html>".to_vec()).is_err());
}

#[test]
fn drawing_stays_within_image_of_any_size() {
    let mut overlay = create_overlay(&"a very long name ".repeat(20));
    let values = [f32::NAN, f32::NEG_INFINITY, -3.0, 0.0, 1.0, 30.5, 1e30];
    for (width, height) in [(1, 1), (2, 90), (33, 17), (91, 3), (321, 241)] {
        let mut image = TestImage::new(width, height);
        for index in 0..values.len().pow(4) {
            let edges = [0, 1, 2, 3].map(|n| values[index / values.len().pow(n) % values.len()]);
            let (class, score) = (index % 2, Some(edges[0]));
            let ends = [[edges[0], edges[1]], [edges[2], edges[3]]];
            let scene = Scene {
                boxes: &[LabeledBox { class, score, ..create_box(edges) }],
                strokes: &[Stroke { ends, color: [255; 3], opacity: 0.5 }],
                tags: &[Tag { text: "gate".to_owned(), position: ends[0] }],
                ..Scene::default()
            };
            overlay.draw_scene(&mut image.as_canvas(), &scene);
        }
        let text = "many words ".repeat(40);
        let cells = vec![PanelCell { value: "12".to_owned(), caption: "cats".to_owned() }; 30];
        let scene = Scene {
            panel: Some(&Panel { left: cells.clone(), right: cells }),
            captions: &[CaptionPosition::Top, CaptionPosition::Center, CaptionPosition::Bottom]
                .map(|position| (position, text.as_str())),
            ..Scene::default()
        };
        overlay.draw_scene(&mut image.as_canvas(), &scene);
        for (index, plane) in image.planes.iter().enumerate() {
            for row in plane.chunks(image.stride(index)) {
                assert_eq!(row[row.len() - PADDING..], [BACKGROUND; PADDING]);
            }
        }
    }
}
