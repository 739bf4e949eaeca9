//! Which addresses a peer may send the gateway to: public ones, and those that were granted.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use url::{Host, Url};

/// One address, or a range in CIDR notation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Range(IpNet);

/// The addresses that may be dialled although they are not public.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Granted(Vec<Range>);

/// Whoever reports `Refused` adds the key that would grant the address.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum GuardError {
    #[error("{address} is not a public address ({class})")]
    Refused { address: IpAddr, class: &'static str },
    #[error("its host cannot be resolved: {0}")]
    Unresolved(String),
}

/// What an address is if it is not public, as in "loopback".
pub fn classify(address: IpAddr) -> Option<&'static str> {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            SPECIAL_V4.iter().find(|(range, _)| range.contains(&address)).map(|(_, class)| *class)
        }
        // On a network with only IPv6, every IPv4 host has such an address.
        IpAddr::V6(address) if NAT64.contains(&address) => {
            classify(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        IpAddr::V6(address) => {
            let special = SPECIAL_V6.iter().find(|(range, _)| range.contains(&address));
            let unassigned = (!GLOBAL_V6.contains(&address)).then_some("reserved");
            special.map(|(_, class)| *class).or(unassigned)
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

impl Granted {
    pub fn check(&self, address: IpAddr) -> Result<(), GuardError> {
        let address = address.to_canonical();
        match classify(address) {
            Some(class) if !self.0.iter().any(|range| range.contains(address)) => {
                Err(GuardError::Refused { address, class })
            }
            _ => Ok(()),
        }
    }

    /// The addresses of `host` that pass, at least one. Dial these and never the name, which may
    /// resolve differently next time. `host` is a name, or an address in any spelling of a URL.
    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, GuardError> {
        let host = host.parse().map(Host::Ipv6).or_else(|_| Host::parse(host));
        match host.map_err(|error| GuardError::Unresolved(error.to_string()))? {
            Host::Ipv4(address) => self.sift([(address, port).into()]),
            Host::Ipv6(address) => self.sift([(address, port).into()]),
            Host::Domain(name) => {
                let found = tokio::net::lookup_host((name, port)).await;
                self.sift(found.map_err(|error| GuardError::Unresolved(error.to_string()))?)
            }
        }
    }

    pub(crate) fn with_loopback(&self) -> Self {
        let loopback = [IpNet::V4(LOOPBACK_V4), IpNet::V6(LOOPBACK_V6)].map(Range);
        self.0.iter().copied().chain(loopback).collect()
    }

    fn sift(
        &self,
        found: impl IntoIterator<Item = SocketAddr>,
    ) -> Result<Vec<SocketAddr>, GuardError> {
        let mut refusal = None;
        let mut passed = Vec::new();
        for address in found {
            match self.check(address.ip()) {
                Ok(()) => passed.push(SocketAddr::new(address.ip().to_canonical(), address.port())),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        match passed.is_empty() {
            true => Err(refusal.unwrap_or(GuardError::Unresolved("it has no address".into()))),
            false => Ok(passed),
        }
    }
}

impl FromIterator<Range> for Granted {
    fn from_iter<I: IntoIterator<Item = Range>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}

impl Range {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl From<IpAddr> for Range {
    fn from(address: IpAddr) -> Self {
        Self(address.to_canonical().into())
    }
}

impl FromStr for Range {
    /// Completes a sentence about the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unreadable = || "must be an IP address or a range, as in 10.1.2.3 or 10.0.0.0/8";
        let (address, length) = text.split_once('/').map_or((text, None), |(a, l)| (a, Some(l)));
        let address: IpAddr = address.parse().map_err(|_| unreadable())?;
        let Some(length) = length else { return Ok(address.into()) };
        let range = length.parse().ok().and_then(|length| IpNet::new(address, length).ok());
        match range.ok_or_else(unreadable)? {
            _ if address != address.to_canonical() => Err("must be written as IPv4".into()),
            range if range == range.trunc() => Ok(Self(range)),
            range => Err(format!("must be one address, {address}, or all of {}", range.trunc())),
        }
    }
}

const LOOPBACK_V4: Ipv4Net = v4([127, 0, 0, 0], 8);
const LOOPBACK_V6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128);
const NAT64: Ipv6Net = v6([0x64, 0xff9b, 0], 96);
const GLOBAL_V6: Ipv6Net = v6([0x2000, 0, 0], 3);

/// The first match names the address.
const SPECIAL_V4: [(Ipv4Net, &str); 16] = [
    (v4([0, 0, 0, 0], 8), "unspecified"),
    (v4([10, 0, 0, 0], 8), "private"),
    (v4([100, 64, 0, 0], 10), "carrier-grade NAT"),
    (LOOPBACK_V4, "loopback"),
    (v4([168, 63, 129, 16], 32), "Azure's host agent"),
    (v4([169, 254, 0, 0], 16), "link-local"),
    (v4([172, 16, 0, 0], 12), "private"),
    (v4([192, 0, 0, 0], 24), "reserved"),
    (v4([192, 0, 2, 0], 24), "documentation"),
    (v4([192, 88, 99, 0], 24), "6to4"),
    (v4([192, 168, 0, 0], 16), "private"),
    (v4([198, 18, 0, 0], 15), "benchmarking"),
    (v4([198, 51, 100, 0], 24), "documentation"),
    (v4([203, 0, 113, 0], 24), "documentation"),
    (v4([224, 0, 0, 0], 4), "multicast"),
    (v4([240, 0, 0, 0], 4), "reserved"),
];

/// Tunnels are refused whole, since what they lead to is up to a relay.
const SPECIAL_V6: [(Ipv6Net, &str); 12] = [
    (v6([0, 0, 0], 128), "unspecified"),
    (LOOPBACK_V6, "loopback"),
    (v6([0x64, 0xff9b, 1], 48), "local NAT64"),
    (v6([0x2001, 0, 0], 32), "Teredo"),
    (v6([0x2001, 0, 0], 23), "reserved"),
    (v6([0x2001, 0xdb8, 0], 32), "documentation"),
    (v6([0x2002, 0, 0], 16), "6to4"),
    (v6([0x3fff, 0, 0], 20), "documentation"),
    (v6([0xfc00, 0, 0], 7), "private"),
    (v6([0xfe80, 0, 0], 10), "link-local"),
    (v6([0xfec0, 0, 0], 10), "private"),
    (v6([0xff00, 0, 0], 8), "multicast"),
];

const fn v4([a, b, c, d]: [u8; 4], length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length)
}

const fn v6([a, b, c]: [u16; 3], length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(ranges: &[&str]) -> Granted {
        ranges.iter().map(|range| range.parse().unwrap()).collect()
    }

    #[test]
    fn special_addresses_are_named_and_their_neighbours_are_public() {
        let classes = [
            (Some("unspecified"), "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0"),
            (Some("loopback"), "127.0.0.1 127.255.255.255 ::1 ::ffff:7f00:1 64:ff9b::7f00:1"),
            (Some("private"), "10.0.0.0 172.16.0.0 172.31.255.255 192.168.1.1 fd00::1 fec0::1"),
            (Some("link-local"), "169.254.0.1 fe80::1 ::ffff:169.254.0.1 64:ff9b::a9fe:1"),
            (Some("carrier-grade NAT"), "100.64.0.0 100.127.255.255"),
            (Some("multicast"), "224.0.0.1 239.255.255.255 ff02::1"),
            (Some("documentation"), "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 3fff::1"),
            (Some("reserved"), "255.255.255.255 192.0.0.8 ::10.0.0.1 ::ffff:0:a00:1 100::1"),
            (Some("benchmarking"), "198.19.255.255"),
            (Some("6to4"), "2002:a00:1:: 192.88.99.1"),
            (Some("Teredo"), "2001::1"),
            (Some("local NAT64"), "64:ff9b:1::1"),
            (None, "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0"),
            (None, "198.20.0.0 223.255.255.255 2001:200::1 2003::1 ::ffff:b00:0 64:ff9b::b00:0"),
        ];
        for (class, addresses) in classes {
            for address in addresses.split(' ') {
                assert_eq!(classify(address.parse().unwrap()), class, "{address}");
            }
        }
    }

    #[test]
    fn only_granted_addresses_of_a_name_are_kept() {
        let found = |list: &[&str]| list.iter().map(|a| a.parse().unwrap()).collect::<Vec<_>>();
        let mixed = found(&["10.2.0.1:1", "[::ffff:10.1.0.1]:1", "11.0.0.1:1"]);
        let kept = granted(&["10.1.0.0/16"]).sift(mixed);
        assert_eq!(kept, Ok(found(&["10.1.0.1:1", "11.0.0.1:1"])));
        let refused = granted(&["10.1.0.1"]).sift(found(&["10.1.0.2:1"])).unwrap_err();
        assert_eq!(refused.to_string(), "10.1.0.2 is not a public address (private)");
        for unclear in ["10.0.0.1/8", "010.0.0.0/8", "10.0.0.0/33", "::ffff:a00:0/104", "a.b", ""] {
            assert!(unclear.parse::<Range>().is_err(), "{unclear}");
        }
    }

    #[tokio::test]
    async fn every_spelling_of_an_address_is_that_address() {
        let spellings = "127.0.0.1 127.0.0.1. 127.1 2130706433 0x7f000001 0177.0.0.1 0x7F.1 \
            %31%32%37.0.0.1 １２７。0。0。1 [::ffff:127.0.0.1] ::ffff:7f00:1 localhost";
        for host in spellings.split(' ') {
            let refused = Granted::default().resolve(host, 1).await;
            assert!(
                matches!(refused, Err(GuardError::Refused { class: "loopback", .. })),
                "{host}"
            );
            let passed = granted(&["127.0.0.1"]).resolve(host, 1).await.unwrap();
            assert!(passed.iter().all(|address| address.to_string() == "127.0.0.1:1"), "{host}");
        }
    }
}
