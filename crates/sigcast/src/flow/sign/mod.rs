//! Signing. A payload's way is: gather (here), hash and sign with all other waiting roots (`block`),
//! and leave in order with the notices (`outbox`).

pub(super) mod block;
mod options;
mod outbox;
mod resumption;

use std::fmt;
use std::time::Duration;

use sigcast_core::packet::NodeWidth;
use sigcast_core::packet::run::{Mark, Position, RunId, SaltLayout};
use sigcast_core::packet::wire::{
    BlockFields, BlockName, LATEST_BLOCK_ID, MAX_BLOCK, MAX_PAYLOAD, MAX_PROOF, PIECE_FIELDS_LEN,
    Piece, Version,
};
use sigcast_core::{Stream, Timestamp};

use crate::flow::forward::Announcer;
use crate::flow::shards::{MIN_SHARD_PACKET, Protection};
use crate::key::SecretKey;
use crate::scheme::LANES;
use crate::{Error, OptionError, Workers, random};
pub use block::SignedPacket;
use block::{Block, Buffers};
pub use options::SignerOptions;
pub use outbox::Transmit;
use outbox::{Outbox, Urgency};
pub use resumption::{Resumption, RunEnd};

/// A block closes early once it holds this much for each packet that it may have, or
/// `LEAST_BLOCK_BYTES` if that is more. Only payloads far longer than an MTU get there.
const BLOCK_BYTES_PER_PACKET: usize = 2 << 10;
const LEAST_BLOCK_BYTES: usize = 8 << 20;
/// These two count in blocks of the largest size.
const MAX_BACKLOG: usize = 8;
const MAX_SPARE: usize = 4;
/// Keeps the longest payload within the 65,535 pieces that a header can count.
const SMALLEST_PIECE: usize = 32;
/// Leaves the header its room in the longest proof.
const MAX_INLINE_SIGNATURE: usize = MAX_PROOF - 64;
/// So many bytes of closed blocks are still in the processor's cache when they are hashed.
const BATCH_BYTES: usize = 256 << 10;
/// Less than this is not worth sharing among threads.
const SHARED_BATCH_BYTES: usize = 2 << 20;
/// Block ids keep rising through a backward clock step up to this long, so that verifiers' replay
/// floors stay behind them. After a longer one they follow the clock, or they would be stale.
const LONGEST_HIDDEN_CLOCK_STEP: Duration = Duration::from_secs(5);

/// The sending side of one stream. Any number of streams can share a [`Signer`] and its blocks.
#[derive(Debug)]
pub struct Outbound {
    stream: Stream,
    max_packet: usize,
    next_sequence: u32,
}

impl Outbound {
    /// No packet of the stream will be longer than `max_packet`: 1472 suits UDP over IPv4 with an
    /// MTU of 1500, and 1452 over IPv6. In the detached mode it limits the manifests' shards.
    pub fn new(stream: Stream, max_packet: usize) -> Self {
        Self { stream, max_packet, next_sequence: 0 }
    }

    /// For a signer that [continues a run](Signer::continue_run).
    pub fn continuing_at(self, next_sequence: u32) -> Self {
        Self { next_sequence, ..self }
    }

    /// The sequence number of the next payload.
    pub fn next_sequence(&self) -> u32 {
        self.next_sequence
    }

    /// Changes the limit for the payloads that follow.
    pub fn set_max_packet(&mut self, max_packet: usize) {
        self.max_packet = max_packet;
    }
}

/// Turns payloads into signed packets, or into manifests of them.
///
/// [`push`](Self::push) what has arrived, and send what [`poll_transmit`](Self::poll_transmit) gives
/// until it gives nothing. Then wait for more, but no longer than [`timeout`](Self::timeout).
///
/// A signer keeps nothing that must survive a restart: each
/// begins a run of its own, unless it [continues one](Self::continue_run).
pub struct Signer {
    key: SecretKey,
    template: BlockFields,
    delay: Option<Duration>,
    /// The loss that manifests must survive, in the detached mode.
    detached: Option<f64>,
    /// The longest proof in a block of `i + 1` packets. It never falls as blocks grow, and in the
    /// detached mode it is zero.
    proof_lens: Vec<u32>,
    max_block_bytes: usize,
    open: Option<Block>,
    /// The longest proof that every packet of the open block has room for.
    open_room: usize,
    outbox: Outbox,
    spare: Vec<Buffers>,
    spare_bytes: usize,
    last_close: Option<Timestamp>,
    last_id: Timestamp,
    latest_clock: Timestamp,
    run: RunId,
    next_block: u16,
    /// The stream whose end [`Self::finish`] marks if no block is open.
    unfinished: Option<Outbound>,
    last_max_packet: usize,
    /// The caller's latest time, for [`Self::drain`].
    now: Timestamp,
    /// Whether notices may have become due since they were last given.
    is_time_new: bool,
}

