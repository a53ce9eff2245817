//! Failures counted by fingerprint and by card, and whether they follow the card or the code.
//!
//! A wrong answer sends a good card back to its maker, so a card is blamed only beside others that worked as long, and
//! never with certainty.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use stallscope_model::finding::{Confidence, Kind};
use stallscope_report::counted;

use super::hosts::Roster;
use super::incident::Incident;
use crate::time::Time;
use crate::verdict::Card;

/// Fewer than this on one card are chance.
const ENOUGH_HANGS: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Follows {
    /// `card`, `code` or `unclear`.
    pub what: &'static str,
    pub confidence: Option<Confidence>,
    /// The card, when it is one.
    pub card: Option<String>,
    /// The counts behind it.
    pub evidence: String,
}

impl Follows {
    fn code(confidence: Confidence, evidence: String) -> Self {
        Self { what: "code", confidence: Some(confidence), card: None, evidence }
    }

    fn unclear(evidence: String) -> Self {
        Self { what: "unclear", confidence: None, card: None, evidence }
    }
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub fingerprint: String,
    pub state: String,
    pub kind: Option<String>,
    /// Of the newest.
    pub summary: String,
    pub incidents: usize,
    pub hangs: usize,
    pub first_seen: Time,
    pub last_seen: Time,
    pub hosts: BTreeSet<String>,
    /// How many hangs each had.
    pub cards: BTreeMap<String, usize>,
    pub firmware: BTreeSet<String>,
    pub follows: Follows,
}

#[derive(Debug, Serialize)]
pub struct CardHistory {
    /// As it was last seen.
    #[serde(flatten)]
    pub card: Card,
    pub host: String,
    pub hangs: usize,
    pub last_seen: Time,
    /// Every host that it has failed in.
    pub hosts: BTreeSet<String>,
    /// How many hangs of each.
    pub fingerprints: BTreeMap<String, usize>,
    pub follows: Follows,
}

/// The failures among some incidents, newest first.
pub struct Tally<'a> {
    by_fingerprint: BTreeMap<&'a str, Vec<&'a Incident>>,
    by_card: BTreeMap<&'a str, Vec<(&'a Incident, &'a Card)>>,
    roster: &'a Roster,
    /// How long other cards must have worked before one is blamed.
    least_work: Duration,
    /// By architecture: how many devices have been seen running, and for how long in all.
    busy: BTreeMap<&'a str, (usize, f64)>,
}

impl<'a> Tally<'a> {
    pub fn new(incidents: &'a [Incident], roster: &'a Roster, least_work: Duration) -> Self {
        let (mut by_fingerprint, mut by_card) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for incident in incidents.iter().filter(|incident| incident.verdict.is_failure()) {
            by_fingerprint.entry(incident.verdict.fingerprint.as_str()).or_default().push(incident);
            for card in &incident.verdict.cards {
                by_card.entry(card.id.as_str()).or_default().push((incident, card));
            }
        }
        let mut busy = BTreeMap::new();
        for host in roster.hosts() {
            for device in &host.devices {
                let Some(worked) = host.busy_seconds.get(&device.name) else { continue };
                let (count, seconds) = busy.entry(device.arch.as_str()).or_insert((0, 0.0));
                (*count, *seconds) = (*count + 1, *seconds + worked);
            }
        }
        Self { by_fingerprint, by_card, roster, least_work, busy }
    }

    /// The newest first.
    pub fn groups(&self) -> Vec<Group> {
        let group = |(&fingerprint, incidents): (&&str, &Vec<&Incident>)| {
            let (newest, cards) = (incidents[0], hangs_by_card(incidents));
            let all_cards = incidents.iter().flat_map(|incident| &incident.verdict.cards);
            Group {
                fingerprint: fingerprint.to_owned(),
                state: newest.verdict.state.clone(),
                kind: newest.verdict.kind.clone(),
                summary: newest.verdict.summary.clone(),
                incidents: incidents.len(),
                hangs: count_hangs(incidents.iter().copied()),
                first_seen: incidents[incidents.len() - 1].began,
                last_seen: newest.began,
                hosts: incidents.iter().map(|incident| incident.host.clone()).collect(),
                firmware: all_cards.filter_map(|card| card.firmware.clone()).collect(),
                follows: self.group_follows(incidents, &cards),
                cards: cards.into_iter().map(|(card, hangs)| (card.to_owned(), hangs)).collect(),
            }
        };
        self.by_fingerprint.iter().map(group).sorted_by_key(|group| Reverse(group.last_seen)).collect()
    }

    /// Those with most hangs first.
    pub fn cards(&self) -> Vec<CardHistory> {
        let shared = self.shared_fingerprints();
        let history = |(&id, failures): (&&str, &Vec<(&Incident, &Card)>)| {
            let ((newest, card), incidents) = (failures[0], failures.iter().map(|failure| failure.0));
            let by_fingerprint = incidents.clone().into_group_map_by(|incident| incident.verdict.fingerprint.clone());
            let hangs = count_hangs(incidents.clone());
            let follows = match self.blame(id, &shared) {
                Some(follows) => follows,
                None if incidents.clone().all(|incident| is_code(incident, &shared)) => {
                    Follows::code(Confidence::Possible, "Each of its failures strikes other cards too.".to_owned())
                }
                None => Follows::unclear(format!("{} so far, which says too little.", counted(hangs, "hang"))),
            };
            CardHistory {
                card: card.clone(),
                host: newest.host.clone(),
                hangs,
                last_seen: newest.began,
                hosts: incidents.clone().map(|incident| incident.host.clone()).collect(),
                fingerprints: by_fingerprint.into_iter().map(|(name, all)| (name, count_hangs(all))).collect(),
                follows,
            }
        };
        self.by_card.iter().map(history).sorted_by_key(|card| Reverse((card.hangs, card.last_seen))).collect()
    }

