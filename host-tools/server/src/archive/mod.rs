//! The recordings of every host, as `hosts/HOST/{history,incidents}/*.stall`, which every other command reads.

pub mod names;
mod replica;
pub mod retention;

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use ring::rand::{SecureRandom, SystemRandom};
use stallscope_protocol::FILE_EXTENSION;
use stallscope_protocol::lock::FileLock;
use stallscope_protocol::uplink::{FileId, FileKind};

pub use self::replica::Appended;
use self::replica::{Replica, sync_directory};
use crate::ServerError;
use crate::time::Time;

/// In a host's directory: its name as it gave it.
const HOST_NAME_FILE: &str = "name";
const REPLICAS_PER_HOST: usize = 6;

pub struct Archive {
    /// Random, and lost with the recordings, so that agents can tell when to send everything again.
    pub id: String,
    root: PathBuf,
    /// By host: the files written last, newest first. A host's lock is held while it syncs, and no other waits.
    replicas: Mutex<HashMap<String, Arc<Mutex<VecDeque<Replica>>>>>,
    _lock: FileLock,
}

#[derive(Clone, Debug)]
pub struct StoredFile {
    pub host: String,
    pub name: String,
    pub path: PathBuf,
    pub bytes: u64,
    pub modified: Time,
}

impl Archive {
    pub fn open(directory: &Path) -> Result<Self, ServerError> {
        let root = directory.join("hosts");
        let lock = create_directory(&root).and_then(|()| File::open(directory));
        let lock = lock.map_err(ServerError::in_file(directory))?;
        let lock = FileLock::try_take(lock).map_err(|error| match error {
            TryLockError::WouldBlock => ServerError::DirectoryInUse(directory.to_owned()),
            TryLockError::Error(cause) => ServerError::in_file(directory)(cause),
        })?;
        // No host's directory starts with a dot.
        let id_file = root.join(".store");
        let id = match fs::read_to_string(&id_file) {
            Ok(id) if !id.is_empty() => id,
            _ => {
                let id = random_id()?;
                write_durably(&id_file, &id).and(sync_directory(directory)).map_err(ServerError::in_file(&id_file))?;
                id
            }
        };
        Ok(Self { id, root, replicas: Mutex::default(), _lock: lock })
    }

    pub fn path(&self, host: &str, kind: FileKind, name: &str) -> PathBuf {
        self.root.join(names::host_directory(host)).join(names::kind_directory(kind)).join(name)
    }

    /// Durable on return. A file that has reached `limit` takes no more.
    pub fn append(&self, host: &str, file: &FileId, frames: &[u8], limit: u64) -> io::Result<Appended> {
        let path = self.path(host, file.kind, &names::file_name(file));
        let replicas = self.replicas.lock().entry(host.to_owned()).or_default().clone();
        let mut replicas = replicas.lock();
        let known = replicas.iter().position(|replica| replica.path == path).and_then(|at| replicas.remove(at));
        let mut replica = match known.filter(Replica::is_intact) {
            Some(replica) => replica,
            None => self.prepare(host).and_then(|()| Replica::open(path))?,
        };
        let appended = match replica.length < limit {
            true => Ok(replica.append(frames)?),
            false => Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("a file may have {limit} bytes"))),
        };
        replicas.push_front(replica);
        replicas.truncate(REPLICAS_PER_HOST);
        appended
    }

    /// The name comes last, so a directory that has it is complete.
    fn prepare(&self, host: &str) -> io::Result<()> {
        let directory = self.root.join(names::host_directory(host));
        let parts = [FileKind::History, FileKind::Incident].map(|kind| directory.join(names::kind_directory(kind)));
        let name_file = directory.join(HOST_NAME_FILE);
        if parts.iter().all(|part| part.is_dir()) && fs::read(&name_file).is_ok_and(|name| name == host.as_bytes()) {
            return Ok(());
        }
        parts.iter().try_for_each(|part| create_directory(part))?;
        sync_directory(&self.root)?;
        write_durably(&name_file, host)
    }

    /// Of every host.
    pub fn list(&self, kind: FileKind) -> Vec<StoredFile> {
        let hosts = self.host_directories().filter_map(|directory| self.host_of(&directory));
        hosts.flat_map(|host| self.list_host(&host, kind)).collect()
    }

    fn host_directories(&self) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        entries.filter(|entry| entry.path().is_dir()).filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// A plain name is that of the directory too, so it needs no file.
    fn host_of(&self, directory: &str) -> Option<String> {
        let written = fs::read_to_string(self.root.join(directory).join(HOST_NAME_FILE)).ok();
        written.into_iter().chain([directory.to_owned()]).find(|host| names::host_directory(host) == directory)
    }

    /// Writes each name again that is missing or damaged, from the names that are `known`.
    pub fn restore_names(&self, known: &[String]) {
        for directory in self.host_directories() {
            let recalled = || known.iter().find(|host| names::host_directory(host) == directory).cloned();
            let file = self.root.join(&directory).join(HOST_NAME_FILE);
            match self.host_of(&directory).or_else(recalled).map(|host| self.prepare(&host)) {
                Some(Ok(())) => {}
                Some(Err(error)) => log::error!("cannot write {}: {error}", file.display()),
                None => log::error!("a host's recordings are left out until its name is written in {}", file.display()),
            }
        }
    }

    /// Oldest first.
    pub fn list_host(&self, host: &str, kind: FileKind) -> Vec<StoredFile> {
        let stored = |entry: fs::DirEntry| {
            let path = Some(entry.path()).filter(|path| path.extension().is_some_and(|end| end == FILE_EXTENSION))?;
            let (name, about) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
            let modified = about.modified().ok()?.into();
            Some(StoredFile { host: host.to_owned(), name, path, bytes: about.len(), modified })
        };
        let entries = fs::read_dir(self.path(host, kind, "")).into_iter().flatten().flatten();
        entries.filter_map(stored).sorted_by(|a, b| a.name.cmp(&b.name)).collect()
    }

    /// Removes a host's directory if it holds no recording.
    pub fn forget(&self, host: &str) {
        self.replicas.lock().remove(host);
        if [FileKind::Incident, FileKind::History].iter().all(|&kind| fs::remove_dir(self.path(host, kind, "")).is_ok())
        {
            let directory = self.root.join(names::host_directory(host));
            let _ = fs::remove_file(directory.join(HOST_NAME_FILE)).and_then(|()| fs::remove_dir(directory));
        }
    }
}

pub fn random_id() -> io::Result<String> {
    let mut bytes = [0; 16];
    SystemRandom::new().fill(&mut bytes).map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}

fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o750).create(path)
}

fn write_durably(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    path.parent().map_or(Ok(()), sync_directory)
}
