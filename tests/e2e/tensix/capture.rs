//! The first incident of a simulated card, as the agent records it, and kernels to cause one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use stallscope_agent::{Config, Stepped};
use stallscope_sim::{Overrides, Scenario, Simulator};
use stallscope_test_support::{repository, stallscope};
use tempfile::TempDir;

pub struct Capture {
    pub path: PathBuf,
    _directory: TempDir,
}

impl Capture {
    pub fn of(scenario: &str) -> Self {
        Self::with(scenario, Path::new(""), "")
    }

    /// `files` is where the scenario's kernels are, and `config` adds to the agent's.
    pub fn with(scenario: &str, files: &Path, config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let sysroot = directory.path().join("sysroot");
        let scenario = Scenario::parse(scenario, files, &Overrides::default()).unwrap();
        let mut simulator = Simulator::new(&scenario, &sysroot).unwrap();
        let config = Config::parse(&format!("stall_after = \"300ms\"\n{config}"), Path::new("agent.toml")).unwrap();
        let mut agent = Stepped::start(config, &directory.path().join("agent"), &sysroot).unwrap();
        let step = Duration::from_millis(2);
        loop {
            assert!(!simulator.finished() && simulator.now() < Duration::from_secs(10), "there was no incident");
            simulator.step(step).unwrap();
            agent.advance(step);
            if let Some(path) = agent.last_incident() {
                return Self { path, _directory: directory };
            }
        }
    }

    pub fn explain(&self) -> Value {
        stallscope!("explain", "--json", self.path).exits(0).json()
    }
}

/// The state, and the first finding's kind, confidence and names within their tile.
pub fn gist(explanation: &Value) -> String {
    let first = &explanation["findings"][0];
    let fields = ["confidence", "kind", "unit", "resource", "suspect"].map(|field| &first[field]);
    let words = [&explanation["state"]].into_iter().chain(fields).filter_map(Value::as_str);
    words.filter_map(|word| word.rsplit('/').next()).collect::<Vec<_>>().join(" ")
}

/// Builds one kernel of a file in kernels/, into `directory` under its own name.
pub fn build_kernel(source: &str, case: &str, level: &str, directory: &Path) {
    let script = directory.join("kernel.ld");
    std::fs::write(&script, "SECTIONS { .text 0x10000 : { *(.text.start) *(.text*) } }").unwrap();
    let status = Command::new("clang")
        .args([
            "--target=riscv32",
            "-march=rv32im_zba_zbb",
            "-mcmodel=medany",
            "-mno-relax",
            "-nostdlib",
            "-fuse-ld=lld",
        ])
        .args([level, "-Wl,-e,start", &format!("-DCASE={case}"), "-o"])
        .args([directory.join(case), repository("tests/e2e/tensix/kernels").join(source), "-T".into(), script])
        .status();
    assert!(status.unwrap().success(), "{case} does not build");
}
