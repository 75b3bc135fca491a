//! The keys on a token: finding one, making one, and signing with it.

use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::PublicKeyComponents;
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::mechanism::rsa::{PkcsMgfType, PkcsPssParams};
use cryptoki::mechanism::{Mechanism, MechanismType};
use cryptoki::object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle};
use sha2::{Digest, Sha256};
use sigcast::key::{PublicKey, RootSigner, Scheme, SecretKey};
use sigcast_io::{console, os};

use super::Uri;
use super::token::{Token, explain, has_ended};

/// The curves' object identifiers in DER, as `CKA_EC_PARAMS` holds them.
const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const ED25519: &[u8] = b"\x06\x03\x2b\x65\x70";
const SCHEMES: &str = "a key in a module is Ed25519, P-256 or RSA";

impl Token {
    /// The key that the URI names, once it has made a signature that verifies.
    pub fn into_secret_key(self) -> Result<SecretKey> {
        let name = self.uri.to_string();
        let open = || {
            let secret = self.secret_half()?;
            let public = self.public_half(secret)?;
            let (scheme, uri) = (public.scheme(), self.uri.clone());
            let session = Some((self, secret)).into();
            anyhow::Ok(SecretKey::external(public, ModuleKey { session, scheme, uri }))
        };
        let key = open().with_context(|| name.clone())?;
        key.check()?;
        Ok(key)
    }

    /// Makes a key that can sign and can never leave the token.
    pub fn generate(&self, scheme: Scheme, bits: usize) -> Result<()> {
        let generate = || {
            let label =
                self.uri.get("object").context("the URI needs object=LABEL for the new key")?;
            let (label, id) = (label.to_vec(), self.uri.get("id").unwrap_or(label).to_vec());
            let names = [Attribute::Label(label), Attribute::Id(id)];
            for name in &names {
                let taken =
                    self.session.find_objects(std::slice::from_ref(name)).map_err(explain)?;
                ensure!(
                    taken.is_empty(),
                    "the token has an object of that label or id, and keygen never overwrites"
                );
            }
            let (mechanism, shape) = match scheme {
                Scheme::Ed25519 => {
                    (Mechanism::EccEdwardsKeyPairGen, vec![Attribute::EcParams(ED25519.into())])
                }
                Scheme::P256 => (Mechanism::EccKeyPairGen, vec![Attribute::EcParams(P256.into())]),
                Scheme::RsaPss => {
                    ensure!((2048..=4096).contains(&bits), "an RSA key has from 2048 to 4096 bits");
                    let exponent = Attribute::PublicExponent(vec![1, 0, 1]);
                    let size = Attribute::ModulusBits(bits.try_into()?);
                    (Mechanism::RsaPkcsKeyPairGen, vec![size, exponent])
                }
                _ => bail!(SCHEMES),
            };
            use Attribute::{
                Decrypt, Extractable, Private, Sensitive, Sign, Token, Unwrap, Verify,
            };
            let guarded = [Token(true), Private(true), Sensitive(true), Extractable(false)];
            let secret =
                [&names[..], &guarded, &[Sign(true), Decrypt(false), Unwrap(false)]].concat();
            let make = |is_private| {
                let readable = [Token(true), Private(is_private), Verify(true)];
                let public = [&names[..], &shape, &readable].concat();
                self.session.generate_key_pair(&mechanism, &public, &secret).map(drop)
            };
            // nShield needs a public half that is not private, and CloudHSM refuses one.
            match make(false) {
                Err(Error::Pkcs11(
                    RvError::AttributeValueInvalid
                    | RvError::TemplateInconsistent
                    | RvError::AttributeReadOnly
                    | RvError::AttributeTypeInvalid
                    | RvError::ArgumentsBad,
                    _,
                )) => make(true),
                made => made,
            }
            .map_err(explain)
        };
        generate().with_context(|| self.uri.to_string())
    }

    fn secret_half(&self) -> Result<ObjectHandle> {
        self.one(ObjectClass::PRIVATE_KEY, &self.wanted())?.context(
            "the token has no such secret key; check object=, and id=, whose bytes are written as in %01%ab",
        )
    }

    fn wanted(&self) -> Vec<Attribute> {
        let label = self.uri.get("object").map(|label| Attribute::Label(label.into()));
        label.into_iter().chain(self.uri.get("id").map(|id| Attribute::Id(id.into()))).collect()
    }

    fn one(&self, class: ObjectClass, names: &[Attribute]) -> Result<Option<ObjectHandle>> {
        let template = [names, &[Attribute::Class(class)]].concat();
        let found = self.session.find_objects(&template).map_err(explain)?;
        ensure!(found.len() <= 1, "{} keys match; choose one with object= or id=", found.len());
        Ok(found.first().copied())
    }

