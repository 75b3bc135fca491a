//! A group's directory. Its database is the truth, and `group.pub` and `group.update` are copies from it.
//!
//! A credential leaves only after it is recorded, so no crash makes a member whose packets open to nobody.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use redb::backends::FileBackend;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use sigcast::group::{Credential, Group, Issuer, Request, Update};
use sigcast_io::{console, files};

use super::overlay::Overlay;

const VERSION: &str = "1";
/// A check reads each page once.
const CACHE_BYTES: usize = 16 << 20;
const DATABASE: &str = "registry.db";
const CONTRADICTION: &str = "its pages contradict each other";
/// `version`, and `group` as PEM.
const ABOUT: TableDefinition<&str, &str> = TableDefinition::new("about");
/// The update has a table of its own, since it grows with the members.
const UPDATE: TableDefinition<(), &str> = TableDefinition::new("update");
/// By name: the request as PEM, and the first epoch without that member.
const MEMBERS: TableDefinition<&str, (&str, Option<u16>)> = TableDefinition::new("members");
const NAME_OF_MEMBER_ID: TableDefinition<[u8; 32], &str> = TableDefinition::new("member ids");
/// By id, for all epochs: the member's name, and the credential.
const CREDENTIALS: TableDefinition<[u8; 48], (&str, &[u8])> = TableDefinition::new("credentials");

pub struct Registry {
    directory: PathBuf,
    database: Database,
    group: Group,
    _lock: File,
}

impl Registry {
    /// Writes the `secrets` under their names. `group.pub` comes last, so a group that has it is whole.
    pub fn create(directory: &Path, update: &Update, secrets: &[(String, &str)]) -> Result<()> {
        ensure!(
            directory.symlink_metadata().is_err()
                || directory.read_dir().is_ok_and(|mut entries| entries.next().is_none()),
            "{} exists and is no empty directory; a new group never overwrites",
            directory.display()
        );
        let create = || {
            DirBuilder::new().recursive(true).create(directory)?;
            for (name, secret) in secrets {
                files::create_durably(&directory.join(name), secret.as_bytes(), 0o600)?;
            }
            let mut options = File::options();
            options.read(true).write(true).create_new(true).mode(0o600);
            let database = on_disk(options.open(directory.join(DATABASE))?)?;
            let group = update.group().clone();
            let registry =
                Self { _lock: lock(directory)?, directory: directory.into(), database, group };
            registry.write(|change| {
                change.open_table(ABOUT)?.insert("version", VERSION)?;
                drop((change.open_table(MEMBERS)?, change.open_table(CREDENTIALS)?));
                store_update(change, update)
            })?;
            registry.publish().map(drop)
        };
        create().with_context(|| format!("cannot make the group in {}", directory.display()))
    }