impl Signer {
    /// Fails if an option is out of range.
    pub fn new(key: &SecretKey, options: &SignerOptions) -> Result<Self, Error> {
        if !(1..=MAX_BLOCK).contains(&options.block) {
            let range = format!("holds from 1 to {MAX_BLOCK} packets");
            return Err(Error::out_of_range("a block", range));
        }
        if options.detached.is_some_and(|loss| !(0.0..=0.5).contains(&loss)) {
            let range = "can be made to survive a loss from 0 to 0.5";
            return Err(Error::out_of_range("manifests", range));
        }
        let public = key.public_key();
        let announced_len =
            public.announced_len().filter(|_| options.announces && options.detached.is_none());
        let signature_len = announced_len.unwrap_or(public.signature_len());
        if options.detached.is_none() && signature_len > MAX_INLINE_SIGNATURE {
            return Err(OptionError::NeedsDetached(signature_len).into());
        }
        let template = BlockFields {
            name: BlockName::default(),
            count: 1,
            signature_len: signature_len as u16,
            degree: options.degree,
            node_width: Self::node_width(options),
            key_hint: public.id().hint(),
            ends_flow: false,
            version: Version::Two,
        };
        let proof_lens = (1..=options.block as u32)
            .map(|count| match options.detached {
                None => BlockFields { count, ..template }.longest_proof() as u32,
                Some(_) => 0,
            })
            .take_while(|&len| len as usize + PIECE_FIELDS_LEN <= MAX_PROOF);
        let mut outbox = Outbox::default();
        outbox.announcer = Announcer::new(key, announced_len.is_some(), options.detached)?;
        outbox.repairer = options.detached.map(|_| Box::default());
        outbox.spreads = options.spread;
        Ok(Self {
            key: key.clone(),
            template,
            delay: options.delay,
            detached: options.detached,
            proof_lens: proof_lens.collect(),
            max_block_bytes: LEAST_BLOCK_BYTES.max(options.block * BLOCK_BYTES_PER_PACKET),
            open: None,
            open_room: 0,
            outbox,
            spare: Vec::new(),
            spare_bytes: 0,
            last_close: None,
            last_id: Timestamp::default(),
            latest_clock: Timestamp::default(),
            run: SaltLayout::of(template.node_width).new_run(random::array()?),
            next_block: 0,
            unfinished: None,
            last_max_packet: 0,
            now: Timestamp::default(),
            is_time_new: false,
        })
    }

    /// Goes on with the run that a file holds, so that the file stays one whole. Call it before the
    /// first payload, and start each stream [where it ended](RunEnd::next_sequence).
    ///
    /// Returns `false` if it cannot: narrow nodes leave no room for the id of a run begun with whole ones.
    #[must_use]
    pub fn continue_run(&mut self, end: &RunEnd) -> bool {
        let can = SaltLayout::of(self.template.node_width).can_name(end.run());
        if can {
            (self.run, self.next_block) = (end.run(), end.next_block);
        }
        can
    }

    /// Whether [`reconfigure`](Self::reconfigure) with these would keep the run. If not, start each
    /// stream with a new [`Outbound`].
    pub fn keeps_run(&self, key: &SecretKey, options: &SignerOptions) -> bool {
        key.public_key().id() == self.key.public_key().id()
            && SaltLayout::of(Self::node_width(options)).can_name(self.run)
    }

    /// Marks that a file of the stream starts or ends here, between two payloads. Marks share a block
    /// with each other, and not with payloads. Send a start mark only to the file that it begins.
    pub fn mark(&mut self, to: &Outbound, mark: Mark, now: Timestamp) -> Result<(), Error> {
        let least = match (self.detached, &self.outbox.announcer) {
            (None, None) => self.proof_len(1) + PIECE_FIELDS_LEN,
            _ => self.least_packet(),
        };
        if to.max_packet < least {
            return Err(Error::NoRoom(self.least_packet()));
        }
        if self.open.as_ref().is_some_and(|open| !open.holds_marks()) {
            self.close(now);
        }
        self.limit_notices(to.max_packet);
        self.add(to, Some(Piece::of_mark(mark)), &[], now);
        self.unfinished.take_if(|last| mark == Mark::End && last.stream == to.stream);
        Ok(())
    }