    fn attributes(&self, object: ObjectHandle, types: &[AttributeType]) -> Result<Vec<Attribute>> {
        self.session.get_attributes(object, types).map_err(explain)
    }

    /// By convention a secret key shares its id, or failing that its label, with its public half.
    fn public_half(&self, secret: ObjectHandle) -> Result<PublicKey> {
        use AttributeType as Type;
        let (scheme, point_len) =
            match &self.attributes(secret, &[Type::KeyType, Type::EcParams])?[..] {
                [Attribute::KeyType(KeyType::RSA), ..] => return self.rsa_key(secret),
                [Attribute::KeyType(KeyType::EC), Attribute::EcParams(curve)] if curve == P256 => {
                    (Scheme::P256, 65)
                }
                [Attribute::KeyType(KeyType::EC_EDWARDS), ..] => (Scheme::Ed25519, 32),
                _ => bail!("the key is of another kind or curve; {SCHEMES}"),
            };
        let mut names = self.attributes(secret, &[Type::Id, Type::Label])?;
        names.retain(|name| *name != Attribute::Id(Vec::new()));
        names.truncate(1);
        if let Some(public) = self.one(ObjectClass::PUBLIC_KEY, &names)?
            && let [Attribute::EcPoint(point)] = &self.attributes(public, &[Type::EcPoint])?[..]
        {
            // Some modules wrap the point in an OCTET STRING, and some do not.
            let unwrapped = point
                .strip_prefix(&[4, point_len])
                .filter(|rest| rest.len() == usize::from(point_len));
            return Ok(PublicKey::from_bytes(scheme, unwrapped.unwrap_or(point))?);
        }
        if let Some(certificate) = self.one(ObjectClass::CERTIFICATE, &names)?
            && let [Attribute::Value(certificate)] =
                &self.attributes(certificate, &[Type::Value])?[..]
        {
            return Ok(PublicKey::parse(certificate)?);
        }
        bail!("the token has no public key or certificate with the secret key's id; import one")
    }

    fn rsa_key(&self, secret: ObjectHandle) -> Result<PublicKey> {
        let parts =
            self.attributes(secret, &[AttributeType::Modulus, AttributeType::PublicExponent])?;
        let [Attribute::Modulus(n), Attribute::PublicExponent(e)] = &parts[..] else {
            bail!("the token does not show the RSA key's public half");
        };
        let [n, e] =
            [n, e].map(|number| &number[number.iter().take_while(|&&byte| byte == 0).count()..]);
        let spki =
            PublicKeyComponents { n, e }.as_der().map_err(|_| anyhow!("the RSA key is damaged"))?;
        Ok(PublicKey::parse(spki.as_ref())?)
    }
}

struct ModuleKey {
    /// A session does one thing at a time. `None` after one has ended, until another is open.
    session: Mutex<Option<(Token, ObjectHandle)>>,
    scheme: Scheme,
    uri: Uri,
}

impl ModuleKey {
    /// Some modules end a session that has been idle. This opens one more, and no further one.
    fn sign_with(&self, mechanism: &Mechanism<'_>, data: &[u8]) -> Result<Vec<u8>> {
        let mut session = os::lock(&self.session);
        if let Some((token, secret)) = &*session {
            match token.session.sign(mechanism, *secret, data) {
                Err(cause) if has_ended(&cause) => {}
                signed => return signed.map_err(explain),
            }
        }
        // The old session is closed first, since the new one may get its number.
        *session = None;
        const GONE: &str = "the module or its key has gone away";
        let token = Token::open(self.uri.clone(), false).context(GONE)?;
        token.log_in_again()?;
        let secret = token.secret_half().context(GONE)?;
        let (token, _) = session.insert((token, secret));
        let signed = token.session.sign(mechanism, secret, data).map_err(explain)?;
        let uri = &self.uri;
        console::notice(format!("{uri}: the module had ended its session, and a new one is open"));
        Ok(signed)
    }
}

impl RootSigner for ModuleKey {
    /// Hashing is done here, since more modules sign a digest than a message.
    fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        let digest = Sha256::digest(message);
        let (mechanism, data) = match self.scheme {
            Scheme::P256 => (Mechanism::Ecdsa, &digest[..]),
            Scheme::RsaPss => {
                let (hash_alg, mgf) = (MechanismType::SHA256, PkcsMgfType::MGF1_SHA256);
                let parameters = PkcsPssParams { hash_alg, mgf, s_len: 32.into() };
                (Mechanism::RsaPkcsPss(parameters), &digest[..])
            }
            _ => (Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)), message),
        };
        let signed = self.sign_with(&mechanism, data);
        signed.map_err(|cause| std::io::Error::other(format!("{}: {cause:#}", self.uri)))
    }
}
