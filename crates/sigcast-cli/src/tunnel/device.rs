//! The TUN device.

use std::io::ErrorKind;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use tun_rs::{DeviceBuilder, SyncDevice};

/// Packets wait here while a token is made.
const QUEUE: u32 = 2000;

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
