//! One remote processor's files in sysfs and debugfs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use stallscope_protocol::hexagon::STATES;

use crate::sysroot::{Sysroot, read_into, read_line};

pub const MAX_TRACES: usize = 4;
const MAX_TRACE_BYTES: u64 = 256 << 10;
const SLEEP_KEYS: [&str; 4] = ["Count", "Last Entered At", "Last Exited At", "Accumulated Duration"];
/// A word that marks a subsystem, and its file in `qcom_stats`. The first that fits counts.
const SUBSYSTEMS: [(&str, &str); 13] = [
    ("cdsp1", "cdsp1"),
    ("cdsp", "cdsp"),
    ("nsp0", "cdsp"),
    ("gpdsp1", "gpdsp1"),
    ("gpdsp", "gpdsp0"),
    ("adsp", "adsp"),
    ("slpi", "slpi"),
    ("sdsp", "slpi"),
    ("wpss", "wpss"),
    ("mpss", "modem"),
    ("mss", "modem"),
    ("modem", "modem"),
    ("mba", "modem"),
];

#[derive(Clone, Debug, Default)]
pub struct Remoteproc {
    /// Such as `remoteproc2`, which can differ at each boot.
    pub instance: String,
    /// Such as `cdsp`.
    pub name: String,
    /// The platform device, such as `a300000.remoteproc`.
    pub parent: Option<String>,
    directory: PathBuf,
    state: PathBuf,
    sleep: PathBuf,
    traces: [PathBuf; MAX_TRACES],
}

/// The last step of where a link leads.
pub fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// The name of its sleep counters. The remoteproc's own name is `cdsp` with some drivers, but with others it is the
/// device's, such as `32300000.remoteproc`. Then the device tree tells (`qcom,sm8450-cdsp-pas`), or the firmware's file.
fn subsystem(name: &str, directory: &Path) -> Option<&'static str> {
    let read = |file: &str| fs::read_to_string(directory.join(file)).unwrap_or_default();
    let firmware = read("firmware");
    let hints = [name, &read("device/of_node/compatible"), firmware.rsplit('/').next().unwrap_or_default()];
    hints.iter().find_map(|hint| SUBSYSTEMS.iter().find(|(word, _)| hint.contains(word))).map(|&(_, name)| name)
}

impl Remoteproc {
    /// All but those whose driver shows that they are no Hexagon.
    pub fn all(sysroot: &Sysroot) -> Vec<Self> {
        let is_hexagon = |directory: &PathBuf| {
            let driver = link_name(&directory.join("device/driver"));
            directory.join("state").exists() && driver.is_none_or(|name| name.contains("q6v5") || name.contains("adsp"))
        };
        let entries = fs::read_dir(sysroot.join("/sys/class/remoteproc")).into_iter().flatten().flatten();
        let mut directories: Vec<_> = entries.map(|entry| entry.path()).filter(is_hexagon).collect();
        directories.sort();
        directories.into_iter().map(|directory| Self::new(sysroot, directory)).collect()
    }

    fn new(sysroot: &Sysroot, directory: PathBuf) -> Self {
        let instance = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let debug = sysroot.join("/sys/kernel/debug/remoteproc").join(&instance);
        let name = read_line(&directory.join("name")).or_else(|| read_line(&debug.join("name")));
        let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| instance.clone());
        let subsystem = subsystem(&name, &directory).unwrap_or(&name);
        Self {
            parent: link_name(&directory.join("device")),
            state: directory.join("state"),
            sleep: sysroot.join("/sys/kernel/debug/qcom_stats").join(subsystem),
            traces: std::array::from_fn(|index| debug.join(format!("trace{index}"))),
            instance,
            name,
            directory,
        }
    }

    pub fn exists(&self) -> bool {
        self.directory.exists()
    }

    pub fn setting(&self, file: &str) -> Option<String> {
        read_line(&self.directory.join(file))
    }

    /// An index into [`STATES`]. `None` for a word that is none of them.
    pub fn state(&self) -> io::Result<Option<usize>> {
        let mut buffer = [0; 32];
        let word = read_into(&self.state, &mut buffer)?.trim_ascii();
        Ok(STATES.iter().position(|state| state.as_bytes() == word))
    }

    /// The file is empty until the firmware first publishes its counters.
    pub fn sleep(&self) -> [Option<u64>; 4] {
        let mut buffer = [0; 256];
        let text = read_into(&self.sleep, &mut buffer).ok().and_then(|bytes| std::str::from_utf8(bytes).ok());
        SLEEP_KEYS
            .map(|key| text?.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok()))
    }

    /// Replaces `text`, and allocates only when the trace has outgrown it. Most firmware declares no trace buffer.
    pub fn read_trace(&self, index: usize, text: &mut Vec<u8>) {
        text.clear();
        let _ = File::open(&self.traces[index]).and_then(|file| file.take(MAX_TRACE_BYTES).read_to_end(text));
    }
}
