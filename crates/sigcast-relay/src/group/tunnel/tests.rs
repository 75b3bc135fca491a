//! Handshakes and leases in memory, with time as an argument.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use sigcast::Timestamp;
use sigcast::group::{Issuer, Member, Suite};
use sigcast_io::Peer;

use super::join::{Answer, ClaimKey, Outcome};
use super::lease_file::LeaseFile;
use super::listener::{Listener, Refusal};
use super::peers::*;
use super::prefix::Prefix;
use super::session::{KeyPair, Role, Session};
use crate::group::datagram::{Datagram, Kind, Opening};
use crate::group::pieces::{Joined, Joiner};

const ALICE: usize = 0;
const MALLORY: usize = 1;
const SECOND: Duration = Duration::from_secs(1);

static MEMBERS: LazyLock<[Member; 2]> = LazyLock::new(|| {
    let (_, update, _) = Issuer::create(1, 1, Suite::Compact, Timestamp::default()).unwrap();
    ["alice", "mallory"].map(|name| Member::apply(update.group(), name, None).unwrap().0)
});

struct Server {
    listener: Listener,
    peers: Peers,
    now: Instant,
}

fn prefix(text: &str) -> Prefix {
    let (address, len) = text.split_once('/').unwrap_or((text, "128"));
    Prefix::around(address.parse().unwrap(), len.parse().unwrap())
}

fn outer(host: u8, port: u16) -> SocketAddr {
    ([192, 0, 2, host], port).into()
}

impl Server {
    fn new() -> Self {
        Self::with(KeyPair::generate().unwrap(), Vec::new())
    }

    fn with(key: KeyPair, leases: Vec<SavedLease>) -> Self {
        let (now, own) = (Instant::now(), vec![([10, 9, 0, 2].into(), 24)]);
        let listener = Listener::new(key, now).unwrap();
        Self { listener, peers: Peers::of_server(own, leases, now), now }
    }

    /// The client's end of a session, once it has its cookie.
    fn greet(&mut self, from: SocketAddr) -> Session {
        self.now += Duration::from_micros(1);
        let key = KeyPair::generate().unwrap();
        let reply = self.listener.greet(&key.public, Peer::at(from), self.now);
        let Some(Datagram::Cookie { server_key, cookie, .. }) = Datagram::parse(&reply) else {
            panic!()
        };
        let opening = Opening { client_key: key.public, cookie };
        Session::derive(Role::Client, &key, opening, server_key, Peer::at(outer(99, 1))).unwrap()
    }

    /// The server's end of a new session.
    fn session(&mut self, from: SocketAddr) -> Arc<Session> {
        let opening = self.greet(from).opening;
        self.listener.accept(opening, Peer::at(from), self.now).ok().unwrap().into()
    }

    fn admit(&mut self, member: usize, session: &Arc<Session>, prefixes: &[&str]) -> Outcome {
        let key = ClaimKey::of(Some(&MEMBERS[member]));
        let claims =
            prefixes.iter().map(|text| key.claim(prefix(text), &session.server_key)).collect();
        let membership = Some(Membership { group: MEMBERS[member].group().id(), epoch: 0 });
        self.peers.admit(VerifiedJoin { session: session.clone(), claims, membership }, self.now)
    }

    fn join(&mut self, member: usize, from: SocketAddr, prefixes: &[&str]) -> Outcome {
        let session = self.session(from);
        self.admit(member, &session, prefixes)
    }

    fn route(&mut self, to: &str) -> Option<SocketAddr> {
        self.peers.route(to.parse().unwrap(), self.now).map(|session| session.peer.address())
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.peers.review(self.now, |_| true);
    }
}

#[test]
fn any_packet_is_joined_from_its_pieces_in_any_order() {
    let (mut rng, mut joiner) = (fastrand::Rng::with_seed(1), Joiner::default());
    let (session, sender) = (Server::new().greet(outer(1, 1)), outer(1, 1));
    for longest in [2000; 500].into_iter().chain([65_575; 100]) {
        let packet = Vec::from_iter((0..rng.usize(1..=longest)).map(|_| rng.u8(..)));
        let (room, mut datagrams) = (rng.usize(576 - 48..2000), Vec::new());
        let keep = |datagram: &[u8]| datagrams.push(datagram.to_vec());
        session.seal(Kind::Packet, &packet, room, &mut Vec::new(), keep).unwrap();
        assert!(datagrams.iter().all(|datagram| datagram.len() <= room));
        rng.shuffle(&mut datagrams);
        let last = datagrams.pop().unwrap();
        assert!(
            datagrams.iter().all(|datagram| matches!(joiner.add(sender, datagram), Joined::Piece))
        );
        assert!(matches!(joiner.add(sender, &last), Joined::Whole(whole) if whole == packet));
    }
    assert_eq!(joiner.incomplete(), 0);
}

