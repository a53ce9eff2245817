mod feed;
mod terminal;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use stallscope_analysis::history::View;
use stallscope_report::top::{self, Focus, Move};

use self::feed::{Feed, Seek};
use self::terminal::Terminal;
use super::Outcome;
use super::export::Time;
use crate::agent_link::AgentLink;
use crate::io;

const REFRESH: Duration = Duration::from_millis(500);
/// Of a frame that is printed.
const TEXT_COLUMNS: u16 = 100;

/// Watch devices live, or scrub through a recording
///
/// It shows each device's state, a grid of its tiles or compute units, its queues and NOC rates, and one cell in
/// detail. When standard output is not a terminal, it prints one frame and ends.
#[derive(clap::Args)]
#[command(after_help = "Keys:
  arrows, hjkl  choose a cell      tab     next device    enter      the cell in full    q  quit
  , .           step in time       < >     jump           home, end  go to an end        space  play

Examples:
  stallscope top                     the running agent's devices
  stallscope top hang.stall
  stallscope top hang.stall --at 15s --json")]
pub struct Args {
    /// A recording, a directory of them, or a dump [default: live, from the agent's directory]
    #[arg(conflicts_with = "dir")]
    path: Option<PathBuf>,
    #[command(flatten)]
    agent: AgentLink,
    /// Start at this time: such as 2026-12-25T12:00:00Z, or such as 1m for that long before the last sweep
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    at: Option<Time>,
    /// Print one frame as text, even on a terminal
    #[arg(long)]
    once: bool,
    /// Print one frame as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let feed = match (&args.path, args.at) {
        (None, None) => Feed::live(&args.agent.directory())?,
        (path, at) => Feed::recording(&path.clone().unwrap_or_else(|| args.agent.directory()), at)?,
    };
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if args.json {
        io::print_json(&feed.scene(&feed.view()).summary())?;
    } else if args.once || is_dumb || !std::io::stdout().is_terminal() {
        io::print(|out| out.write_all(feed.scene(&feed.view()).text(TEXT_COLUMNS).as_bytes()))?;
    } else {
        watch(feed)?;
    }
    Ok(Outcome::Done)
}

fn watch(mut feed: Feed) -> Result<()> {
    let mut screen = Screen {
        terminal: Terminal::take()?,
        focus: Focus::default(),
        has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
    };
    loop {
        let began = Instant::now();
        let Some(seeks) = screen.show(&feed, &feed.view())? else { return Ok(()) };
        feed.advance(&seeks, began.elapsed())?;
    }
}

struct Screen {
    terminal: Terminal,
    focus: Focus,
    has_colour: bool,
}

impl Screen {
    /// Draws, and follows the keys until it is time for another view. `None` to quit.
    fn show(&mut self, feed: &Feed, view: &View) -> Result<Option<Vec<Seek>>> {
        let (due, mut seeks) = (Instant::now() + REFRESH, Vec::new());
        loop {
            if seeks.is_empty() {
                self.terminal.draw(|buffer| {
                    feed.scene(view).draw(&self.focus, buffer);
                    if !self.has_colour {
                        top::remove_colour(buffer);
                    }
                })?;
            }
            // The keys that have piled up behind a slow step become one step.
            let patience = match () {
                () if !seeks.is_empty() => Duration::ZERO,
                () if feed.is_moving() => due.saturating_duration_since(Instant::now()),
                () => Duration::from_secs(3600),
            };
            if !event::poll(patience)? {
                return Ok(Some(seeks));
            }
            let Event::Key(key) = event::read()? else { continue };
            match self.action(key) {
                Some(Action::Quit) => return Ok(None),
                Some(Action::Suspend) => self.terminal.suspend()?,
                Some(Action::Move(step)) => self.focus.apply(step, view),
                Some(Action::Seek(seek)) => seeks.push(seek),
                None => {}
            }
        }
    }

    fn action(&self, key: KeyEvent) -> Option<Action> {
        Some(match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('z'), true) => Action::Suspend,
            (KeyCode::Char('c' | 'd'), true) | (KeyCode::Char('q'), _) => Action::Quit,
            (KeyCode::Esc, _) if !self.focus.is_zoomed() => Action::Quit,
            (KeyCode::Enter | KeyCode::Esc, _) => Action::Move(Move::Zoom),
            (KeyCode::Left | KeyCode::Char('h'), _) => Action::Move(Move::Left),
            (KeyCode::Right | KeyCode::Char('l'), _) => Action::Move(Move::Right),
            (KeyCode::Up | KeyCode::Char('k'), _) => Action::Move(Move::Up),
            (KeyCode::Down | KeyCode::Char('j'), _) => Action::Move(Move::Down),
            (KeyCode::Tab, _) => Action::Move(Move::NextDevice),
            (KeyCode::BackTab, _) => Action::Move(Move::PreviousDevice),
            (KeyCode::Char(','), _) => Action::Seek(Seek::Step(-1)),
            (KeyCode::Char('.'), _) => Action::Seek(Seek::Step(1)),
            (KeyCode::Char('<') | KeyCode::PageUp, _) => Action::Seek(Seek::Jump(-1)),
            (KeyCode::Char('>') | KeyCode::PageDown, _) => Action::Seek(Seek::Jump(1)),
            (KeyCode::Home | KeyCode::Char('g'), _) => Action::Seek(Seek::Start),
            (KeyCode::End | KeyCode::Char('G'), _) => Action::Seek(Seek::End),
            (KeyCode::Char(' '), _) => Action::Seek(Seek::PlayOrPause),
            _ => return None,
        })
    }
}

enum Action {
    Quit,
    Suspend,
    Move(Move),
    Seek(Seek),
}
