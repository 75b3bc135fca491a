//! The functions of the header. Each pointer is null, or valid as the header describes it.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;
use core::net::IpAddr;
use core::time::Duration;

use sigcast_core::command::Value;
use sigcast_core::{Stream, Timestamp};

use crate::command::Commands;
use crate::flow::Flow;
use crate::scheme::Key;
use crate::state::Stored;
use crate::{Settings, Status};

const NO_CLOCK: u64 = u64::MAX;

/// The caller's memory. It holds a verifier only while `mark` is that verifier's own.
#[repr(C)]
struct Slot<T> {
    mark: u64,
    verifier: MaybeUninit<T>,
}

trait Marked {
    const MARK: u64;
}

impl Marked for Flow {
    const MARK: u64 = u64::from_be_bytes(*b"sc-flow1");
}

impl Marked for Commands {
    const MARK: u64 = u64::from_be_bytes(*b"sc-cmds1");
}

// The header's sizes are for 32-bit processors.
#[cfg(target_os = "none")]
const _: () = assert!(size_of::<Slot<Flow>>() <= 8 * 192 && align_of::<Slot<Flow>>() <= 8);
#[cfg(target_os = "none")]
const _: () = assert!(size_of::<Slot<Commands>>() <= 8 * 592 && align_of::<Slot<Commands>>() <= 8);

/// A pointer and a length.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Span(*const u8, usize);

#[repr(C)]
struct CSettings {
    key: Span,
    stream: Name,
    state: Option<&'static Stored>,
    max_age_ms: u32,
}

/// A string that ends in a zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Name(*const c_char);

#[derive(Default)]
#[repr(C)]
struct CPacket {
    payload: Span,
    signed_at: u64,
    sequence: u32,
    piece_index: u16,
    piece_count: u16,
    payload_id: [u8; 8],
}

#[derive(Default)]
#[repr(C)]
struct CCommand {
    body: Span,
    signed_at: u64,
}

#[derive(Default)]
#[repr(C)]
struct CValue {
    integer: i64,
    bytes: Span,
    address: [u8; 16],
    kind: i32,
}

type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

impl Span {
    fn of(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len())
    }

    fn bytes(self) -> Result<&'static [u8], Status> {
        // SAFETY: a span comes from the caller, who keeps a key in place, and a datagram during its call.
        let bytes = || unsafe { core::slice::from_raw_parts(self.0, self.1) };
        (!self.0.is_null() && self.1 <= isize::MAX as usize).then(bytes).ok_or(Status::Misuse)
    }
}

impl Name {
    /// Null is the empty name.
    fn text(&self) -> Result<&str, Status> {
        // SAFETY: a name comes from the caller, who ends it with a zero.
        let text = || unsafe { CStr::from_ptr(self.0) }.to_str().map_err(|_| Status::Misuse);
        if self.0.is_null() { Ok("") } else { text() }
    }
}

impl CSettings {
    fn read(&self) -> Result<Settings, Status> {
        let max_age =
            Some(Duration::from_millis(self.max_age_ms.into())).filter(|it| !it.is_zero());
        Ok(Settings {
            key: self.key.bytes()?,
            stream: Stream::named(self.stream.text()?),
            state: self.state.copied(),
            max_age: max_age.ok_or(Status::Misuse)?,
        })
    }
}

impl<T: Marked> Slot<T> {
    fn get(slot: Option<&Self>) -> Result<&T, Status> {
        let slot = slot.filter(|slot| slot.mark == T::MARK).ok_or(Status::Misuse)?;
        // SAFETY: only `start` sets the mark, after it has written the verifier.
        Ok(unsafe { slot.verifier.assume_init_ref() })
    }

    fn get_mut(slot: Option<&mut Self>) -> Result<&mut T, Status> {
        let slot = slot.filter(|slot| slot.mark == T::MARK).ok_or(Status::Misuse)?;
        // SAFETY: as above.
        Ok(unsafe { slot.verifier.assume_init_mut() })
    }

    /// `fill` must write the verifier, unless it fails.
    fn start(
        slot: Option<&mut Self>,
        settings: Option<&CSettings>,
        fill: impl FnOnce(&mut MaybeUninit<T>, &Settings) -> Result<(), Status>,
    ) -> Status {
        let Some(Self { mark, verifier }) = slot else { return Status::Misuse };
        let settings = settings.ok_or(Status::Misuse).and_then(CSettings::read);
        let filled = settings.and_then(|settings| fill(verifier, &settings));
        *mark = if filled.is_ok() { T::MARK } else { 0 };
        filled.err().unwrap_or(Status::Ok)
    }
}

