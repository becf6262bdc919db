//! Edits ONNX files.

use std::path::Path;

use rten_onnx::onnx::{
    AttributeProto, DataType, GraphProto, ModelProto, NodeProto, StringStringEntryProto,
    TensorProto,
};

pub struct Onnx(pub ModelProto);

impl Onnx {
    pub fn read(path: &Path) -> Self {
        Self(ModelProto::parse_buf(&std::fs::read(path).unwrap()).unwrap())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.write_buf().unwrap()
    }

    pub fn graph_mut(&mut self) -> &mut GraphProto {
        self.0.graph.as_mut().unwrap()
    }

    /// The `index`th node of type `operator`. A negative `index` counts from the end.
    pub fn node_mut(&mut self, operator: &str, index: isize) -> &mut NodeProto {
        let nodes = self.graph_mut().node.iter_mut();
        let mut nodes: Vec<_> =
            nodes.filter(|node| node.op_type.as_deref() == Some(operator)).collect();
        nodes.swap_remove(index.rem_euclid(nodes.len() as isize) as usize)
    }

    pub fn set_operator(&mut self, operator: &str, index: isize, new_operator: &str) {
        self.node_mut(operator, index).op_type = Some(new_operator.into());
    }

    pub fn reset_attribute(
        &mut self,
        operator: &str,
        index: isize,
        name: &str,
    ) -> &mut AttributeProto {
        let attributes = &mut self.node_mut(operator, index).attribute;
        attributes.retain(|attribute| attribute.name.as_deref() != Some(name));
        attributes.push(AttributeProto { name: Some(name.into()), ..Default::default() });
        attributes.last_mut().unwrap()
    }

    /// The stored tensor that is an operand of a node.
    pub fn operand_mut(
        &mut self,
        operator: &str,
        index: isize,
        operand: usize,
    ) -> &mut TensorProto {
        let name = self.node_mut(operator, index).input[operand].clone();
        let GraphProto { node, initializer, .. } = self.graph_mut();
        let constant = node.iter_mut().find(|node| node.output[0] == name);
        let stored = initializer.iter_mut().find(|tensor| tensor.name.as_ref() == Some(&name));
        stored.or_else(|| constant?.attribute[0].t.as_mut()).unwrap()
    }

    /// Sets one element of a constant operand.
    pub fn set_operand_element(
        &mut self,
        operator: &str,
        index: isize,
        operand: usize,
        element: usize,
        value: f32,
    ) {
        let tensor = self.operand_mut(operator, index, operand);
        let bytes = match tensor.data_type {
            Some(DataType::FLOAT) => value.to_le_bytes().to_vec(),
            _ => (value as i64).to_le_bytes().to_vec(),
        };
        let raw = tensor.raw_data.as_mut().unwrap().get_mut();
        raw[element * bytes.len()..][..bytes.len()].copy_from_slice(&bytes);
    }

    /// The size of the image input along `axis`.
    pub fn input_dimension_mut(&mut self, axis: usize) -> &mut Option<i64> {
        let tensor_type =
            self.graph_mut().input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
        &mut tensor_type.shape.as_mut().unwrap().dim[axis].dim_value
    }

    /// Replaces all metadata with one entry.
    pub fn set_metadata(&mut self, key: &str, value: &str) {
        self.0.metadata_props =
            vec![StringStringEntryProto { key: Some(key.into()), value: Some(value.into()) }];
    }
}
