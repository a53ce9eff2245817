//! Remembers a card that stopped answering, across restarts: each further read of a wedged NOC risks the host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::discovery::CardInfo;
use crate::sysroot::read_line;

const DIRECTORY: &str = "lost";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    why: String,
    /// Changes when the host reboots or the kernel probes the card again.
    incarnation: Option<String>,
    /// Words that the host had read over this NOC. A reset zeroes the count, and a wedged NOC cannot wrap it.
    /// A dead link reads as all ones, so its return is a drop too.
    words_read: Option<u64>,
    noc: u8,
}

pub struct LostMarker {
    path: PathBuf,
    card: CardInfo,
    entry: Option<Entry>,
}

impl LostMarker {
    pub fn load(card: &CardInfo, directory: &Path) -> Self {
        let path = directory.join(DIRECTORY).join(&card.pci_address);
        let doubt = |why: String| Entry { why, ..Entry::default() };
        let entry = match fs::read(&path) {
            Ok(bytes) => {
                Some(serde_json::from_slice(&bytes).unwrap_or_else(|_| doubt("the card was lost earlier".to_owned())))
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            Err(error) => {
                Some(doubt(format!("the card may be lost, and this user cannot tell from {}: {error}", path.display())))
            }
        };
        Self { path, card: card.clone(), entry }
    }

    /// Why the card must be left alone, unless it has since been reset. Nothing read here crosses the NOC.
    pub fn reason(&self) -> Option<String> {
        let entry = self.entry.as_ref()?;
        let is_new = entry.incarnation.as_ref().zip(self.incarnation()).is_some_and(|(then, now)| *then != now);
        let advice = "It is left alone until it is reset, or until `stallscope resume`";
        (!is_new && self.count_has_dropped() != Some(true)).then(|| format!("{}. {advice}", entry.why))
    }

    pub fn remember(&mut self, why: &str, noc: u8) {
        let entry =
            Entry { why: why.to_owned(), incarnation: self.incarnation(), words_read: self.card.words_read(noc), noc };
        let saved = fs::create_dir_all(self.path.with_file_name("")).and_then(|()| {
            let file = fs::File::create(&self.path)?;
            serde_json::to_writer(&file, &entry)?;
            file.sync_all()
        });
        if let Err(error) = saved {
            log::error!("cannot write {}, so a restart would read the card again: {error}", self.path.display());
        }
        self.entry = Some(entry);
    }

    /// A reset notice names no card, so it counts only if this card's own counter does not contradict it.
    pub fn note_reset(&mut self) {
        if self.count_has_dropped() != Some(false) {
            self.forget();
        }
    }

    pub fn forget(&mut self) {
        if self.entry.take().is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }

    fn count_has_dropped(&self) -> Option<bool> {
        let entry = self.entry.as_ref()?;
        Some(self.card.words_read(entry.noc)? < entry.words_read.filter(|&count| count > 0)?)
    }

    fn incarnation(&self) -> Option<String> {
        let node = fs::metadata(self.card.nodes().first()?).ok()?;
        let born = node.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let boot = read_line(&self.card.sysroot.join("/proc/sys/kernel/random/boot_id")).unwrap_or_default();
        Some(format!("{boot} {} {}", node.ino(), born.unwrap_or_default().as_nanos()))
    }
}
