//! Gathers each flow's packets, and gives them their trailers.

use std::collections::VecDeque;
use std::time::Duration;

use hashlink::{LinkedHashMap, LruCache};

use super::binding::{Binding, Tie};
use super::ip::{self, Flow};
use super::member::Member;
use super::public::Group;
use super::tokens::{MAX_TOKENS, Token, Tokens};
use super::trailer::{self, Form, MAX_COUNT, SaltedTree, Stamp, Trailer};
use super::window::Window;
use super::{PacketError, debug_as, seconds};
use crate::fork::{Pool, Refiller};
use crate::tree::Tree;
use crate::{Error, Timestamp};

/// Past this many signatures' worth of packets, a queue only adds delay.
const MAX_SIGNATURES: usize = 256;
const MAX_BYTES: usize = 16 << 20;
const REMEMBERED_FLOWS: usize = 1024;

/// What one signature covers. That is never more than one visible flow, since a signature links its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// A tree of up to this many packets, from 1 to 256. This spares both ends.
    Block(usize),
    /// Each packet has a signature, which also covers those before it: this many in all, from 1 to 256.
    /// This spares the verifier.
    Window(usize),
    /// The same, for the packets that are in flight. See [`Signer::observe`].
    Adaptive,
}

/// The choices of a [`Signer`].
#[derive(Clone, Debug)]
pub struct SignerOptions {
    mode: Mode,
    delay: Duration,
    is_behind_nat: bool,
    tokens: usize,
}

/// Signs IP packets for a group.
pub struct Signer {
    group: Group,
    options: SignerOptions,
    tokens: Pool<Tokens>,
    /// In the order of their turns.
    open: LinkedHashMap<Flow, Open>,
    waiting_signatures: usize,
    waiting_bytes: usize,
    signed_at: LruCache<Flow, Timestamp>,
    windows: LruCache<Flow, Window>,
    tree: Tree,
    scratch: Vec<u8>,
    signatures: u64,
    slow: u64,
}

struct Open {
    /// None is empty, and only the last takes more packets.
    blocks: VecDeque<Block>,
    /// The flow's last signature.
    since: Option<Timestamp>,
}

/// What one signature will cover.
#[derive(Default)]
struct Block {
    tie: Option<Tie>,
    /// With their tags.
    packets: Vec<(u64, Vec<u8>)>,
}

impl SignerOptions {
    /// With no delay, no NAT and no pool of tokens.
    pub fn new(mode: Mode) -> Self {
        Self { mode, delay: Duration::ZERO, is_behind_nat: false, tokens: 0 }
    }

    /// A flow's block is due this long after its last, so a packet leaves at once after a quiet spell.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Leaves unsigned what a NAT changes on the way out, the source's address and port among it.
    pub fn behind_nat(self, is_behind_nat: bool) -> Self {
        Self { is_behind_nat, ..self }
    }

    /// Keeps up to this many tokens ready, and at most 262,144. The pool starts empty.
    pub fn tokens(self, tokens: usize) -> Self {
        Self { tokens, ..self }
    }
}

impl Signer {
    /// Builds the member's tables, which takes some tens of milliseconds.
    pub fn new(member: &Member, options: &SignerOptions) -> Result<Self, Error> {
        if matches!(options.mode, Mode::Block(count) | Mode::Window(count) if !(1..=MAX_COUNT).contains(&count))
        {
            let range = format!("has 1 to {MAX_COUNT} packets");
            return Err(Error::out_of_range("a block or a window", range));
        }
        if options.tokens > MAX_TOKENS {
            return Err(Error::out_of_range("a pool", format!("has at most {MAX_TOKENS} tokens")));
        }
        Ok(Self {
            group: member.group().clone(),
            options: options.clone(),
            tokens: Tokens::pool(member, options.tokens)?,
            open: LinkedHashMap::new(),
            waiting_signatures: 0,
            waiting_bytes: 0,
            signed_at: LruCache::new(REMEMBERED_FLOWS),
            windows: LruCache::new(REMEMBERED_FLOWS),
            tree: Tree::default(),
            scratch: Vec::new(),
            signatures: 0,
            slow: 0,
        })
    }

    /// What fills this signer's pool.
    pub fn refiller(&mut self) -> Refiller {
        self.tokens.refiller()
    }

