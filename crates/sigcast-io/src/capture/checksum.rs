//! The Internet checksum (RFC 1071). It adds in independent lanes, because a chain of carries
//! over a packet costs half as much as signing it.

use std::net::{IpAddr, Ipv4Addr};

const UDP: u8 = 17;

/// The one's complement sum of `bytes`, not yet folded, in the machine's byte order.
pub(super) fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let (low, high) = words
        .iter()
        .map(|word| u64::from_ne_bytes(*word))
        .fold((0, 0), |(low, high), word| (low + (word & 0xffff_ffff), high + (word >> 32)));
    let (pairs, odd) = rest.as_chunks::<2>();
    let odd = odd.first().map_or(0, |&byte| u16::from_ne_bytes([byte, 0]));
    pairs
        .iter()
        .fold(low + high + u64::from(odd), |sum, pair| sum + u64::from(u16::from_ne_bytes(*pair)))
}

pub(super) fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}

/// The bytes of the checksum field for `sum`.
pub(super) fn field(sum: u64) -> [u8; 2] {
    (!fold(sum)).to_ne_bytes()
}

/// The sum of the two addresses that a UDP checksum covers, in the IP packet that starts with `headers`.
#[inline]
pub(super) fn addresses(headers: &[u8], source: IpAddr, destination: IpAddr) -> u64 {
    let destination = match headers {
        [0x46..=0x4f, ..] => source_route_end(headers).map_or(destination, IpAddr::V4),
        _ => destination,
    };
    let address = |address| match address {
        IpAddr::V4(ip) => u32::from_ne_bytes(ip.octets()).into(),
        IpAddr::V6(ip) => sum(&ip.octets()),
    };
    address(source) + address(destination)
}

/// While an IPv4 packet is on a source route, its header names only the next hop (RFC 791, section 3.1).
/// The checksum is checked where the route ends, and so covers that address.
#[cold]
fn source_route_end(headers: &[u8]) -> Option<Ipv4Addr> {
    const END: u8 = 0;
    const NOTHING: u8 = 1;
    const LOOSE_ROUTE: u8 = 131;
    const STRICT_ROUTE: u8 = 137;
    let mut options = headers.get(20..4 * usize::from(headers.first()? & 0x0f))?;
    loop {
        let len = match *options {
            [] | [END, ..] => return None,
            [NOTHING, ..] => 1,
            [_, len @ 2..=255, ..] => len,
            _ => return None,
        };
        if let [LOOSE_ROUTE | STRICT_ROUTE, _, pointer, route @ ..] =
            options.split_off(..len.into())?
        {
            // A pointer past the option says that the route has been followed to its end.
            return route.as_chunks().0.last().filter(|_| *pointer <= len).map(|&end| end.into());
        }
    }
}

/// The sum of the addresses, protocol and length that a UDP checksum also covers.
pub(super) fn pseudo_header(addresses: u64, udp_len: u16) -> u64 {
    let [high, low] = udp_len.to_be_bytes();
    addresses + u64::from(u32::from_ne_bytes([0, UDP, high, low]))
}

#[cfg(test)]
mod tests {
    use etherparse::checksum::Sum16BitWords;

    use super::*;

    #[test]
    fn agrees_with_etherparse() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..200).chain([65_535]) {
            let random: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            for bytes in [random, vec![0xff; len]] {
                let expected = Sum16BitWords::new().add_slice(&bytes).ones_complement();
                assert_eq!(field(sum(&bytes)), expected.to_ne_bytes());
            }
        }
    }
}
