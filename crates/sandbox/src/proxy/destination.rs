//! Network grants.

use std::net::IpAddr;
use std::str::FromStr;

use net::guard::{Granted, Range};
use url::Host;

const WEB_PORTS: [u16; 2] = [80, 443];

/// `name`, `*.name`, `*`, an address or a range, each with an optional `:port`.
#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq)]
enum Hosts {
    Any,
    Name(String),
    /// With its leading dot.
    Below(String),
    Addresses(Range),
}

/// The addresses besides public ones that `host` may lead to, if it is granted at all.
pub(super) fn granted(grants: &[Destination], host: &Host, port: u16) -> Option<Granted> {
    let on_port =
        |grant: &&Destination| grant.port.map_or(WEB_PORTS.contains(&port), |p| p == port);
    grants.iter().filter(on_port).find(|grant| grant.hosts.contain(host))?;
    let ranges = grants.iter().filter_map(|grant| match grant.hosts {
        Hosts::Addresses(range) if grant.port.is_none_or(|only| only == port) => Some(range),
        _ => None,
    });
    Some(ranges.collect())
}

impl Hosts {
    fn contain(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::Name(name), Host::Domain(asked)) => asked.trim_end_matches('.') == name,
            (Self::Below(end), Host::Domain(asked)) => asked.trim_end_matches('.').ends_with(end),
            (Self::Addresses(range), Host::Ipv4(address)) => range.contains((*address).into()),
            (Self::Addresses(range), Host::Ipv6(address)) => range.contains((*address).into()),
            _ => false,
        }
    }
}

impl FromStr for Destination {
    /// Completes a sentence about the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "must be a host with an optional port, as in api.example.com, \
            *.example.com:8443, 10.0.0.0/8 or [::1]:8080, with no scheme or path";
        let split =
            text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
        let (host, port) = match split {
            Some((host, port)) => {
                (host, Some(port.parse().ok().filter(|port| *port != 0).ok_or(FORMS)?))
            }
            None => (text, None),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let name = |text: &str| match Host::parse(text.trim_end_matches('.')) {
            Ok(Host::Domain(name)) if !name.contains('*') && !name.starts_with('.') => Ok(name),
            _ => Err(FORMS),
        };
        let hosts = match host.strip_prefix("*.") {
            Some(parent) => Hosts::Below(format!(".{}", name(parent)?)),
            None if host == "*" => Hosts::Any,
            None if host.split('/').next().is_some_and(|start| start.parse::<IpAddr>().is_ok()) => {
                Hosts::Addresses(host.parse()?)
            }
            None => Hosts::Name(name(host)?),
        };
        Ok(Self { hosts, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(grants: &str, host: &str, port: u16) -> Option<Granted> {
        let grants: Vec<_> = grants.split(' ').map(|grant| grant.parse().unwrap()).collect();
        granted(&grants, &Host::parse(host).unwrap(), port)
    }

    #[test]
    fn a_grant_covers_its_own_names_and_ports() {
        for (grant, host, port, allowed) in [
            ("api.example.com", "API.example.com.", 443, true),
            ("api.example.com", "api.example.com", 22, false),
            ("api.example.com", "api.example.com.evil.test", 443, false),
            ("*.example.com:8443", "a.b.example.com", 8443, true),
            ("*.example.com:8443", "a.example.com", 443, false),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "badexample.com", 443, false),
            ("10.0.0.0/8:5432", "0xa.1", 5432, true),
            ("[::1]:80", "[::1]", 80, true),
            ("fd00::/8", "[fe80::1]", 80, false),
        ] {
            assert_eq!(ask(grant, host, port).is_some(), allowed, "{grant} {host} {port}");
        }
        for bad in ["https://example.com", "example.com/api", "a.*.com", "a.com:0", "", "127.1"] {
            assert!(bad.parse::<Destination>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_private_address_needs_its_own_grant_for_that_port() {
        let passes =
            |grants| ask(grants, "db.test", 443).unwrap().check([10, 0, 0, 1].into()).is_ok();
        assert!(passes("db.test 10.0.0.0/8") && passes("* 10.0.0.1:443"));
        assert!(!passes("db.test") && !passes("*") && !passes("db.test 10.0.0.1:80"));
    }
}
