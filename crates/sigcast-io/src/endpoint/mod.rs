//! What every kind of endpoint has in common.
//!
//! A kind of endpoint implements [`Transport`]. That declares its [`Traits`], and opens it as a
//! [`Source`] of batches or as a [`Sink`]. The relay knows no more of an endpoint than this.

pub(crate) mod health;
pub(crate) mod sink;
pub(crate) mod traits;

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Debug, Display};
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::batch::{Batch, Origin};
use crate::broker::message::Message;
use sink::{Sink, SinkOptions};
use traits::{Carries, Pace, StreamName, Traits};

/// An endpoint of any kind, as the user has named it. Nothing is open yet.
#[derive(Clone, Debug)]
pub struct Endpoint(Arc<dyn Transport>);

/// One kind of endpoint. Only the first three methods are needed. `Display` gives the name that messages
/// and metrics show, so it must hold no secret.
pub trait Transport: Identity + Display + Debug + Send + Sync {
    fn traits(&self) -> Traits;

    fn source(&self, options: SourceOptions<'_>) -> Result<Box<dyn Source>>;

    fn sink(&self, options: SinkOptions) -> Result<Box<dyn Sink>>;

    /// The file or pipe that the endpoint names.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// The files of its certificates and passwords.
    fn files_read(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Makes a message what a reader of this output will get: its topic, and the parts that it can carry.
    fn fit<'a>(&'a self, _message: &mut Message<'a>) {}

    /// Whether a reader of this output could get what is written to `other`.
    fn overlaps(&self, _other: &Endpoint) -> bool {
        false
    }

    fn stream_name(&self) -> StreamName {
        StreamName::Unnamed
    }

    /// The endpoint as an input, if some of its options mean another thing there.
    fn as_input(&self) -> Option<Endpoint> {
        None
    }

    /// The endpoint of the flow that accompanies this one at one of the [`traits::COMPANION_OFFSETS`].
    fn companion(&self, _offset: u16) -> Option<Endpoint> {
        None
    }

    /// Zero, unless this is another endpoint's companion.
    fn companion_offset(&self) -> u16 {
        0
    }

    /// The name with the options that choose datagrams, to tell two endpoints of one name apart.
    fn long_name(&self) -> String {
        self.to_string()
    }

    /// What decides which datagrams pass here. Default state files are named after this, so it must
    /// stay the same from one release to the next. A file's place is its path instead.
    fn place(&self) -> String {
        self.to_string()
    }

    /// Refuses a signer's input that takes datagrams from senders whom the user has not named.
    fn ensure_known_senders(&self) -> Result<()> {
        ensure!(
            !self.traits().is_live,
            "anyone may send to {self}; give --any-source to sign that"
        );
        Ok(())
    }

    /// Refuses an output whose file holds something of another kind.
    fn ensure_same_kind(&self, _carries: Carries) -> Result<()> {
        Ok(())
    }

    /// Refuses endpoints of this kind, among all that a relay has, that cannot work together.
    fn check_together(&self, _inputs: &[&Endpoint], _outputs: &[&Endpoint]) -> Result<()> {
        Ok(())
    }

    /// Does the work of [`Endpoint::mend_tail`]. By default nothing can be read back.
    fn mend(&self, _carries: Carries, _extent: Extent, learn: Learn<'_>) -> Learnt<()> {
        learn(&mut |_| Ok(()))
    }
}

/// An open input, or several live ones.
pub trait Source: Send {
    /// Tells the user that the input is ready, once all else is.
    fn announce(&self) {}

    /// Waits up to `wait` for input. The batch is empty if none came, and `None` at the end.
    fn read(&mut self, wait: Duration) -> Result<Option<&Batch>>;

    /// Like [`Self::read`], but durable inputs keep what they have until that is called.
    fn read_except_durable(&mut self, wait: Duration) -> Result<Option<&Batch>> {
        self.read(wait)
    }

    fn pace(&self) -> Pace;

    /// Bytes read, and their total where that is known.
    fn progress(&self) -> (u64, Option<u64>) {
        (0, None)
    }

    fn misses(&self) -> Misses {
        Misses::default()
    }

    /// Whether any input keeps an item until that is acknowledged, and otherwise delivers it again.
    fn is_durable(&self) -> bool {
        false
    }

    /// The number of the last item in the oldest batch that has yet to be acknowledged.
    fn unacknowledged(&self) -> Option<u64> {
        None
    }

    /// Acknowledges each batch whose items all have numbers below this.
    fn acknowledge(&mut self, _before: u64) {}

    /// Reads `inputs` from here on. Those that stay lose nothing, and on an error nothing changes.
    fn switch_to(&mut self, _inputs: &[&Endpoint]) -> Result<()> {
        bail!("these inputs cannot change while running")
    }

    /// The local address of each input that listens on one.
    fn addresses(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    /// Whether stopping now would drop input that has been read.
    fn has_leftover(&self) -> bool {
        false
    }

    /// Why the input ended before its end, if it did. What came before that stands.
    fn cut_short(&self) -> Option<&str> {
        None
    }
}

pub struct SourceOptions<'a> {
    /// All that the source reads, starting with the endpoint itself. Only live ones come in numbers.
    pub(crate) inputs: &'a [&'a Endpoint],
    pub(crate) carries: Carries,
    pub(crate) tunnels: Tunnels,
}

/// A tunnel's own datagram can be what was signed. This says whether that one is read, or the one inside.
#[derive(Default)]
pub enum Tunnels {
    /// The one inside, unless the tunnel's own has a signature.
    #[default]
    Open,
    /// The same, but a tunnel's datagram with no datagram inside is read itself, and so gets signed.
    OpenForDatagrams,
    /// A group's signer signs each IP packet as it is.
    Closed,
    /// As for a signer, but a detached payload shows no signature, so this is asked about the tunnel's own.
    UnlessListed(IsListed),
}

/// Says whether a manifest lists this payload for this destination.
pub type IsListed = Box<dyn FnMut(SocketAddr, &[u8]) -> bool + Send>;

/// Datagrams that came to a live input, and were not passed on.
#[derive(Clone, Copy, Default)]
pub struct Misses {
    /// Datagrams that were not read in time.
    pub kernel_drops: u64,
    /// With receive offload, the kernel counts a train of datagrams as one drop.
    pub may_be_more: bool,
    /// Messages that a broker sent faster than they were taken.
    pub overflow: u64,
    /// Datagrams from a sender or an interface that the URL leaves out.
    pub filtered: u64,
    /// Inputs whose interface or broker is gone or down.
    pub down: u64,
}

/// How much of a file is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// Only the end, where the format lets a reader start there.
    Tail,
}

