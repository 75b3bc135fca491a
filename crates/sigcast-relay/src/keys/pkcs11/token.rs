//! Loads a module, finds the token that a URI names, and logs in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail};
use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::session::{Session, SessionState, UserType};
use cryptoki::slot::{Slot, TokenInfo};
use cryptoki::types::RawAuthPin;
use sigcast_io::os::lock;

use super::pins::Refusals;
use super::{Pin, Uri};

/// Offers every module that the system has registered.
const DEFAULT_MODULE: &str = "p11-kit-proxy";

/// A module is initialised once in a process, and stays loaded.
static MODULES: Mutex<Vec<(PathBuf, Pkcs11)>> = Mutex::new(Vec::new());
/// The PIN that each token has taken, for when it ends a session. One that fails is dropped.
static PINS: Mutex<BTreeMap<String, Pin>> = Mutex::new(BTreeMap::new());

/// An open session, with the URI that says which of its objects are meant.
pub struct Token {
    pub(super) session: Session,
    pub(super) uri: Uri,
    info: TokenInfo,
}

impl Token {
    pub fn open(uri: Uri, writes: bool) -> Result<Self> {
        let open = || {
            let module = load(&uri)?;
            let slot = find_slot(&module, &uri)?;
            let info = module.get_token_info(slot).map_err(explain)?;
            let session =
                if writes { module.open_rw_session(slot) } else { module.open_ro_session(slot) };
            anyhow::Ok((session.map_err(explain)?, info))
        };
        let (session, info) = open().with_context(|| uri.to_string())?;
        Ok(Self { session, uri, info })
    }

    /// `pin` is not called while another session of this process is logged in, as on a reload.
    pub fn log_in(&self, pin: impl FnOnce(&Uri) -> Result<Pin>) -> Result<()> {
        self.ensure_logged_in(pin).with_context(|| self.uri.to_string())
    }

    /// Logs in with the PIN that the token has last taken from this process.
    pub(super) fn log_in_again(&self) -> Result<()> {
        self.ensure_logged_in(|_| {
            let pin = lock(&PINS).get(&self.name()).cloned();
            pin.context("the module has logged the user out, and no PIN is at hand")
        })
    }

    fn ensure_logged_in(&self, pin: impl FnOnce(&Uri) -> Result<Pin>) -> Result<()> {
        match self.session.get_session_info().map_err(explain)?.session_state() {
            SessionState::RoUser | SessionState::RwUser => Ok(()),
            _ if !self.info.login_required() => Ok(()),
            _ if self.info.protected_authentication_path() => {
                self.session.login(UserType::User, None).map_err(explain)
            }
            _ => self.try_pin(pin(&self.uri)?),
        }
    }

    fn try_pin(&self, pin: Pin) -> Result<()> {
        let mut refusals = Refusals::of(&self.name());
        refusals.begin(&pin, &self.info)?;
        let raw = RawAuthPin::new(Box::new(pin.bytes.to_vec()));
        let outcome = self.session.login_with_raw(UserType::User, &raw);
        let mut pins = lock(&PINS);
        match outcome {
            Ok(()) => {
                refusals.note_right();
                pins.insert(self.name(), Pin { is_kept: true, ..pin });
            }
            Err(Error::Pkcs11(code, _)) if is_wrong_pin(code) => {
                pins.remove(&self.name());
                refusals.note_failure(&pin, true).context("the PIN is wrong")?;
            }
            Err(_) => refusals.note_failure(&pin, false)?,
        }
        outcome.map_err(explain)
    }

    /// What tells this token from every other token.
    fn name(&self) -> String {
        let info = &self.info;
        [info.manufacturer_id(), info.model(), info.serial_number(), info.label()].join("\n")
    }
}

fn is_wrong_pin(code: RvError) -> bool {
    matches!(code, RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange)
}

/// Whether the session has ended, so that a new one may do.
pub(super) fn has_ended(error: &Error) -> bool {
    use RvError::*;
    let Error::Pkcs11(code, _) = error else { return false };
    matches!(code, UserNotLoggedIn | SessionClosed | SessionHandleInvalid)
        || matches!(code, ObjectHandleInvalid | KeyHandleInvalid)
        || matches!(code, DeviceRemoved | DeviceError | TokenNotPresent)
}

