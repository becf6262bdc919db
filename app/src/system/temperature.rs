//! The processor's temperature.

/// In degrees Celsius, where the machine reports it.
pub fn read_celsius() -> Option<f64> {
    let millidegrees = std::fs::read_to_string("/sys/class/thermal/thermal_zone0/temp").ok()?;
    Some(millidegrees.trim().parse::<f64>().ok()? / 1000.0)
}
