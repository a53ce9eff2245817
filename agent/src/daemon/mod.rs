//! The agent as a process: its options, its threads, and the loop that waits for signals and connections.

mod fleet;

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use stallscope_protocol::control::INCIDENT_DIRECTORY;

pub use self::fleet::Fleet;
use crate::clock::Clock;
use crate::config::Config;
use crate::control::server::ControlServer;
use crate::discovery::{Discovery, Host};
use crate::error::AgentError;
use crate::event::{CHANNEL_DEPTH, Event};
use crate::recorder::Recorder;
use crate::sysroot::Sysroot;
use crate::tenstorrent::ResetListener;
use crate::uplink::Uplink;

const SYSTEM_CONFIG: &str = "/etc/stallscope/agent.toml";
const SYSTEM_DIRECTORY: &str = "/var/lib/stallscope";
const SCAN_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The configuration [default: /etc/stallscope/agent.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Holds history/, incidents/ and control.sock [default: /var/lib/stallscope for root, else ~/.local/state/stallscope]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// A prefix for the /dev, /sys and /proc of devices and their clients
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub sysroot: PathBuf,
}

impl Options {
    pub(crate) fn load_config(&self) -> Result<Config, AgentError> {
        let path = self.config.as_deref().or(Some(Path::new(SYSTEM_CONFIG)).filter(|path| path.exists()));
        Ok(path.map(Config::load).transpose()?.unwrap_or_default())
    }

    pub(crate) fn sysroot(&self) -> Result<Sysroot, AgentError> {
        self.sysroot.read_dir().map(|_| Sysroot(self.sysroot.clone())).map_err(AgentError::at(&self.sysroot))
    }
}

/// Where an agent started by this user records.
fn own_directory() -> PathBuf {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    state
        .filter(|_| !nix::unistd::geteuid().is_root())
        .map_or(SYSTEM_DIRECTORY.into(), |state| state.join("stallscope"))
}

/// Where a host command looks when it is given no `--dir`: this user's own directory if an agent has used it, else
/// the system's.
pub fn default_directory() -> PathBuf {
    let is_used = |directory: &PathBuf| directory.join(INCIDENT_DIRECTORY).exists();
    let system = Some(PathBuf::from(SYSTEM_DIRECTORY)).filter(|directory| directory.exists());
    Some(own_directory()).filter(is_used).or(system).unwrap_or_else(own_directory)
}

/// Records until SIGTERM or SIGINT, then flushes. Call it before the process has other threads.
pub fn run(options: &Options) -> Result<(), AgentError> {
    crate::init_logging();
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    let signals = signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC));
    let signals = signals.map_err(|error| AgentError::System(error.into()))?;

    let (config, sysroot) = (Arc::new(options.load_config()?), options.sysroot()?);
    let directory = options.dir.clone().unwrap_or_else(own_directory);
    let directory = std::path::absolute(&directory).map_err(AgentError::at(&directory))?;
    let (events, inbox) = crossbeam_channel::bounded(CHANNEL_DEPTH);
    let recorder = Recorder::open(&directory, &config, Clock::System, inbox)?;
    let fleet = Arc::new(Fleet::new(config.clone(), events.clone(), recorder.status()));
    let control = ControlServer::bind(&directory, fleet.clone())?;
    let reported = fleet.clone();
    let _uplink = Uplink::start(&config.uplink, &directory, Arc::new(move || reported.status()))?;
    let recorder = thread::Builder::new().name("recorder".to_owned()).spawn(|| recorder.run());
    let recorder = recorder.map_err(AgentError::System)?;
    log::info!("recording into {} with the {} profile", directory.display(), config.profile.name());

    let mut resets = ResetListener::new(&sysroot);
    let mut discovery = Discovery::new(Host { config, sysroot, directory });
    let mut scan_due = Instant::now();
    while !recorder.is_finished() {
        if Instant::now() >= scan_due {
            scan_due = Instant::now() + SCAN_PERIOD;
            fleet.apply(discovery.survey());
            resets.set_listening(fleet.cares_about_resets());
        }
        let sources = [signals.as_fd(), control.as_fd()].into_iter().chain(resets.sources());
        let mut sources: Vec<PollFd> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let wait = scan_due.saturating_duration_since(Instant::now()).as_millis() as u16 + 1;
        if poll(&mut sources, wait).is_ok() && sources[0].any() == Some(true) {
            break;
        }
        control.accept();
        resets.take_notices().into_iter().for_each(|notice| fleet.notify(notice));
    }

    fleet.stop();
    let _ = events.send(Event::Stop);
    recorder.join().map_err(|_| AgentError::System(std::io::Error::other("the recorder thread failed")))
}