#[test]
fn no_byte_of_a_sealed_datagram_can_change_and_only_packets_are_readable() {
    let (mut server, from) = (Server::new(), outer(1, 1));
    let client = server.greet(from);
    let far = server.listener.accept(client.opening, Peer::at(from), server.now).ok().unwrap();
    let open = |session: &Session, datagram: &[u8]| match Datagram::parse(datagram)? {
        Datagram::Sealed(sealed) => session.open(&sealed, &mut Vec::new()).map(<[u8]>::to_vec),
        _ => None,
    };
    for kind in [Kind::Packet, Kind::Join] {
        let mut datagram = Vec::new();
        client.seal(kind, b"the message", 1000, &mut datagram, |_| {}).unwrap();
        assert_eq!(open(&far, &datagram).unwrap(), b"the message");
        assert_eq!(memchr::memmem::find(&datagram, b"message").is_some(), kind == Kind::Packet);
        assert!(open(&client, &datagram).is_none());
        for at in 0..datagram.len() {
            let mut altered = datagram.clone();
            altered[at] ^= 1;
            assert!(open(&far, &altered).is_none() && open(&far, &datagram[..at]).is_none());
        }
    }
}

#[test]
fn only_an_answer_that_admits_may_have_a_proof() {
    use Outcome::*;
    for outcome in [Admitted, SolePeer, Taken(1), Unfit(1), Full, Untrusted] {
        let bare = Answer { to: 7, outcome }.encode();
        let (answer, proof) = Answer::decode(&bare).unwrap();
        assert_eq!((answer.to, answer.outcome, proof.len()), (7, outcome, 0));
        assert!(Answer::decode(&bare[..bare.len() - 1]).is_none());
        let proved = [&bare[..], b"proof"].concat();
        let expected = matches!(outcome, Admitted | SolePeer).then_some(&b"proof"[..]);
        assert_eq!(Answer::decode(&proved).map(|(_, proof)| proof), expected);
    }
}

#[test]
fn a_cookie_serves_one_address_in_one_run_for_a_short_while() {
    let (mut server, from) = (Server::new(), outer(1, 1));
    let (opening, now) = (server.greet(from).opening, server.now);
    let mut accept = |from, now| server.listener.accept(opening, Peer::at(from), now).map(drop);
    for (from, now) in [(outer(2, 1), now), (outer(1, 2), now), (from, now + 11 * SECOND)] {
        assert!(matches!(accept(from, now), Err(Refusal::BadCookie)));
    }
    assert_eq!((0..100).filter(|_| accept(from, now).is_ok()).count(), 64);
    assert!(accept(from, now + SECOND).is_ok());
    assert!(Server::new().listener.accept(opening, Peer::at(from), now).is_err());
}

#[test]
fn an_address_is_its_first_member_s_wherever_that_moves() {
    let mut server = Server::new();
    let (held_back, first) = (server.session(outer(7, 1)), server.session(outer(1, 1)));
    let alice = ["10.9.0.1", "192.168.7.0/24", "fd09::1"];
    assert_eq!(server.admit(ALICE, &first, &alice), Outcome::Admitted);
    for taken in ["10.9.0.1", "10.9.0.2", "192.168.7.9", "192.168.0.0/16", "fd09::/64"] {
        assert_eq!(server.join(MALLORY, outer(2, 1), &["10.9.0.3", taken]), Outcome::Taken(1));
    }
    for unfit in ["0.0.0.0/0", "10.9.0.128/25", "fe80::/64", "10.9.0.3"] {
        assert_eq!(server.join(MALLORY, outer(2, 1), &["10.9.0.3", unfit]), Outcome::Unfit(1));
    }
    assert_eq!(server.route("10.9.0.3"), None);
    let other = server.session(outer(2, 1));
    assert_eq!(server.admit(MALLORY, &other, &["10.9.0.3"]), Outcome::Admitted);
    let routes =
        ["10.9.0.1", "192.168.7.255", "10.9.0.3", "192.168.8.0", "::1"].map(|to| server.route(to));
    assert_eq!(routes, [Some(outer(1, 1)), Some(outer(1, 1)), Some(outer(2, 1)), None, None]);
    let may_send = |server: &Server, session: &Session| {
        server.peers.may_send_from(session.receiving.id, [192, 168, 7, 9].into())
    };
    assert!(may_send(&server, &first) && !may_send(&server, &other));

    // Neither a forwarded datagram nor an earlier join moves her, and a new session does.
    assert!(!server.peers.note_datagram(first.receiving.id, 9, outer(2, 1), server.now));
    assert_eq!(server.admit(ALICE, &held_back, &alice), Outcome::Taken(0));
    assert_eq!(server.route("10.9.0.1"), Some(outer(1, 1)));
    assert_eq!(server.join(ALICE, outer(3, 9), &alice), Outcome::Admitted);
    assert_eq!((server.route("10.9.0.1"), server.peers.everyone().count()), (Some(outer(3, 9)), 2));
    assert!(may_send(&server, &first));
}

