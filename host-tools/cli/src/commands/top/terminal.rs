//! The terminal, given back as it was however the command ends: by a key, an error, a panic or a signal.

use std::io;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, raise};
use ratatui::DefaultTerminal;
use ratatui::buffer::Buffer;
use ratatui::crossterm::terminal::{EnterAlternateScreen, enable_raw_mode};
use ratatui::crossterm::{cursor, execute};

pub struct Terminal(DefaultTerminal);

impl Terminal {
    /// Call it before any other thread starts, so that none of them takes the signals.
    pub fn take() -> Result<Self> {
        let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]);
        endings.thread_block()?;
        // On a thread of its own it works even while a long recording is being read.
        std::thread::spawn(move || {
            let Ok(signal) = endings.wait() else { return };
            let _no_more_drawing = io::stdout().lock();
            give_back();
            std::process::exit(128 + signal as i32);
        });
        // This also has a panic restore the terminal before it prints.
        let terminal = ratatui::try_init().inspect_err(|_| give_back());
        Ok(Self(terminal.context("cannot use the terminal; --once prints one frame")?))
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let _whole_frame = io::stdout().lock();
        self.0.draw(|frame| draw(frame.buffer_mut())).map(drop)
    }

    /// What Ctrl-Z does outside raw mode.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        raise(Signal::SIGTSTP)?;
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        self.0.clear()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

/// It fails only when the terminal has gone.
fn give_back() {
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), cursor::Show);
}