    fn group_follows(&self, incidents: &[&Incident], cards: &HashMap<&str, usize>) -> Follows {
        let hangs = count_hangs(incidents.iter().copied());
        let counts = format!("{} on {}", counted(hangs, "hang"), counted(cards.len(), "card"));
        match dominant(cards) {
            Some(card) => {
                let blamed = self.blame(card, &self.shared_fingerprints());
                let why = if hangs < ENOUGH_HANGS {
                    "which says too little"
                } else {
                    "and other cards of its kind have not worked long enough to compare"
                };
                blamed.unwrap_or_else(|| Follows::unclear(format!("{counts}, {why}.")))
            }
            None if cards.is_empty() => Follows::unclear(format!(
                "{}, in which these hosts may only have waited for another.",
                counted(hangs, "hang")
            )),
            None if is_lost(incidents[0]) => {
                Follows::unclear(format!("{counts}. Compare their power, cooling and firmware."))
            }
            None if hangs < 2 => Follows::unclear(format!("{counts}, which says too little.")),
            None => {
                let confidence =
                    if cards.len().min(hangs) >= ENOUGH_HANGS { Confidence::Likely } else { Confidence::Possible };
                Follows::code(confidence, format!("{counts}, and no one card stands out."))
            }
        }
    }

    /// Those that no one card accounts for.
    fn shared_fingerprints(&self) -> BTreeSet<&'a str> {
        let is_shared = |incidents: &[&Incident]| {
            count_hangs(incidents.iter().copied()) > 1 && dominant(&hangs_by_card(incidents)).is_none()
        };
        let shared = self.by_fingerprint.iter().filter(|(_, incidents)| is_shared(incidents));
        shared.map(|(&fingerprint, _)| fingerprint).collect()
    }

    fn blame(&self, id: &str, shared: &BTreeSet<&str>) -> Option<Follows> {
        let failures = self.by_card.get(id)?;
        let is_own = |incident: &&Incident| {
            let group = self.by_fingerprint.get(incident.verdict.fingerprint.as_str());
            is_lost(incident)
                || (!is_code(incident, shared)
                    && group.is_some_and(|group| dominant(&hangs_by_card(group)) == Some(id)))
        };
        let own: Vec<&Incident> = failures.iter().map(|failure| failure.0).filter(is_own).collect();
        let hangs = count_hangs(own.iter().copied());
        let ways = own.iter().unique_by(|incident| &incident.verdict.fingerprint).count();
        let (newest, card) = failures[0];
        let seconds =
            self.roster.host(&newest.host).and_then(|host| host.busy_seconds.get(&card.device)).copied().unwrap_or(0.0);
        let (all, all_seconds) = self.busy.get(card.arch.as_str()).copied().unwrap_or_default();
        let (peers, peer_seconds) = (all.saturating_sub(usize::from(seconds > 0.0)), all_seconds - seconds);
        if hangs < ENOUGH_HANGS || peers == 0 || peer_seconds < seconds.max(self.least_work.as_secs_f64()) {
            return None;
        }
        // One kind of hang on one card may be the only job that runs there.
        let is_likely = ways > 1 || own.iter().all(|incident| is_lost(incident));
        let evidence = format!(
            "{} of {} keep to {id}, in {seconds:.0} s of work. {} of its kind worked for {peer_seconds:.0} s.{}",
            counted(hangs, "hang"),
            counted(ways, "kind"),
            counted(peers, "other card"),
            if is_likely { "" } else { " Run the same job on another card to be sure." },
        );
        let confidence = if is_likely { Confidence::Likely } else { Confidence::Possible };
        Some(Follows { what: "card", confidence: Some(confidence), card: Some(id.to_owned()), evidence })
    }
}

/// Every card that drops off the bus has one fingerprint, whatever the cause.
fn is_lost(incident: &Incident) -> bool {
    incident.verdict.kind.as_deref() == Some(Kind::DeviceLost.name())
}

fn is_code(incident: &Incident, shared: &BTreeSet<&str>) -> bool {
    !is_lost(incident) && shared.contains(incident.verdict.fingerprint.as_str())
}

fn count_hangs<'a>(incidents: impl IntoIterator<Item = &'a Incident>) -> usize {
    incidents.into_iter().unique_by(|incident| &incident.hang).count()
}

fn hangs_by_card<'a>(incidents: &[&'a Incident]) -> HashMap<&'a str, usize> {
    let pairs =
        incidents.iter().flat_map(|incident| incident.verdict.cards.iter().map(|card| (&*card.id, &incident.hang)));
    pairs.unique().counts_by(|(card, _)| card)
}

/// The card that has four in five of the hangs.
fn dominant<'a>(cards: &HashMap<&'a str, usize>) -> Option<&'a str> {
    let total: usize = cards.values().sum();
    cards.iter().find(|&(_, &hangs)| hangs * 5 >= total * 4).map(|(&card, _)| card)
}
