//! What the agent tells systemd, heard on a socket of the test's own.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;

use nix::sys::ptrace;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use stallscope_sim::{Overrides, Scenario, Simulator};
use stallscope_test_support::wait_for;

use crate::agent::{Agent, QUICK, window};

const FED: &str = "WATCHDOG=1\n";

struct Systemd(UnixDatagram);

impl Systemd {
    fn start(agent: Agent, config: &str) -> (Self, Agent) {
        let name = agent.path("notify").display().to_string();
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        (Self(socket), agent.launch(config, &[("NOTIFY_SOCKET", &format!("@{name}")), ("WATCHDOG_USEC", "400000")]))
    }

    /// `None` after a second of silence.
    fn next(&self) -> Option<String> {
        let mut buffer = [0; 4096];
        self.0.recv(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned())
    }

    #[track_caller]
    fn hear(&self, wanted: &str) -> String {
        wait_for(wanted, || self.next().filter(|message| message.contains(wanted)))
    }
}

#[test]
fn it_says_when_it_is_ready_what_it_sees_and_when_it_reloads_and_stops() {
    let (systemd, mut agent) = Systemd::start(Agent::prepare(), &format!("{QUICK}{}", window("a")));
    assert!(systemd.hear("").starts_with("READY=1\nSTATUS=devices sampled: "));
    agent.hang("a");
    systemd.hear("STATUS=devices sampled: 1 of 1; standstill: a; incidents: 1\n");
    std::fs::write(agent.path("agent.toml"), "wrong = 1").unwrap();
    nix::sys::signal::kill(agent.pid(), nix::sys::signal::SIGHUP).unwrap();
    systemd.hear("RELOADING=1\nMONOTONIC_USEC=");
    assert!(systemd.hear("READY=1\n").contains("reload refused: "));
    std::thread::scope(|scope| {
        scope.spawn(|| systemd.hear("STOPPING=1\n"));
        agent.stop();
    });
}

#[test]
fn reads_that_never_return_do_not_starve_the_watchdog() {
    let agent = Agent::prepare();
    let scenario = Scenario::named(Path::new("healthy"), &Overrides::default()).unwrap();
    let _card = Simulator::new(&scenario, &agent.path("sysroot")).unwrap();
    let block = |agent: &Agent, file: &str| {
        let path = agent.path("sysroot").join(file);
        mkfifo(&agent.path("fifo"), Mode::S_IRWXU).unwrap();
        std::fs::rename(agent.path("fifo"), path).unwrap();
    };
    block(&agent, "proc/driver/tenstorrent/0/pids");
    let (systemd, mut agent) = Systemd::start(agent, &format!("{QUICK}{}", window("a")));
    // The first is read by the card's own thread, and this one by the search for devices.
    block(&agent, "sys/class/tenstorrent/tenstorrent!0/device/device");
    systemd.hear("unreadable: tt0");
    agent.hang("a");
    systemd.hear("standstill: a");
    systemd.hear(FED);
    agent.stop();
}

#[test]
#[ignore = "needs ptrace"]
fn a_frozen_recorder_starves_it() {
    let (systemd, agent) = Systemd::start(Agent::prepare(), &window("a"));
    systemd.hear(FED);
    let recorder = wait_for("the recorder's thread", || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().flatten();
        let is_recorder = |name: String| name == "recorder\n";
        let thread =
            threads.find(|thread| std::fs::read_to_string(thread.path().join("comm")).is_ok_and(is_recorder))?;
        thread.file_name().to_str()?.parse().ok().map(Pid::from_raw)
    });
    // The thread thaws when its tracer ends.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            ptrace::seize(recorder, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(recorder)).unwrap();
            wait_for("the feeding to stop", || systemd.next().is_none().then_some(()));
            assert_eq!(agent.status().devices.len(), 1, "the rest of the agent goes on");
        });
    });
    systemd.hear(FED);
}
