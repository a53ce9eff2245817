//! A log of several GPUs, as one log for each, and the errors in it that none of them explains.

use std::collections::BTreeSet;

use super::log::Log;
use super::messages::{Mention, Message, mentions};
use crate::import::errors;

/// A line without an address is a card's if that card has a line within this many seconds.
const NEIGHBOUR_SECONDS: f64 = 2.0;
/// The driver's reset of a card follows its timeout within this many messages.
const RESET_WITHIN: usize = 4;
const MAX_CARDS: usize = 64;

#[derive(Default)]
pub(super) struct Logs {
    /// All of the log if it tells of one card, and else what cannot be given to any.
    pub own: Log,
    /// By PCI address, in the order in which their trouble began.
    pub cards: Vec<(String, Log)>,
    pub has_driver_lines: bool,
    pub has_cut_numbers: bool,
    /// Notes that quote the unexplained errors.
    pub unexplained: Vec<String>,
}

impl Logs {
    pub fn read(text: &str) -> Self {
        let mut mentions = mentions(text);
        let unexplained = mentions.iter().filter(|it| it.message == Message::Unexplained).map(|it| it.phrase.whole);
        let unexplained = errors::notes(unexplained, is_the_drivers);
        mentions.retain(|it| {
            it.message != Message::Harmless && (it.message != Message::Unexplained || is_the_drivers(it.phrase.whole))
        });
        let has_cut_numbers = mentions.iter().any(|mention| mention.is_cut);
        let mut logs =
            Self { has_driver_lines: text.contains("amdgpu"), has_cut_numbers, unexplained, ..Self::default() };

        let mut seen = BTreeSet::new();
        let addresses =
            Vec::from_iter(mentions.iter().filter_map(|it| it.device).filter(|&it| seen.insert(it)).take(MAX_CARDS));
        let owners = if addresses.len() > 1 { owners(&mentions) } else { vec![None; mentions.len()] };
        let log_of = |card: Option<&str>| {
            Log::of(mentions.iter().zip(&owners).filter(|(_, owner)| **owner == card).map(|it| it.0))
        };
        logs.own = log_of(None);
        if addresses.len() > 1 {
            logs.cards = addresses.into_iter().map(|address| (address.to_owned(), log_of(Some(address)))).collect();
            // The cards of a hive are reset together, so a reset alone is news only if nothing else is.
            let has_events = logs.own.has_events() || logs.cards.iter().any(|(_, log)| log.has_events());
            logs.cards.retain(|(_, log)| log.has_events() || (!has_events && log.has_reset()));
            logs.cards.sort_by_key(|(_, log)| log.first_line());
        }
        if logs.cards.len() == 1 && !logs.own.has_events() {
            logs.own = logs.cards.remove(0).1;
        }
        logs
    }
}

fn is_the_drivers(line: &str) -> bool {
    ["amdgpu", "[drm", "kfd"].iter().any(|word| line.contains(word))
}

/// The card of each mention. Older kernels leave the address out of timeouts, and of the lines that name a process.
fn owners<'a>(mentions: &[Mention<'a>]) -> Vec<Option<&'a str>> {
    let mut owners: Vec<Option<&str>> = Vec::with_capacity(mentions.len());
    for (at, mention) in mentions.iter().enumerate() {
        let is_near = |other: &Mention| {
            mention.seconds.zip(other.seconds).is_none_or(|(a, b)| (a - b).abs() <= NEIGHBOUR_SECONDS)
        };
        let reset = || {
            let next = mentions[at + 1..]
                .iter()
                .take(RESET_WITHIN)
                .find(|next| next.device.is_some() && next.message != Message::Process)?;
            next.device.filter(|_| next.message == Message::RecoveryBegins && is_near(next))
        };
        let earlier = || owners.last().copied().flatten().filter(|_| is_near(&mentions[at - 1]));
        let owner = match mention.message {
            Message::Timeout | Message::SoftTimeout | Message::UserQueueHang => mention.device.or_else(reset),
            Message::RuntimeFault | Message::MesaFault | Message::Coredump => mention.device,
            _ => mention.device.or_else(earlier),
        };
        owners.push(owner);
    }
    owners
}
