mod feed;
mod terminal;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use stallscope_report::top::{self, Focus, Move};

use self::feed::{Feed, Seek};
use self::terminal::Terminal;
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

pub fn run(args: Args) -> Result<()> {
    let feed = match (&args.path, args.at) {
        (None, None) => Feed::live(&args.agent.directory())?,
        (path, at) => Feed::recording(&path.clone().unwrap_or_else(|| args.agent.directory()), at)?,
    };
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if args.json {
        io::print_json(&feed.scene(&feed.history.view()).summary())
    } else if args.once || is_dumb || !std::io::stdout().is_terminal() {
        io::print(|out| out.write_all(feed.scene(&feed.history.view()).text(TEXT_COLUMNS).as_bytes()))
    } else {
        watch(feed)
    }
}

fn watch(mut feed: Feed) -> Result<()> {
    let (mut terminal, mut focus) = (Terminal::take()?, Focus::default());
    loop {
        let began = Instant::now();
        let Some(seeks) = show(&mut terminal, &mut focus, &feed)? else { return Ok(()) };
        feed.advance(&seeks, began.elapsed())?;
    }
}

/// Draws, and follows the keys until it is time for another view. `None` to quit.
fn show(terminal: &mut Terminal, focus: &mut Focus, feed: &Feed) -> Result<Option<Vec<Seek>>> {
    let view = &feed.history.view();
    let (due, mut seeks) = (Instant::now() + REFRESH, Vec::new());
    loop {
        if seeks.is_empty() {
            terminal.draw(|buffer| {
                feed.scene(view).draw(focus, buffer);
                if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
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
        let with_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('z') if with_control => terminal.suspend()?,
            KeyCode::Char('c' | 'd') if with_control => return Ok(None),
            KeyCode::Char('q') => return Ok(None),
            KeyCode::Esc if !focus.is_zoomed() => return Ok(None),
            KeyCode::Enter | KeyCode::Esc => focus.apply(Move::Zoom, view),
            KeyCode::Left | KeyCode::Char('h') => focus.apply(Move::Left, view),
            KeyCode::Right | KeyCode::Char('l') => focus.apply(Move::Right, view),
            KeyCode::Up | KeyCode::Char('k') => focus.apply(Move::Up, view),
            KeyCode::Down | KeyCode::Char('j') => focus.apply(Move::Down, view),
            KeyCode::Tab => focus.apply(Move::NextDevice, view),
            KeyCode::BackTab => focus.apply(Move::PreviousDevice, view),
            KeyCode::Char(',') => seeks.push(Seek::Step(-1)),
            KeyCode::Char('.') => seeks.push(Seek::Step(1)),
            KeyCode::Char('<') | KeyCode::PageUp => seeks.push(Seek::Jump(-1)),
            KeyCode::Char('>') | KeyCode::PageDown => seeks.push(Seek::Jump(1)),
            KeyCode::Home | KeyCode::Char('g') => seeks.push(Seek::Start),
            KeyCode::End | KeyCode::Char('G') => seeks.push(Seek::End),
            KeyCode::Char(' ') => seeks.push(Seek::PlayOrPause),
            _ => {}
        }
    }
}
