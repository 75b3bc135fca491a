//! Proofs for a broker's messages.

use sigcast::flow::Rejection;
use sigcast::message::{Message, Signer, Verdict, Verifier, VerifierOptions};
use sigcast::trust::Keys;
use sigcast::{Locked, Timestamp};

use crate::key::{read_keys, sigcast_key_id, sigcast_public_key, sigcast_secret_key};
use crate::memory::{array, array_mut, sigcast_buffer, sigcast_bytes, sigcast_time, zeroed};
use crate::outcome::{self, SIGCAST_DELIVERED, SIGCAST_DUPLICATE, sigcast_outcome};
use crate::settings::*;
use crate::status::{Result, given, guarded, making, release, sigcast_status};
use crate::trust::sigcast_trust_list;

/// Gives each message a proof, to go in its header "Sigcast-Proof". One signature covers a batch.
pub struct sigcast_message_signer(Locked<Signer>);

/// Verifies messages of any topics and publishers, in any order. It checks each batch's signature once.
pub struct sigcast_message_verifier(Locked<Verifier>);

#[repr(C)]
pub struct sigcast_header {
    /// In UTF-8.
    pub name: sigcast_bytes,
    pub value: sigcast_bytes,
}

/// The parts of a message that its proof covers. Zero all that is not used.
#[repr(C)]
pub struct sigcast_message {
    /// In UTF-8.
    pub topic: sigcast_bytes,
    pub payload: sigcast_bytes,
    /// Whether there is no payload at all, as in Kafka's tombstone. That is not an empty payload.
    pub is_tombstone: bool,
    /// Whether there is a `key`, which may be empty.
    pub has_key: bool,
    /// Kafka's record key.
    pub key: sigcast_bytes,
    /// Only those to sign. Their order counts only among those of one name.
    pub headers: *const sigcast_header,
    pub header_count: usize,
}

