//! Parsers of numbers, durations, sizes and addresses.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

pub fn parse_number<T: FromStr + PartialOrd + Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T> {
    let number = text.trim().parse().ok().filter(|number| range.contains(number));
    number.with_context(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

/// A unit is required: `--max-age 30` would otherwise delete in half a minute what was meant to
/// last a month.
pub fn parse_duration(text: &str, range_seconds: RangeInclusive<u64>) -> Result<Duration> {
    let duration = humantime::parse_duration(text.trim()).ok();
    let duration = duration.context("expected a number with a unit, such as 30s, 10m or 30d")?;
    let [min, max] =
        [range_seconds.start(), range_seconds.end()].map(|&it| Duration::from_secs(it));
    ensure!(duration >= min, "{text} is below the minimum of {}", humantime::format_duration(min));
    ensure!(duration <= max, "{text} is above the maximum of {}", humantime::format_duration(max));
    Ok(duration)
}

/// A unit is required, except for zero.
pub fn parse_byte_size(text: &str, min_bytes: u64) -> Result<u64> {
    let bytes = text.trim().parse::<ByteSize>().map(|size| size.as_u64()).ok();
    let bytes = bytes.filter(|&bytes| bytes == 0 || text.contains(char::is_alphabetic));
    let bytes = bytes.context("expected a number with a unit, such as 500MB or 20GB")?;
    let min = ByteSize(min_bytes).display().si();
    ensure!(bytes >= min_bytes, "{text} is below the minimum of {min}");
    Ok(bytes)
}

/// Returns bits per second.
pub fn parse_bitrate(text: &str) -> Result<u32> {
    let text = text.trim().to_ascii_lowercase();
    let text =
        ["bit/s", "bps", "bit"].iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text);
    let (number, factor) = match (text.strip_suffix('k'), text.strip_suffix('m')) {
        (Some(number), _) => (number, 1e3),
        (_, Some(number)) => (number, 1e6),
        _ => (text, 1.0),
    };
    let bitrate = number.trim().parse::<f64>().ok().map(|number| number * factor);
    let bitrate = bitrate.filter(|bitrate| (5e4..=1e8).contains(bitrate));
    Ok(bitrate.context("expected 50k to 100M bits per second, such as 800k or 4M")?.round() as u32)
}

/// A port alone means every interface.
pub fn parse_address(text: &str) -> Result<SocketAddr> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    // `localhost` has two addresses, and more clients try the IPv4 one.
    let address = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    address.context("expected a port, or a host and a port such as 127.0.0.1:8080")
}

/// Returns the ASCII form that browsers send.
pub fn parse_host_name(text: &str) -> Result<String> {
    let host = url::Host::parse(text).ok().filter(|_| !text.contains(['*', ',']));
    let expected =
        "expected one DNS name such as camera.example.org, with no scheme, port or wildcard";
    Ok(host.context(expected)?.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn address_is_a_port_or_a_host_and_a_port() {
        let parse = |text| parse_address(text).ok().map(|address| address.to_string());
        assert_eq!(parse("8554").unwrap(), "0.0.0.0:8554");
        assert_eq!(parse("localhost:80").unwrap(), "127.0.0.1:80");
        assert_eq!(parse("[::1]:80").unwrap(), "[::1]:80");
        assert_eq!(["", "70000", "127.0.0.1"].map(parse), [None, None, None]);
    }

    #[test]
    fn host_name_is_one_dns_name_in_punycode() {
        assert_eq!(parse_host_name("Tür.example").unwrap(), "xn--tr-xka.example");
        for text in ["", "*.example.org", "http://pi", "pi:8080", "a,b"] {
            assert!(parse_host_name(text).is_err(), "{text}");
        }
    }

    #[test]
    fn bitrate_that_may_have_the_wrong_unit_is_rejected() {
        for text in ["2500k", "2.5M", "2.5 Mbit/s", "2500kbps", "2500000"] {
            assert_eq!(parse_bitrate(text).unwrap(), 2_500_000);
        }
        assert!(["2500", "4", "4G", "nan", "-1M"].iter().all(|text| parse_bitrate(text).is_err()));
    }
}
