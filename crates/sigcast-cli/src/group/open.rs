//! `sigcast group open`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use sigcast::Error;
use sigcast::group::{Exhibit, Ruling, Share, Trustee};
use sigcast_io::{console, files};
use sigcast_relay::group::{self, Registry};
use sigcast_relay::keys;

use super::Unproved;
use super::case::{self, CaseFile, Frames, RULINGS, SHARES};
use super::judge::{Naming, print_findings};

#[derive(Args)]
// --trustee takes all words after it, so it stands last.
#[command(
    override_usage = "sigcast group open [OPTIONS] <DIR> <CAPTURE> --frame <N> --trustee <FILE>..."
)]
pub struct Open {
    /// The group's directory, which holds its registry and its log
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    frames: Frames,
    /// A file that `group share` wrote, or a trustee's key. Give one for each trustee
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    trustee: Vec<PathBuf>,
    /// The name of the case that authorises this opening [default: the case of the shares]
    #[arg(long, value_name = "ID", value_parser = case::parse_case)]
    case: Option<String>,
    /// Write the proof to this file, for `group judge` to check
    #[arg(long, value_name = "FILE")]
    ruling: Option<PathBuf>,
    /// Print a JSON object for each frame
    #[arg(long)]
    json: bool,
}

enum Part {
    Key(Trustee),
    Shares(CaseFile, BTreeMap<u64, Option<Share>>),
}

impl Open {
    pub fn run(self) -> Result<()> {
        Registry::look_up(&self.directory.clone(), |registry| self.open(registry))
    }

    fn open(mut self, registry: &dyn Fn() -> Result<Registry>) -> Result<()> {
        self.ruling.as_deref().map_or(Ok(()), |path| case::ensure_replaceable(path, RULINGS))?;
        // The registry is not held while a capture is read.
        let group = registry()?.group().clone();
        let parts = self.read_parts(group.threshold())?;
        let cases = Vec::from_iter(parts.iter().filter_map(|part| {
            if let Part::Shares(file, _) = part { Some(&*file.case) } else { None }
        }));
        let commonest = cases
            .iter()
            .rev()
            .max_by_key(|case| cases.iter().filter(|other| other == case).count());
        let case = self.case.as_deref().or(commonest.copied()).unwrap_or("unnamed");
        let exhibits = self.frames.exhibits(&group)?;
        let registry = registry()?;

        let (mut rulings, mut entries, mut is_in_doubt) = (Vec::new(), Vec::new(), false);
        for (&frame, exhibit) in &exhibits {
            let shares = self.shares(&parts, (frame, exhibit), case)?;
            let holder = registry.holder_of(exhibit.open(case, &shares)?)?;
            entries.push(json!({
                "capture": self.frames.capture.to_string(),
                "frame": frame,
                "packet": hex::encode(exhibit.digest()),
                "trustees": Vec::from_iter(shares.iter().map(Share::trustee)),
                "member": holder.as_ref().map(|(request, _)| request.name()),
            }));
            let ruling = holder.map(|(request, credential)| {
                Ruling::new(exhibit, case, &shares, request, credential)
            });
            let finding = ruling.map(|ruling| (ruling.judge(&group), ruling));
            is_in_doubt |= finding.as_ref().is_none_or(|(judged, _)| judged.is_err());
            rulings.push((frame, finding));
        }
        // Damage must put no name in the log, and leave none out.
        if is_in_doubt {
            registry.ensure_intact()?;
        }
        group::append_to_log(&self.directory.join("openings.log"), case, entries.into_iter())?;

        let (mut findings, mut nameless) = (Vec::new(), Vec::new());
        for (frame, ruling) in rulings {
            match ruling {
                Some((judged, ruling)) => {
                    findings.push((frame, judged.context("the registry is wrong")?, ruling))
                }
                None => nameless.push(frame.to_string()),
            }
        }
        if let Some(path) = self.ruling.as_ref().filter(|_| !findings.is_empty()) {
            CaseFile::write(
                path,
                RULINGS,
                case,
                findings.iter().map(|(frame, _, ruling)| (*frame, ruling.to_bytes())),
            )?;
        }
        print_findings(&findings, Naming::Registered, exhibits.len() > 1, self.json)?;
        if !nameless.is_empty() {
            let causes = "it was made from a public update or with the issuer's key, or the registry is from an old backup";
            bail!(Unproved(format!("frame {} opens to no member: {causes}", nameless.join(", "))));
        }
        Ok(())
    }

    /// A file that cannot be read is left out, if enough others can.
    fn read_parts(&mut self, threshold: u8) -> Result<Vec<Part>> {
        let (mut parts, mut faults) = (Vec::new(), Vec::new());
        self.trustee.retain(|path| {
            Part::read(path)
                .map(|part| parts.push(part))
                .map_err(|cause| faults.push(cause))
                .is_ok()
        });
        if parts.len() < threshold.into() && !faults.is_empty() {
            return Err(faults.remove(0));
        }
        faults.iter().for_each(|cause| console::warning(format!("{cause:#}")));
        Ok(parts)
    }

    /// Enough good shares for one frame. Bad ones are named, and left out.
    fn shares(
        &self,
        parts: &[Part],
        (frame, exhibit): (u64, &Exhibit),
        case: &str,
    ) -> Result<Vec<Share>> {
        let (mut good, mut faults) = (BTreeMap::new(), Vec::new());
        for (part, path) in parts.iter().zip(&self.trustee) {
            match part.share((frame, exhibit), case) {
                Ok(share) => _ = good.insert(share.trustee(), share),
                Err(cause) => faults.push(format!("{}: frame {frame}: {cause}", path.display())),
            }
        }
        let threshold = exhibit.group().threshold();
        let shortage = format!(
            "it takes {threshold} different trustees, and has {} from --trustee",
            good.len()
        );
        if good.len() < threshold.into() && !faults.is_empty() {
            bail!(Unproved(format!("{}; {shortage}", faults.join("; "))));
        }
        ensure!(good.len() >= threshold.into(), shortage);
        faults.iter().for_each(console::warning);
        Ok(good.into_values().collect())
    }
}

impl Part {
    fn read(path: &Path) -> Result<Self> {
        let file = files::read_up_to(path, keys::group::MAX_FILE)?;
        if file.iter().find(|byte| byte.is_ascii_graphic()) != Some(&b'{') {
            return Trustee::parse(&file)
                .map(Self::Key)
                .with_context(|| format!("{} holds neither shares nor a key", path.display()));
        }
        sigcast_relay::version::CASE.refuse_later(path, &file)?;
        let file = CaseFile::parse(&file, SHARES)
            .with_context(|| format!("{} holds no trustee's shares", path.display()))?;
        let shares = file.records(Share::from_bytes).collect();
        Ok(Self::Shares(file, shares))
    }

    fn share(&self, (frame, exhibit): (u64, &Exhibit), case: &str) -> Result<Share> {
        let (file, shares) = match self {
            Self::Key(trustee) => return Ok(trustee.share(exhibit, case)?),
            Self::Shares(file, shares) => (file, shares),
        };
        let trustee = shares.values().flatten().next().context("its shares are damaged")?.trustee();
        ensure!(
            file.case == case,
            "trustee {trustee} gave its shares for the case {:?}, and not {case:?}",
            file.case
        );
        let share = shares
            .get(&frame)
            .with_context(|| format!("trustee {trustee} gave no share for it"))?;
        let share = share.clone().ok_or(Error::BadShare(trustee))?;
        ensure!(exhibit.accepts(case, &share), Error::BadShare(share.trustee()));
        Ok(share)
    }
}
