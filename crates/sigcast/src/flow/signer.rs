//! Gathers payloads into blocks, and decides when each closes.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::block::Buffers;
use super::detached::{MIN_SHARD_PACKET, Protection, Repairer};
use super::notices::Herald;
use super::run::{Position, SaltLayout};
use super::wire::{
    BlockFields, BlockName, LATEST_BLOCK_ID, MAX_BLOCK, MAX_PAYLOAD, MAX_PROOF, PIECE_FIELDS_LEN,
    Piece, Version,
};
use super::{Block, Mark, NodeWidth, RunEnd, RunId, SignedBlock, SignerOptions, Stream};
use crate::key::SecretKey;
use crate::{Error, OptionError, Timestamp, random};

/// A block closes early once it holds this much for each packet that it may have, or
/// `LEAST_BLOCK_BYTES` if that is more. Only payloads far longer than an MTU get there.
const BLOCK_BYTES_PER_PACKET: usize = 2 << 10;
const LEAST_BLOCK_BYTES: usize = 8 << 20;
/// These two count in blocks of the largest size.
const MAX_BACKLOG: usize = 8;
const MAX_SPARE: usize = 4;
/// Keeps the longest payload within the 65,535 pieces that the marks can count.
const SMALLEST_PIECE: usize = 32;
/// Leaves the header its room in the longest proof.
const MAX_INLINE_SIGNATURE: usize = MAX_PROOF - 64;
/// Fits an MTU of 1500 under IPv6 too.
const MAX_NOTICE: usize = 1452;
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
/// [`push`](Self::push) what has arrived, [`poll`](Self::poll), and send what
/// [`drain`](Self::drain) gives. Then wait for more, but no longer than
/// [`time_to_close`](Self::time_to_close). A signer keeps nothing that must survive a restart: each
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
    closed: VecDeque<Block>,
    closed_bytes: usize,
    spare: Vec<Buffers>,
    spare_bytes: usize,
    last_close: Option<Timestamp>,
    last_id: Timestamp,
    latest_clock: Timestamp,
    /// The time of the last block that a forward-secure key was given.
    last_dated: Timestamp,
    herald: Option<Box<Herald>>,
    /// The shortest limit of any stream, which notices keep to.
    max_notice: usize,
    run: RunId,
    next_block: u16,
    /// The stream whose end [`Self::finish`] marks if no block is open.
    unfinished: Option<Outbound>,
    last_max_packet: usize,
    spread: Option<bool>,
    repairer: Option<Box<Repairer>>,
    /// The caller has flushed, and may not come back for what was to leave later.
    is_flushed: bool,
    polled_at: Timestamp,
}