#[test]
fn an_address_passes_on_only_once_its_packets_have_stopped() {
    for (says_goodbye, hold) in [(false, HOLD), (true, HOLD_AFTER_GOODBYE)] {
        let mut server = Server::new();
        let session = server.session(outer(1, 1));
        server.admit(ALICE, &session, &["10.9.0.1"]);
        if says_goodbye {
            server.peers.take_goodbye(session.receiving.id, server.now);
        } else {
            // The second is a replay, which shows no life.
            for time in [SILENCE, SECOND] {
                server.peers.note_datagram(session.receiving.id, 1, outer(1, 1), server.now);
                server.wait(time);
            }
        }
        for _ in 0..3 {
            assert_eq!(server.route("10.9.0.1"), None);
            server.wait(hold - SECOND);
            assert_eq!(server.join(MALLORY, outer(2, 1), &["10.9.0.1"]), Outcome::Taken(0));
        }
        server.wait(SECOND);
        assert_eq!(server.join(MALLORY, outer(2, 1), &["10.9.0.1"]), Outcome::Admitted);
    }
}

#[test]
fn nothing_is_sent_to_a_peer_whose_epoch_has_ended_until_it_proves_a_later_one() {
    let mut server = Server::new();
    let session = server.session(outer(1, 1));
    server.admit(ALICE, &session, &["10.9.0.1"]);
    server.peers.review(server.now, |_| false);
    assert_eq!((server.route("10.9.0.1"), server.peers.everyone().count()), (None, 0));
    assert_eq!(server.join(MALLORY, outer(2, 1), &["10.9.0.1"]), Outcome::Taken(0));
    server.admit(ALICE, &session, &["10.9.0.1"]);
    assert_eq!(server.route("10.9.0.1"), Some(outer(1, 1)));
}

#[test]
fn a_full_table_turns_newcomers_away_and_one_host_cannot_fill_it() {
    let mut server = Server::new();
    server.join(ALICE, outer(1, 1), &["10.9.0.1"]);
    let mut admitted = |host| {
        let outcomes = (0..=MAX_PEERS as u16 / 4).map(|port| {
            server.now += SECOND / 50;
            server.join(MALLORY, outer(host, port), &[])
        });
        outcomes.filter(|outcome| *outcome == Outcome::Admitted).count()
    };
    assert_eq!([2, 3, 4, 5].map(&mut admitted), [1024, 1024, 1024, 1023]);
    assert_eq!(server.route("10.9.0.1"), Some(outer(1, 1)));

    let mut server = Server::new();
    let session = server.session(outer(2, 1));
    let outcomes = (0..=MAX_LEASES / 4 / 32).map(|round| {
        let names = Vec::from_iter((0..32).map(|n| format!("fd00:{round}::{n}")));
        server.admit(MALLORY, &session, &Vec::from_iter(names.iter().map(String::as_str)))
    });
    assert_eq!(outcomes.filter(|outcome| *outcome == Outcome::Full).count(), 1);
    assert_eq!(server.join(ALICE, outer(1, 1), &["10.9.0.1"]), Outcome::Admitted);
}

#[test]
fn a_token_links_no_two_addresses_or_servers() {
    let key = ClaimKey::of(Some(&MEMBERS[ALICE]));
    let token = |text, server| {
        let mut bytes = Vec::new();
        key.claim(prefix(text), &[server; 32]).write(&mut bytes);
        bytes.split_off(bytes.len() - 16)
    };
    assert!(
        token("10.9.0.1", 1) != token("10.9.0.3", 1)
            && token("10.9.0.1", 1) != token("10.9.0.1", 2)
    );
}

#[test]
fn leases_outlive_a_restart_and_a_damaged_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("leases");
    let start = || {
        let (file, leases) = LeaseFile::open(path.clone()).unwrap();
        (Server::with(file.key().unwrap(), leases), file)
    };
    let ((mut server, file), alice) = (start(), ["fd09::1", "10.9.0.1"]);
    server.join(ALICE, outer(1, 1), &alice);
    let leaving = server.session(outer(1, 2));
    server.admit(ALICE, &leaving, &["10.9.0.5"]);
    server.peers.take_goodbye(leaving.receiving.id, server.now);
    file.save(&server.peers.take_unsaved().unwrap()).unwrap();
    let (mut server, _) = start();
    assert_eq!(server.join(MALLORY, outer(2, 1), &["10.9.0.5"]), Outcome::Taken(0));
    server.wait(HOLD_AFTER_GOODBYE);
    assert_eq!(server.join(MALLORY, outer(2, 1), &["10.9.0.5"]), Outcome::Admitted);
    assert_eq!(server.join(MALLORY, outer(2, 1), &alice), Outcome::Taken(0));
    assert_eq!(server.join(ALICE, outer(3, 1), &alice), Outcome::Admitted);

    let content = std::fs::read(&path).unwrap();
    std::fs::write(&path, &content[..content.len() - 1]).unwrap();
    assert!(
        LeaseFile::open(path).is_err_and(|cause| cause.to_string().contains("leases is damaged"))
    );
}
