//! The signer of commands, and its masks.

use std::ffi::c_char;

use sigcast::command::Signer;
use sigcast::flow::Stream;
use sigcast::{Locked, Timestamp};

use super::key::sigcast_command_secret_key;
use super::value::sigcast_command;
use crate::memory::{array, array_mut, sigcast_buffer, sigcast_time, string};
use crate::settings::{SIGCAST_MASKS, Settings, sigcast_setting};
use crate::status::{given, guarded, making, release, sigcast_status};

/// Signs one stream's commands: in microseconds while a mask is ready, and otherwise in the time
/// of an RSA signature. Its pool of masks starts empty, also in the child of a fork.
pub struct sigcast_command_signer(Locked<Signer>);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_signer_new(
    key: Option<&sigcast_command_secret_key>,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
    signer: Option<&mut *mut sigcast_command_signer>,
) -> sigcast_status {
    making(signer, || {
        // SAFETY: the caller's promise.
        let (stream, settings) = unsafe {
            (string(stream, "stream")?, Settings::read(settings, setting_count, &[SIGCAST_MASKS])?)
        };
        let masks = settings.count(SIGCAST_MASKS).unwrap_or(4096);
        let made = Signer::new(&given(key, "key")?.0, Stream::named(stream), masks)?;
        Ok(sigcast_command_signer(made.into()))
    })
}

/// Makes one mask if one is needed, and says whether it `made` one. Signing goes on meanwhile, so
/// give this a thread of its own. Masks last for 17 minutes: call it also while nothing is signed.
/// Call it at least once a second, and a jump of the clock, as in a restored snapshot, empties the pool.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_signer_refill(
    signer: Option<&sigcast_command_signer>,
    now: sigcast_time,
    made: Option<&mut bool>,
) -> sigcast_status {
    guarded(|| {
        let made = given(made, "made")?;
        let refiller = given(signer, "signer")?.0.lock()?.refiller();
        *made = refiller.refill(Timestamp::from_micros(now))?;
        Ok(())
    })
}

/// Writes each command's datagram to its buffer. `written` may be null; after a failure it says how
/// many were written before. If `now` is up to ten seconds before the last command's date, that
/// date is used again, so that commands keep their order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_signer_sign(
    signer: Option<&sigcast_command_signer>,
    commands: *const sigcast_command,
    count: usize,
    now: sigcast_time,
    datagrams: *mut sigcast_buffer,
    written: Option<&mut usize>,
) -> sigcast_status {
    let mut done = 0;
    let status = guarded(|| {
        let (mut signer, mut values) = (given(signer, "signer")?.0.lock()?, Vec::new());
        // SAFETY: the caller's promise, for the arrays and for all that they point to.
        unsafe {
            let datagrams = array_mut(datagrams, count, "datagrams")?;
            for (command, datagram) in array(commands, count, "commands")?.iter().zip(datagrams) {
                values.clear();
                for field in array(command.fields, command.field_count, "fields")? {
                    values.push((string(field.name, "a field's name")?, field.value.read()?));
                }
                datagram.write(signer.sign_in_order(&values, Timestamp::from_micros(now))?)?;
                done += 1;
            }
        }
        Ok(())
    });
    written.into_iter().for_each(|written| *written = done);
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_signer_free(signer: Option<Box<sigcast_command_signer>>) {
    release(signer);
}