    /// Copies a payload into the open block, first closing that if the payload does not fit it.
    /// A payload too long even for a block of its own is split into pieces.
    ///
    /// On an error nothing has changed.
    #[inline]
    pub fn push(&mut self, to: &mut Outbound, payload: &[u8], now: Timestamp) -> Result<(), Error> {
        if payload.len() > MAX_PAYLOAD {
            return Err(Error::PayloadTooLong);
        }
        if self.outbox.bytes() > MAX_BACKLOG * self.max_block_bytes {
            return Err(Error::Backlog);
        }
        let sends_shards = self.detached.is_some() || self.outbox.announcer.is_some();
        if sends_shards && to.max_packet < MIN_SHARD_PACKET {
            return Err(Error::NoRoom(self.least_packet()));
        }
        if self.open.as_ref().is_some_and(Block::holds_marks) {
            self.close(now);
        }
        self.limit_notices(to.max_packet);
        self.last_max_packet = to.max_packet;
        if self.detached.is_some() || payload.len() + self.proof_len(1) <= to.max_packet {
            self.add(to, None, payload, now);
        } else {
            let pieces = payload.chunks(self.piece_len(payload.len(), to.max_packet)?);
            let (payload_id, count) = (random::array()?, pieces.len() as u16);
            for (index, part) in (0..count).zip(pieces) {
                self.add(to, Some(Piece { payload_id, index, count }), part, now);
            }
        }
        to.next_sequence = to.next_sequence.wrapping_add(1);
        Ok(())
    }

    /// Closes the open block, and uses `key` and `options` from the next one on.
    ///
    /// Before leaving a forward-secure key, [`seal`](Self::seal) and send all that follows.
    pub fn reconfigure(
        &mut self,
        key: &SecretKey,
        options: &SignerOptions,
        now: Timestamp,
    ) -> Result<(), Error> {
        let (mut next, keeps_run) = (Self::new(key, options)?, self.keeps_run(key, options));
        self.flush(now);
        if keeps_run {
            (next.run, next.next_block) = (self.run, self.next_block);
            next.unfinished = self.unfinished.take();
        }
        let mut outbox = std::mem::take(&mut self.outbox);
        match (&mut outbox.announcer, next.outbox.announcer.take()) {
            (Some(old), Some(new)) if self.key.is(key) => {
                (old.announces, old.seal_loss) = (new.announces, new.seal_loss);
            }
            (old, new) => *old = new,
        }
        outbox.repairer = outbox.repairer.or(next.outbox.repairer.take());
        outbox.spreads = options.spread;
        let Self { last_close, last_id, latest_clock, now, is_time_new, .. } = *self;
        *self = Self { outbox, last_close, last_id, latest_clock, now, is_time_new, ..next };
        Ok(())
    }

    /// Whether the key can sign at `now`. A forward-secure key that has ended, or has not been
    /// advanced in time, cannot.
    pub fn can_sign(&self, now: Timestamp) -> bool {
        self.key.can_sign(now)
    }

    /// Closes the open block if it is due, hashes and signs the closed ones, and gives the next thing to send.
    ///
    /// While the key [cannot sign](Self::can_sign), this gives [`Error::Expired`] and all blocks
    /// wait for the key to advance. After any other failure one block is lost.
    pub fn poll_transmit(&mut self, now: Timestamp) -> Result<Option<Transmit>, Error> {
        self.poll(now);
        self.next(None)
    }

    /// Like [`poll_transmit`](Self::poll_transmit), but leaves the open block open, for a caller
    /// that has more to push. The waiting blocks are shared among `workers`.
    pub fn take_transmit(
        &mut self,
        now: Timestamp,
        workers: Option<&dyn Workers>,
    ) -> Result<Option<Transmit>, Error> {
        self.note_time(now);
        self.next(workers)
    }

    /// Hands `send` every datagram that is ready, as of the latest time that the signer was given.
    pub fn drain(&mut self, mut send: impl FnMut(&[u8])) -> Result<(), Error> {
        while let Some(transmit) = self.next(None)? {
            transmit.datagrams().for_each(&mut send);
            self.recycle(transmit);
        }
        Ok(())
    }

