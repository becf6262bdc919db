//! Checks the `Host` header when there is no password.
//!
//! A web site can point its own DNS name at this machine (DNS rebinding), and a browser then lets
//! its scripts read every route. Such requests carry that site's name in `Host`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::Host;

use super::error::ApiError;

/// Domains of local networks, in which nobody can register a name in the public DNS.
const LOCAL_DOMAINS: [&str; 6] = ["local", "lan", "home", "home.arpa", "internal", "localdomain"];

/// The DNS names that requests may use. IP addresses are always allowed.
#[derive(Debug)]
pub struct AllowedHosts(Vec<String>);

impl AllowedHosts {
    /// Allows `localhost` and `host_name`, alone or in a local domain, and `configured_names`.
    pub fn new<'a>(host_name: &str, configured_names: impl Iterator<Item = &'a str>) -> Self {
        let first_label = host_name.split('.').next().unwrap_or(host_name);
        let mut names: Vec<_> = configured_names.map(normalize_name).collect();
        names.push(normalize_name(host_name));
        for label in ["localhost", first_label].map(normalize_name) {
            names.extend(LOCAL_DOMAINS.map(|domain| format!("{label}.{domain}")));
            names.push(label);
        }
        Self(names)
    }

    /// Returns the error message if `host_header` is not allowed.
    fn check_header(&self, host_header: &[u8]) -> Result<(), String> {
        let describe_malformed = || "the Host header is not a DNS name or an IP address".to_owned();
        let authority = Authority::try_from(host_header).map_err(|_| describe_malformed())?;
        let Host::Domain(name) = Host::parse(authority.host()).map_err(|_| describe_malformed())?
        else {
            return Ok(());
        };
        let name = normalize_name(&name);
        if self.0.contains(&name) {
            return Ok(());
        }
        Err(format!(
            "with --no-password, the host name {name} is not allowed; use this machine's IP \
             address, or add --allowed-host {name} if that name is yours"
        ))
    }
}

/// Middleware. A request with no `Host` passes, since every browser sends one.
pub(super) async fn require_allowed_host(
    State(allowed_hosts): State<Arc<AllowedHosts>>,
    request: Request,
    next: Next,
) -> Response {
    let mut headers = request.headers().get_all(header::HOST).into_iter();
    if let Err(message) = headers.try_for_each(|host| allowed_hosts.check_header(host.as_bytes())) {
        return ApiError(StatusCode::FORBIDDEN, message).into_response();
    }
    next.run(request).await
}

fn normalize_name(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_only_addresses_own_names_and_configured_names() {
        let configured = String::from("xn--tr-xka.example");
        let hosts = AllowedHosts::new("Pi.example.org", [configured.as_str()].into_iter());
        let allowed = "10.0.0.7 10.0.0.7:8080 [::1]:8080 localhost pi PI.local.:80 pi.home.arpa \
                       pi.example.org xn--tr-xka.example";
        for header in allowed.split(' ') {
            assert_eq!(hosts.check_header(header.as_bytes()), Ok(()));
        }
        let rejected = "other.example pi.other.example pi.local.other.example localhost.example \
                        10.0.0.7.example other.local a.pi.example.org pi@other.example [pi]";
        for header in rejected.split(' ').chain([""]) {
            assert!(hosts.check_header(header.as_bytes()).is_err(), "{header}");
        }
    }
}
