//! `sigcast evidence`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use sha2::{Digest, Sha256};
use sigcast::flow::{self, Rejection};
use sigcast::receipt::Request;
use sigcast_io::{Ending, Endpoint, Output, console, files, units};
use sigcast_relay::evidence::{Dating, Proved, Search, prove, read, weigh};
use sigcast_relay::keys;
use sigcast_relay::keys::revocation::Revocations;
use sigcast_relay::receipt::stored::read_proof;

use crate::output::{Outcome, print, print_fields};

#[derive(Subcommand)]
pub enum Evidence {
    /// Write one packet of a capture, with all that a third party needs to check it
    Export(Box<Export>),
    /// Check an evidence file offline, with only the public key
    Verify(Verify),
}

#[derive(Args)]
pub struct Export {
    /// The signer's public key
    #[arg(long, value_name = "NAME.pub")]
    key: PathBuf,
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
    /// The signer's public key
    #[arg(long, value_name = "NAME.pub")]
    key: PathBuf,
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
        files::ensure_distinct(
            inputs().filter_map(|it| it.path()).chain([&*self.key]),
            [&*self.out].into_iter().chain(self.seal.as_deref()),
        )?;
        sigcast_io::ensure_not_signed(&self.out)?;
        let key = keys::read_public(&self.key)?;
        let (frame, detached) = (self.frame, self.detached.as_ref());
        let search = Search { capture: &self.capture, detached, frame, streams: &self.stream };
        match search.evidence(&key)? {
            Ok(file) => {
                let statement = flow::Evidence::parse(&file)?.verify(&key)?;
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
                    Rejection::UnknownKey => format!("it was not signed by key {}", key.id()),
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
        let inputs = [&self.key, &self.file].into_iter().chain(&self.receipt);
        let inputs = inputs.chain(&self.receipt_key).chain(&self.revocation);
        files::ensure_distinct(inputs.map(PathBuf::as_path), outputs)?;
        let (key, file, name) =
            (keys::read_public(&self.key)?, read(&self.file)?, self.file.display());
        let refuse = |reason: &str, why: &str| {
            console::error(format!("{name} proves nothing: {why}"));
            if self.json {
                print(json!({ "verified": false, "reason": reason }))?;
            }
            Ok(Outcome::Rejections)
        };
        let Proved { mut fields, stream, signed_at, payload, dated } = match prove(&file, &key) {
            Ok(proved) => proved,
            Err((Rejection::Unsigned, _)) => {
                let why = "it is no evidence file; `sigcast evidence export` and `sigcast log export` write one";
                return refuse("unsigned", why);
            }
            Err((_, None)) => {
                return refuse("malformed", "it is cut, damaged or of a later version");
            }
            Err((_, Some(named))) if named != key.id() => {
                let why =
                    format!("it names key {named}, but {} is key {}", self.key.display(), key.id());
                return refuse("unknown_key", &why);
            }
            Err((reason, _)) => {
                return refuse(reason.name(), &format!("it was altered or forged ({reason})"));
            }
        };
        if self.stream.as_ref().is_some_and(|wanted| *wanted != stream) {
            return refuse("wrong_stream", &format!("it is of the stream \"{stream}\""));
        }
        let claim = Revocations::read(&self.revocation)?.claim_on(&key, signed_at);
        let mut dating = None;
        if let Some((path, server)) = self.receipt.as_deref().zip(self.receipt_key.as_deref()) {
            let Some(seal) = &dated else {
                return refuse("unverifiable", "it has no seal for a receipt to date");
            };
            let (stored, server) = (files::read_small(path)?, keys::read_public(server)?);
            let dated = read_proof(&stored).and_then(|(receipt, _)| {
                let request = Request::receipt(Sha256::digest(seal).into(), receipt.nonce());
                receipt.verify(&server, &request).map(|()| receipt.time())
            });
            match dated {
                Ok(time) => dating = Some(Dating::new(&key, signed_at, time)),
                Err(why) => return refuse(why.name(), &format!("its receipt is refused: {why}")),
            }
        }
        let note = match weigh(claim, dating) {
            Ok(note) => note,
            Err(why) => return refuse("outside_validity", &why),
        };
        if let Some(dating) = dating {
            fields["timestamped_at"] = units::date(dating.received_at).into();
            fields["timely"] = dating.is_timely.into();
        }
        if let Some(note) = note {
            if is_piped {
                console::notice(&note);
            }
            fields["note"] = note.into();
        }
        self.payload.as_deref().map_or(Ok(()), |path| write(path, &payload))?;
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
