//! What the agent tells systemd. Without systemd, none of it does anything.

use std::env;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use stallscope_protocol::control::{DeviceState, Status};

const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// The recorder makes a round at least once a second.
const ROUND_WITHIN: Duration = Duration::from_secs(2);
const MAX_NAMES: usize = 4;

pub struct Notifier {
    socket: Option<(UnixDatagram, SocketAddr)>,
    watchdog: Option<Watchdog>,
    shown: String,
}

/// It is fed while the main loop turns and the recorder makes its rounds. A device has no say in it: a restart cannot
/// mend a dead card, and would read it again.
struct Watchdog {
    period: Duration,
    fed: Instant,
    rounds: u64,
    moved: Instant,
}

impl Watchdog {
    fn from_environment() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_mine = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let timeout = Duration::from_micros(number("WATCHDOG_USEC").filter(|&micros| is_mine && micros > 0)?);
        Some(Self::new(timeout, Instant::now()))
    }

    fn new(timeout: Duration, now: Instant) -> Self {
        Self { period: timeout / 4, fed: now, rounds: 0, moved: now }
    }

    fn may_feed(&mut self, rounds: u64, now: Instant) -> bool {
        if std::mem::replace(&mut self.rounds, rounds) != rounds {
            self.moved = now;
        }
        let may = now >= self.fed + self.period && now < self.moved + ROUND_WITHIN;
        if may {
            self.fed = now;
        }
        may
    }
}

impl Notifier {
    pub fn from_environment() -> Self {
        let connect = |name: &std::ffi::OsStr| -> io::Result<_> {
            let address = match name.as_bytes().strip_prefix(b"@") {
                Some(name) => SocketAddr::from_abstract_name(name)?,
                None => SocketAddr::from_pathname(name)?,
            };
            let socket = UnixDatagram::unbound()?;
            socket.set_write_timeout(Some(SEND_TIMEOUT)).map(|()| (socket, address))
        };
        let socket = env::var_os("NOTIFY_SOCKET").and_then(|name| {
            connect(&name).inspect_err(|error| log::warn!("cannot use NOTIFY_SOCKET {name:?}: {error}")).ok()
        });
        Self { socket, watchdog: Watchdog::from_environment(), shown: String::new() }
    }

    fn tell(&self, states: &[NotifyState]) {
        let Some((socket, address)) = &self.socket else { return };
        let message: String = states.iter().map(|state| format!("{state}\n")).collect();
        if let Err(error) = socket.send_to_addr(message.as_bytes(), address) {
            log::debug!("systemd does not listen: {error}");
        }
    }

    pub fn ready(&mut self, status: &Status) {
        self.shown = summary(status);
        self.tell(&[NotifyState::Ready, NotifyState::Status(&self.shown)]);
    }

    pub fn reloading(&self) {
        self.tell(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now().ok())));
    }

    pub fn stopping(&self) {
        self.tell(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
    }

    /// How often [`Self::tick`] must be called.
    pub fn period(&self) -> Duration {
        self.watchdog.as_ref().map_or(Duration::MAX, |watchdog| watchdog.period)
    }

    pub fn tick(&mut self, recorder_rounds: u64, status: impl FnOnce() -> Status) {
        if self.socket.is_none() {
            return;
        }
        if self.watchdog.as_mut().is_some_and(|watchdog| watchdog.may_feed(recorder_rounds, Instant::now())) {
            self.tell(&[NotifyState::Watchdog]);
        }
        let line = summary(&status());
        if line != self.shown {
            self.tell(&[NotifyState::Status(&line)]);
            self.shown = line;
        }
    }
}

/// The line in `systemctl status`. It has no figure that changes by itself, so it is seldom sent.
fn summary(status: &Status) -> String {
    let sampled = status.devices.iter().filter(|device| device.state.is_sampled()).count();
    let mut parts = vec![match status.devices.len() {
        _ if status.paused => "paused".to_owned(),
        0 => "no device is found or configured".to_owned(),
        all => format!("devices sampled: {sampled} of {all}"),
    }];
    for state in [DeviceState::Standstill, DeviceState::Unreadable, DeviceState::Failed, DeviceState::NotObserved] {
        let names: Vec<&str> = status.devices.iter().filter(|d| d.state == state).map(|d| d.name.as_str()).collect();
        parts.extend(match names.len() {
            0 => None,
            1..=MAX_NAMES => Some(format!("{}: {}", state.name(), names.join(", "))),
            count => Some(format!("{}: {count}", state.name())),
        });
    }
    parts.push(format!("incidents: {}", status.incidents));
    parts.extend(status.storage_error.clone());
    parts.extend(
        status.uplink.as_ref().and_then(|uplink| uplink.error.as_ref()).map(|error| format!("uplink: {error}")),
    );
    parts.extend(status.config_error.as_ref().map(|error| format!("reload refused: {error}")));
    // A line break would start another message.
    parts.join("; ").replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use stallscope_protocol::control::DeviceStatus;

    use super::*;

    #[test]
    fn the_watchdog_is_fed_only_while_the_recorder_makes_rounds() {
        let start = Instant::now();
        let mut watchdog = Watchdog::new(Duration::from_secs(20), start);
        let rounds_at = |second: u64| if second < 40 { second.min(12) } else { second };
        let is_fed = |&second: &u64| watchdog.may_feed(rounds_at(second), start + Duration::from_secs(second));
        assert_eq!((1..=45).filter(is_fed).collect::<Vec<_>>(), [5, 10, 40, 45]);
    }

    #[test]
    fn a_name_cannot_add_a_message() {
        let device = DeviceStatus { name: "a\nMAINPID=1".to_owned(), state: DeviceState::Failed, ..Default::default() };
        let line = summary(&Status { devices: vec![device], ..Status::default() });
        assert_eq!(line, "devices sampled: 0 of 1; failed: a MAINPID=1; incidents: 0");
    }
}