    /// Takes a whole IP packet, which comes back with its `tag`. Each flow keeps its order.
    ///
    /// Gives [`Error::Packet`] for a packet that can carry no trailer, and [`Error::Backlog`] while the
    /// signer [is full](Self::is_full).
    pub fn push(&mut self, packet: &[u8], tag: u64) -> Result<(), Error> {
        self.hold(packet, tag, None)
    }

    /// As [`push`](Self::push), for the one channel that has this binding. The trailer is 16 bytes longer.
    pub fn push_bound(&mut self, packet: &[u8], tag: u64, binding: &Binding) -> Result<(), Error> {
        self.hold(packet, tag, Some(binding))
    }

    fn hold(&mut self, packet: &[u8], tag: u64, binding: Option<&Binding>) -> Result<(), Error> {
        if self.is_full() {
            return Err(Error::Backlog);
        }
        if ip::stated_len(packet) != Some(packet.len()) {
            return Err(PacketError::WrongLength.into());
        }
        if !trailer::has_room(packet, self.group.suite(), binding.is_some()) {
            return Err(PacketError::TooLong.into());
        }
        packet.clone_into(&mut self.scratch);
        let outline = ip::make_steady(&mut self.scratch, false)?;
        let flow = outline.flow;
        let (since, block) = (self.signed_at.peek(&flow).copied(), self.block());
        if !self.open.contains_key(&flow) {
            self.open.insert(flow, Open { blocks: VecDeque::new(), since });
        }
        let blocks = &mut self.open[&flow].blocks;
        let tie = binding.map(|binding| binding.tie(&flow));
        let has_room = |last: &Block| last.packets.len() < block && last.tie == tie;
        match blocks.back_mut().filter(|last| has_room(last) && !outline.begins_anew()) {
            Some(last) => last.packets.push((tag, packet.into())),
            None => {
                blocks.push_back(Block { tie, packets: vec![(tag, packet.into())] });
                self.waiting_signatures += 1;
            }
        }
        self.waiting_bytes += packet.len();
        Ok(())
    }

    /// Takes note of a packet in the other direction, whose acknowledgement tells [`Mode::Adaptive`] what is in flight.
    pub fn observe(&mut self, packet: &[u8]) {
        if self.options.mode != Mode::Adaptive {
            return;
        }
        packet.clone_into(&mut self.scratch);
        if let Ok(outline) = ip::make_steady(&mut self.scratch, false)
            && let Some(up_to) = outline.segment.and_then(|segment| segment.acknowledged)
            && let Some(window) = self.windows.peek_mut(&outline.flow.reversed())
        {
            window.acknowledge(up_to);
        }
    }

    /// Whether the signer takes no more packets until some are signed.
    pub fn is_full(&self) -> bool {
        self.waiting_signatures >= MAX_SIGNATURES || self.waiting_bytes >= MAX_BYTES
    }

    /// How long until a signature is due, if any packet waits.
    pub fn patience(&self, now: Timestamp) -> Option<Duration> {
        self.open.values().map(|open| self.wait(open, now)).min()
    }

    /// Makes one signature if one is due, and returns whether it did. With no token ready it makes one first.
    pub fn sign_due(
        &mut self,
        now: Timestamp,
        emit: impl FnMut(u64, &[u8]),
    ) -> Result<bool, Error> {
        let due = self.open.iter().find(|(_, open)| self.wait(open, now).is_zero());
        let Some((&flow, _)) = due else { return Ok(false) };
        self.sign(flow, now, emit).map(|()| true)
    }

