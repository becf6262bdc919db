//! Sets libcamera's controls, which are properties of `libcamerasrc`.

use gstreamer as gst;
use gstreamer::glib::translate::ToGlibPtrMut;
use gstreamer::glib::{ParamFlags, ParamSpec, Value, gobject_ffi};
use gstreamer::prelude::*;

use crate::source::{Control, SourceError};

/// `AfModeContinuous`. Its name differs between versions of the plugin.
const CONTINUOUS_FOCUS: &str = "2";
/// Each control that libcamera ignores in an automatic mode, that mode's control, and the value of
/// its manual setting.
const MANUAL_MODES: [(&str, &str, &str); 4] = [
    ("lens-position", "af-mode", "0"),
    ("exposure-time", "exposure-time-mode", "1"),
    ("analogue-gain", "analogue-gain-mode", "1"),
    ("colour-gains", "awb-enable", "false"),
];

/// The property of plugins before 0.4 is an error for a camera with a fixed lens.
pub(super) fn enable_continuous_focus(source: &gst::Element, id: &str) {
    let find_legacy_property =
        || source.find_property("auto-focus-mode").filter(|_| id.contains("imx708"));
    if let Some(focus) = source.find_property("af-mode").or_else(find_legacy_property) {
        set_property(source, &focus, CONTINUOUS_FOCUS);
    }
}

pub(super) fn set_controls(
    source: &gst::Element,
    name: &str,
    controls: &[Control],
) -> Result<(), SourceError> {
    let is_control = |property: &ParamSpec| {
        property.owner_type() == source.type_()
            && property.flags().contains(ParamFlags::WRITABLE)
            && property.name() != "camera-name"
    };
    let properties: Vec<_> = source.list_properties().into_iter().filter(is_control).collect();
    let find =
        |name: &str| properties.iter().find(|known| Control::is_same_name(known.name(), name));
    // First, so that an explicit mode overrides an implied one. Older plugins lack some modes.
    for (name, mode, manual) in MANUAL_MODES {
        let is_set = controls.iter().any(|control| Control::is_same_name(&control.name, name));
        if let Some(mode) = find(mode).filter(|_| is_set) {
            set_property(source, mode, manual);
        }
    }
    for control in controls {
        let Some(property) = find(&control.name) else {
            let known: Vec<_> = properties.iter().map(|known| known.name().to_owned()).collect();
            return Err(control.create_unknown_error(name, &known));
        };
        set_property(source, property, &control.value).ok_or_else(|| {
            let reason = "the value has the wrong type or is out of range; see `gst-inspect-1.0 libcamerasrc`";
            control.create_error(name, reason.to_owned())
        })?;
    }
    Ok(())
}

/// Returns `None` for a value of the wrong type or out of range, on which a plain set would panic.
fn set_property(source: &gst::Element, property: &ParamSpec, text: &str) -> Option<()> {
    let mut value = Value::deserialize_with_pspec(text, property).ok()?;
    // SAFETY: both pointers are valid for the call, and the value has the property's type.
    let was_clamped = unsafe {
        gobject_ffi::g_param_value_validate(property.as_ptr(), value.to_glib_none_mut().0) != 0
    };
    (!was_clamped).then(|| source.set_property_from_value(property.name(), &value))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicI32;

    use gstreamer::glib;
    use gstreamer::subclass::prelude::*;

    use super::*;
    use crate::codec::gst_pipeline::{BASE_PLUGINS, create_element};

    /// Has some controls of libcamera 0.5's plugin, with integers for its enumerations.
    #[derive(Default, glib::Properties)]
    #[properties(wrapper_type = MockSource)]
    pub struct MockControls {
        #[property(get, set)]
        af_mode: AtomicI32,
        #[property(get, set)]
        lens_position: AtomicI32,
        #[property(get, set)]
        exposure_time: AtomicI32,
        #[property(get, set)]
        exposure_time_mode: AtomicI32,
        #[property(get, set)]
        analogue_gain: AtomicI32,
        #[property(get, set)]
        analogue_gain_mode: AtomicI32,
    }

    glib::wrapper! {
        pub struct MockSource(ObjectSubclass<MockControls>) @extends gst::Element, gst::Object;
    }

    #[glib::object_subclass]
    impl ObjectSubclass for MockControls {
        const NAME: &str = "MockLibcameraSrc";
        type Type = MockSource;
        type ParentType = gst::Element;
    }

    #[glib::derived_properties]
    impl ObjectImpl for MockControls {}
    impl GstObjectImpl for MockControls {}
    impl ElementImpl for MockControls {}

    #[test]
    fn control_implies_its_manual_mode_unless_a_mode_is_given() {
        gst::init().unwrap();
        for (controls, expected_modes) in [
            ("", [2, 0, 0]),
            ("LensPosition=1", [0, 0, 0]),
            ("exposure-time=20000", [2, 1, 0]),
            ("analogue_gain=4", [2, 0, 1]),
            ("af-mode=1 lens-position=1", [1, 0, 0]),
        ] {
            let source: MockSource = glib::Object::new();
            let parsed: Vec<Control> =
                controls.split_whitespace().map(|control| control.parse().unwrap()).collect();
            enable_continuous_focus(source.upcast_ref(), "imx708");
            set_controls(source.upcast_ref(), "camera", &parsed).unwrap();
            let modes =
                [source.af_mode(), source.exposure_time_mode(), source.analogue_gain_mode()];
            assert_eq!(modes, expected_modes, "{controls}");
        }
    }

    /// Debian 12's plugin has no controls, so this uses another element's properties.
    #[test]
    fn controls_are_checked_before_they_are_set() {
        let source = create_element("videotestsrc", BASE_PLUGINS).unwrap();
        let set = |text: &str| set_controls(&source, "camera", &[text.parse().unwrap()]);
        set("HorizontalSpeed=7").unwrap();
        set("pattern=ball").unwrap();
        assert_eq!(source.property::<i32>("horizontal-speed"), 7);
        for invalid in ["pattern=plaid", "horizontal-speed=fast", "name=x", "zoom=2"] {
            assert!(matches!(set(invalid), Err(SourceError::Control { .. })), "{invalid}");
        }
    }
}
