//! `sigcast group share`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use sigcast::group::Trustee;
use sigcast_io::{console, files, units};
use sigcast_relay::{group, keys};

use super::case::{self, CaseFile, Frames, SHARES};

#[derive(Args)]
pub struct Share {
    /// Your key as a trustee
    #[arg(long, value_name = "trustee-N.key")]
    key: PathBuf,
    /// The group's public key
    #[arg(long, value_name = "group.pub")]
    group: PathBuf,
    /// The name of the case that authorises this opening. All trustees must give the same name
    #[arg(long, value_name = "ID", value_parser = case::parse_case)]
    case: String,
    #[command(flatten)]
    frames: Frames,
    /// The file for the shares, which `group open` reads, or - for standard output
    out: PathBuf,
    /// The file that records what you have helped to open [default: your key's path, followed by .log]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
}

impl Share {
    pub fn run(self) -> Result<()> {
        let (trustee, log) = (
            keys::group::read(&self.key, Trustee::parse)?,
            self.log_file.unwrap_or_else(|| files::with_suffix(&self.key, ".log")),
        );
        keys::warn_if_public(&self.key);
        files::ensure_distinct(
            [&*self.key, &*self.group].into_iter().chain(self.frames.capture.path()),
            [&*self.out]
                .into_iter()
                .chain(Some(&*log).filter(|log| !files::is_log_of_openings(log))),
        )?;
        case::ensure_replaceable(&self.out, SHARES)?;
        let exhibits = self.frames.exhibits(&keys::group::read_group(&self.group)?)?;
        let shares = exhibits
            .values()
            .map(|exhibit| Ok(trustee.share(exhibit, &self.case)?.to_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let capture = self.frames.capture.to_string();
        let entries = exhibits.iter().map(|(frame, exhibit)| json!({ "capture": capture, "frame": frame, "packet": hex::encode(exhibit.digest()), "trustees": [trustee.number()] }));
        group::append_to_log(&log, &self.case, entries)?;
        CaseFile::write(&self.out, SHARES, &self.case, exhibits.keys().copied().zip(shares))?;
        console::info(format!(
            "trustee {} has given its share of {}, as {} records; send it in confidence",
            trustee.number(),
            units::count(exhibits.len() as u64, "packet"),
            log.display()
        ));
        Ok(())
    }
}
