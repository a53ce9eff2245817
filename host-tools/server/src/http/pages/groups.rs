//! Failures by fingerprint, and by card.

use maud::{Markup, html};
use stallscope_report::printable;

use super::{Page, ago, badge, link, page};
use crate::core::Core;
use crate::fleet::groups::Follows;
use crate::http::api;

const MAX_ROWS: usize = 1000;

pub fn groups(core: &Core) -> Page {
    let groups = api::tally(core, |tally| tally.groups())?;
    let body = html! {
        h1 { "Groups" }
        p.quiet { "Failures that tell the same story, wherever and whenever they strike." }
        @if groups.is_empty() { p { "Nothing has failed." } } @else {
            div.scroll { table.list {
                tr { th { "Fingerprint" } th { "Failure" } th.number { "Hangs" } th.number { "Hosts" } th { "Follows" } th { "First" } th { "Last" } }
                @for group in groups.iter().take(MAX_ROWS) { tr {
                    td { (fingerprint(&group.fingerprint)) }
                    td.wide { (badge(&group.state)) " " (printable(&group.summary)) }
                    td.number { (group.hangs) }
                    td.number { (group.hosts.len()) }
                    td.wide { (follows(&group.follows)) }
                    td { (ago(group.first_seen)) }
                    td { (ago(group.last_seen)) }
                } }
            } }
        }
    };
    page("Groups", None, body)
}

pub fn cards(core: &Core) -> Page {
    let cards = api::tally(core, |tally| tally.cards())?;
    let body = html! {
        h1 { "Cards" }
        p.quiet { "Each card that has failed, by its serial number or else its slot." }
        @if cards.is_empty() { p { "Nothing has failed." } } @else {
            div.scroll { table.list {
                tr { th { "Card" } th { "Last in" } th { "Firmware" } th.number { "Hangs" } th { "Fingerprints" } th { "Follows" } th { "Last" } }
                @for history in cards.iter().take(MAX_ROWS) { tr {
                    td.who { a href=(link("/incidents", &[("card", &history.card.id)])) { (printable(&history.card.id)) } }
                    td.who { (printable(&history.host)) " " (printable(&history.card.device)) div.quiet { (printable(&history.card.arch)) } }
                    td { (printable(history.card.firmware.as_deref().unwrap_or_default())) }
                    td.number { (history.hangs) }
                    td { @for (name, hangs) in &history.fingerprints { div.time { (fingerprint(name)) " ×" (hangs) } } }
                    td.wide { (follows(&history.follows)) }
                    td { (ago(history.last_seen)) }
                } }
            } }
        }
    };
    page("Cards", None, body)
}

pub fn fingerprint(name: &str) -> Markup {
    html! { a href=(link("/incidents", &[("fingerprint", name)])) { code { (printable(name)) } } }
}

fn follows(follows: &Follows) -> Markup {
    html! {
        @match follows.confidence {
            Some(confidence) => { b { "the " (follows.what) } " (" (confidence.name()) ")" }
            None => (follows.what),
        }
        div.quiet { (printable(&follows.evidence)) }
    }
}