impl Signer {
    /// Fails if an option is out of range.
    pub fn new(key: &SecretKey, options: &SignerOptions) -> Result<Self, Error> {
        if !(1..=MAX_BLOCK).contains(&options.block) {
            return Err(Error::out_of_range(
                "a block",
                format!("holds from 1 to {MAX_BLOCK} packets"),
            ));
        }
        if options.detached.is_some_and(|loss| !(0.0..=0.5).contains(&loss)) {
            return Err(Error::out_of_range(
                "manifests",
                "can be made to survive a loss from 0 to 0.5",
            ));
        }
        let public = key.public_key();
        let announced_len =
            public.announced_len().filter(|_| options.announces && options.detached.is_none());
        let signature_len = announced_len.unwrap_or(public.signature_len());
        let herald = Herald::new(key)?.map(|mut herald| {
            (herald.announces, herald.seal_loss) = (announced_len.is_some(), options.detached);
            Box::new(herald)
        });
        if options.detached.is_none() && signature_len > MAX_INLINE_SIGNATURE {
            return Err(OptionError::NeedsDetached(signature_len).into());
        }
        let template = BlockFields {
            name: BlockName::default(),
            count: 1,
            signature_len: signature_len as u16,
            degree: options.degree,
            node_width: Self::node_width(options),
            key_hint: public.id().as_bytes()[0],
            ends_flow: false,
            version: Version::Two,
        };
        let proof_lens = (1..=options.block as u32)
            .map(|count| match options.detached {
                None => BlockFields { count, ..template }.longest_proof() as u32,
                Some(_) => 0,
            })
            .take_while(|&len| len as usize + PIECE_FIELDS_LEN <= MAX_PROOF);
        Ok(Self {
            key: key.clone(),
            template,
            delay: options.delay,
            detached: options.detached,
            proof_lens: proof_lens.collect(),
            max_block_bytes: LEAST_BLOCK_BYTES.max(options.block * BLOCK_BYTES_PER_PACKET),
            open: None,
            open_room: 0,
            closed: VecDeque::new(),
            closed_bytes: 0,
            spare: Vec::new(),
            spare_bytes: 0,
            last_close: None,
            last_id: Timestamp::default(),
            latest_clock: Timestamp::default(),
            last_dated: Timestamp::default(),
            herald,
            max_notice: MAX_NOTICE,
            run: SaltLayout::of(template.node_width).new_run(random::array()?),
            next_block: 0,
            unfinished: None,
            last_max_packet: 0,
            spread: options.spread,
            repairer: options.detached.map(|_| Box::default()),
            is_flushed: false,
            polled_at: Timestamp::default(),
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
        let least = match (self.detached, &self.herald) {
            (None, None) => self.proof_len(1) + PIECE_FIELDS_LEN,
            _ => self.least_packet(),
        };
        if to.max_packet < least {
            return Err(Error::NoRoom(self.least_packet()));
        }
        if self.open.as_ref().is_some_and(|open| !open.holds_marks()) {
            self.close(now);
        }
        self.max_notice = self.max_notice.min(to.max_packet);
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
        if self.closed_bytes > MAX_BACKLOG * self.max_block_bytes {
            return Err(Error::Backlog);
        }
        if (self.detached.is_some() || self.herald.is_some()) && to.max_packet < MIN_SHARD_PACKET {
            return Err(Error::NoRoom(self.least_packet()));
        }
        if self.open.as_ref().is_some_and(Block::holds_marks) {
            self.close(now);
        }
        (self.max_notice, self.last_max_packet) =
            (self.max_notice.min(to.max_packet), to.max_packet);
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
    /// Before leaving a forward-secure key, send its blocks and [its last notices](Self::last_notices).
    pub fn reconfigure(
        &mut self,
        key: &SecretKey,
        options: &SignerOptions,
        now: Timestamp,
    ) -> Result<(), Error> {
        let (mut next, keeps_run) = (Self::new(key, options)?, self.keeps_run(key, options));
        if let Some((new, mut old)) =
            next.herald.as_mut().zip(self.herald.take_if(|_| self.key.is(key)))
        {
            (old.announces, old.seal_loss) = (new.announces, new.seal_loss);
            *new = old;
        }
        self.flush(now);
        if keeps_run {
            (next.run, next.next_block) = (self.run, self.next_block);
            next.unfinished = self.unfinished.take();
        }
        next.repairer = self.repairer.take().or(next.repairer.take());
        next.is_flushed = true;
        let Self { closed_bytes, last_close, last_id, latest_clock, last_dated, .. } = *self;
        let closed = std::mem::take(&mut self.closed);
        *self =
            Self { closed, closed_bytes, last_close, last_id, latest_clock, last_dated, ..next };
        Ok(())
    }

    /// Whether its key can sign what closes at `now`. A forward-secure key that has ended, or has not
    /// been advanced in time, cannot, and a block that fails to be signed is lost.
    pub fn can_sign(&self, now: Timestamp) -> bool {
        self.key.public_key().schedule().is_none()
            || self.key.at(self.key.signing_time(now)).is_ok()
    }

    /// How long the caller may wait before it [polls](Self::poll), or `None` if no wait is limited.
    pub fn time_to_close(&self, now: Timestamp) -> Option<Duration> {
        // A caller that only polls and drains must come back for the parity too.
        let repairer = self.repairer.as_ref().filter(|_| self.spread.is_none());
        let parity = repairer.and_then(|it| it.time_to_poll(self.key.signing_time(now)));
        self.time_left_open(now).into_iter().chain(parity).min()
    }

    fn time_left_open(&self, now: Timestamp) -> Option<Duration> {
        let open = self.open.as_ref()?;
        if !self.has_room(open, self.open_room) {
            return Some(Duration::ZERO);
        }
        let (delay, now) = (self.delay?, self.key.signing_time(now));
        // A clock that went back must not hold the block.
        let since_last = self.last_close.filter(|&last| last <= now);
        Some(
            since_last
                .map_or(Duration::ZERO, |last| delay.saturating_sub(now.saturating_since(last))),
        )
    }

    /// Closes the open block if it is full or has waited long enough.
    pub fn poll(&mut self, now: Timestamp) {
        self.polled_at = self.key.signing_time(now);
        if self.time_left_open(now) == Some(Duration::ZERO) {
            self.close(now);
        }
    }

    /// Closes the open block, if there is one. Nothing that is signed so far leaves later.
    pub fn flush(&mut self, now: Timestamp) {
        self.close(now);
        self.is_flushed = true;
    }

    /// Closes the open block and marks it as the end of the flow. Returns whether there was one.
    /// If not, a [`Mark::End`] for the stream of the last payload takes its place.
    pub fn finish(&mut self, now: Timestamp) -> bool {
        let was_open = self.open.is_some();
        if let Some(last) = self.unfinished.take().filter(|_| !was_open) {
            // This fails only under a limit that leaves payloads of a few bytes.
            let _ = self.mark(&last, Mark::End, now);
        }
        self.open.iter_mut().for_each(|block| block.fields.ends_flow = true);
        self.flush(now);
        self.unfinished = None;
        was_open
    }

    /// Signs every closed block and hands its packets to `send`, in order, with all else that is due.
    pub fn drain(&mut self, mut send: impl FnMut(&[u8])) -> Result<(), Error> {
        while let Some(block) = self.next_closed(self.spread != Some(false)) {
            let signed = block.sign()?;
            self.notices_before(&signed, &mut send)?;
            signed.packets().for_each(|packet| send(packet.bytes()));
            self.recycle(signed);
        }
        if let Some(repairer) = &mut self.repairer {
            repairer.poll(Some(self.polled_at).filter(|&at| at >= self.last_id), &mut send)?;
        }
        self.send_delayed_if_flushed(&mut send)
    }

    /// Gives the announcements, seals and parity that go before `block` to every receiver.
    /// [`drain`](Self::drain) does this itself. Under a forward-secure key or with
    /// [`SignerOptions::spread`], other callers call it for each block, in order.
    pub fn notices_before(
        &mut self,
        block: &SignedBlock,
        mut send: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        if let Some((repairer, manifest)) = self.repairer.as_mut().zip(block.0.for_repairer) {
            repairer.before(manifest, block, &mut send)?;
        }
        let Some((herald, signed)) = self.herald.as_mut().zip(block.0.for_herald.as_ref()) else {
            return Ok(());
        };
        herald.before((signed, block.covers()), &mut (self.max_notice, &mut send))
    }

    /// How long until [`due_notices`](Self::due_notices) has one.
    pub fn time_to_notice(&self, now: Timestamp) -> Option<Duration> {
        let now = self.key.signing_time(now);
        let parity = self.repairer.as_ref().and_then(|repairer| repairer.time_to_poll(now));
        let parity = parity.map(|wait| if self.is_flushed { Duration::ZERO } else { wait });
        self.herald
            .as_ref()
            .and_then(|herald| herald.time_to_poll(now))
            .into_iter()
            .chain(parity)
            .min()
    }

    /// Gives the notices that time has brought. A period is sealed here once it has ended, and
    /// its sealing key stays in memory until then.
    pub fn due_notices(
        &mut self,
        now: Timestamp,
        mut send: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let now = self.key.signing_time(now);
        if let Some(repairer) = &mut self.repairer {
            repairer.poll(Some(now), &mut send)?;
        }
        if let Some(herald) = &mut self.herald {
            herald.poll(now, &mut (self.max_notice, &mut send))?;
        }
        self.send_delayed_if_flushed(&mut send)
    }

    /// Seals all that has been sent, and gives all that was to leave later. Call it after the last block.
    pub fn last_notices(&mut self, mut send: impl FnMut(&[u8])) -> Result<(), Error> {
        if let Some(repairer) = &mut self.repairer {
            repairer.finish(&mut send)?;
        }
        self.herald
            .as_mut()
            .map_or(Ok(()), |herald| herald.finish(&mut (self.max_notice, &mut send)))
    }

    /// The oldest closed block, for callers that sign on other threads or send in batches.
    ///
    /// Under a forward-secure key it holds its period's secret until it is signed, so sign it at once.
    #[inline]
    pub fn take_block(&mut self) -> Option<Block> {
        self.next_closed(self.spread == Some(true))
    }

    /// Takes back a block's memory, so that the next block needs no allocation.
    pub fn recycle(&mut self, mut block: SignedBlock) {
        block.0.for_herald = None;
        let bytes = block.0.heap_bytes();
        if self.spare_bytes + bytes <= MAX_SPARE * self.max_block_bytes {
            self.spare_bytes += bytes;
            self.spare.push(block.0);
        }
    }

    /// Whether any payload or mark waits in a block that has not closed.
    pub fn has_open_block(&self) -> bool {
        self.open.is_some()
    }

    /// The bytes that closed blocks hold. [`push`](Self::push) works up to 64 MiB at least.
    pub fn backlog(&self) -> usize {
        self.closed_bytes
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
                .max(self.herald.as_ref().map_or(0, |_| MIN_SHARD_PACKET)),
            Some(_) => MIN_SHARD_PACKET,
        }
    }

    /// A manifest lists whole digests.
    fn node_width(options: &SignerOptions) -> NodeWidth {
        if options.detached.is_some() { NodeWidth::Bytes32 } else { options.node_width }
    }

    fn close(&mut self, now: Timestamp) {
        let Some(mut block) = self.open.take() else { return };
        let now = self.key.signing_time(now);
        block.fields.name.id = self.next_id(now);
        block.position = Some(Position { run: self.run, block: Some(self.next_block) });
        self.next_block = self.next_block.wrapping_add(1);
        if let Some((stream, sequence)) = block.last_payload() {
            let outbound = Outbound::new(stream, self.last_max_packet);
            self.unfinished = Some(outbound.continuing_at(sequence.wrapping_add(1)));
        }
        (self.last_close, self.is_flushed) = (Some(now), false);
        self.closed_bytes += block.weight();
        self.closed.push_back(block);
    }

    #[inline]
    fn next_closed(&mut self, spreads: bool) -> Option<Block> {
        let mut block = self.closed.pop_front()?;
        self.closed_bytes -= block.weight();
        block.date_after(&mut self.last_dated);
        block.spreads = spreads && !self.is_flushed && !block.holds_marks();
        Some(block)
    }

    fn send_delayed_if_flushed(&mut self, send: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        if !self.is_flushed {
            return Ok(());
        }
        self.herald.iter_mut().for_each(|herald| herald.send_all_delayed(send));
        self.repairer.as_mut().map_or(Ok(()), |repairer| repairer.finish(send))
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
        let marks = if piece.is_some() { PIECE_FIELDS_LEN } else { 0 };
        let room = to.max_packet.saturating_sub(payload.len() + marks).min(self.longest_proof());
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
        open.add(&to.stream, to.next_sequence, piece, payload, self.open_room + marks);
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
