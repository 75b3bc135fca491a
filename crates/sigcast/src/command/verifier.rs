//! Checks commands, each alone and at once.

use std::fmt;
use std::time::Duration;

use super::body;
use super::condensed::is_cube_root;
use super::field::Value;
use super::key::PublicKey;
use super::products::Products;
use super::seen::Seen;
use super::trust::Trust;
use super::wire::{HEADER_LEN, Header, Serial};
use crate::flow::{Rejection, Stream};
use crate::key::KeyId;
use crate::{Error, Timestamp};

/// Which commands are too old to obey. None is delivered twice in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// Those dated further than this before or after their arrival.
    Clock(Duration),
    /// Those dated further than this before the newest that their key has had delivered. A command
    /// that is held back, with all after it, can be delivered any time later.
    Serials(Duration),
    /// None, as for a recording.
    Any,
}

/// What a verifier made of one datagram.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// An authentic command, for the first time.
    Delivered(Command<'a>),
    /// A copy of one that has been delivered.
    Duplicate,
    /// It is authentic, but its key is not trusted with this value.
    #[non_exhaustive]
    Forbidden {
        /// The first field that is beyond its [limit](Trust::limit).
        field: &'a str,
        /// That field's value.
        value: Value<'a>,
    },
    /// It could not be verified, and has changed nothing.
    Rejected(Rejection),
}

/// A command that has passed every check.
#[derive(Debug)]
pub struct Command<'a> {
    key: &'a PublicKey,
    serial: Serial,
    body: &'a [u8],
}

impl Verdict<'_> {
    /// `delivered`, another variant's name in lower case, or a rejection's [reason](Rejection::name).
    pub fn name(&self) -> &'static str {
        match self {
            Self::Delivered(_) => "delivered",
            Self::Duplicate => "duplicate",
            Self::Forbidden { .. } => "forbidden",
            Self::Rejected(reason) => reason.name(),
        }
    }
}

impl<'a> Command<'a> {
    /// Its fields in the schema's order, with constants and without those that are absent.
    pub fn values(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let schema = self.key.schema();
        let values = schema.fields.iter().zip(body::read(schema, self.body).unwrap_or_default());
        values.filter_map(|(field, code)| {
            Some((&*field.name, field.value(code).filter(|value| *value != Value::Absent)?))
        })
    }

    /// Which trusted key signed it.
    pub fn key(&self) -> KeyId {
        self.key.id()
    }

    /// To obey no command twice across a restart, store the highest of these for each key before you act.
    pub fn serial(&self) -> Serial {
        self.serial
    }
}

/// Verifies the commands of any number of keys and streams.
pub struct Verifier {
    keys: Vec<Trusted>,
    /// Keys that are not trusted now, in case they come back.
    floors: Vec<(KeyId, Serial)>,
    freshness: Freshness,
}

struct Trusted {
    key: PublicKey,
    /// A command needs one of them.
    grants: Vec<Trust>,
    hashes: Products,
    seen: Seen,
}

impl Verifier {
    /// Hashes all entries of each key's tables, which takes some tens of milliseconds. A key that is given
    /// several times may command what any of them allows.
    pub fn new(
        keys: impl IntoIterator<Item = impl Into<Trust>>,
        freshness: Freshness,
    ) -> Result<Self, Error> {
        let mut verifier = Self { keys: Vec::new(), floors: Vec::new(), freshness };
        verifier.set_keys(keys);
        if verifier.keys.is_empty() {
            return Err(Error::Option("a verifier needs at least one key".into()));
        }
        Ok(verifier)
    }

    /// Trusts these from now on, which may be none. What has been delivered is not delivered again.
    pub fn set_keys(&mut self, keys: impl IntoIterator<Item = impl Into<Trust>>) {
        self.keys.iter_mut().for_each(|trusted| trusted.grants.clear());
        for grant in keys.into_iter().map(Into::<Trust>::into) {
            match self.keys.iter_mut().find(|trusted| trusted.key.id() == grant.key.id()) {
                Some(trusted) => trusted.grants.push(grant),
                None => self.keys.push(Trusted {
                    key: grant.key.clone(),
                    hashes: Products::of_hashes(&grant.key, None),
                    grants: vec![grant],
                    seen: Seen::new(),
                }),
            }
        }
        for Trusted { key, seen, .. } in
            self.keys.extract_if(.., |trusted| trusted.grants.is_empty())
        {
            self.floors.extend(seen.newest.max(seen.floor).map(|floor| (key.id(), floor)));
        }
        std::mem::take(&mut self.floors)
            .into_iter()
            .for_each(|(key, floor)| self.raise_floor(key, floor));
    }

