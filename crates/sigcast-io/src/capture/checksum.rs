//! The Internet checksum (RFC 1071). It adds in independent lanes, because a chain of carries
//! over a packet costs half as much as signing it.

use std::net::IpAddr;

use etherparse::UdpHeader;

use crate::Origin;

const UDP: u8 = 17;

/// Whether a datagram was captured before the network card had finished it. Only such a one can
/// be several datagrams that segmentation offload has joined.
pub fn has_offloaded_checksum(origin: &Origin<'_>) -> bool {
    let (item, udp_len) = (origin.item, UdpHeader::LEN + origin.body().len());
    let unfinished =
        fold(pseudo_header(addresses(item.source.ip(), item.destination.ip()), udp_len as u16))
            .to_ne_bytes();
    item.wrapping.is_some_and(|wrapping| origin.batch.slice(wrapping.head).ends_with(&unfinished))
}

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

#[inline]
pub(super) fn addresses(source: IpAddr, destination: IpAddr) -> u64 {
    let address = |address| match address {
        IpAddr::V4(ip) => u32::from_ne_bytes(ip.octets()).into(),
        IpAddr::V6(ip) => sum(&ip.octets()),
    };
    address(source) + address(destination)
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