    /// Signs whole IP packets at once, and returns them in their order. Packets that were pushed
    /// earlier and still wait, as after a failure, are dropped.
    pub fn sign_all<'a>(
        &mut self,
        packets: impl IntoIterator<Item = &'a [u8]>,
        clock: impl Fn() -> Timestamp,
    ) -> Result<Vec<Vec<u8>>, Error> {
        self.flush(clock(), |_, _| {})?;
        let (mut packets, mut signed) = (packets.into_iter().peekable(), Vec::new());
        while let Some(packet) = packets.next() {
            self.push(packet, signed.len() as u64)?;
            signed.push(Vec::new());
            if self.is_full() || packets.peek().is_none() {
                self.flush(clock(), |at, packet| signed[at as usize] = packet.into())?;
            }
        }
        Ok(signed)
    }

    /// Signs all that waits.
    pub fn flush(&mut self, now: Timestamp, mut emit: impl FnMut(u64, &[u8])) -> Result<(), Error> {
        while let Some((&flow, _)) = self.open.front() {
            self.sign(flow, now, &mut emit)?;
        }
        Ok(())
    }

    /// How many signatures have been made.
    pub fn signatures(&self) -> u64 {
        self.signatures
    }

    /// How many of those found no token ready.
    pub fn signed_slowly(&self) -> u64 {
        self.slow
    }

    fn block(&self) -> usize {
        if let Mode::Block(count) = self.options.mode { count } else { 1 }
    }

    fn wait(&self, open: &Open, now: Timestamp) -> Duration {
        let can_grow = open.blocks.len() == 1 && open.blocks[0].packets.len() < self.block();
        // A clock that was set back must not hold a block.
        let since = open.since.filter(|&since| since <= now && can_grow);
        since.map_or(Duration::ZERO, |since| {
            self.options.delay.saturating_sub(now.saturating_since(since))
        })
    }

    fn sign(
        &mut self,
        flow: Flow,
        now: Timestamp,
        mut emit: impl FnMut(u64, &[u8]),
    ) -> Result<(), Error> {
        let (token, was_ready) = Token::take(&mut self.tokens, now)?;
        let Block { tie, packets } = self.take_turn(flow, now);
        let stamp = Stamp {
            group: self.group.hint(),
            epoch: self.group.epoch(),
            seconds: seconds(now),
            is_behind_nat: self.options.is_behind_nat,
            tie,
        };
        let (t1, mode, out) = (token.t1(), self.options.mode, &mut self.scratch);
        let leaves = packets.iter().map(|(_, packet)| trailer::leaf(packet, stamp, &t1, out));
        let leaves = leaves.collect::<Result<Vec<_>, _>>()?;
        (self.signatures, self.slow) = (self.signatures + 1, self.slow + u64::from(!was_ready));

        if let Mode::Block(_) = mode {
            let (salted, last) =
                (SaltedTree::new(stamp, &t1, leaves.len()), (leaves.len() - 1) as u8);
            let root = salted.build(&mut self.tree, leaves.iter().map(|(leaf, _)| leaf));
            let signature =
                &self.tokens.recipe.sign(token, &trailer::block_message(stamp, last, &root))?;
            for (index, (tag, packet)) in (0..=last).zip(&packets) {
                let form = Form::Block { last, index, path: &salted.path(&self.tree, index) };
                Trailer { packet, stamp, form, signature }.write(out);
                emit(*tag, out);
            }
            return Ok(());
        }

        let ((tag, packet), (leaf, outline)) = (&packets[0], &leaves[0]);
        let goes_on = |window: &Window| !outline.begins_anew() && !window.has_lapsed(now);
        let mut window = self.windows.remove(&flow).filter(goes_on).unwrap_or_default();
        match mode {
            Mode::Window(count) => window.fix(count - 1),
            _ => window.adapt(outline.segment, now),
        }
        let count = window.leaves().len();
        let root = match count {
            0 => [0; 32],
            _ => SaltedTree::new(stamp, &t1, count).build(&mut self.tree, window.leaves()),
        };
        let earlier = count as u8;
        let message = trailer::window_message(stamp, earlier, &root, leaf);
        let signature = &self.tokens.recipe.sign(token, &message)?;
        window.push(*leaf, outline.segment, now);
        self.windows.insert(flow, window);
        Trailer { packet, stamp, form: Form::Window { earlier, root }, signature }.write(out);
        emit(*tag, out);
        Ok(())
    }

    /// Takes one signature's packets from an open flow, which then goes to the back.
    fn take_turn(&mut self, flow: Flow, now: Timestamp) -> Block {
        let open = &mut self.open[&flow];
        let block = open.blocks.pop_front().unwrap_or_default();
        open.since = Some(now);
        if open.blocks.is_empty() {
            self.open.remove(&flow);
        } else {
            self.open.to_back(&flow);
        }
        self.waiting_signatures -= 1;
        self.waiting_bytes -= block.packets.iter().map(|(_, packet)| packet.len()).sum::<usize>();
        self.signed_at.insert(flow, now);
        block
    }
}

debug_as!(Signer, |this| "group::Signer({:?})", this.group);
