//! Decides, before a relay writes, what becomes of the files that its outputs already name.
//!
//! A live output is continued. Where that would not verify, the old file is kept under another name.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use sigcast::command::{self, Freshness};
use sigcast::flow::{Packet, Resumption, RunEnd, Signer, Stream};
use sigcast_io::{
    Boundaries, Carries, Endpoint, Extent, Kept, Learnt, Origin, Pace, clock, console, files,
};

use crate::group;
use crate::job::{Job, Naming, Plan, Signing};

/// A kill between two writes leaves one output no further behind another than this.
const MAX_LAG: u32 = 1 << 16;

/// What a signer of flows needs to go on with the run in its files.
pub(crate) struct Continuation {
    pub(crate) end: RunEnd,
    pub(crate) streams: HashMap<Stream, Position>,
    /// Packets that one file has and another lacks.
    pub(crate) backfill: Vec<(Endpoint, Kept)>,
}

/// Where a stream of the files goes on.
pub(crate) struct Position {
    pub(crate) route: usize,
    pub(crate) next_sequence: u32,
}

/// The file that has the most of a stream.
#[derive(Clone, Copy)]
struct Leader<'a> {
    file: &'a Existing<'a>,
    next_sequence: u32,
}

/// A regular file that holds something, and that some routes write.
struct Existing<'a> {
    endpoint: &'a Endpoint,
    path: &'a Path,
    /// The stream of each route's datagrams, where they have no destination or `is_by_destination` is false.
    streams: Vec<Stream>,
    is_by_destination: bool,
    routes: Vec<usize>,
}

pub(crate) fn prepare(plan: &Plan, input: Pace) -> Result<Option<Continuation>> {
    if !input.is_followed() {
        return Ok(None);
    }
    let namings = plan.namings()?;
    let (signed_flows, others): (Vec<_>, Vec<_>) =
        existing_files(plan, &namings).into_iter().partition(|file| {
            matches!(plan.job, Job::Sign(_)) && plan.carried_to(file.endpoint) == Carries::Packets
        });
    // Another process's file is neither cut nor moved.
    signed_flows.iter().chain(&others).try_for_each(|file| files::ensure_idle(file.path))?;
    let continuation = match &plan.job {
        Job::Sign(job) => continue_run(job, &namings, &signed_flows)?,
        _ => None,
    };
    let end = continuation.as_ref().map(|continuation| &continuation.end);
    for file in &others {
        let carries = plan.carried_to(file.endpoint);
        match end {
            Some(end) => continue_payloads(file, carries, end)?,
            None => continue_plainly(file.endpoint, carries, Extent::Tail, |last| {
                let why = "it does not end in anything of this key and stream";
                is_signed_by(&plan.job, file, last).then_some(()).ok_or(why)
            })?,
        }
    }
    let is_in_step = !matches!(plan.job, Job::Sign(_)) || keep_detached_files_in_step(plan)?;
    Ok(continuation.filter(|_| is_in_step))
}

fn existing_files<'a>(plan: &'a Plan, namings: &[Naming]) -> Vec<Existing<'a>> {
    let mut routes = HashMap::<&Endpoint, Vec<usize>>::new();
    for (at, route) in plan.routes.iter().enumerate() {
        let manifests = plan.detached.iter().filter(|_| plan.job.is_signer());
        route.to.iter().chain(manifests).for_each(|to| routes.entry(to).or_default().push(at));
    }
    let existing = |endpoint: &'a Endpoint| {
        let path = endpoint.path().filter(|path| files::holds_data(path))?;
        let routes = routes.remove(endpoint)?;
        let streams = routes.iter().map(|&route| namings[route].unaddressed()).collect();
        let is_by_destination = routes.iter().any(|&route| namings[route].fixed().is_none());
        Some(Existing { endpoint, path, streams, is_by_destination, routes })
    };
    plan.outputs().into_iter().filter_map(existing).collect()
}