fn load(uri: &Uri) -> Result<Pkcs11> {
    let name = uri.get("module-name").map_or(DEFAULT_MODULE.into(), String::from_utf8_lossy);
    let path = match uri.module_path() {
        Some(path) => path.into(),
        None => installed_module(&name).with_context(|| {
            format!("the module {name} is not installed; end the URI with ?module-path=/PATH/TO/MODULE.so")
        })?,
    };
    let path = path
        .canonicalize()
        .with_context(|| format!("cannot find the module {}", path.display()))?;
    let mut modules = lock(&MODULES);
    if let Some((_, module)) = modules.iter().find(|(loaded, _)| *loaded == path) {
        return Ok(module.clone());
    }
    let module = Pkcs11::new(&path)
        .map_err(|cause| anyhow!("{} is no PKCS#11 module: {cause}", path.display()))?;
    match module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
        Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
        Err(cause) => {
            bail!("{} did not start; check its configuration: {}", path.display(), explain(cause))
        }
    }
    modules.push((path, module.clone()));
    Ok(module)
}

fn installed_module(name: &str) -> Option<PathBuf> {
    let name = name.strip_suffix(".so").unwrap_or(name);
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let directories = [&multiarch, "/usr/lib64", "/usr/lib"].map(Path::new);
    let directories =
        directories.iter().flat_map(|base| ["pkcs11", "", "softhsm"].map(|below| base.join(below)));
    directories
        .flat_map(|directory| ["", "lib"].map(|start| directory.join(format!("{start}{name}.so"))))
        .find(|path| path.is_file())
}

fn find_slot(module: &Pkcs11, uri: &Uri) -> Result<Slot> {
    let library = module.get_library_info().map_err(explain)?;
    let version =
        format!("{}.{}", library.library_version().major(), library.library_version().minor());
    let (mut labels, mut matching) = (Vec::new(), Vec::new());
    for slot in module.get_slots_with_initialized_token().map_err(explain)? {
        let (token, reader) = (module.get_token_info(slot), module.get_slot_info(slot));
        let (token, reader) = (token.map_err(explain)?, reader.map_err(explain)?);
        let attributes = [
            ("token", token.label()),
            ("manufacturer", token.manufacturer_id()),
            ("model", token.model()),
            ("serial", token.serial_number()),
            ("slot-id", &slot.id().to_string()),
            ("slot-description", reader.slot_description()),
            ("slot-manufacturer", reader.manufacturer_id()),
            ("library-description", library.library_description()),
            ("library-manufacturer", library.manufacturer_id()),
            ("library-version", &version),
        ];
        let matches =
            |(name, value): &(&str, &str)| uri.get(name).is_none_or(|it| it == value.as_bytes());
        if attributes.iter().all(matches) {
            matching.push(slot);
        }
        labels.push(format!("`{}`", token.label()));
    }
    let all = labels.join(", ");
    match matching[..] {
        [slot] => Ok(slot),
        [] if all.is_empty() => bail!("the module has no token; is it plugged in and initialised?"),
        [] => bail!("no token matches; the module has {all}"),
        _ => bail!("several tokens match; choose among {all} with token= or serial="),
    }
}

/// The library's own texts run to a paragraph each.
pub(super) fn explain(error: Error) -> anyhow::Error {
    let Error::Pkcs11(code, _) = error else { return anyhow!("{error}") };
    let meaning = match code {
        _ if is_wrong_pin(code) => "the PIN is wrong",
        RvError::PinLocked => "the PIN is locked",
        RvError::MechanismInvalid | RvError::CurveNotSupported => "the module lacks this scheme",
        RvError::KeyFunctionNotPermitted => "the key may not sign",
        RvError::UserNotLoggedIn => {
            "the module has logged the user out, or wants the PIN for each signature"
        }
        _ if has_ended(&error) => "the module or its key has gone away",
        _ => "the module refused",
    };
    anyhow!("{meaning} (PKCS#11 error {code:?})")
}
