//! Gathers payloads into blocks, and decides when each closes.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::block::Buffers;
use super::detached::MIN_SHARD_PACKET;
use super::notices::Herald;
use super::wire::{
    BlockFields, BlockName, LATEST_BLOCK_ID, MAX_BLOCK, MAX_PAYLOAD, MAX_PROOF, PIECE_MARKS_LEN,
    Piece,
};
use super::{Block, SignedBlock, SignerOptions, Stream};
use crate::key::SecretKey;
use crate::{Error, Timestamp, random};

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

    /// Changes the limit for the payloads that follow.
    pub fn set_max_packet(&mut self, max_packet: usize) {
        self.max_packet = max_packet;
    }
}

/// Turns payloads into signed packets, or into manifests of them.
///
/// [`push`](Self::push) what has arrived, [`poll`](Self::poll), and send what
/// [`drain`](Self::drain) gives. Then wait for more, but no longer than
/// [`time_to_close`](Self::time_to_close). A signer keeps nothing that must survive a restart.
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
}

impl Signer {
    /// Fails if an option is out of range.
    pub fn new(key: &SecretKey, options: &SignerOptions) -> Result<Self, Error> {
        if !(1..=MAX_BLOCK).contains(&options.block) {
            return Err(Error::Option(format!("a block holds from 1 to {MAX_BLOCK} packets")));
        }
        if options.detached.is_some_and(|loss| !(0.0..=0.5).contains(&loss)) {
            return Err(Error::Option(
                "manifests can be made to survive a loss from 0 to 0.5".into(),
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
            return Err(Error::Option(format!(
                "a signature of {signature_len} bytes is longer than a packet can carry; only the detached mode can"
            )));
        }
        let template = BlockFields {
            name: BlockName::default(),
            count: 1,
            signature_len: signature_len as u16,
            degree: options.degree,
            node_width: options.node_width,
            key_hint: public.id().as_bytes()[0],
            ends_flow: false,
        };
        let proof_lens = (1..=options.block as u32)
            .map(|count| match options.detached {
                None => BlockFields { count, ..template }.longest_proof() as u32,
                Some(_) => 0,
            })
            .take_while(|&len| len as usize + PIECE_MARKS_LEN <= MAX_PROOF);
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
        })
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
        self.max_notice = self.max_notice.min(to.max_packet);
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
        let mut next = Self::new(key, options)?;
        if let Some((new, mut old)) =
            next.herald.as_mut().zip(self.herald.take_if(|_| self.key.is(key)))
        {
            (old.announces, old.seal_loss) = (new.announces, new.seal_loss);
            *new = old;
        }
        self.flush(now);
        let Self { closed_bytes, last_close, last_id, latest_clock, last_dated, .. } = *self;
        let closed = std::mem::take(&mut self.closed);
        *self =
            Self { closed, closed_bytes, last_close, last_id, latest_clock, last_dated, ..next };
        Ok(())
    }

    /// Whether its key can sign what closes at `now`. A forward-secure key that has ended, or has not
    /// been advanced in time, cannot, and a block that fails to be signed is lost.
    pub fn can_sign(&self, now: Timestamp) -> bool {
        self.key.public_key().schedule().is_none() || self.key.at(now).is_ok()
    }

    /// How long the open block may still wait, or `None` if no wait is limited.
    pub fn time_to_close(&self, now: Timestamp) -> Option<Duration> {
        let open = self.open.as_ref()?;
        if !self.has_room(open, self.open_room) {
            return Some(Duration::ZERO);
        }
        let delay = self.delay?;
        // A clock that went back must not hold the block.
        let since_last = self.last_close.filter(|&last| last <= now);
        Some(
            since_last
                .map_or(Duration::ZERO, |last| delay.saturating_sub(now.saturating_since(last))),
        )
    }

    /// Closes the open block if it is full or has waited long enough.
    pub fn poll(&mut self, now: Timestamp) {
        if self.time_to_close(now) == Some(Duration::ZERO) {
            self.flush(now);
        }
    }