    /// Opens the registry for a change. Waits for any other process that has it open, and checks every page.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::open_with(directory, |path| {
            let (_, is_clean) = check(path)?;
            let file = File::options().read(true).write(true).open(path);
            let mut database = on_disk(file.context("it cannot be written")?)?;
            if !is_clean {
                database.check_integrity()?;
            }
            Ok(database)
        })
    }

    /// Like [`Self::open`], for reading, which changes nothing on the disk.
    pub fn read(directory: &Path) -> Result<Self> {
        Self::open_with(directory, |path| Ok(check(path)?.0))
    }

    /// For `work` that verifies all it finds, and so needs no check that takes longer in a larger group.
    /// Where it fails, the registry is checked, so that damage is named as the cause.
    pub fn look_up<T>(
        directory: &Path,
        work: impl FnOnce(&dyn Fn() -> Result<Self>) -> Result<T>,
    ) -> Result<T> {
        let open = || Self::open_with(directory, |path| Ok(in_memory(File::open(path)?)?));
        without_panics(|| work(&open)).or_else(|cause| Self::read(directory).and(Err(cause)))
    }

    /// Fails if any page is damaged.
    pub fn ensure_intact(&self) -> Result<()> {
        check(&self.directory.join(DATABASE)).map(drop)
    }

    fn open_with(directory: &Path, open: impl FnOnce(&Path) -> Result<Database>) -> Result<Self> {
        let path = directory.join(DATABASE);
        ensure!(
            path.is_file(),
            "{} has no {DATABASE}; name the directory that `sigcast group create` made",
            directory.display()
        );
        let open = || {
            let (lock, database) = (lock(directory)?, open(&path)?);
            let about = database.begin_read()?.open_table(ABOUT)?;
            ensure!(
                about.get("version")?.is_some_and(|found| found.value() == VERSION),
                "it is of a later version; keep it, and use a later sigcast"
            );
            let group =
                Group::parse(about.get("group")?.context("it holds no group")?.value().as_bytes())?;
            Ok(Self { directory: directory.into(), database, group, _lock: lock })
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn issuer(&self) -> Result<Issuer> {
        crate::keys::group::read(&self.directory.join("issuer.key"), Issuer::parse)
    }

    /// Brings the public files up to date, as after a crash, and returns the update.
    pub fn publish(&self) -> Result<Update> {
        if let Ok(published) = crate::keys::group::read_group(&self.directory) {
            let later = self.group.later(&published);
            let is_behind = later.map_or(true, |later| later.epoch() > self.group.epoch());
            ensure!(
                !is_behind,
                "{DATABASE} does not know the group.pub beside it; if it is from a backup, restore a later one"
            );
        }
        let table = self.database.begin_read()?.open_table(UPDATE)?;
        let stored = table.get(())?.context("the registry holds no update")?;
        for (name, content) in
            [("group.update", stored.value()), ("group.pub", &self.group.to_pem())]
        {
            let path = self.directory.join(name);
            if !fs::read(&path).is_ok_and(|found| found == content.as_bytes()) {
                files::replace_durably(&path, content.as_bytes())?;
            }
        }
        Ok(Update::parse(stored.value().as_bytes())?)
    }

    /// A member's request, and the epoch from which that member is revoked.
    pub fn member(&self, name: &str) -> Result<Option<(Request, Option<u16>)>> {
        let found = self.database.begin_read()?.open_table(MEMBERS)?.get(name)?;
        found.map(|found| decode_member(found.value())).transpose()
    }

    /// All members, in the order of their names.
    pub fn members(&self) -> Result<Vec<(Request, Option<u16>)>> {
        let table = self.database.begin_read()?.open_table(MEMBERS)?;
        table.iter()?.map(|entry| decode_member(entry?.1.value())).collect()
    }

    /// Whose credential an opening gave.
    pub fn holder_of(&self, id: [u8; 48]) -> Result<Option<(Request, Credential)>> {
        let Some(found) = self.database.begin_read()?.open_table(CREDENTIALS)?.get(id)? else {
            return Ok(None);
        };
        let (name, credential) = found.value();
        Ok(self.member(name)?.map(|(request, _)| request).zip(Credential::from_bytes(credential)))
    }

    /// Records a member and returns its credential. The same request can be answered again.
    pub fn admit(&self, request: &Request) -> Result<Credential> {
        self.publish()?;
        let (name, credential) = (request.name(), self.issuer()?.admit(&self.group, request)?);
        match self.member(name)? {
            Some((_, Some(epoch))) => bail!(
                "{name} is revoked since epoch {epoch}, and keeps that name for its old packets; choose another"
            ),
            Some((known, _)) if known.member_id() != request.member_id() => {
                bail!("another member is named {name}")
            }
            Some(_) => return Ok(credential),
            None => {}
        }
        self.write(|change| {
            let mut names = change.open_table(NAME_OF_MEMBER_ID)?;
            if let Some(other) = names.insert(request.member_id().as_bytes(), name)? {
                bail!("that key has joined as {} already", other.value());
            }
            change.open_table(MEMBERS)?.insert(name, (&*request.to_pem(), None))?;
            store_credentials(change, [(request, &credential)].into_iter())
        })?;
        Ok(credential)
    }

    /// Records an epoch with the credentials of all who remain, and publishes it.
    pub fn begin_epoch<'a>(
        &mut self,
        update: &Update,
        revoked: &[Request],
        remaining: impl Iterator<Item = (&'a Request, &'a Credential)>,
    ) -> Result<()> {
        self.write(|change| {
            for request in revoked {
                let record = (&*request.to_pem(), Some(update.group().epoch()));
                change.open_table(MEMBERS)?.insert(request.name(), record)?;
            }
            store_credentials(change, remaining)?;
            store_update(change, update)
        })?;
        self.group = update.group().clone();
        self.publish().map(drop)
    }

    /// Adds so many records that belong to no key, to measure a registry of that size.
    pub fn pad(&self, like: &Request, members: u64) -> Result<()> {
        let (request, mut rng) = (like.to_pem(), fastrand::Rng::with_seed(members));
        self.write(|change| {
            let (mut names, mut credentials) =
                (change.open_table(MEMBERS)?, change.open_table(CREDENTIALS)?);
            for name in (0..members).map(|number| format!("padding {number}")) {
                names.insert(&*name, (&*request, Some(0)))?;
                credentials.insert(std::array::from_fn(|_| rng.u8(..)), (&*name, &[0; 81][..]))?;
            }
            Ok(())
        })
    }

    fn write(&self, make: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
        let cannot = |cause: redb::Error| {
            anyhow!("cannot write {}: {cause}", self.directory.join(DATABASE).display())
        };
        let mut change = self.database.begin_write().map_err(|cause| cannot(cause.into()))?;
        // Or the first opening after a crash would read the whole file.
        change.set_quick_repair(true);
        make(&change)?;
        change.commit().map_err(|cause| cannot(cause.into()))
    }
}

