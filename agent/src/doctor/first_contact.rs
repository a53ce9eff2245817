//! `stallscope doctor --first-contact`: the Tenstorrent driver's self-test, on a card that a person chooses.

use crate::error::AgentError;
use crate::options::Options;
use crate::tenstorrent::{STEPS, Step, TenstorrentDriver, find_cards};

pub struct FirstContact {
    cards: Vec<TenstorrentDriver>,
}

impl FirstContact {
    pub const STEPS: &[Step] = &STEPS;

    pub fn new(options: &Options) -> Result<Self, AgentError> {
        let (config, host) = (options.load_config()?, options.existing_host()?);
        let (cards, _) = find_cards(&host.sysroot);
        let driver = |card| TenstorrentDriver::new(card, &config.tenstorrent, config.policy(), &host.directory);
        Ok(Self { cards: cards.into_iter().map(driver).collect() })
    }

    /// Each card's name, and why it cannot be opened now, if it cannot.
    pub fn cards(&mut self) -> Vec<(String, Option<String>)> {
        let look = |driver: &mut TenstorrentDriver| {
            (driver.info.name(), driver.check_may_open().err().map(|fault| fault.to_string()))
        };
        self.cards.iter_mut().map(look).collect()
    }

    /// `card` is a name that [`Self::cards`] gave.
    pub fn run(&mut self, card: &str, step: &Step) -> Result<serde_json::Value, String> {
        step.run(self.cards.iter_mut().find(|driver| driver.info.name() == card).ok_or("there is no such card")?)
    }
}
