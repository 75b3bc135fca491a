//! What Linux tells a process when its virtual machine has been restored from a snapshot, or cloned.
//!
//! The hypervisor's generation id has no file and no event. The kernel reseeds its generator when
//! that id changes, and logs a line. Only the newer VMClock device has a counter that can be read.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use memmap2::{MmapOptions, MmapRaw};

const VMCLOCK: &str = "/dev/vmclock0";
const KERNEL_LOG: &str = "/dev/kmsg";

// From `struct vmclock_abi`, in the kernel's `uapi/linux/vmclock-abi.h`.
const MAGIC: [u8; 4] = *b"VCLK";
const DISRUPTION_MARKER_AT: usize = 16;
const FLAGS_AT: usize = 24;
const GENERATION_AT: usize = 104;
const HAS_GENERATION: u64 = 1 << 8;
const PAGE: usize = 4096;

/// From `add_vmfork_randomness`, in the kernel's `drivers/char/random.c`.
const FORK_MESSAGE: &[u8] = b"crng reseeded due to virtual machine fork";
/// The kernel refuses a buffer that is shorter than its next record.
const MAX_RECORD: usize = 8192;
/// A longer backlog is skipped, so that a flooded log cannot hold up a signature.
const MAX_BACKLOG: usize = 1024;

/// Follows whichever of the two reports this process may read, which can be neither.
#[derive(Default)]
pub(super) struct Generation {
    vmclock: Option<VmClock>,
    log: Option<KernelLog>,
}

/// The hypervisor changes this page before the restored machine runs. To read it takes no system call.
struct VmClock {
    page: MmapRaw,
    counters: [u64; 2],
}

struct KernelLog {
    /// `None` only while the log is being dropped.
    file: Option<File>,
    record: Vec<u8>,
    process: u32,
}

impl Generation {
    pub(super) fn of_this_machine() -> Self {
        if cfg!(target_os = "linux") { Self::open(VMCLOCK, KERNEL_LOG) } else { Self::default() }
    }

    /// The device that reports a new generation.
    pub(super) fn device(&self) -> Option<&'static str> {
        self.log.as_ref().map(|_| KERNEL_LOG).or(self.vmclock.as_ref().map(|_| VMCLOCK))
    }

    /// Whether the machine may have been restored since the last call.
    pub(super) fn has_changed(&mut self) -> bool {
        self.vmclock.as_mut().is_some_and(VmClock::has_changed)
            | self.log.as_mut().is_some_and(KernelLog::may_tell_of_fork)
    }

    fn open(vmclock: &str, log: &str) -> Self {
        let vmclock = VmClock::open(vmclock);
        let suffices = |vmclock: &VmClock| vmclock.word(FLAGS_AT) & HAS_GENERATION != 0;
        let log = if vmclock.as_ref().is_some_and(suffices) { None } else { KernelLog::open(log) };
        Self { vmclock, log }
    }
}

impl VmClock {
    fn open(path: &str) -> Option<Self> {
        let (mut file, mut magic) = (File::open(path).ok()?, [0; 4]);
        file.read_exact(&mut magic).ok().filter(|()| magic == MAGIC)?;
        let page = MmapOptions::new().len(PAGE).map_raw_read_only(&file).ok()?;
        let mut vmclock = Self { page, counters: [0; 2] };
        vmclock.counters = vmclock.read_counters();
        Some(vmclock)
    }

    fn has_changed(&mut self) -> bool {
        let counters = self.read_counters();
        std::mem::replace(&mut self.counters, counters) != counters
    }

    /// An older hypervisor has only the marker, which a migration changes too.
    fn read_counters(&self) -> [u64; 2] {
        [DISRUPTION_MARKER_AT, GENERATION_AT].map(|offset| self.word(offset))
    }

    fn word(&self, offset: usize) -> u64 {
        // SAFETY: each offset is a multiple of 8 within the mapped page. The read is volatile
        // because the hypervisor writes there.
        u64::from_le(unsafe { self.page.as_ptr().add(offset).cast::<u64>().read_volatile() })
    }
}

impl KernelLog {
    fn open(path: &str) -> Option<Self> {
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        file.seek(SeekFrom::End(0)).ok()?;
        Some(Self { file: Some(file), record: vec![0; MAX_RECORD], process: std::process::id() })
    }

    /// Reads the new records. Any that was missed may have been the one.
    fn may_tell_of_fork(&mut self) -> bool {
        let Some(file) = &mut self.file else { return false };
        let mut has_told = false;
        for _ in 0..MAX_BACKLOG {
            match file.read(&mut self.record) {
                Ok(0) => return has_told,
                Ok(len) => {
                    let mut pieces = self.record[..len].windows(FORK_MESSAGE.len());
                    has_told |= pieces.any(|piece| piece == FORK_MESSAGE);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return has_told,
                Err(_) => break,
            }
        }
        let _ = file.seek(SeekFrom::End(0));
        true
    }
}

impl Drop for KernelLog {
    /// The child of a fork may have closed all descriptors, and given this number to another file.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.file.take());
        }
    }
}
