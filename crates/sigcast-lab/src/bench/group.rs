//! Group signatures, in units of one pairing. `scripts/bench-tunnel` measures the tunnel.

use std::hint::black_box;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sigcast::Timestamp;
use sigcast::group::*;
use sigcast_relay::group::Registry;

use super::baselines::repeated;
use super::{Effort, Measured, Report, Row, Target};

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
const PACKET_LEN: usize = 1280;
const FOOTER_LEN: usize = 25;
/// Where a signature's responses lie.
const RESPONSES: std::ops::Range<usize> = 176..368;

struct Fixture {
    issuer: Issuer,
    update: Update,
    trustees: Vec<Trustee>,
    member: Member,
    request: Request,
    packet: Vec<u8>,
}

pub fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let (rounds, count, pair) = (effort.pick(21, 1), effort.pick(32, 4), sigcast::lab::pairing());
    let pairing = || repeated(count, || Ok(black_box(pair())));
    let (compact, incremental) = (Fixture::new(Suite::Compact)?, Fixture::new(Suite::Incremental)?);
    let mut row = |name: &str,
                   target,
                   ours: &mut dyn FnMut() -> Result<f64>,
                   baseline: &mut dyn FnMut() -> Result<f64>| {
        report(Row::time(name, Measured::alternating(rounds, ours, baseline)?, target))
    };

    let alone = compact.sign(Mode::Block(1), count)?;
    row(
        "verify a 1280 B packet / a pairing",
        Target::AtMost(3.5),
        &mut || compact.verify(&alone, true),
        &mut { pairing },
    )?;
    let mut signer =
        Signer::new(&compact.member, &SignerOptions::new(Mode::Block(1)).tokens(count))?;
    let mut cycle = || {
        let refiller = signer.refiller();
        let making =
            repeated(count, || refiller.refill(NOW)?.then_some(()).context("the pool is full"))?;
        let using = repeated(count, || {
            Ok(signer
                .push(&compact.packet, 0)
                .and_then(|()| signer.flush(NOW, |_, signed| _ = black_box(signed)))?)
        })?;
        ensure!(signer.signed_slowly() == 0, "a token was missing");
        Ok((making, using))
    };
    row("make a token / a pairing", Target::AtMost(2.5), &mut || Ok(cycle()?.0), &mut { pairing })?;
    row(
        "sign a 1280 B packet with a token / a pairing",
        Target::AtMost(0.02),
        &mut || Ok(cycle()?.1),
        &mut { pairing },
    )?;

    let (whole, mut rng) = (incremental.sign(Mode::Block(1), count)?, fastrand::Rng::with_seed(1));
    row(
        "verify in the incremental suite / a pairing",
        Target::None,
        &mut || incremental.verify(&whole, true),
        &mut { pairing },
    )?;
    let end = whole[0].len() - PACKET_LEN - FOOTER_LEN;
    for (name, range, target) in [
        ("refuse incrementally, any one bit wrong / a verification", 0..end, Target::AtMost(0.3)),
        ("the same, a bit of a response / a verification", RESPONSES, Target::None),
        (
            "the same, only R3 wrong, as in a flood / a verification",
            RESPONSES.end - 16..RESPONSES.end,
            Target::None,
        ),
    ] {
        let mut refuse = || {
            let mut corrupted = whole.clone();
            corrupted.iter_mut().for_each(|packet| {
                packet[PACKET_LEN + rng.usize(range.clone())] ^= 1 << rng.u8(..8)
            });
            incremental.verify(&corrupted, false)
        };
        row(name, target, &mut refuse, &mut || compact.verify(&alone, true))?;
    }

    for (name, mode) in [
        ("windows of 8", Mode::Window(8)),
        ("windows of 64", Mode::Window(64)),
        ("blocks of 256", Mode::Block(256)),
    ] {
        let signed = compact.sign(mode, effort.pick(256, 16))?;
        row(
            &format!("verify in {name} / each packet alone"),
            Target::Gain,
            &mut || compact.verify(&signed, true),
            &mut || compact.verify(&alone, true),
        )?;
    }

    let members = vec![compact.request.clone(); count];
    let reissue = || {
        compact.issuer.revoke(
            &compact.update,
            Revocation::Reissue(Default::default()),
            &members,
            NOW,
            None,
            &|_| {},
        )
    };
    row(
        "reissue, for each member / a pairing",
        Target::None,
        &mut || Ok(repeated(1, || Ok(reissue()?))? / count as f64),
        &mut { pairing },
    )?;

    let (place, many) = (tempfile::tempdir()?, effort.pick(100_000, 100));
    let [large, small] = [many, 10].map(|members| place.path().join(members.to_string()));
    compact.register(&large, many).and_then(|()| compact.register(&small, 10))?;
    let name = format!("open a packet among {many} members / among 10");
    row(&name, Target::None, &mut || compact.open(&large, &alone[0]), &mut || {
        compact.open(&small, &alone[0])
    })
}

