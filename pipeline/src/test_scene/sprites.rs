//! The moving objects. Each faces right, with its origin at the bottom center.

use pisight_overlay::Rgb;

use super::shape::{DrawContext, Point};

const DARK: Rgb = [30, 32, 46];
const WHITE: Rgb = [250, 248, 240];
const AMBER: Rgb = [255, 190, 70];

#[derive(Clone, Copy, Debug)]
pub enum Sprite {
    Person { coat: Rgb, skin: Rgb, hair: Rgb },
    Car(Rgb),
    Bird(Rgb),
    Ball,
}

impl Sprite {
    /// An index into [`NAMES`](super::NAMES).
    pub fn class(self) -> usize {
        match self {
            Self::Person { .. } => 0,
            Self::Car(_) => 1,
            Self::Bird(_) => 2,
            Self::Ball => 3,
        }
    }

    /// Draws the sprite at `seconds` after the start of its trajectory.
    pub fn draw(self, context: &mut DrawContext, seconds: f32) {
        match self {
            Self::Person { coat, skin, hair } => draw_person(context, seconds, coat, skin, hair),
            Self::Car(body_color) => draw_car(context, seconds, body_color),
            Self::Bird(body_color) => draw_bird(context, seconds, body_color),
            Self::Ball => draw_ball(context, seconds),
        }
    }
}

fn darken(color: Rgb) -> Rgb {
    color.map(|value| (f32::from(value) * 0.74) as u8)
}

/// The point `length` from `from`, at `angle` radians forward of straight down.
fn offset_polar([x, y]: Point, angle: f32, length: f32) -> Point {
    [x + length * angle.sin(), y - length * angle.cos()]
}

fn draw_person(context: &mut DrawContext, seconds: f32, coat: Rgb, skin: Rgb, hair: Rgb) {
    const TROUSERS: Rgb = [48, 62, 104];
    let (hip, shoulder) = ([0.0, 0.116], [0.002, 0.182]);
    let draw_leg = |context: &mut DrawContext, phase: f32, color: Rgb| {
        let knee = offset_polar(hip, 0.08 + 0.3 * phase.sin(), 0.054);
        let heel = offset_polar(knee, 0.24 * phase.sin() - 0.3 * phase.cos().max(0.0), 0.053);
        context.draw_shape([hip, knee], 0.0135, color);
        context.draw_shape([knee, heel], 0.011, color);
        context.draw_shape([heel, [heel[0] + 0.014, heel[1]]], 0.009, DARK);
    };
    let draw_arm = |context: &mut DrawContext, phase: f32, color: Rgb| {
        let elbow = offset_polar(shoulder, -0.35 * phase.sin(), 0.038);
        let hand = offset_polar(elbow, 0.35 - 0.35 * phase.sin(), 0.032);
        context.draw_shape([elbow, hand], 0.008, skin);
        context.draw_shape([shoulder, elbow], 0.0105, color);
    };
    let (near, far) = (6.0 * seconds, 6.0 * seconds + std::f32::consts::PI);
    draw_arm(context, far, darken(coat));
    draw_leg(context, far, darken(TROUSERS));
    draw_leg(context, near, TROUSERS);
    context.draw_shape([[-0.028, 0.148], [-0.026, 0.174]], 0.017, darken(hair.map(|v| v / 2 + 80)));
    context.draw_shape([[0.0, 0.128], [0.002, 0.178]], 0.025, coat);
    draw_arm(context, near, darken(coat));
    context.draw_shape([[0.002, 0.231]], 0.025, hair);
    context.draw_shape([[0.01, 0.223]], 0.021, skin);
    context.draw_shape([[0.02, 0.227]], 0.003, DARK);
}

fn draw_car(context: &mut DrawContext, seconds: f32, body_color: Rgb) {
    const GLASS: Rgb = [205, 232, 246];
    let cabin = [[-0.115, 0.07], [0.085, 0.07], [0.04, 0.116], [-0.085, 0.116]];
    context.draw_shape(cabin, 0.012, body_color);
    let body = [[-0.145, 0.038], [0.148, 0.038], [0.142, 0.058], [-0.14, 0.066]];
    context.draw_shape(body, 0.018, body_color);
    context.draw_shape([[-0.152, 0.028], [0.154, 0.028]], 0.009, darken(body_color));
    let rear_window = [[-0.1, 0.087], [-0.028, 0.087], [-0.028, 0.114], [-0.082, 0.114]];
    context.draw_shape(rear_window, 0.004, GLASS);
    let front_window = [[-0.012, 0.087], [0.066, 0.087], [0.038, 0.114], [-0.012, 0.114]];
    context.draw_shape(front_window, 0.004, GLASS);
    context.draw_shape([[0.145, 0.058], [0.154, 0.056]], 0.007, [255, 240, 180]);
    context.draw_shape([[-0.154, 0.056], [-0.153, 0.064]], 0.006, [200, 30, 40]);
    for axle in [[-0.092, 0.028], [0.096, 0.028]] {
        context.draw_shape([axle], 0.028, DARK);
        context.draw_shape([axle], 0.015, [206, 210, 220]);
        let spoke = [0.011, -0.011].map(|length| offset_polar(axle, -11.0 * seconds, length));
        context.draw_shape(spoke, 0.003, [110, 116, 134]);
    }
}

fn draw_bird(context: &mut DrawContext, seconds: f32, body_color: Rgb) {
    let wing_phase = (8.0 * seconds).sin();
    let draw_wing = |context: &mut DrawContext, tip: Point, color: Rgb| {
        context.draw_shape([[-0.018, 0.008], [0.018, 0.008], tip], 0.005, color);
    };
    draw_wing(context, [0.004, 0.046 + 0.008 * wing_phase], darken(body_color));
    context.draw_shape([[-0.02, 0.0], [-0.06, 0.014], [-0.058, -0.01]], 0.003, darken(body_color));
    context.draw_shape([[0.044, 0.016], [0.064, 0.008], [0.044, 0.002]], 0.001, AMBER);
    context.draw_shape([[-0.01, -0.006], [0.016, -0.004]], 0.017, WHITE);
    context.draw_shape([[-0.016, 0.002], [0.032, 0.009]], 0.015, body_color);
    let highlight = body_color.map(|value| value.saturating_add(45));
    draw_wing(context, [-0.03, 0.026 + 0.028 * wing_phase], highlight);
    context.draw_shape([[0.037, 0.013]], 0.003, WHITE);
}

fn draw_ball(context: &mut DrawContext, seconds: f32) {
    const RADIUS: f32 = 0.042;
    let center = [0.0, RADIUS + 0.04 * (2.6 * seconds).sin().abs()];
    context.draw_shape([center], RADIUS, [226, 62, 70]);
    for spot in [0.0, 2.094, 4.189] {
        context.draw_shape([offset_polar(center, spot - 4.0 * seconds, 0.025)], 0.012, WHITE);
    }
    context.draw_shape([center], 0.008, AMBER);
}
