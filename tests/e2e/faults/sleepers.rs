//! Cards with no workload, whose samplers sleep while one thread watches for them all.

use nix::sys::stat::Mode;
use serde_json::Value;
use stallscope_sim::{Event, Simulator};

use crate::rigs::{STARVED, Scratch, scenario};

/// The workload of the second card has not begun. Their clock stands, so once it has, that card is `idle`.
fn two_cards(scratch: &Scratch) -> Simulator {
    let text = format!("cards = 2\n{}", STARVED.replace("at = \"0,0\"", "at = \"0,0\"\ncard = 1"));
    let mut cards = Simulator::new(&scenario(&text, "blackhole", "newest"), &scratch.path("sysroot")).unwrap();
    cards.end_workload().unwrap();
    cards
}

fn state(status: &Value, card: &str) -> Value {
    let mut devices = status["devices"].as_array().unwrap().iter();
    devices.find(|it| it["name"] == card).map_or(Value::Null, |it| it["state"].clone())
}

#[test]
fn a_card_is_woken_removed_and_found_even_while_anothers_list_of_clients_cannot_be_read() {
    let scratch = Scratch::new();
    let mut cards = two_cards(&scratch);
    let _agent = scratch.start_agent("");
    scratch.wait_for_status("both", |status| ["tt0", "tt1"].map(|card| state(status, card)) == ["waiting"; 2]);

    // Opening a pipe that nobody writes to never returns.
    nix::unistd::mkfifo(&scratch.path("pipe"), Mode::S_IRWXU).unwrap();
    std::fs::rename(scratch.path("pipe"), scratch.path("sysroot/proc/driver/tenstorrent/0/pids")).unwrap();
    scratch.wait_for_status("the first to stick", |status| state(status, "tt0") == "unreadable");
    assert_eq!(state(&scratch.wait_for_status("the status", |_| true), "tt1"), "waiting");
    cards.inject(1, Event::StartWorkload).unwrap();
    scratch.wait_for_status("the second to be sampled", |status| state(status, "tt1") == "idle");
    cards.inject(1, Event::Remove).unwrap();
    scratch.wait_for_status("the second to go", |status| state(status, "tt1").is_null());
    cards.inject(1, Event::StartWorkload).unwrap();
    scratch.wait_for_status("the second to return", |status| state(status, "tt1") == "idle");
}

#[test]
fn a_card_that_appears_while_the_others_sleep_is_found() {
    let scratch = Scratch::new();
    let mut cards = two_cards(&scratch);
    cards.inject(1, Event::Remove).unwrap();
    let _agent = scratch.start_agent("");
    scratch.wait_for_status("one", |status| state(status, "tt0") == "waiting" && state(status, "tt1").is_null());
    cards.inject(1, Event::StartWorkload).unwrap();
    scratch.wait_for_status("the second to be sampled", |status| state(status, "tt1") == "idle");
}