impl Fixture {
    fn new(suite: Suite) -> Result<Self> {
        let (issuer, update, trustees) = Issuer::create(2, 3, suite, NOW)?;
        let (mut member, request) = Member::apply(update.group(), "member", None)?;
        member.finish(issuer.admit(update.group(), &request)?.reply(update.group()).as_bytes())?;
        let (builder, mut packet) =
            (etherparse::PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64), Vec::new());
        builder.udp(4000, 5000).write(&mut packet, &[7; PACKET_LEN - 28])?;
        Ok(Self { issuer, update, trustees, member, request, packet })
    }

    fn sign(&self, mode: Mode, packets: usize) -> Result<Vec<Vec<u8>>> {
        let (mut signer, mut signed) =
            (Signer::new(&self.member, &SignerOptions::new(mode))?, Vec::new());
        (0..packets).try_for_each(|_| signer.push(&self.packet, 0))?;
        signer.flush(NOW, |_, packet| signed.push(packet.to_vec()))?;
        Ok(signed)
    }

    /// The time for each packet, from its bytes to its verdict.
    fn verify(&self, packets: &[Vec<u8>], are_authentic: bool) -> Result<f64> {
        let mut verifier =
            Verifier::new([self.update.group().clone()], &VerifierOptions::recorded())?;
        let seconds = repeated(1, || {
            packets.iter().for_each(|packet| verifier.push(packet, 0, None, NOW));
            while let Some(check) = verifier.next_check(NOW) {
                verifier.complete(check.run());
            }
            let delivered = std::iter::from_fn(|| verifier.pop())
                .filter(|(_, verdict)| matches!(verdict, Verdict::Delivered(_)));
            ensure!(
                delivered.count() == if are_authentic { packets.len() } else { 0 },
                "a verdict is wrong"
            );
            Ok(())
        })?;
        Ok(seconds / packets.len() as f64)
    }

    fn register(&self, directory: &Path, members: usize) -> Result<()> {
        Registry::create(
            directory,
            &self.update,
            &[("issuer.key".into(), self.issuer.to_pem()?.expose())],
        )?;
        let registry = Registry::open(directory)?;
        registry.admit(&self.request)?;
        registry.pad(&self.request, members as u64 - 1)
    }

    /// From opening the registry to the name.
    fn open(&self, directory: &Path, packet: &[u8]) -> Result<f64> {
        repeated(1, || {
            let exhibit = Exhibit::new(self.update.group(), packet)?;
            let shares = self.trustees[..2]
                .iter()
                .map(|trustee| trustee.share(&exhibit, "bench"))
                .collect::<Result<Vec<_>, _>>()?;
            Registry::look_up(directory, |registry| {
                registry()?.holder_of(exhibit.open("bench", &shares)?)
            })?
            .map(drop)
            .context("it opens to nobody")
        })
    }
}
