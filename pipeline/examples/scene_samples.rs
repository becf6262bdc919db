//! Writes training samples of the test scene to standard output, for `tools/train_test_scene.py`.
//!
//! Usage: `scene_samples WIDTH HEIGHT SIZE COUNT SEED`. Each sample is one line of JSON, then the
//! letterboxed tensor as rows of little-endian fp16 RGB. Boxes are in that tensor's pixels.

use std::error::Error;
use std::io::{BufWriter, Write};

use pisight_inference::Resampler;
use pisight_inference::{InputSizeSpec, InputTensor};
use pisight_pipeline::frame::Frame;
use pisight_pipeline::test_scene::{NAMES, TestScene};
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [width, height, size, count, seed] = &arguments[..] else {
        return Err("usage: scene_samples WIDTH HEIGHT SIZE COUNT SEED".into());
    };
    let (width, height) = (width.parse()?, height.parse()?);
    let size = size.parse::<InputSizeSpec>()?.resolve_size(width, height);
    let mut random = fastrand::Rng::with_seed(seed.parse()?);

    let scene = TestScene::new(width, height);
    let (mut frame, mut resampler) = (Frame::default(), Resampler::default());
    let mut tensor = InputTensor::new(size);
    let mut output = BufWriter::new(std::io::stdout().lock());
    for _ in 0..count.parse()? {
        let time = TestScene::PERIOD.mul_f64(random.f64());
        scene.render_frame(time, &mut frame);
        let transform = resampler.letterbox_into(frame.view(), &mut tensor);
        let objects = scene.get_ground_truth(time).into_iter().map(|object| {
            let bounds = transform.map_to_model(object.bounds);
            let edges = [bounds.left, bounds.top, bounds.right, bounds.bottom];
            json!({"label": NAMES[object.class], "box": edges, "visible": object.visible})
        });
        let objects: Vec<_> = objects.collect();
        let header = json!({"width": size.width(), "height": size.height(), "objects": objects});
        writeln!(output, "{header}")?;
        tensor.values().iter().try_for_each(|value| output.write_all(&value.to_le_bytes()))?;
    }
    Ok(output.flush()?)
}
