//! Sets a camera's controls by the names that `v4l2-ctl --list-ctrls` shows.

use v4l::v4l_sys as sys;

use super::node::{Node, decode_string};
use crate::source::{Control, SourceError};

pub(super) fn set_control(node: &Node, control: &Control) -> Result<(), SourceError> {
    let camera = node.path.display().to_string();
    let unusable = sys::V4L2_CTRL_FLAG_READ_ONLY | sys::V4L2_CTRL_FLAG_DISABLED;
    let list_writable = || node.query_controls().filter(|query| query.flags & unusable == 0);
    let get_name = |query: &sys::v4l2_queryctrl| decode_string(&query.name);
    let query = list_writable().find(|it| Control::is_same_name(&get_name(it), &control.name));
    let Some(query) = query else {
        let known_names: Vec<_> = list_writable().map(|it| to_identifier(&get_name(&it))).collect();
        return Err(control.create_unknown_error(&camera, &known_names));
    };
    let value = parse_value(node, &query, &control.value)
        .map_err(|reason| control.create_error(&camera, reason))?;
    node.set_control(query.id, value).map_err(|cause| {
        let reason = format!("{cause}; if it has an automatic mode, turn that off first");
        control.create_error(&camera, reason)
    })
}

fn parse_value(node: &Node, query: &sys::v4l2_queryctrl, input: &str) -> Result<i32, String> {
    let range = query.minimum..=query.maximum;
    let number = match input.to_lowercase().as_str() {
        "true" | "on" => Some(1),
        "false" | "off" => Some(0),
        digits => digits.parse().ok(),
    };
    if query.type_ != sys::v4l2_ctrl_type_V4L2_CTRL_TYPE_MENU {
        let valid = number.filter(|number| range.contains(number));
        return valid.ok_or(format!("use an integer from {} to {}", range.start(), range.end()));
    }
    let items: Vec<(i32, String)> = range
        .filter_map(|index| Some((index, node.query_menu_item(query.id, index as u32)?)))
        .collect();
    let is_match = |(index, name): &&(i32, String)| {
        number == Some(*index) || Control::is_same_name(name, input)
    };
    items.iter().find(is_match).map(|&(index, _)| index).ok_or_else(|| {
        let choices: Vec<_> =
            items.iter().map(|(index, name)| format!("{index} ({name})")).collect();
        format!("use one of {}", choices.join(", "))
    })
}

/// `White Balance, Automatic` becomes `white_balance_automatic`.
fn to_identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}
