//! Finding cards through sysfs, without opening them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};
use stallscope_protocol::tenstorrent::Chip;

use crate::sysroot::{Sysroot, read_line, read_number};

const CLASS: &str = "/sys/class/tenstorrent";
const NODES: &str = "/dev/tenstorrent";
const VENDOR: u64 = 0x1E52;
const MAX_CARDS: usize = 32;

#[derive(Clone, Debug)]
pub struct CardInfo {
    pub number: u32,
    pub chip: &'static Chip,
    pub pci_address: String,
    /// The driver's attribute directory.
    pub attributes: PathBuf,
    pub sysroot: Sysroot,
}

impl CardInfo {
    pub fn name(&self) -> String {
        format!("tt{}", self.number)
    }

    /// A card that comes back under another number is a new device.
    pub fn key(&self) -> String {
        format!("{} as {}", self.pci_address, self.name())
    }

    /// Where the host has the card's node.
    pub fn numbered_node(&self) -> PathBuf {
        self.sysroot.join(NODES).join(self.number.to_string())
    }

    /// The nodes that may be this card's, the likeliest first. A device number rules most out without an `open`.
    pub fn nodes(&self) -> Vec<PathBuf> {
        let own_number = self.attribute("dev");
        let may_be_own = |about: fs::Metadata| match own_number.as_ref().filter(|_| about.file_type().is_char_device())
        {
            Some(own) => *own == format!("{}:{}", major(about.rdev()), minor(about.rdev())),
            None => !about.is_dir(),
        };
        let all = entries(&self.sysroot.join(NODES)).map(|(_, path)| path);
        let mut nodes: Vec<PathBuf> = all.filter(|path| path.metadata().is_ok_and(may_be_own)).collect();
        nodes.sort_by_key(|node| *node != self.numbered_node());
        nodes
    }

    /// On Blackhole most attributes are a read over NOC0, so none is read from a card that may be wedged.
    pub fn attribute(&self, name: &str) -> Option<String> {
        read_line(&self.attributes.join(name))
    }

    pub fn driver_version(&self) -> Option<String> {
        read_line(&self.sysroot.join("/sys/module/tenstorrent/version"))
    }

    /// Words that the host has read over a NOC since the last reset; all ones on a dead link. It crosses no NOC.
    pub fn words_read(&self, noc: u8) -> Option<u64> {
        read_number(&self.attributes.join(format!("pcie_perf_counters/mst_rd_data_word_received{noc}")))
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    all.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// The cards that can be recorded, and the name of each other with the reason.
pub fn find_cards(sysroot: &Sysroot) -> (Vec<CardInfo>, Vec<(String, String)>) {
    let numbered = |(name, path): (String, PathBuf)| Some((name.strip_prefix("tenstorrent!")?.parse().ok()?, path));
    let mut found: Vec<(u32, PathBuf)> = entries(&sysroot.join(CLASS)).filter_map(numbered).collect();
    found.sort();
    let (mut cards, mut refused) = (Vec::new(), Vec::new());
    for (number, attributes) in found {
        let pci = attributes.join("device");
        // A card that is half there is arriving or leaving; the next scan will tell.
        let (Some(id), Ok(pci_path)) = (read_number(&pci.join("device")), fs::canonicalize(&pci)) else { continue };
        let mut refuse = |why: String| refused.push((format!("tt{number}"), why));
        match u16::try_from(id).ok().and_then(Chip::with_pci_device) {
            None => refuse(format!("PCI device {id:#06x} is no chip that this release knows")),
            Some(_) if cards.len() == MAX_CARDS => refuse(format!("the limit is {MAX_CARDS} cards a host")),
            Some(chip) => cards.push(CardInfo {
                number,
                chip,
                pci_address: pci_path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                attributes,
                sysroot: sysroot.clone(),
            }),
        }
    }
    (cards, refused)
}

/// What is out of reach beside these cards: each name, and why.
fn unreachable_chips(sysroot: &Sysroot, cards: &[CardInfo]) -> Vec<(String, String)> {
    const REMOTE: &str =
        "the second chip of an n300 is reached only through Ethernet firmware, and polling it breaks resets";
    // Wormhole's attributes are plain BAR reads.
    let is_n300 =
        |card: &&CardInfo| card.chip.arc_tile().is_none() && card.attribute("tt_card_type").as_deref() == Some("n300");
    let remote = cards.iter().filter(is_n300).map(|card| (format!("{}-remote", card.name()), REMOTE.to_owned()));
    let unbound = entries(&sysroot.join("/sys/bus/pci/devices"))
        .filter(|(_, path)| read_number(&path.join("vendor")) == Some(VENDOR) && !path.join("tenstorrent").exists())
        .map(|(address, _)| (address, "the tenstorrent kernel driver is not bound to it".to_owned()));
    remote.chain(unbound).collect()
}

/// Each card's class link, whose target holds its PCI address. `None` when one is no link.
fn class_links(sysroot: &Sysroot) -> Option<BTreeMap<String, PathBuf>> {
    entries(&sysroot.join(CLASS)).map(|(name, path)| Some((name, fs::read_link(path).ok()?))).collect()
}

#[derive(Default)]
pub struct Scanner {
    /// While these stay the same, so do the cards. Reading them takes a system call a card, and finding a card a dozen.
    links: Option<BTreeMap<String, PathBuf>>,
    pub cards: Vec<CardInfo>,
    /// Looking through the whole PCI bus is worth doing only when the cards have changed.
    keys: Option<Vec<String>>,
    unreachable: Vec<(String, String)>,
}

impl Scanner {
    /// Updates `cards`, and gives what cannot be recorded: each name, and why.
    pub fn scan(&mut self, sysroot: &Sysroot) -> Vec<(String, String)> {
        let (links, mut refused) = (class_links(sysroot), Vec::new());
        if links.is_none() || links != self.links {
            (self.cards, refused) = find_cards(sysroot);
            // One that was refused, or is half there, is looked at again.
            self.links = links.filter(|links| links.len() == self.cards.len());
        }
        let keys = Some(self.cards.iter().map(CardInfo::key).collect());
        if keys != self.keys {
            (self.keys, self.unreachable) = (keys, unreachable_chips(sysroot, &self.cards));
        }
        [refused, self.unreachable.clone()].concat()
    }
}