/// Mends the end of a file in which nothing is numbered. If `check_last` refuses the file's last
/// datagram, the file is set aside for that reason.
pub(crate) fn continue_plainly(
    endpoint: &Endpoint,
    carries: Carries,
    extent: Extent,
    check_last: impl Fn(&Origin<'_>) -> Result<(), &'static str>,
) -> Result<()> {
    let Some(path) = endpoint.path() else { return Ok(()) };
    let mended = endpoint.mend_tail(carries, extent, |read_all| {
        let mut last = None::<Kept>;
        read_all(&mut |origin| {
            last = Some(last.take().unwrap_or_default().holding(origin, origin.body()))
        })?;
        Ok(last.map_or(Ok(()), |last| check_last(&last.origin())).map_err(String::from))
    })?;
    mended.or_else(|why| files::set_aside(path, &why))
}

/// Mends a detached signer's file of payloads. A kill can come between payloads and their manifest.
fn continue_payloads(file: &Existing<'_>, carries: Carries, end: &RunEnd) -> Result<()> {
    let unlisted = file.endpoint.mend_tail(carries, Extent::Tail, |read_all| {
        let (mut unlisted, mut follows_listed) = (None, false);
        read_all(&mut |origin| {
            let is_listed = file.is_last_listed(origin, end);
            if std::mem::replace(&mut follows_listed, is_listed) || is_listed {
                unlisted = origin.offset().filter(|_| !is_listed);
            }
        })?;
        Ok(Ok(unlisted))
    })?;
    let mended = match unlisted {
        Ok(Some(offset)) => {
            files::tail::move_out(file.path, offset, "payloads that were never signed")?
        }
        other => other.map(drop),
    };
    mended.or_else(|why| files::set_aside(file.path, &why))
}

fn is_signed_by(job: &Job, file: &Existing<'_>, last: &Origin<'_>) -> bool {
    match job {
        Job::SignCommands(job) => {
            let key = command::Trust::new(job.key.public_key().clone());
            let Ok(mut verifier) = command::Verifier::new([key], Freshness::Any) else {
                return false;
            };
            file.streams_of(last).iter().any(|stream| {
                let verdict = verifier.verify(last.body(), stream, clock::now());
                matches!(verdict, command::Verdict::Delivered(_))
            })
        }
        Job::SignForGroup(job) => group::names_any_of(last.body(), &[job.member.group().id()]),
        _ => true,
    }
}

/// The first file that can be continued decides the run.
fn continue_run(
    job: &Signing,
    namings: &[Naming],
    files: &[Existing<'_>],
) -> Result<Option<Continuation>> {
    let mut continued = Vec::<(&Existing<'_>, RunEnd)>::new();
    for file in files {
        match end_of(job, file)? {
            Ok(end) if continued.first().is_some_and(|(_, first)| first.run() != end.run()) => {
                files::set_aside(file.path, "it is of another run than the other outputs")?
            }
            Ok(end) => continued.push((file, end)),
            Err(why) => files::set_aside(file.path, &why)?,
        }
    }
    let Some(end) = continued.first().map(|(_, end)| end.clone()) else { return Ok(None) };
    let mut leaders = HashMap::<Stream, Leader<'_>>::new();
    for (file, end) in &continued {
        for (stream, next) in file.next_sequences(end) {
            let own = Leader { file, next_sequence: next };
            let leader = leaders.entry(stream).or_insert(own);
            if (next.wrapping_sub(leader.next_sequence) as i32) > 0 {
                *leader = own;
            }
        }
    }
    let mut backfill = Vec::new();
    for (file, end) in &continued {
        let is_behind = |(stream, next): &(Stream, u32)| leaders[stream].next_sequence != *next;
        let lags = file.next_sequences(end).filter(is_behind);
        let lacking =
            lags.map(|(stream, next)| packets_since(leaders[&stream], &stream, next, end));
        match lacking.collect::<Result<Option<Vec<_>>>>()? {
            Some(packets) => {
                let packets = packets.into_iter().flatten();
                backfill.extend(packets.map(|packet| (file.endpoint.clone(), packet)));
                console::info(format!("continuing {}", file.path.display()));
            }
            None => files::set_aside(file.path, "it ends long before another output of its run")?,
        }
    }
    let streams = leaders.into_iter().map(|(stream, Leader { file, next_sequence })| {
        let route = file.routes.iter().find(|&&route| namings[route].fixed() == Some(stream));
        (stream, Position { route: *route.unwrap_or(&file.routes[0]), next_sequence })
    });
    Ok(Some(Continuation { end, streams: streams.collect(), backfill }))
}

fn end_of(job: &Signing, file: &Existing<'_>) -> Learnt<RunEnd> {
    let is_detached = job.blocks.redundancy.is_some();
    let fits = |end: &RunEnd| {
        end.is_detached() == is_detached
            && (file.is_by_destination || file.next_sequences(end).next().is_some())
    };
    file.endpoint.mend_tail(Carries::Packets, file.extent(), |read_all| {
        let mut resumption = Resumption::new(job.key.public_key());
        read_all(&mut |origin| resumption.offer(origin.body(), &file.streams_of(origin)))?;
        Ok(match resumption.finish().filter(fits) {
            None => Err("it does not end in anything of this key, stream, mode and release".into()),
            Some(end) if end.is_ambiguous() => {
                Err("its manifests do not tell where each stream ended".into())
            }
            Some(end) if !Signer::new(&job.key, &job.blocks.options())?.continue_run(&end) => {
                Err("it was begun with wider nodes".into())
            }
            Some(end) => Ok(end),
        })
    })
}

/// The leading file's packets of a stream from number `next` on. `None` if it does not have them all.
fn packets_since(
    Leader { file: leader, next_sequence }: Leader<'_>,
    stream: &Stream,
    next: u32,
    end: &RunEnd,
) -> Result<Option<Vec<Kept>>> {
    let (lag, mut packets) = (next_sequence.wrapping_sub(next), Vec::new());
    if lag > MAX_LAG {
        return Ok(None);
    }
    let mut has_first = false;
    let mut visit = |origin: &Origin<'_>| {
        let packet = Packet::parse(origin.body()).ok().filter(|packet| {
            packet.run() == Some(end.run())
                && packet.mark().is_none()
                && packet.sequence().wrapping_sub(next) < lag
                && packet.stream_hint() == stream.hint()
                && leader.streams_of(origin).contains(stream)
        });
        has_first |= packet.is_some_and(|packet| packet.sequence() == next);
        // A forward-secure key's announcements go along.
        if packet.is_some() || has_first && Packet::parse(origin.body()).is_err() {
            packets.push(Kept::default().holding(origin, origin.body()).unwrapped());
        }
    };
    let (file, extent) = (leader.endpoint, leader.extent());
    let read = file.mend_tail(Carries::Packets, extent, |read_all| read_all(&mut visit).map(Ok))?;
    Ok((read.is_ok() && has_first).then_some(packets))
}

/// Payloads and their manifests verify only together, so their files are all continued, or none is.
/// Returns whether all that holds something is still there.
fn keep_detached_files_in_step(plan: &Plan) -> Result<bool> {
    let is_file =
        |path: &&Path| files::is_regular(path) || !files::is_standard(path) && !path.exists();
    let manifests = Vec::from_iter(plan.detached.iter().filter_map(|it| it.path()).filter(is_file));
    let outputs = plan.routes.iter().flat_map(|route| &route.to);
    let payloads = Vec::from_iter(outputs.filter_map(|it| it.path()).filter(is_file));
    let any_holds_data = |paths: &[&Path]| paths.iter().any(|path| files::holds_data(path));
    let is_in_step = any_holds_data(&manifests) == any_holds_data(&payloads);
    if manifests.is_empty() || payloads.is_empty() || is_in_step {
        return Ok(true);
    }
    let why = "payloads and their manifests begin anew together";
    manifests.iter().chain(&payloads).try_for_each(|path| files::set_aside(path, why))?;
    Ok(false)
}

impl Existing<'_> {
    fn streams_of(&self, origin: &Origin<'_>) -> std::borrow::Cow<'_, [Stream]> {
        match origin.item.destination().filter(|_| self.is_by_destination) {
            Some(destination) => vec![Stream::addressed_to(destination)].into(),
            None => self.streams[..].into(),
        }
    }

    fn is_last_listed(&self, origin: &Origin<'_>, end: &RunEnd) -> bool {
        let is_line = self.endpoint.traits().boundaries == Boundaries::LineFeeds;
        self.streams_of(origin).iter().any(|stream| {
            end.lists_last(origin.body(), stream)
                || is_line && end.lists_last(&[origin.body(), b"\n"].concat(), stream)
        })
    }

    /// A quiet stream's last packet can be anywhere in a file that it shares.
    fn extent(&self) -> Extent {
        if self.routes.len() == 1 { Extent::Tail } else { Extent::Whole }
    }

    fn next_sequences<'a>(&'a self, end: &'a RunEnd) -> impl Iterator<Item = (Stream, u32)> {
        let found = end.streams().filter(|_| self.is_by_destination);
        let streams = self.streams.iter().filter(|_| !self.is_by_destination).chain(found);
        streams.filter_map(|stream| Some((*stream, end.next_sequence(stream)?)))
    }
}
