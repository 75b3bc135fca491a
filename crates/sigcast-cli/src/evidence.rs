//! `sigcast evidence`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use sigcast::evidence::Proved;
use sigcast::flow::{self, Rejection};
use sigcast_io::{Ending, Endpoint, Output, console, files, units};
use sigcast_relay::evidence::{Search, describe, explain, note, read};
use sigcast_relay::{keys, trust};

use crate::output::{Outcome, print, print_fields};
use crate::trust::Trusting;

#[derive(Subcommand)]
pub enum Evidence {
    /// Write one packet of a capture, with all that a third party needs to check it
    Export(Box<Export>),
    /// Check an evidence file offline, with only the public key
    Verify(Box<Verify>),
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    trusting: Trusting,
    /// The signed capture, or lines:PATH
    #[arg(value_parser = crate::endpoint::parser())]
    capture: Endpoint,
    /// The number of the frame, as Wireshark shows it, or the number of the line
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    frame: u64,
    /// The evidence file to write
    out: PathBuf,
    /// The stream's name, if the signer was given one. Repeat the flag for each stream in the capture
    #[arg(long, value_name = "NAME")]
    stream: Vec<String>,
    /// The manifests of a detached flow, if they are in another file
    #[arg(long, value_name = "ENDPOINT", value_parser = crate::endpoint::parser())]
    detached: Option<Endpoint>,
    /// Also write the packet's seal to this file, so that you can get a receipt for it
    #[arg(long, value_name = "FILE")]
    seal: Option<PathBuf>,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    trusting: Trusting,
    /// The evidence file
    file: PathBuf,
    /// Refuse evidence of any other stream or log
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Write the payload or the line to this file
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
    /// A file from `sigcast revoke`, or a directory of such files
    #[arg(long, value_name = "PATH")]
    revocation: Vec<PathBuf>,
    /// A receipt for the packet's seal, or for a line's evidence file. It shows that this was signed by the receipt's time
    #[arg(long, value_name = "FILE", requires = "receipt_key")]
    receipt: Option<PathBuf>,
    /// The key of the server that gave that receipt
    #[arg(long, value_name = "NAME.pub", requires = "receipt")]
    receipt_key: Option<PathBuf>,
    /// Print what is proved as a JSON object
    #[arg(long)]
    json: bool,
}

impl Evidence {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Export(export) => export.run(),
            Self::Verify(verify) => verify.run(),
        }
    }
}

impl Export {
    fn run(&self) -> Result<Outcome> {
        let inputs = || [&self.capture].into_iter().chain(&self.detached);
        ensure!(
            inputs().all(|input| !input.traits().is_live),
            "evidence comes from a file; record the flow into a capture first"
        );
        let trusted = self.trusting.read(&[])?;
        files::ensure_distinct(
            inputs().filter_map(|it| it.path()).chain(trusted.files.iter().map(PathBuf::as_path)),
            [&*self.out].into_iter().chain(self.seal.as_deref()),
        )?;
        sigcast_io::ensure_not_signed(&self.out)?;
        let keys = trusted.for_stored()?;
        let (frame, detached) = (self.frame, self.detached.as_ref());
        let search = Search { capture: &self.capture, detached, frame, streams: &self.stream };
        match search.evidence(&trust::distinct_keys(&keys))? {
            Ok(file) => {
                let evidence = flow::Evidence::parse(&file)?;
                let statement =
                    evidence.verify(keys.get(evidence.key()).context("the key is gone")?)?;
                match (&self.seal, statement.seals().last()) {
                    (Some(path), Some(seal)) => write(path, seal)?,
                    (Some(_), None) => bail!("the capture holds no seal for frame {frame}"),
                    (None, _) => {}
                }
                write(&self.out, &file)?;
                let out = self.out.display();
                console::info(format!("wrote the evidence for frame {frame} to {out}"));
                Ok(Outcome::Clean)
            }
            Err(reason) => {
                let advice = match reason {
                    Rejection::UnknownKey => format!("it names another key, and {}", trust::name_keys(&keys)),
                    Rejection::WrongStream => "give the signer's name for the stream with --stream".into(),
                    Rejection::Unverifiable => "it is unsigned, a piece of it or its announcement is missing, or no manifest lists it (see --detached)".into(),
                    _ => "it was altered or forged".into(),
                };
                console::error(format!("frame {frame} is {reason}: {advice}"));
                Ok(Outcome::Rejections)
            }
        }
    }
}

impl Verify {
    fn run(&self) -> Result<Outcome> {
        let is_piped = self.payload.as_deref().is_some_and(files::is_standard);
        ensure!(!(is_piped && self.json), "--json and the payload cannot share standard output");
        let outputs =
            self.payload.as_deref().into_iter().chain((!is_piped).then_some(Path::new("-")));
        let trusted = self.trusting.read(&self.revocation)?;
        let inputs =
            trusted.files.iter().chain([&self.file]).chain(&self.receipt).chain(&self.receipt_key);
        files::ensure_distinct(inputs.map(PathBuf::as_path), outputs)?;
        let (keys, file, name) = (trusted.for_stored()?, read(&self.file)?, self.file.display());
        let refuse = |reason: &str, why: &str| {
            console::error(format!("{name} proves nothing: {why}"));
            if self.json {
                print(json!({ "verified": false, "reason": reason }))?;
            }
            Ok(Outcome::Rejections)
        };
        let receipt = self.receipt.as_deref().map(files::read_small).transpose()?;
        let server = self.receipt_key.as_deref().map(keys::read_public).transpose()?;
        let receipt = receipt.as_ref().map(|file| &file[..]).zip(server.as_ref());
        let proved = match sigcast::evidence::verify(&file, trusted.list(), receipt) {
            Ok(proved) => proved,
            Err(refusal) => return refuse(refusal.name(), &explain(&refusal, &keys)),
        };
        let Proved { stream, payload, dating, .. } = &proved;
        if self.stream.as_ref().is_some_and(|wanted| wanted != stream) {
            return refuse("wrong_stream", &format!("it is of the stream \"{stream}\""));
        }
        let mut fields = describe(&proved);
        trusted.ended_at().into_iter().for_each(|date| fields["list_ended_at"] = date.into());
        if let Some(dating) = dating {
            fields["timestamped_at"] = units::date(dating.received_at).into();
            fields["timely"] = dating.is_timely.into();
        }
        if let Some(note) = note(&proved) {
            if is_piped {
                console::notice(&note);
            }
            fields["note"] = note.into();
        }
        self.payload.as_deref().map_or(Ok(()), |path| write(path, payload))?;
        if self.json {
            print(fields)?;
        } else if !is_piped {
            print_fields(&fields)?;
        }
        Ok(Outcome::Clean)
    }
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    let mut output = Output::create(path, true)?;
    output.buffer.extend_from_slice(content);
    output.finish(Ending::Whole).context("nothing was written")
}
