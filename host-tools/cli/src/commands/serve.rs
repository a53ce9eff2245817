use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sd_notify::NotifyState;
use stallscope_report::printable;
use stallscope_server::{Analyzer, Options, ServerError};

use super::UsageError;

const STATUS_PERIOD: Duration = Duration::from_secs(2);

/// Run the remote analyzer: keep what agents send, explain it, and serve the fleet's pages and API
///
/// It listens only on loopback unless it has both a token and TLS. SIGHUP reloads the configuration, the token and the
/// certificate.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope serve --dir fleet
  stallscope serve --dir fleet --listen 0.0.0.0:7450 --token-file token --tls-cert cert.pem --tls-key key.pem
  stallscope serve --dir fleet --nats nats://n1:4222,nats://n2:4222,nats://n3:4222")]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<()> {
    stallscope_agent::init_logging();
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    // Every host keeps a connection, and the usual soft limit is 1,024.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    // Before there are other threads, which inherit it.
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let analyzer = Analyzer::start(args.options).map_err(|error| match error {
        ServerError::Exposed(_) => UsageError(error.to_string()).into(),
        _ => anyhow::Error::from(error),
    })?;
    log::info!("listening on {}", analyzer.url());
    notify(&[NotifyState::Ready]);
    supervise(&analyzer, &signals)?;
    notify(&[NotifyState::Stopping]);
    Ok(())
}

/// Keeps systemd informed until a signal says to stop.
fn supervise(analyzer: &Analyzer, signals: &SignalFd) -> Result<()> {
    let mut watchdog_us = 0;
    let has_watchdog = sd_notify::watchdog_enabled(false, &mut watchdog_us);
    let period = if has_watchdog { STATUS_PERIOD.min(Duration::from_micros(watchdog_us) / 4) } else { STATUS_PERIOD };
    let (mut heartbeat, mut trouble) = (None, String::new());
    loop {
        notify(&[NotifyState::Status(&format!("{}{trouble}", analyzer.summary()))]);
        if let Some(beat) = analyzer.heartbeat().filter(|&beat| Some(beat) != heartbeat) {
            heartbeat = Some(beat);
            notify(&[NotifyState::Watchdog]);
        }
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], period.as_millis() as u16);
        match signals.read_signal()? {
            None => {}
            Some(signal) if signal.ssi_signo == Signal::SIGHUP as u32 => {
                notify(&[NotifyState::Reloading]);
                trouble.clear();
                match analyzer.reload() {
                    Ok(()) => log::info!("the configuration is reloaded"),
                    Err(error) => {
                        log::error!("the old configuration stays: {error}");
                        trouble = format!("; the old configuration stays: {}", printable(&error.to_string()));
                    }
                }
                notify(&[NotifyState::Ready]);
            }
            Some(_) => return Ok(()),
        }
    }
}

/// Without systemd this does nothing.
fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(false, states);
}
