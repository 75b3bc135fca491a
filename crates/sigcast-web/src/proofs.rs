//! Reads whom to trust, and checks receipts, issued documents and evidence.

use serde_json::{Value, json};
use sigcast::evidence::{self, Refusal, Subject};
use sigcast::key::PublicKey;
use sigcast::receipt::{self, Kind, Receipt, Request};
use sigcast::trust::{Keys, List};

use crate::{Answer, Arguments, id, millis};

/// Takes a signed list and its root key, or no list and any number of keys.
pub(crate) fn trust(mut given: Arguments<'_>, list: &mut List) -> Answer {
    let mut new = List::default();
    match given.optional() {
        Some(signed) => new = List::verify(signed, &PublicKey::parse(given.bytes())?)?,
        None if given.is_empty() => return Err("no key was given".into()),
        None => {
            while !given.is_empty() {
                new.add(PublicKey::parse(given.bytes())?);
            }
        }
    }
    *list = new;
    Ok(json!(list.edition().map(|it| {
        json!({ "rootId": id(it.root), "serial": it.serial.to_string(), "endsAt": millis(it.ends) })
    })))
}

/// Takes the proof's file, the document's hash unless the file is an issued one, and perhaps a nonce.
pub(crate) fn receipt(mut given: Arguments<'_>, list: &List, content: &mut Vec<u8>) -> Answer {
    let file = given.bytes();
    let mut digest = |name| {
        let digits = given.optional().map(hex::FromHex::from_hex).transpose();
        digits.map_err(|_| format!("{name} has 64 hexadecimal digits"))
    };
    let (sha256, nonce): (Option<[u8; 32]>, _) = (digest("sha256")?, digest("nonce")?);
    let checked = Receipt::read(file).and_then(|(proof, document)| {
        let nonce = nonce.unwrap_or(proof.nonce());
        let request = match sha256 {
            Some(sha256) => Request::receipt(sha256, nonce),
            None => Request::document(Request::hash(document), nonce),
        };
        receipt::Verifier::new(list).verify(&[Ok((proof.clone(), request))])[0]?;
        *content = document.into();
        Ok(proof)
    });
    Ok(match checked {
        Ok(proof) => json!({
            "verified": true,
            "kind": if proof.kind() == Kind::Document { "document" } else { "receipt" },
            "keyId": id(proof.key()),
            "signedAt": millis(proof.time()),
            "sha256": hex::encode(proof.sha256()),
            "nonce": hex::encode(proof.nonce()),
            "replica": proof.delegation().map(|delegation| delegation.name()),
        }),
        Err(why @ receipt::Refusal::OtherDocument) if sha256.is_none() => refused(
            why.name(),
            "its text was changed after it was issued, if only by saving it again",
        ),
        Err(why @ receipt::Refusal::Revoked) => {
            refused(why.name(), "the trust list revokes its key, or does not trust it at that date")
        }
        Err(why) => refused(why.name(), &why.to_string()),
    })
}

/// Takes the file, perhaps the stream that it must be of, and perhaps a receipt with its server's key.
/// Without that key, the server must be in the list.
pub(crate) fn evidence(mut given: Arguments<'_>, list: &List, content: &mut Vec<u8>) -> Answer {
    let (file, stream, receipt) = (given.bytes(), given.optional(), given.optional());
    let listed = || Keys::from(list).get(Receipt::read(receipt?).ok()?.0.key()).cloned();
    let server = given.optional().map(PublicKey::parse).transpose()?.or_else(listed);
    if receipt.is_some() && server.is_none() {
        return Ok(refused("unknown_key", "its receipt is not from a server in the trust list"));
    }
    let proved = match evidence::verify(file, list, receipt.zip(server.as_ref())) {
        Ok(proved) if stream.is_none_or(|wanted| wanted == proved.stream.as_bytes()) => proved,
        Ok(_) => return Ok(refused("wrong_stream", "it is of another stream")),
        Err(why) => return Ok(refused(why.name(), &explain(&why))),
    };
    let mut fields = match proved.subject {
        Subject::Packet { sequence, node_width, .. } => {
            json!({ "kind": "packet", "sequence": sequence, "nodeBytes": node_width.bytes() })
        }
        Subject::Line { file, line, is_late } => {
            json!({ "kind": "line", "file": file, "line": line, "late": is_late })
        }
    };
    fields["verified"] = true.into();
    fields["keyId"] = id(proved.key.id()).into();
    fields["forwardSecure"] = proved.key.schedule().is_some().into();
    fields["stream"] = proved.stream.into();
    fields["signedAt"] = millis(proved.signed_at).into();
    fields["receipt"] = json!(proved.dating.zip(server).map(|(dating, server)| json!({
        "keyId": id(server.id()),
        "signedAt": millis(dating.received_at),
        "timely": dating.is_timely,
        "theftDeclaredAt": proved.precedes_theft.map(millis),
    })));
    *content = proved.payload;
    Ok(fields)
}

fn refused(reason: &str, why: &str) -> Value {
    json!({ "verified": false, "reason": reason, "why": why })
}

/// These words are for a reader who has never run the program.
fn explain(refusal: &Refusal) -> String {
    const STOLEN: &str = "the trust list says that its key was stolen by then";
    match refusal {
        Refusal::Unsigned => "it is no evidence file".into(),
        Refusal::Malformed => "it is cut, damaged or of a later version".into(),
        Refusal::UnknownKey(key) => format!("it names the key {key}, which is not trusted"),
        Refusal::Forged(_) => "it was altered or forged".into(),
        Refusal::Unsealed => "no receipt can date evidence of this kind".into(),
        Refusal::Receipt(why) => format!("its receipt is refused: {why}"),
        Refusal::Forbidden(_) => "the trust list does not let its key sign this stream".into(),
        Refusal::OutsideDates => "the trust list does not trust its key at its date".into(),
        Refusal::Revoked(_) => "the trust list revokes its key".into(),
        Refusal::RevokedPeriod | Refusal::Undeclared => STOLEN.into(),
        Refusal::Untimely(_) => format!("{STOLEN}, and the receipt does not bear out its date"),
        Refusal::AfterTheft(_) => format!("{STOLEN}, and the receipt came after that was known"),
    }
}
