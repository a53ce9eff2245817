//! A small Debian with the package installed, and real systemd as its PID 1.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use stallscope_test_support::{Output, Process, repository, wait_for};
use tempfile::TempDir;

use crate::package;

pub const AGENT: &str = "stallscope-agent";
const DROP_INS: &str = "/etc/systemd/system/stallscope-agent.service.d";

pub struct Machine {
    init: String,
    _process: Process,
    _cgroup: Cgroup,
    scratch: TempDir,
}

struct Cgroup(PathBuf);

impl Cgroup {
    fn new(name: &std::ffi::OsStr) -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mount = mounts.lines().map(|line| Vec::from_iter(line.split(' '))).find(|fields| fields[2] == "cgroup2");
        let path = Path::new(mount.expect("a mounted cgroup2")[1]).join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    fn remove(path: &Path) -> std::io::Result<()> {
        let mut children = path.read_dir()?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
        children.try_for_each(|child| Self::remove(&child)).and_then(|()| fs::remove_dir(path))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_for("the machine's processes to end", || Self::remove(&self.0).ok());
    }
}

pub fn output_of(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Output { code: output.status.code(), stdout, stderr }
}

impl Machine {
    pub fn boot() -> Self {
        let (root, package) = (repository("target/service/root"), package::built());
        assert!(root.exists(), "this test needs what .ci/setup/service.sh makes");
        let scratch = tempfile::Builder::new().prefix("stallscope-test-").tempdir().unwrap();
        let shared = scratch.path().join("shared");
        [&shared, &scratch.path().join("layers")].iter().for_each(|directory| fs::create_dir(directory).unwrap());
        fs::set_permissions(&shared, Permissions::from_mode(0o755)).unwrap();
        fs::copy(package, shared.join("stallscope.deb")).unwrap();
        let cgroup = Cgroup::new(scratch.path().file_name().unwrap());
        let mut boot = Command::new(repository("tests/e2e/service/boot.sh"));
        let mut process = Process::spawn(boot.arg(root).arg(scratch.path()).arg(&cgroup.0));
        let init = wait_for("the machine to start", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "the machine has ended");
            fs::read_to_string(shared.join("init.pid")).ok()?.strip_suffix('\n').map(str::to_owned)
        });
        let machine = Self { init, _process: process, _cgroup: cgroup, scratch };
        machine.wait_until("systemctl is-active multi-user.target");
        machine.install();
        machine
    }

    /// Gives what the installation printed.
    pub fn install(&self) -> String {
        self.run("dpkg --install /rig/stallscope.deb")
    }

    pub fn enabled_drop_ins(&self) -> String {
        self.run(&format!("find {DROP_INS} -type l -printf '%f\\n'"))
    }

    /// The machine sees it under `/rig`.
    pub fn shared(&self, name: &str) -> PathBuf {
        self.scratch.path().join("shared").join(name)
    }

    /// Runs a shell script as the machine's root.
    pub fn attempt(&self, script: &str) -> Output {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--target", &self.init, "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]);
        output_of(nsenter.args(["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "bash", "-ec", script]))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.attempt(script).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn wait_until(&self, script: &str) -> String {
        wait_for(script, || Some(self.attempt(script)).filter(|output| output.code == Some(0))).stdout
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.shared("draft"), text).unwrap();
        self.run(&format!("install -D -m 644 /rig/draft {path}"));
    }

    pub fn property(&self, unit: &str, name: &str) -> String {
        self.run(&format!("systemctl show --value --property {name} {unit}"))
    }

    /// Puts the simulated hardware in `/rig/host` where the kernel would, so that the unit's sandbox applies to it.
    /// Only `/proc` cannot be added to, so the agent gets a sysroot whose `proc` is the test's to fill, and whose other
    /// directories lead to the real ones.
    pub fn plug_in(&self, directories: &[&str]) {
        for directory in directories {
            self.run(&format!("mkdir -p /{directory}; mount --bind /rig/host/{directory} /{directory}"));
        }
        self.run("mkdir -p /srv/view/proc; ln -s /sys /dev /tmp /srv/view");
        let packaged = self.run(&format!("systemctl cat {AGENT} | grep ^ExecStart="));
        self.adjust("sysroot", &format!("ExecStart=\n{packaged} --sysroot /srv/view"));
    }

    /// Gives the agent's unit more settings, from its next restart.
    pub fn adjust(&self, name: &str, settings: &str) {
        self.write(&format!("{DROP_INS}/{name}.conf"), &format!("[Service]\n{settings}\n"));
    }

    pub fn restart(&self) {
        self.run(&format!("systemctl daemon-reload; systemctl restart {AGENT}"));
    }

    /// Checks that `status` and `doctor` name the drop-in, then enables it as its own comment says, on an agent that
    /// has forgotten what it recorded.
    #[track_caller]
    pub fn enable_drop_in(&self, name: &str) {
        let path = format!("/usr/share/stallscope/drop-ins/{name}.conf");
        let advice = || ["status", "doctor"].map(|verb| self.run(&format!("stallscope {verb}")));
        assert!(advice().iter().all(|text| text.contains(&path)), "{:#?}", advice());
        self.run(&format!("systemctl stop {AGENT}; rm -r /var/lib/stallscope/*"));
        self.run(&self.run(&format!("sed -n 's/^#   //p' {path}")).replace("sudo ", ""));
        assert!(advice().iter().all(|text| !text.contains(&path)), "{:#?}", advice());
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || self.attempt("stallscope status --json").stdout.parse().ok().filter(&holds))
    }

    /// What `explain` says of the running agent's first incident.
    #[track_caller]
    pub fn explain_incident(&self) -> Value {
        self.wait_for_status("an incident", |status| status["last_incident"].is_string());
        self.attempt("stallscope explain --json").exits(0).json()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.attempt("journalctl --no-pager --lines 60; stallscope status").stdout);
        }
    }
}
