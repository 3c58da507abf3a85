//! Where the gateway may send: public addresses over HTTPS, and ranges that the operator has
//! opened.

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};
use url::{Host, Url};

/// IANA's special-purpose ranges, multicast, and Azure's platform address.
static SPECIAL_V4: LazyLock<[Ipv4Net; 16]> = LazyLock::new(|| {
    [
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "168.63.129.16/32",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/4",
        "240.0.0.0/4",
    ]
    .map(|range| range.parse().expect("a valid range"))
});

/// The special-purpose ranges inside 2000::/3, from which all public addresses come.
static SPECIAL_V6: LazyLock<[Ipv6Net; 4]> = LazyLock::new(|| {
    ["2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20"]
        .map(|range| range.parse().expect("a valid range"))
});

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !SPECIAL_V4.iter().any(|range| range.contains(&v4)),
        // NAT64, which is how a machine with only IPv6 reaches IPv4.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
        }
        IpAddr::V6(v6) => {
            v6.segments()[0] >> 13 == 1 && !SPECIAL_V6.iter().any(|range| range.contains(&v6))
        }
    }
}

/// The addresses that one request may be sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EgressScope {
    pub is_https: bool,
    /// The operator's ranges are open to whoever set the URL.
    pub allows_private: bool,
}

#[derive(Clone, Debug, Default)]
pub struct EgressPolicy {
    pub allowed_ranges: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EgressRefusal {
    #[error(
        "only https:// URLs are allowed, and http:// to the ranges in POSTERN_ALLOW_DESTINATIONS"
    )]
    Scheme,
    #[error(
        "the address is not public; to reach it, start the gateway with its range in \
         POSTERN_ALLOW_DESTINATIONS (such as 127.0.0.0/8)"
    )]
    NotPublic,
    #[error(
        "the address is in POSTERN_ALLOW_DESTINATIONS, but the tenant's `privateDestinations` \
         does not open those ranges to this URL's author"
    )]
    NotOpened,
    #[error(
        "plain HTTP may go only to the ranges in POSTERN_ALLOW_DESTINATIONS, if the tenant's \
         `privateDestinations` opens them; use https://"
    )]
    PlainHttp,
}

impl EgressPolicy {
    pub fn check_address(&self, address: IpAddr, scope: EgressScope) -> Result<(), EgressRefusal> {
        let is_listed = self
            .allowed_ranges
            .iter()
            .any(|range| range.contains(&address.to_canonical()));
        match is_public(address) {
            _ if is_listed && scope.allows_private => Ok(()),
            true if scope.is_https => Ok(()),
            true => Err(EgressRefusal::PlainHttp),
            false if is_listed => Err(EgressRefusal::NotOpened),
            false => Err(EgressRefusal::NotPublic),
        }
    }

    /// Checks the URL's text. A name is checked again by each address that it resolves to.
    pub fn check_url(&self, url: &Url, allows_private: bool) -> Result<EgressScope, EgressRefusal> {
        let scope = EgressScope {
            is_https: url.scheme() == "https",
            allows_private,
        };
        let (Some(host), "http" | "https") = (url.host(), url.scheme()) else {
            return Err(EgressRefusal::Scheme);
        };
        match host {
            Host::Ipv4(address) => self.check_address(address.into(), scope)?,
            Host::Ipv6(address) => self.check_address(address.into(), scope)?,
            Host::Domain(name)
                if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") =>
            {
                self.check_address(Ipv6Addr::LOCALHOST.into(), scope)
                    .or_else(|_| self.check_address(Ipv4Addr::LOCALHOST.into(), scope))?
            }
            Host::Domain(_)
                if !scope.is_https && (!allows_private || self.allowed_ranges.is_empty()) =>
            {
                return Err(EgressRefusal::PlainHttp);
            }
            Host::Domain(_) => {}
        }
        Ok(scope)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_addresses_are_not_public_in_any_notation() {
        let special = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.31.255.255 \
            192.0.0.9 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::7f00:1 \
            ::ffff:7f00:1 64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 3fff::1 \
            5f00::1 fc00::1 fe80::1 fec0::1 ff02::1";
        for address in special.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in [
            "1.1.1.1",
            "172.32.0.1",
            "100.128.0.1",
            "2606:4700::1",
            "::ffff:101:101",
            "64:ff9b::101:101",
        ] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_url_is_checked_by_its_scheme_and_host() {
        let policy = EgressPolicy {
            allowed_ranges: vec!["10.0.0.0/24".parse().unwrap()],
        };
        for (url, private, expected) in [
            ("https://example.com", false, None),
            ("http://example.com", false, Some(EgressRefusal::PlainHttp)),
            ("http://example.com", true, None),
            ("http://1.1.1.1", true, Some(EgressRefusal::PlainHttp)),
            ("ftp://example.com", true, Some(EgressRefusal::Scheme)),
            ("https://2130706433", true, Some(EgressRefusal::NotPublic)),
            ("https://0x7f.1", true, Some(EgressRefusal::NotPublic)),
            (
                "https://app.LOCALHOST.",
                true,
                Some(EgressRefusal::NotPublic),
            ),
            ("http://10.0.0.5", true, None),
            ("http://[::ffff:10.0.0.5]", true, None),
            ("https://10.0.0.5", false, Some(EgressRefusal::NotOpened)),
            ("https://10.0.1.5", true, Some(EgressRefusal::NotPublic)),
        ] {
            assert_eq!(
                policy.check_url(&url.parse().unwrap(), private).err(),
                expected,
                "{url}"
            );
        }
    }
}
