//! A fake sysfs tree with two DSPs, which a test drives by hand. It shares nothing with the simulator.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub const FAULT: &str = "err_qdi.c:77:EX:conv:0x2:main:0x7b:PC=0xe0001000";
/// By the number of their remoteproc.
const DSPS: [(&str, &str); 2] = [("adsp", "3700000.remoteproc"), ("cdsp", "a300000.remoteproc")];
pub const ADSP: usize = 0;
pub const CDSP: usize = 1;

pub struct Board {
    scratch: tempfile::TempDir,
}

impl Board {
    pub fn new() -> Self {
        let board = Self { scratch: tempfile::tempdir().unwrap() };
        board.write("dev/kmsg", "3,1,1000,-;remoteproc remoteproc1: crash detected in cdsp: type watchdog\n");
        for (dsp, (name, parent)) in DSPS.into_iter().enumerate() {
            board.add(dsp, name, parent, "qcom_q6v5_pas");
            board.write(&format!("sys/kernel/debug/remoteproc/remoteproc{dsp}/crash"), "");
        }
        board.add(2, "pru0", "4a334000.pru", "pru-rproc");
        board.write("sys/kernel/debug/qcom_stats/adsp", "");
        board
    }

    fn add(&self, dsp: usize, name: &str, parent: &str, driver: &str) {
        for (file, value) in [("name", name), ("firmware", "dsp.mbn"), ("state", "running"), ("recovery", "enabled")] {
            self.set(dsp, file, value);
        }
        self.link(&format!("sys/devices/{parent}/driver"), &format!("../../bus/platform/drivers/{driver}"));
        self.link(&format!("sys/class/remoteproc/remoteproc{dsp}/device"), &format!("../../../devices/{parent}"));
    }

    pub fn sysroot(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// Beside the sysroot.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn prepare(&self, path: &str) -> PathBuf {
        let path = self.sysroot().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path("draft"), contents).unwrap();
        fs::rename(self.path("draft"), self.prepare(path)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(target, self.prepare(path)).unwrap();
    }

    pub fn set(&self, dsp: usize, file: &str, value: &str) {
        self.write(&format!("sys/class/remoteproc/remoteproc{dsp}/{file}"), format!("{value}\n"));
    }

    /// Lost when the board has no log.
    pub fn log(&self, text: &str) {
        if let Ok(mut log) = fs::OpenOptions::new().append(true).open(self.sysroot().join("dev/kmsg")) {
            let length = log.metadata().unwrap().len();
            log.write_all(format!("3,{length},{},-;{text}\n", 50_000_000 + length).as_bytes()).unwrap();
        }
    }

    pub fn crash(&self, dsp: usize, reason: &str) {
        let (name, parent) = DSPS[dsp];
        self.log(&format!("qcom_q6v5_pas {parent}: fatal error received: {reason}"));
        self.log(&format!("remoteproc remoteproc{dsp}: crash detected in {name}: type fatal error"));
        self.set(dsp, "state", "crashed");
        self.log(&format!("remoteproc remoteproc{dsp}: handling crash #1 in {name}"));
    }

    pub fn dump(&self, number: u32, failing_device: &str, data: &[u8]) {
        self.write(&format!("sys/class/devcoredump/devcd{number}/data"), data);
        self.link(
            &format!("sys/class/devcoredump/devcd{number}/failing_device"),
            &format!("../../remoteproc/{failing_device}"),
        );
    }

    pub fn restart(&self, dsp: usize) {
        let name = DSPS[dsp].0;
        self.log(&format!("remoteproc remoteproc{dsp}: stopped remote processor {name}"));
        self.set(dsp, "state", "running");
        self.log(&format!("remoteproc remoteproc{dsp}: remote processor {name} is now up"));
    }

    /// Every file, with when it was written and how long it is.
    pub fn files(&self) -> BTreeMap<PathBuf, (SystemTime, u64)> {
        fn walk(path: &Path, files: &mut BTreeMap<PathBuf, (SystemTime, u64)>) {
            let about = path.symlink_metadata().unwrap();
            files.insert(path.to_owned(), (about.modified().unwrap(), about.len()));
            if about.is_dir() {
                fs::read_dir(path).unwrap().for_each(|entry| walk(&entry.unwrap().path(), files));
            }
        }
        let mut files = BTreeMap::new();
        walk(&self.sysroot(), &mut files);
        files
    }

    pub fn incidents(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("recordings/incidents")).into_iter().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "stall"));
        paths.sort();
        paths
    }
}
