//! `sigcast group`

mod capture;
mod epochs;
mod join;
mod opening;
#[cfg(target_os = "linux")]
mod tunnel;

use anyhow::Result;
use clap::Subcommand;
use sigcast_io::console;
use sigcast_relay::group::case::Unproved;

use crate::output::Outcome;

#[derive(Subcommand)]
pub enum Group {
    /// Make a group, with its public key, the issuer's key and the trustees' keys
    Create(epochs::Create),
    /// Add a member on the issuer's own machine, and write MEMBER.key
    Enroll(join::Enroll),
    /// Add a member by request and reply, so that the issuer never sees its secret
    #[command(subcommand)]
    Join(join::Join),
    /// List the members
    Members(epochs::Members),
    /// Shut members out, by beginning a new epoch
    Revoke(epochs::Revoke),
    /// Bring a member's key, or a copy of group.pub, to the present epoch
    Update(epochs::Update),
    /// Sign every IP packet of a capture, by adding a trailer to it
    Sign(Box<capture::Sign>),
    /// Verify every IP packet of a capture, and pass on the authentic ones
    Verify(Box<capture::Verify>),
    /// Sign and verify live traffic, through a TUN device and UDP
    #[cfg(target_os = "linux")]
    Tunnel(Box<tunnel::Tunnel>),
    /// Give your share as a trustee in opening some packets
    Share(opening::GiveShare),
    /// Name the senders of some packets, from enough trustees' shares or keys
    Open(opening::Open),
    /// Check an opening, with only the group's public key
    Judge(opening::Judge),
}

impl Group {
    pub fn run(self) -> Result<Outcome> {
        let done = match self {
            Self::Sign(sign) => return sign.run(),
            Self::Verify(verify) => return verify.run(),
            #[cfg(target_os = "linux")]
            Self::Tunnel(tunnel) => return tunnel.run(),
            Self::Create(create) => create.run(),
            Self::Enroll(enroll) => enroll.run(),
            Self::Join(join) => join.run(),
            Self::Members(members) => members.run(),
            Self::Revoke(revoke) => revoke.run(),
            Self::Update(update) => update.run(),
            Self::Share(share) => share.run(),
            Self::Open(open) => open.run(),
            Self::Judge(judge) => judge.run(),
        };
        match done {
            Err(error) if error.is::<Unproved>() => {
                console::error(format!("{error:#}"));
                Ok(Outcome::Rejections)
            }
            other => other.map(|()| Outcome::Clean),
        }
    }
}