    /// Closes the open block, if there is one.
    pub fn flush(&mut self, now: Timestamp) {
        let Some(mut block) = self.open.take() else { return };
        block.fields.name.id = self.next_id(now);
        self.last_close = Some(now);
        self.closed_bytes += block.weight();
        self.closed.push_back(block);
    }

    /// Closes the open block and marks it as the end of the flow. Returns whether there was one.
    pub fn finish(&mut self, now: Timestamp) -> bool {
        let is_marked = self.open.as_mut().map(|block| block.fields.ends_flow = true).is_some();
        self.flush(now);
        is_marked
    }

    /// Signs every closed block and hands its packets to `send`, in order.
    pub fn drain(&mut self, mut send: impl FnMut(&[u8])) -> Result<(), Error> {
        while let Some(block) = self.take_block() {
            let signed = block.sign()?;
            self.notices_before(&signed, &mut send)?;
            signed.packets().for_each(|packet| send(packet.bytes()));
            self.recycle(signed);
        }
        Ok(())
    }

    /// Under a forward-secure key, gives the announcements and seals that go before `block` to every
    /// receiver. [`drain`](Self::drain) does this itself; others call it for each block, in order.
    pub fn notices_before(
        &mut self,
        block: &SignedBlock,
        mut send: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let Some((herald, signed)) = self.herald.as_mut().zip(block.0.for_herald.as_ref()) else {
            return Ok(());
        };
        herald.before((signed, block.covers()), &mut (self.max_notice, &mut send))
    }

    /// How long until [`due_notices`](Self::due_notices) has one.
    pub fn time_to_notice(&self, now: Timestamp) -> Option<Duration> {
        Some(self.herald.as_ref()?.due()?.saturating_since(now))
    }

    /// Gives the notices that time has brought. A period is sealed here once it has ended, and
    /// its sealing key stays in memory until then.
    pub fn due_notices(
        &mut self,
        now: Timestamp,
        mut send: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        self.herald
            .as_mut()
            .map_or(Ok(()), |herald| herald.poll(now, &mut (self.max_notice, &mut send)))
    }

    /// Seals all that has been sent. Call it after the last block.
    pub fn last_notices(&mut self, mut send: impl FnMut(&[u8])) -> Result<(), Error> {
        self.herald
            .as_mut()
            .map_or(Ok(()), |herald| herald.finish(&mut (self.max_notice, &mut send)))
    }

    /// The oldest closed block, for callers that sign on other threads or send in batches.
    ///
    /// Under a forward-secure key it holds its period's secret until it is signed, so sign it at once.
    #[inline]
    pub fn take_block(&mut self) -> Option<Block> {
        let mut block = self.closed.pop_front()?;
        self.closed_bytes -= block.weight();
        block.date_after(&mut self.last_dated);
        Some(block)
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
            None => (self.proof_len(1) + PIECE_MARKS_LEN + 2 * SMALLEST_PIECE)
                .max(self.herald.as_ref().map_or(0, |_| MIN_SHARD_PACKET)),
            Some(_) => MIN_SHARD_PACKET,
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
        let room = max_packet - PIECE_MARKS_LEN;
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
        let marks = if piece.is_some() { PIECE_MARKS_LEN } else { 0 };
        let room = to.max_packet.saturating_sub(payload.len() + marks).min(self.longest_proof());
        if self.open.as_ref().is_some_and(|open| !self.has_room(open, self.open_room.min(room))) {
            self.flush(now);
        }
        let open = self.open.get_or_insert_with(|| {
            let buffers = self.spare.pop().unwrap_or_default();
            self.spare_bytes -= buffers.heap_bytes();
            self.open_room = room;
            Block::new(self.key.clone(), self.template, buffers)
        });
        self.open_room = self.open_room.min(room);
        if let Some(loss) = self.detached {
            let (_, max_packet) = open.detached.get_or_insert((loss, usize::MAX));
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
