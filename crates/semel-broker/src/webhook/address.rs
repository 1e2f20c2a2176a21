//! Which addresses a webhook may reach. Whoever can add one must not gain a way into the broker's own network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Ranges that the IANA special-purpose registry does not list as globally reachable, and multicast.
const SPECIAL_V4: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// Whether `address` belongs to the public internet.
pub(super) fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    SPECIAL_V4.iter().all(|&(base, bits)| (address.to_bits() ^ u32::from_be_bytes(base)) >> (32 - bits) != 0)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let carried = |high: u16, low: u16| is_public_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address that they carry.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            carried(high, low)
        }
        // Protocol assignments (Teredo among them) and documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => false,
        [first, ..] => first & 0xe000 == 0x2000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(addresses: &str, expected: bool) {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn local_and_private_ranges_are_not_public() {
        verdicts("0.0.0.0 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.3 169.254.0.7", false);
        verdicts("172.16.0.0 172.31.255.255 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255", false);
        verdicts(":: ::1 fe80::1 fc00::1 fd12::1 fec0::1 ff02::1 2001:db8::1 2001::1 64:ff9b:1::1", false);
    }

    #[test]
    fn an_ipv6_address_is_judged_by_the_ipv4_address_it_carries() {
        verdicts("::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::192.168.0.1 2002:7f00:1::", false);
        verdicts("::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::", true);
    }

    #[test]
    fn the_neighbours_of_those_ranges_are_public() {
        verdicts("9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0", true);
        verdicts("169.253.255.255 192.169.0.0 223.255.255.255 2001:200::1 2a00::1", true);
    }
}