fn start_flow(
    flow: Option<&mut Slot<Flow>>,
    settings: Option<&CSettings>,
    read_key: impl FnOnce(&'static [u8]) -> Option<Key>,
) -> Status {
    Slot::start(flow, settings, |place, settings| {
        Flow::new(read_key(settings.key), settings).map(|flow| _ = place.write(flow))
    })
}

/// Writes what `work` gives, or clears the result.
fn answer<T: Default>(
    out: Out<'_, T>,
    work: impl FnOnce() -> Result<(Status, T), Status>,
) -> Status {
    let Some(out) = out else { return Status::Misuse };
    let (status, result) = work().unwrap_or_else(|status| (status, T::default()));
    out.write(result);
    status
}

fn clock(now: u64) -> Option<Timestamp> {
    (now != NO_CLOCK).then_some(Timestamp::from_micros(now))
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_start_ed25519(
    flow: Option<&mut Slot<Flow>>,
    settings: Option<&CSettings>,
) -> Status {
    start_flow(flow, settings, Key::ed25519)
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_start_effs(
    flow: Option<&mut Slot<Flow>>,
    settings: Option<&CSettings>,
) -> Status {
    start_flow(flow, settings, Key::effs)
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_start_commands(
    commands: Option<&mut Slot<Commands>>,
    settings: Option<&CSettings>,
) -> Status {
    Slot::start(commands, settings, |place, settings| {
        place.write(Commands::blank(settings)).start(settings)
    })
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_verify_packet(
    flow: Option<&mut Slot<Flow>>,
    datagram: *const u8,
    len: usize,
    now: u64,
    out: Out<'_, CPacket>,
) -> Status {
    answer(out, || {
        let datagram = Span(datagram, len).bytes()?;
        let packet = Slot::get_mut(flow)?.verify(datagram, clock(now))?;
        let whole = CPacket {
            payload: Span::of(packet.header().payload(datagram)),
            signed_at: packet.signed_at().as_micros(),
            sequence: packet.sequence(),
            piece_count: 1,
            ..CPacket::default()
        };
        Ok(match (packet.mark(), packet.piece()) {
            (Some(_), _) => (Status::Mark, whole),
            (_, Some(piece)) => {
                let (piece_index, piece_count) = (piece.index() as u16, piece.count() as u16);
                let payload_id = piece.payload_id;
                (Status::Piece, CPacket { piece_index, piece_count, payload_id, ..whole })
            }
            _ => (Status::Ok, whole),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_verify_command(
    commands: Option<&mut Slot<Commands>>,
    datagram: *const u8,
    len: usize,
    now: u64,
    out: Out<'_, CCommand>,
) -> Status {
    answer(out, || {
        let datagram = Span(datagram, len).bytes()?;
        let (signed_at, body) = Slot::get_mut(commands)?.verify(datagram, clock(now))?;
        Ok((Status::Ok, CCommand { body: Span::of(body), signed_at: signed_at.as_micros() }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_field(
    commands: Option<&Slot<Commands>>,
    command: Option<&CCommand>,
    name: Name,
    out: Out<'_, CValue>,
) -> Status {
    answer(out, || {
        let body = command.ok_or(Status::Misuse)?.body.bytes()?;
        let mut out = CValue::default();
        let mut address = |octets: &[u8]| {
            out.address[..octets.len()].copy_from_slice(octets);
            (6, 0, Span(core::ptr::null(), octets.len()))
        };
        (out.kind, out.integer, out.bytes) = match Slot::get(commands)?.field(body, name.text()?) {
            Some(Value::Absent) => (1, 0, Span::default()),
            Some(Value::Boolean(truth)) => (2, truth.into(), Span::default()),
            Some(Value::Integer(number)) => (3, number, Span::default()),
            Some(Value::Text(text)) => (4, 0, Span::of(text.as_bytes())),
            Some(Value::Bytes(bytes)) => (5, 0, Span::of(bytes)),
            Some(Value::Address(IpAddr::V4(it))) => address(&it.octets()),
            Some(Value::Address(IpAddr::V6(it))) => address(&it.octets()),
            _ => return Err(Status::Misuse),
        };
        Ok((Status::Ok, out))
    })
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_flow_state(flow: Option<&Slot<Flow>>, out: Out<'_, Stored>) -> Status {
    answer(out, || Ok((Status::Ok, Slot::get(flow)?.state())))
}

#[unsafe(no_mangle)]
extern "C" fn sigcast_device_commands_state(
    commands: Option<&Slot<Commands>>,
    out: Out<'_, Stored>,
) -> Status {
    answer(out, || Ok((Status::Ok, Slot::get(commands)?.state())))
}