fn on_disk(file: File) -> Result<Database, redb::DatabaseError> {
    Database::builder().create_with_backend(FileBackend::new(file)?)
}

fn in_memory(file: File) -> Result<Database, redb::DatabaseError> {
    Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(Overlay::over(file)?)
}

/// Holds every page against its checksum, which redb does not do when it reads one. Returns the
/// database, and whether its record of free pages was right too.
fn check(path: &Path) -> Result<(Database, bool)> {
    let file = File::open(path)?;
    let checked = without_panics(|| {
        let mut database = in_memory(file)?;
        let is_clean = database.check_integrity()?;
        database.begin_read()?.open_table(ABOUT)?;
        Ok((database, is_clean))
    });
    checked.map_err(|cause| match cause.downcast_ref() {
        Some(redb::DatabaseError::Storage(redb::StorageError::Io(error)))
            if error.raw_os_error().is_some() =>
        {
            cause
        }
        _ => damaged(cause),
    })
}

fn damaged(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("it is damaged ({cause}), and is left as it is; restore it from a backup")
}

/// redb panics on some damage.
fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (hook, has_panicked) = (panic::take_hook(), AtomicBool::new(false));
    panic::set_hook(Box::new(move |_| {
        // A second panic comes from a destructor during the first, and would abort the program.
        if has_panicked.swap(true, Ordering::Relaxed) {
            console::error(format!("cannot open {DATABASE}: {}", damaged(CONTRADICTION)));
            console::flush();
            std::process::exit(2);
        }
    }));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    panic::set_hook(hook);
    outcome.unwrap_or_else(|_| Err(anyhow!(CONTRADICTION)))
}

fn lock(directory: &Path) -> Result<File> {
    let handle = File::open(directory)?;
    handle.lock()?;
    Ok(handle)
}

fn decode_member((request, revoked_from): (&str, Option<u16>)) -> Result<(Request, Option<u16>)> {
    Ok((Request::parse(request.as_bytes()).context("the registry is damaged")?, revoked_from))
}

fn store_update(change: &WriteTransaction, update: &Update) -> Result<()> {
    change.open_table(ABOUT)?.insert("group", &*update.group().to_pem())?;
    change.open_table(UPDATE)?.insert((), &*update.to_pem())?;
    Ok(())
}

fn store_credentials<'a>(
    change: &WriteTransaction,
    credentials: impl Iterator<Item = (&'a Request, &'a Credential)>,
) -> Result<()> {
    let mut table = change.open_table(CREDENTIALS)?;
    for (request, credential) in credentials {
        table.insert(credential.id(), (request.name(), &*credential.to_bytes()))?;
    }
    Ok(())
}
