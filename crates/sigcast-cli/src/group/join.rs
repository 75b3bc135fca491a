//! `sigcast group join` and `sigcast group enroll`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use sigcast::group::{Member, Request};
use sigcast_io::{console, files};
use sigcast_relay::group::{Registry, case};
use sigcast_relay::keys::{self, SecretKeyReader};

#[derive(Subcommand)]
pub enum Join {
    /// Write MEMBER.key, and MEMBER.request for the issuer. Run this on the new member's machine
    Request {
        /// The group's public key
        #[arg(long, value_name = "group.pub")]
        group: PathBuf,
        /// The path of the new files, without a suffix. Its last part is the member's name
        member: PathBuf,
        /// Sign the request with this key, which others know to be this machine's
        #[arg(long, value_name = "NAME.key")]
        identity: Option<PathBuf>,
        /// Read that key's passphrase or PIN from the first line of this file
        #[arg(long, value_name = "FILE", requires = "identity")]
        passphrase_file: Option<PathBuf>,
    },
    /// Record the member, and write the reply. Run this on the issuer's machine
    Issue {
        /// The group's directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// The file that `group join request` wrote
        request: PathBuf,
        /// The file to write [default: MEMBER.reply, beside the request]
        reply: Option<PathBuf>,
        /// Refuse a request that this key has not signed
        #[arg(long, value_name = "NAME.pub")]
        identity: Option<PathBuf>,
    },
    /// Complete MEMBER.key with the issuer's reply. Run this on the new member's machine
    Finish {
        /// The key that the request was made with
        #[arg(long, value_name = "MEMBER.key")]
        key: PathBuf,
        /// The file that `group join issue` wrote
        reply: PathBuf,
    },
}

#[derive(Args)]
pub struct Enroll {
    /// The group's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The path of the new key, without .key. Its last part is the member's name
    member: PathBuf,
}

impl Join {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Request { group, member, identity, passphrase_file } => {
                let (name, [key_path, request_path]) = new_files(&member, [".key", ".request"])?;
                let passphrase = passphrase_file.as_deref();
                let read = |key| SecretKeyReader::default().read(key, passphrase, None);
                let identity = identity.as_deref().map(read).transpose()?;
                let (member, request) =
                    Member::apply(&keys::group::read_group(&group)?, &name, identity.as_ref())?;
                files::create_durably(&key_path, member.to_pem()?.expose().as_bytes(), 0o600)?;
                files::create_durably(&request_path, request.to_pem().as_bytes(), 0o666)
                    .inspect_err(|_| drop(std::fs::remove_file(&key_path)))?;
                console::info(format!(
                    "keep {} secret, and give {} to the issuer; its identity is key {}",
                    key_path.display(),
                    request_path.display(),
                    request.identity()?.id()
                ));
            }
            Self::Issue { directory, request: path, reply, identity } => {
                let request = keys::group::read(&path, Request::parse)?;
                let reply = reply.unwrap_or_else(|| path.with_extension("reply"));
                let signer = request.identity()?.id();
                if let Some(expected) = &identity {
                    ensure!(
                        keys::read_public(expected)?.id() == signer,
                        "the request names key {signer}, and not {}",
                        expected.display()
                    );
                }
                case::ensure_replaceable(&reply, "SIGCAST GROUP REPLY")?;
                let registry = Registry::open(&directory)?;
                let credential =
                    registry.admit(&request).with_context(|| path.display().to_string())?;
                files::replace_durably(&reply, credential.reply(registry.group()).as_bytes())?;
                console::info(format!(
                    "admitted {}, with the identity key {signer}; give {} back to it",
                    request.name(),
                    reply.display()
                ));
            }
            Self::Finish { key, reply } => {
                let mut member = keys::group::read(&key, Member::parse)?;
                keys::group::read(&reply, |file| member.finish(file))?;
                keys::group::store_member(&key, &member)?;
                announce(&key, &member);
            }
        }
        Ok(())
    }
}

impl Enroll {
    /// The secret is on disk before the registry has the member's name, so a run that was killed can be repeated.
    pub fn run(self) -> Result<()> {
        let key = files::with_suffix(&keys::stem(&self.member)?, ".key");
        if let Some(member) = keys::group::read(&key, Member::parse).ok().filter(Member::has_joined)
        {
            let (key, group) = (key.display(), keys::group::describe(member.group()));
            anyhow::bail!("{key} already signs for {group}, and is never overwritten");
        }
        let (name, [path]) = new_files(&self.member, [".key"])?;
        let (registry, unfinished) =
            (Registry::open(&self.directory)?, files::with_suffix(&path, ".joining"));
        let (mut member, request) = match registry.member(&name)? {
            Some((request, _)) if unfinished.exists() => {
                (keys::group::read(&unfinished, Member::parse)?, request)
            }
            Some(_) => anyhow::bail!("the name {name} is taken, for good; choose another"),
            None => Member::apply(registry.group(), &name, None)?,
        };
        keys::group::store_member(&unfinished, &member)?;
        member.finish(registry.admit(&request)?.reply(registry.group()).as_bytes())?;
        files::create_durably(&path, member.to_pem()?.expose().as_bytes(), 0o600)?;
        let _ = std::fs::remove_file(unfinished);
        announce(&path, &member);
        Ok(())
    }
}

/// The member's name, and its files, which do not exist yet.
fn new_files<const N: usize>(member: &Path, suffixes: [&str; N]) -> Result<(String, [PathBuf; N])> {
    let stem = keys::stem(member)?;
    let name =
        stem.file_name().and_then(|name| name.to_str()).context("a member's name must be UTF-8")?;
    let paths = suffixes.map(|suffix| files::with_suffix(&stem, suffix));
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        anyhow::bail!("{} exists, and is never overwritten; choose another name", taken.display());
    }
    Ok((name.into(), paths))
}

fn announce(path: &Path, member: &Member) {
    let (name, group) = (member.name(), keys::group::describe(member.group()));
    console::info(format!("{} signs as {name} for {group}; keep it secret", path.display()));
}
