//! The verifier as a WebAssembly module, for the package and the page in `web/`.
//!
//! The module imports nothing, so it reaches no clock, file or network. A caller gives a call's
//! arguments one by one, and then makes the call. Its answer is JSON, and some content beside it.
//! Each instance of the module holds one set of keys, one hash and one verifier of messages.
#![allow(unsafe_code, reason = "exports need their own names; no memory is touched unsafely")]

mod identify;
mod messages;
mod proofs;

use std::cell::RefCell;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::message;
use sigcast::trust::List;

/// The error is for a fault in the set-up. A proof that does not hold is an answer.
type Answer = Result<Value, Box<dyn std::error::Error>>;

/// An argument may be absent, which is not the same as empty.
struct Arguments<'a>(std::slice::Iter<'a, Option<Vec<u8>>>);

#[derive(Default)]
struct Instance {
    list: List,
    hash: Sha256,
    messages: Option<message::Verifier>,
    content: Vec<u8>,
}

thread_local! {
    static INSTANCE: RefCell<Instance> = RefCell::default();
    static ARGUMENTS: RefCell<Vec<Option<Vec<u8>>>> = RefCell::default();
    static ANSWER: RefCell<Vec<u8>> = RefCell::default();
}

impl<'a> Arguments<'a> {
    fn optional(&mut self) -> Option<&'a [u8]> {
        self.0.next()?.as_deref()
    }

    fn bytes(&mut self) -> &'a [u8] {
        self.optional().unwrap_or_default()
    }

    /// A number is given as its digits.
    fn number(&mut self) -> Result<Option<u64>, Box<dyn std::error::Error>> {
        self.optional().map(|digits| Ok(str::from_utf8(digits)?.parse()?)).transpose()
    }

    fn is_empty(&self) -> bool {
        self.0.len() == 0
    }
}

/// Adds an argument of `len` bytes, and returns where the caller must write it.
#[unsafe(no_mangle)]
pub extern "C" fn argument(len: usize) -> *mut u8 {
    let mut bytes = vec![0; len];
    let place = bytes.as_mut_ptr();
    ARGUMENTS.with_borrow_mut(|arguments| arguments.push(Some(bytes)));
    place
}

/// Adds an argument that is absent.
#[unsafe(no_mangle)]
pub extern "C" fn absent() {
    ARGUMENTS.with_borrow_mut(|arguments| arguments.push(None));
}

/// Makes the call that the first argument names. Returns where its answer lies: the lengths of the
/// JSON and of the content, in four little-endian bytes each, and then those two.
#[unsafe(no_mangle)]
pub extern "C" fn call() -> *const u8 {
    let arguments = ARGUMENTS.take();
    let (answer, content) = INSTANCE.with_borrow_mut(|instance| {
        (instance.answer(Arguments(arguments.iter())), std::mem::take(&mut instance.content))
    });
    let json = answer.unwrap_or_else(|error| json!({ "error": error.to_string() })).to_string();
    let lengths = [json.len(), content.len()].map(|len| (len as u32).to_le_bytes());
    ANSWER.set([lengths.as_flattened(), json.as_bytes(), &content].concat());
    ANSWER.with_borrow(|answer| answer.as_ptr())
}

impl Instance {
    fn answer(&mut self, mut given: Arguments<'_>) -> Answer {
        match given.bytes() {
            b"identify" => Ok(identify::identify(given.bytes())),
            b"trust" => proofs::trust(given, &mut self.list),
            b"receipt" => proofs::receipt(given, &self.list, &mut self.content),
            b"evidence" => proofs::evidence(given, &self.list, &mut self.content),
            b"startMessages" => messages::start(given, &self.list, &mut self.messages),
            b"messages" => messages::verify(given, self.messages.as_mut().ok_or("no keys")?),
            b"hash" => {
                self.hash.update(given.bytes());
                Ok(Value::Null)
            }
            b"finishHash" => Ok(hex::encode(self.hash.finalize_reset()).into()),
            _ => Err("no such call".into()),
        }
    }
}

/// JavaScript counts time in milliseconds.
fn millis(time: sigcast::Timestamp) -> u64 {
    time.as_micros() / 1000
}

fn id(key: sigcast::key::KeyId) -> String {
    hex::encode(key.as_bytes())
}
