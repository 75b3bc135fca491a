//! The TUN device.

use std::io::ErrorKind;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use tun_rs::DeviceBuilder;
pub use tun_rs::SyncDevice;

/// Packets wait here while a token is made.
const QUEUE: u32 = 2000;
const IPV6_HEADER_LEN: usize = 40;
/// What every IPv6 link carries.
const IPV6_LEAST_MTU: usize = 1280;
const HOP_BY_HOP: u8 = 0;
const FRAGMENT: u8 = 44;
const FRAGMENT_HEADER_LEN: usize = 8;

pub fn open(name: Option<&str>, addresses: &[(IpAddr, u8)], mtu: u16) -> Result<SyncDevice> {
    let builder = DeviceBuilder::new().name(name.unwrap_or("sigcast%d")).mtu(mtu);
    let device = builder.build_sync().map_err(|cause| match cause.kind() {
        ErrorKind::PermissionDenied => anyhow!(
            "a TUN device needs CAP_NET_ADMIN and access to /dev/net/tun ({cause}); run as root, or after `setcap cap_net_admin+ep` on this program"
        ),
        ErrorKind::NotFound => anyhow!("there is no /dev/net/tun; run `modprobe tun`, or give the container that device"),
        _ => anyhow!("cannot make the TUN device {}: {cause}", name.unwrap_or_default()),
    })?;
    for &(address, prefix) in addresses {
        match address {
            IpAddr::V4(address) => device.add_address_v4(address, prefix),
            IpAddr::V6(address) => device.add_address_v6(address, prefix),
        }
        .with_context(|| format!("cannot give the device --address {address}/{prefix}"))?;
    }
    // A user namespace may make a device, but not set this.
    let _ = device.set_tx_queue_len(QUEUE);
    device.set_nonblocking(true)?;
    Ok(device)
}

/// Hands a packet to the kernel. An IPv6 packet beyond `mtu` was joined from fragments for its
/// signature, and is cut again here, since no router beyond would do that.
pub fn write(device: &SyncDevice, packet: &[u8], mtu: usize) -> Result<()> {
    // Each fragment repeats the fixed header and any hop-by-hop one. The last of those names what follows.
    let (repeated, next_header_at) = match packet {
        [0x60..=0x6f, _, _, _, _, _, HOP_BY_HOP, ..] if packet.len() > mtu => {
            (IPV6_HEADER_LEN + 8 * (usize::from(packet[IPV6_HEADER_LEN + 1]) + 1), IPV6_HEADER_LEN)
        }
        [0x60..=0x6f, ..] if packet.len() > mtu => (IPV6_HEADER_LEN, 6),
        _ => return Ok(device.send(packet).map(drop)?),
    };
    let room = IPV6_LEAST_MTU.checked_sub(repeated + FRAGMENT_HEADER_LEN).filter(|&room| room > 0);
    let room = room.context("its headers fill a fragment")?;
    let id = getrandom::u32().context("the system gives no randomness")?.to_be_bytes();
    let (headers, payload) = packet.split_at(repeated);
    let mut fragment = Vec::with_capacity(IPV6_LEAST_MTU);
    for (offset, part) in (0..).step_by(room).zip(payload.chunks(room)) {
        let has_more = offset + part.len() < payload.len();
        let place = u16::try_from(offset)? | u16::from(has_more);
        headers.clone_into(&mut fragment);
        let next_header = std::mem::replace(&mut fragment[next_header_at], FRAGMENT);
        fragment.extend([next_header, 0].into_iter().chain(place.to_be_bytes()).chain(id));
        fragment.extend_from_slice(part);
        let stated_len = (fragment.len() - IPV6_HEADER_LEN) as u16;
        fragment[4..6].copy_from_slice(&stated_len.to_be_bytes());
        device.send(&fragment)?;
    }
    Ok(())
}
