//! The web pages. They have no script; `maud` escapes all text, and a name reaches a link only through [`link`].

pub mod fleet;
pub mod groups;
pub mod incidents;

use axum::response::Html;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use stallscope_report::printable;

use super::Problem;
use crate::time::Time;

type Page = Result<Html<String>, Problem>;

const STYLE: &str = include_str!("style.css");
const SECTIONS: [(&str, &str); 4] =
    [("/", "Fleet"), ("/incidents", "Incidents"), ("/groups", "Groups"), ("/cards", "Cards")];

fn page(title: &str, refresh_seconds: Option<u32>, body: Markup) -> Page {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if let Some(seconds) = refresh_seconds { meta http-equiv="refresh" content=(seconds); }
                link rel="icon" href="data:,";
                title { (printable(title)) " · Stallscope" }
                style { (PreEscaped(stallscope_report::html::STYLE)) (PreEscaped(STYLE)) }
            }
            body {
                nav { b { "Stallscope" } @for (path, name) in SECTIONS { a href=(path) { (name) } } }
                main { (body) }
            }
        }
    };
    Ok(Html(document.into_string()))
}

fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish())
}

/// A state may be any text that an agent sent, so only a plain word becomes a class.
fn state_class(state: &str) -> String {
    format!("state {}", if state.chars().all(|c| c.is_ascii_lowercase()) { state } else { "" })
}

fn badge(state: &str) -> Markup {
    html! { span class=(state_class(state)) { (printable(state)) } }
}

fn ago(time: Time) -> Markup {
    let age = match Time::now().since(time).as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    html! { span.time title=(time.short()) { (age) " ago" } }
}