/// All but `outcome` are zero unless that is `SIGCAST_DELIVERED` or `SIGCAST_DUPLICATE`.
#[repr(C)]
#[derive(Default)]
pub struct sigcast_message_verdict {
    pub outcome: sigcast_outcome,
    pub signed_at: sigcast_time,
    /// The same for every copy of a message, and different for all others.
    pub id: [u8; 32],
    pub key: sigcast_key_id,
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_message_signer_new(
    key: Option<&sigcast_secret_key>,
    signer: Option<&mut *mut sigcast_message_signer>,
) -> sigcast_status {
    making(signer, || Ok(sigcast_message_signer(Signer::new(&given(key, "key")?.0).into())))
}

/// Writes one proof for each message. With Ed25519 a proof has at most 358 bytes in a batch of 256, and
/// 614 in any. If one buffer is short, none is written, and each has the `len` that it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_message_signer_sign(
    signer: Option<&sigcast_message_signer>,
    messages: *const sigcast_message,
    count: usize,
    now: sigcast_time,
    proofs: *mut sigcast_buffer,
) -> sigcast_status {
    // SAFETY: the caller's promise, for the arrays and all that they point to.
    guarded(|| unsafe {
        let (listed, buffers) =
            (array(messages, count, "messages")?, array_mut(proofs, count, "proofs")?);
        let headers = listed.iter().map(|it| it.headers()).collect::<Result<Vec<_>>>()?;
        let messages = listed
            .iter()
            .zip(&headers)
            .map(|(it, own)| it.read(own))
            .collect::<Result<Vec<_>>>()?;
        let mut signer = given(signer, "signer")?.0.lock()?;
        let signed = Vec::from_iter(signer.sign(&messages, Timestamp::from_micros(now))?);
        let reserved = Vec::from_iter(
            buffers.iter_mut().zip(&signed).map(|(it, proof)| it.reserve(proof.len())),
        );
        reserved.into_iter().collect::<Result>()?;
        buffers.iter_mut().zip(signed).try_for_each(|(buffer, proof)| buffer.write(proof))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_message_signer_free(signer: Option<Box<sigcast_message_signer>>) {
    release(signer);
}

/// Trusts any of `keys`, for any topic. By default a message of any age is delivered, as often as it comes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_message_verifier_new(
    keys: *const Option<&mut sigcast_public_key>,
    key_count: usize,
    settings: *const sigcast_setting,
    setting_count: usize,
    verifier: Option<&mut *mut sigcast_message_verifier>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    making(verifier, || unsafe { new(read_keys(keys, key_count)?, settings, setting_count) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_message_verifier_new_trusting(
    list: Option<&sigcast_trust_list>,
    settings: *const sigcast_setting,
    setting_count: usize,
    verifier: Option<&mut *mut sigcast_message_verifier>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    making(verifier, || unsafe { new((&given(list, "list")?.0).into(), settings, setting_count) })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_message_verifier_set_trust(
    verifier: Option<&sigcast_message_verifier>,
    list: Option<&sigcast_trust_list>,
) -> sigcast_status {
    guarded(|| Ok(given(verifier, "verifier")?.0.lock()?.set_keys(&given(list, "list")?.0)?))
}

/// Writes one verdict for each message. A proof is its bytes or their base64, and a missing one is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_message_verifier_verify(
    verifier: Option<&sigcast_message_verifier>,
    messages: *const sigcast_message,
    proofs: *const sigcast_bytes,
    count: usize,
    now: sigcast_time,
    verdicts: *mut sigcast_message_verdict,
) -> sigcast_status {
    // SAFETY: the caller's promise, for the arrays and all that they point to.
    guarded(|| unsafe {
        let places = zeroed(verdicts, count, "verdicts")?;
        let (listed, proofs) =
            (array(messages, count, "messages")?, array(proofs, count, "proofs")?);
        // A publisher's name that is not UTF-8 spoils that message, and not the call.
        let headers = Vec::from_iter(listed.iter().map(|it| it.headers()));
        let mut claims = Vec::with_capacity(count);
        for ((message, own), proof) in listed.iter().zip(&headers).zip(proofs) {
            let read = own.as_ref().map_err(Clone::clone).and_then(|own| message.read(own));
            claims.push(match read {
                Err(failure) if failure.is_of_text() => (Message::tombstone(""), &b"?"[..]),
                read => (read?, proof.read("a proof")?),
            });
        }
        let judged =
            given(verifier, "verifier")?.0.lock()?.verify(&claims, Timestamp::from_micros(now));
        places
            .iter_mut()
            .zip(judged)
            .for_each(|(place, verdict)| _ = place.write(translate(verdict)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_message_verifier_free(verifier: Option<Box<sigcast_message_verifier>>) {
    release(verifier);
}

unsafe fn new(
    keys: Keys,
    settings: *const sigcast_setting,
    count: usize,
) -> Result<sigcast_message_verifier> {
    let known = [SIGCAST_MAX_AGE, SIGCAST_MARK_REPEATS, SIGCAST_RECORDED];
    // SAFETY: the caller's promise.
    let settings = unsafe { Settings::read(settings, count, &known) }?;
    let options = match settings.is_on(SIGCAST_RECORDED) {
        true => VerifierOptions::recorded(),
        false => VerifierOptions::new(),
    };
    let options = options.max_age(settings.limit(SIGCAST_MAX_AGE).flatten());
    let options = options.marks_repeats(settings.is_on(SIGCAST_MARK_REPEATS));
    Ok(sigcast_message_verifier(Verifier::new(keys, &options)?.into()))
}

impl sigcast_message {
    unsafe fn headers(&self) -> Result<Vec<(&str, &[u8])>> {
        // SAFETY: the caller's promise.
        unsafe {
            let headers = array(self.headers, self.header_count, "headers")?.iter();
            headers
                .map(|it| Ok((it.name.read_text("a header's name")?, it.value.read("a header")?)))
                .collect()
        }
    }

    unsafe fn read<'a>(&self, headers: &'a [(&'a str, &'a [u8])]) -> Result<Message<'a>> {
        // SAFETY: the caller's promise.
        let (topic, payload, key) = unsafe {
            (
                self.topic.read_text("a topic")?,
                self.payload.read("a payload")?,
                self.key.read("a key")?,
            )
        };
        // Bytes that are given are always covered, whatever the flags say.
        let is_tombstone = self.is_tombstone && payload.is_empty();
        let message =
            if is_tombstone { Message::tombstone(topic) } else { Message::new(topic, payload) };
        Ok(message.key((self.has_key || !key.is_empty()).then_some(key)).headers(headers))
    }
}

fn translate(verdict: Verdict) -> sigcast_message_verdict {
    let outcome = match verdict {
        Verdict::Delivered(_) => SIGCAST_DELIVERED,
        Verdict::Duplicate(_) => SIGCAST_DUPLICATE,
        Verdict::Rejected(reason) => outcome::of_rejection(reason),
        _ => outcome::of_rejection(Rejection::Unverifiable),
    };
    let Some(authentic) = verdict.authentic() else {
        return sigcast_message_verdict { outcome, ..Default::default() };
    };
    let (signed_at, id) = (authentic.signed_at().as_micros(), *authentic.id().as_bytes());
    sigcast_message_verdict {
        outcome,
        signed_at,
        id,
        key: sigcast_key_id { bytes: *authentic.key().as_bytes() },
    }
}