    /// How long until there is something to send without another push, if there will be.
    pub fn timeout(&self, now: Timestamp) -> Option<Duration> {
        self.time_to_close(now).into_iter().chain(self.time_to_take(now)).min()
    }

    /// The part of [`timeout`](Self::timeout) that is about the open block. The delay counts from the
    /// last block's close, so a payload after a silence is signed at once.
    pub fn time_to_close(&self, now: Timestamp) -> Option<Duration> {
        let open = self.open.as_ref()?;
        if !self.has_room(open, self.open_room) {
            return Some(Duration::ZERO);
        }
        let (delay, now) = (self.delay?, self.key.signing_time(now));
        // A clock that went back must not hold the block.
        let last = self.last_close.filter(|&last| last <= now);
        Some(last.map_or(Duration::ZERO, |last| delay.saturating_sub(now.saturating_since(last))))
    }

    /// The rest of [`timeout`](Self::timeout): the wait for [`take_transmit`](Self::take_transmit).
    pub fn time_to_take(&self, now: Timestamp) -> Option<Duration> {
        self.outbox.timeout(self.key.signing_time(now))
    }

    /// Closes the open block if it is full or has waited long enough.
    pub fn poll(&mut self, now: Timestamp) {
        self.note_time(now);
        if self.time_to_close(now) == Some(Duration::ZERO) {
            self.close(now);
        }
    }

    /// Closes the open block, if there is one. Nothing that is signed so far leaves later.
    pub fn flush(&mut self, now: Timestamp) {
        self.close(now);
        self.note_time(now);
        self.outbox.raise_urgency(Urgency::Flush);
    }

    /// Like [`flush`](Self::flush). Under a forward-secure key, a seal over all blocks so far follows.
    pub fn seal(&mut self, now: Timestamp) {
        self.flush(now);
        self.outbox.raise_urgency(Urgency::Seal);
    }

    /// Like [`seal`](Self::seal), and marks the open block as the end of the flow. Returns whether
    /// there was one. If not, a [`Mark::End`] for the stream of the last payload takes its place.
    pub fn finish(&mut self, now: Timestamp) -> bool {
        let was_open = self.open.is_some();
        if let Some(last) = self.unfinished.take().filter(|_| !was_open) {
            // This fails only under a limit that leaves payloads of a few bytes.
            let _ = self.mark(&last, Mark::End, now);
        }
        self.open.iter_mut().for_each(|block| block.fields.ends_flow = true);
        self.seal(now);
        self.unfinished = None;
        was_open
    }

    /// Drops all blocks that have not been taken, for a caller that must stop using its key. The
    /// seal over what was taken still follows.
    pub fn abandon(&mut self, now: Timestamp) {
        self.seal(now);
        self.outbox.drop_blocks();
    }

    /// Takes back a block's memory, so that the next block needs no allocation.
    pub fn recycle(&mut self, transmit: Transmit) {
        let bytes = transmit.block.heap_bytes();
        if bytes > 0 && self.spare_bytes + bytes <= MAX_SPARE * self.max_block_bytes {
            self.spare_bytes += bytes;
            self.spare.push(transmit.block);
        }
    }

    /// Whether so many blocks have closed that a caller with more to push should first take them,
    /// on one thread or `shared` among several. [`push`](Self::push) works up to 64 MiB at least.
    #[inline]
    pub fn has_full_batch(&self, shared: bool) -> bool {
        match shared {
            true => self.outbox.bytes() > SHARED_BATCH_BYTES,
            false => self.outbox.len() >= LANES || self.outbox.bytes() > BATCH_BYTES,
        }
    }

    /// Whether any closed block waits to be taken.
    pub fn has_closed_block(&self) -> bool {
        self.outbox.len() > 0
    }

    /// Whether any payload or mark waits in a block that has not closed.
    pub fn has_open_block(&self) -> bool {
        self.open.is_some()
    }

    /// How many payloads of this length fit a block; zero if they travel in pieces.
    pub fn block_capacity(&self, payload_len: usize, max_packet: usize) -> usize {
        let room = max_packet.saturating_sub(payload_len);
        self.proof_lens.partition_point(|&len| len as usize <= room)
    }

    /// The least limit that [`Outbound::new`] must be given for payloads of every length to pass.
    pub fn least_packet(&self) -> usize {
        match self.detached {
            None => (self.proof_len(1) + PIECE_FIELDS_LEN + 2 * SMALLEST_PIECE)
                .max(self.outbox.announcer.as_ref().map_or(0, |_| MIN_SHARD_PACKET)),
            Some(_) => MIN_SHARD_PACKET,
        }
    }