    /// Refuses all of this key's commands up to `floor`, as after a restart.
    pub fn raise_floor(&mut self, key: KeyId, floor: Serial) {
        match (
            self.keys.iter_mut().find(|trusted| trusted.key.id() == key),
            self.floors.iter_mut().find(|(id, _)| *id == key),
        ) {
            (Some(trusted), _) => trusted.seen.raise_floor(floor),
            (_, Some((_, kept))) => *kept = floor.max(*kept),
            _ => self.floors.push((key, floor)),
        }
    }

    /// `arrived` matters only under [`Freshness::Clock`].
    pub fn verify<'a>(
        &'a mut self,
        datagram: &'a [u8],
        stream: &Stream,
        arrived: Timestamp,
    ) -> Verdict<'a> {
        let header = match Header::parse(datagram) {
            Ok(header) => header,
            Err(reason) => return Verdict::Rejected(reason),
        };
        let mut refusal = Rejection::UnknownKey;
        for trusted in self.keys.iter_mut().filter(|trusted| trusted.key.hint() == header.key_hint)
        {
            match trusted.judge((&header, datagram), stream, (self.freshness, arrived)) {
                Ok(verdict) => return verdict,
                Err(reason) => refusal = reason,
            }
        }
        Verdict::Rejected(refusal)
    }
}

impl Trusted {
    fn judge<'a>(
        &'a mut self,
        (header, datagram): (&Header, &'a [u8]),
        stream: &Stream,
        (freshness, arrived): (Freshness, Timestamp),
    ) -> Result<Verdict<'a>, Rejection> {
        let (key, serial) = (&self.key, header.serial());
        if header.stream_hint != stream.hint() {
            return Err(Rejection::WrongStream);
        }
        let (signature, body) =
            datagram[HEADER_LEN..].split_at_checked(key.bits() / 8).ok_or(Rejection::Malformed)?;
        let codes = body::read(key.schema(), body).ok_or(Rejection::Malformed)?;

        // The signature comes first, since it is cheap, and so all other reasons are facts about a real command.
        let signature = key.rsa().signature(signature).ok_or(Rejection::BadSignature)?;
        let modulus = &key.rsa().modulus;
        let mut product = modulus.draw_shifted(&mut key.mask_hash_stream(
            stream,
            (header.window(), header.number),
            &header.mask,
        ));
        self.hashes.multiply(&mut product, header, (body, &codes));
        if !is_cube_root(modulus, &signature, &product) {
            return Err(Rejection::BadSignature);
        }

        if self.seen.contains(header) {
            return Ok(Verdict::Duplicate);
        }
        let is_fresh = match (freshness, self.seen.newest) {
            (Freshness::Clock(max_age), _) => serial.signed_at().is_within(max_age, arrived),
            (Freshness::Serials(lag), Some(newest)) => {
                newest.signed_at().saturating_since(serial.signed_at()) <= lag
            }
            _ => true,
        };
        if !is_fresh || Some(serial) <= self.seen.floor {
            return Err(Rejection::Stale);
        }
        let grants = self.grants.iter().filter(|grant| grant.dates.contains(&serial.signed_at()));
        if let Some(at) =
            grants.map(|grant| grant.objection(&codes)).min().ok_or(Rejection::OutsideValidity)?
        {
            let field = &key.schema().fields[at];
            return Ok(Verdict::Forbidden {
                field: &field.name,
                value: field.value(codes[at]).unwrap_or(Value::Absent),
            });
        }
        self.seen.insert(header);
        self.hashes.remember();
        Ok(Verdict::Delivered(Command { key, serial, body }))
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.keys.iter().map(|trusted| &trusted.key)).finish()
    }
}
