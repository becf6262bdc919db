//! Checks that the export's output equals the detections of a [`Head`].

use super::anchor_tensor::{self, AnchorField, LevelNodes};
use super::feature_maps::GraphBuilder;
use super::node_context::{RuleResult, reject, require};
use super::top_k::{TopKStage, TopKValue};
use super::value::{SymbolicValue, Value};
use crate::graph::{Head, Level, Postprocess};

/// A dense export leaves the number of detections to its caller; this is Ultralytics' choice.
const DENSE_DETECTIONS: usize = 300;

const NOT_DETECTIONS: &str = "it is not a box and class scores for each anchor, as a detector's is";

/// An anchor's four coordinates, in the terms of [`anchor_tensor::Coordinate`], given its center in
/// pixels.
type BoxForm = fn(f32, f32) -> [[f32; 5]; 4];

fn get_corner_terms(x: f32, y: f32) -> [[f32; 5]; 4] {
    [[-1., 0., 0., 0., x], [0., -1., 0., 0., y], [0., 0., 1., 0., x], [0., 0., 0., 1., y]]
}

fn get_center_size_terms(x: f32, y: f32) -> [[f32; 5]; 4] {
    [[-0.5, 0., 0.5, 0., x], [0., -0.5, 0., 0.5, y], [1., 0., 1., 0., 0.], [0., 1., 0., 1., 0.]]
}

pub fn recognize_head(builder: &GraphBuilder, output: &Value) -> RuleResult<Head> {
    match &output.symbol {
        SymbolicValue::TopKValue(TopKValue {
            scores,
            count,
            stage: TopKStage::Detections(boxes),
        }) => {
            require(output.shape == [1, *count, 6], NOT_DETECTIONS)?;
            let (levels, bins) = find_levels(builder, boxes, get_corner_terms, scores)?;
            Ok(Head { levels, bins, postprocess: Postprocess::TopK, max_detections: *count })
        }
        SymbolicValue::AnchorTensor(_) if matches!(output.shape[..], [1, _, _]) => {
            let fields = anchor_tensor::get_anchor_view(output)?.view.elements;
            let (boxes, scores) = fields.split_at(fields.len().min(4));
            let (levels, bins) = find_levels(builder, boxes, get_center_size_terms, scores)?;
            let postprocess = Postprocess::Nms;
            Ok(Head { levels, bins, postprocess, max_detections: DENSE_DETECTIONS })
        }
        _ => reject(NOT_DETECTIONS),
    }
}

fn find_levels(
    builder: &GraphBuilder,
    boxes: &[AnchorField],
    form: BoxForm,
    scores: &[AnchorField],
) -> RuleResult<(Vec<Level>, usize)> {
    let class_nodes = find_class_nodes(builder, scores)?;
    let (box_nodes, bins) = find_box_nodes(builder, boxes, form)?;
    let strides =
        |maps: &LevelNodes| maps.iter().map(|&id| builder.nodes[id].stride).collect::<Vec<_>>();
    let is_paired = strides(&box_nodes) == strides(&class_nodes);
    require(is_paired, "its boxes and scores have different strides")?;
    let pairs = box_nodes.iter().zip(&*class_nodes);
    let mut levels: Vec<_> = pairs.map(|(&boxes, &classes)| Level { boxes, classes }).collect();
    levels.sort_by_key(|level| builder.nodes[level.boxes].stride);
    Ok((levels, bins))
}

/// The maps whose every channel, in order, is scored by `scores`.
fn find_class_nodes(builder: &GraphBuilder, scores: &[AnchorField]) -> RuleResult<LevelNodes> {
    let Some(AnchorField::Score(maps, _)) = scores.first() else { return reject(NOT_DETECTIONS) };
    let classes =
        (0..builder.nodes[maps[0]].channels).map(|class| AnchorField::Score(maps.clone(), class));
    require(classes.eq(scores.iter().cloned()), NOT_DETECTIONS)?;
    Ok(maps.clone())
}

/// The maps that `boxes` decodes, and their bins, if every anchor is decoded as `form` says.
fn find_box_nodes(
    builder: &GraphBuilder,
    boxes: &[AnchorField],
    form: BoxForm,
) -> RuleResult<(LevelNodes, usize)> {
    let [AnchorField::Coordinate(first), _, _, _] = boxes else { return reject(NOT_DETECTIONS) };
    let anchors = first.maps.iter().flat_map(|&id| {
        let stride = builder.nodes[id].stride;
        let width = builder.size.width() / stride;
        (0..builder.count_pixels(id))
            .map(move |pixel| (pixel % width, pixel / width, stride as f32))
    });
    for (index, field) in boxes.iter().enumerate() {
        let AnchorField::Coordinate(operand) = field else { return reject(NOT_DETECTIONS) };
        // Halves times powers of two are exact, even in fp16, so no tolerance is needed.
        let expected = anchors.clone().map(|(x, y, stride)| {
            form(x as f32 + 0.5, y as f32 + 0.5)[index].map(|term| term * stride)
        });
        require(
            operand.maps == first.maps
                && operand.bins == first.bins
                && expected.eq(operand.terms.iter().copied()),
            "its boxes are not decoded from the anchor centers, in pixels, as YOLO's are",
        )?;
    }
    Ok((first.maps.clone(), first.bins))
}