/// What the end of a file has shown, or why the file cannot be appended to.
pub type Learnt<T> = Result<Result<T, String>>;

/// Shows its argument each datagram.
pub type ReadAll<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&Origin<'_>)) -> Result<()>;

/// Reads the end of a file, and says whether the file can go on from there.
pub type Learn<'a> = &'a mut dyn FnMut(ReadAll<'_>) -> Learnt<()>;

impl Endpoint {
    pub(crate) fn new(transport: impl Transport) -> Self {
        Self(Arc::new(transport))
    }

    /// The endpoint as its own type, if it is of that kind.
    pub(crate) fn downcast<T: Transport>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    pub fn into_input(self) -> Self {
        self.as_input().unwrap_or(self)
    }

    pub fn open_source(&self, carries: Carries) -> Result<Box<dyn Source>> {
        Self::open_sources(&[self], carries, Tunnels::default())
    }

    /// Opens one stored input, or any number of live ones. An item's `input` is a position in `inputs`.
    pub fn open_sources(
        inputs: &[&Self],
        carries: Carries,
        tunnels: Tunnels,
    ) -> Result<Box<dyn Source>> {
        let first = inputs.first().context("there is no input")?;
        first.ensure_carries(carries)?;
        first.source(SourceOptions { inputs, carries, tunnels })
    }

    pub fn open_sink(&self, options: SinkOptions) -> Result<Box<dyn Sink>> {
        self.ensure_carries(options.carries)?;
        self.sink(options)
    }

    /// Makes an existing file fit to be appended to. `learn` reads the last datagrams, and if the file
    /// can go on from there, a torn last record is moved out.
    pub fn mend_tail<T>(
        &self,
        carries: Carries,
        extent: Extent,
        mut learn: impl FnMut(ReadAll<'_>) -> Learnt<T>,
    ) -> Learnt<T> {
        let mut last = Err("it cannot be read".into());
        let mended = self.mend(carries, extent, &mut |read_all| {
            Ok(learn(read_all)?.map(|learnt| last = Ok(learnt)))
        })?;
        Ok(mended.and(last))
    }

    /// Has each kind of endpoint check its own among these.
    pub fn check_all(inputs: &[&Self], outputs: &[&Self]) -> Result<()> {
        let mut kinds = HashSet::new();
        let all = inputs.iter().chain(outputs);
        all.filter(|endpoint| kinds.insert((&*endpoint.0 as &dyn Any).type_id()))
            .try_for_each(|first| first.check_together(inputs, outputs))
    }

    /// Gives each endpoint a name that no other has, as metrics need. That is the long name if another
    /// has the same short one, or `always`.
    pub fn labels(endpoints: &[&Self], always: bool) -> Vec<String> {
        let mut uses = HashMap::<String, usize>::new();
        endpoints.iter().for_each(|endpoint| *uses.entry(endpoint.to_string()).or_default() += 1);
        let mut taken = HashMap::<String, usize>::new();
        let label = |endpoint: &&Self| {
            let short = endpoint.to_string();
            let label = if always || uses[&short] > 1 { endpoint.long_name() } else { short };
            match *taken.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1) {
                1 => label,
                nth => format!("{label}#{nth}"),
            }
        };
        endpoints.iter().map(label).collect()
    }

    fn ensure_carries(&self, carries: Carries) -> Result<()> {
        ensure!(
            carries != Carries::Ip || self.traits().holds_ip,
            "{self} holds no IP packets; name a capture, or use `sigcast group tunnel` for live traffic"
        );
        Ok(())
    }
}

impl std::ops::Deref for Endpoint {
    type Target = dyn Transport;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

/// `Eq` and `Hash` in a form that a trait object can have.
pub trait Identity: Any {
    fn equals(&self, other: &dyn Any) -> bool;

    fn hash_into(&self, hasher: &mut dyn Hasher);
}

impl<T: Any + Eq + Hash> Identity for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn hash_into(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        (*self.0).equals(&*other.0)
    }
}

impl Eq for Endpoint {}

impl Hash for Endpoint {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (*self.0).hash_into(hasher);
    }
}
