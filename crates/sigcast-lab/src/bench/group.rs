//! Group signatures, in units of one pairing. `scripts/bench_tunnel.py` measures the tunnel.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sigcast::Timestamp;
use sigcast::group::{
    Exhibit, Issuer, Member, Mode, Request, Revocation, Signer, SignerOptions, Suite, Trustee,
    Update, Verdict, Verifier, VerifierOptions,
};
use sigcast_relay::group::Registry;

use super::Target::{AtMost, Gain, Ratio};
use super::baselines::repeated;
use super::{Bench, Measured};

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

pub fn rows(bench: &mut Bench<'_>) -> Result<()> {
    let (rounds, count, pair) = (bench.pick(21, 1), bench.pick(32, 4), sigcast::lab::pairing());
    let pairing = || repeated(count, || Ok(black_box(pair())));
    let (compact, incremental) = (Fixture::new(Suite::Compact)?, Fixture::new(Suite::Incremental)?);
    let alone = compact.sign(Mode::Block(1), count)?;
    let verify_alone = || compact.verify(&alone, true);
    let measured = Measured::alternating(rounds, verify_alone, pairing)?;
    bench.time("verify a 1280 B packet / a pairing", measured, AtMost(3.5))?;

    let mut signer =
        Signer::new(&compact.member, &SignerOptions::new(Mode::Block(1)).tokens(count))?;
    let mut cycle = || {
        let refiller = signer.refiller();
        let making =
            repeated(count, || refiller.refill(NOW)?.then_some(()).context("the pool is full"))?;
        let using = repeated(count, || {
            signer.push(&compact.packet, 0)?;
            Ok(signer.flush(NOW, |_, signed| _ = black_box(signed))?)
        })?;
        ensure!(signer.signed_slowly() == 0, "a token was missing");
        Ok((making, using))
    };
    let measured = Measured::alternating(rounds, || Ok(cycle()?.0), pairing)?;
    bench.time("make a token / a pairing", measured, AtMost(2.5))?;
    let measured = Measured::alternating(rounds, || Ok(cycle()?.1), pairing)?;
    bench.time("sign a 1280 B packet with a token / a pairing", measured, AtMost(0.02))?;

    let (whole, mut rng) = (incremental.sign(Mode::Block(1), count)?, fastrand::Rng::with_seed(1));
    let measured = Measured::alternating(rounds, || incremental.verify(&whole, true), pairing)?;
    bench.time("verify in the incremental suite / a pairing", measured, Ratio)?;
    let r3 = RESPONSES.end - 16..RESPONSES.end;
    let end = whole[0].len() - PACKET_LEN - FOOTER_LEN;
    for (name, range, target) in [
        ("refuse incrementally, any one bit wrong / a verification", 0..end, AtMost(0.3)),
        ("the same, a bit of a response / a verification", RESPONSES, Ratio),
        ("the same, only R3 wrong, as in a flood / a verification", r3, Ratio),
    ] {
        let refuse = || {
            let mut corrupted = whole.clone();
            corrupted.iter_mut().for_each(|packet| {
                packet[PACKET_LEN + rng.usize(range.clone())] ^= 1 << rng.u8(..8)
            });
            incremental.verify(&corrupted, false)
        };
        bench.time(name, Measured::alternating(rounds, refuse, verify_alone)?, target)?;
    }

    for (name, mode) in [
        ("windows of 8", Mode::Window(8)),
        ("windows of 64", Mode::Window(64)),
        ("blocks of 256", Mode::Block(256)),
    ] {
        let signed = compact.sign(mode, bench.pick(256, 16))?;
        let measured =
            Measured::alternating(rounds, || compact.verify(&signed, true), verify_alone)?;
        bench.time(format!("verify in {name} / each packet alone"), measured, Gain)?;
    }

    let (members, how) =
        (vec![compact.request.clone(); count], Revocation::Reissue(Duration::ZERO));
    let reissue =
        || Ok(compact.issuer.revoke(&compact.update, how, &members, NOW, None, &|_| {})?);
    let measured =
        Measured::alternating(rounds, || Ok(repeated(1, reissue)? / count as f64), pairing)?;
    bench.time("reissue, for each member / a pairing", measured, Ratio)?;

    let (place, many) = (tempfile::tempdir()?, bench.pick(100_000, 100));
    let [large, small] = [many, 10].map(|members| place.path().join(members.to_string()));
    compact.register(&large, many).and_then(|()| compact.register(&small, 10))?;
    let open = |directory: &Path| compact.open(directory, &alone[0]);
    let measured = Measured::alternating(rounds, || open(&large), || open(&small))?;
    bench.time(format!("open a packet among {many} members / among 10"), measured, Ratio)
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
            let expected = if are_authentic { packets.len() } else { 0 };
            ensure!(delivered.count() == expected, "a verdict is wrong");
            Ok(())
        })?;
        Ok(seconds / packets.len() as f64)
    }

    fn register(&self, directory: &Path, members: usize) -> Result<()> {
        let issuer = self.issuer.to_pem()?;
        Registry::create(directory, &self.update, &[("issuer.key".into(), issuer.expose())])?;
        let registry = Registry::open(directory)?;
        registry.admit(&self.request)?;
        registry.pad(&self.request, members as u64 - 1)
    }

    /// The time from opening the registry to knowing the sender's name.
    fn open(&self, directory: &Path, packet: &[u8]) -> Result<f64> {
        repeated(1, || {
            let exhibit = Exhibit::new(self.update.group(), packet)?;
            let share = |trustee: &Trustee| trustee.share(&exhibit, "bench");
            let shares = self.trustees[..2].iter().map(share).collect::<Result<Vec<_>, _>>()?;
            let holder = Registry::look_up(directory, |registry| {
                registry()?.holder_of(exhibit.open("bench", &shares)?)
            })?;
            holder.map(drop).context("it opens to nobody")
        })
    }
}