    /// A manifest lists whole digests.
    fn node_width(options: &SignerOptions) -> NodeWidth {
        if options.detached.is_some() { NodeWidth::Bytes32 } else { options.node_width }
    }

    fn close(&mut self, now: Timestamp) {
        let Some(mut block) = self.open.take() else { return };
        self.note_time(now);
        let now = self.key.signing_time(now);
        block.fields.name.id = self.next_id(now);
        block.position = Some(Position { run: self.run, block: Some(self.next_block) });
        self.next_block = self.next_block.wrapping_add(1);
        if let Some((stream, sequence)) = block.last_payload() {
            let outbound = Outbound::new(stream, self.last_max_packet);
            self.unfinished = Some(outbound.continuing_at(sequence.wrapping_add(1)));
        }
        self.last_close = Some(now);
        self.outbox.push(block);
    }

    fn next(&mut self, workers: Option<&dyn Workers>) -> Result<Option<Transmit>, Error> {
        if self.has_closed_block() {
            return self.outbox.next_block(&self.key, self.now, workers);
        }
        match std::mem::take(&mut self.is_time_new) && self.outbox.has_notices() {
            true => self.outbox.due_notices(self.key.signing_time(self.now)),
            false => Ok(None),
        }
    }

    #[inline]
    fn note_time(&mut self, now: Timestamp) {
        (self.now, self.is_time_new) = (now, true);
    }

    #[inline]
    fn limit_notices(&mut self, max_packet: usize) {
        if let Some(announcer) = &mut self.outbox.announcer {
            announcer.max_packet = announcer.max_packet.min(max_packet);
        }
    }

    fn proof_len(&self, count: usize) -> usize {
        self.proof_lens[count - 1] as usize
    }

    fn longest_proof(&self) -> usize {
        self.proof_len(self.proof_lens.len())
    }

    /// Pieces are even, and short enough for a full block unless that takes half their room.
    fn piece_len(&self, payload_len: usize, max_packet: usize) -> Result<usize, Error> {
        if max_packet < self.least_packet() {
            return Err(Error::NoRoom(self.least_packet()));
        }
        let room = max_packet - PIECE_FIELDS_LEN;
        let longest = room.saturating_sub(self.longest_proof()).max((room - self.proof_len(1)) / 2);
        Ok(payload_len.div_ceil(payload_len.div_ceil(longest)))
    }

    #[inline]
    fn has_room(&self, block: &Block, proof_room: usize) -> bool {
        self.proof_lens.get(block.len()).is_some_and(|&len| len as usize <= proof_room)
            && block.bytes_used() < self.max_block_bytes
    }

    #[inline]
    fn add(&mut self, to: &Outbound, piece: Option<Piece>, payload: &[u8], now: Timestamp) {
        let fields = if piece.is_some() { PIECE_FIELDS_LEN } else { 0 };
        let room = to.max_packet.saturating_sub(payload.len() + fields).min(self.longest_proof());
        if self.open.as_ref().is_some_and(|open| !self.has_room(open, self.open_room.min(room))) {
            self.close(now);
        }
        let open = self.open.get_or_insert_with(|| {
            let buffers = self.spare.pop().unwrap_or_default();
            self.spare_bytes -= buffers.heap_bytes();
            self.open_room = room;
            Block::new(self.key.clone(), self.template, buffers)
        });
        self.open_room = self.open_room.min(room);
        if let Some(loss) = self.detached {
            let Protection { max_packet, .. } =
                open.detached.get_or_insert(Protection { loss, max_packet: usize::MAX });
            *max_packet = to.max_packet.min(*max_packet);
        }
        open.add(&to.stream, to.next_sequence, piece, payload, self.open_room + fields);
    }

    fn next_id(&mut self, now: Timestamp) -> Timestamp {
        let id = if self.latest_clock.saturating_since(now) > LONGEST_HIDDEN_CLOCK_STEP {
            self.latest_clock = now;
            now
        } else {
            self.latest_clock = self.latest_clock.max(now);
            now.max(self.last_id.saturating_add(Duration::from_micros(1)))
        };
        self.last_id = id.min(LATEST_BLOCK_ID);
        self.last_id
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer").field("key", &self.key).finish_non_exhaustive()
    }
}
