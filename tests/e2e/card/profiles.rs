//! What each profile reads, and PC_BUF from the debug bus to the explanation.

use std::collections::BTreeSet;

use stallscope_fake_card::{Action, Place};

use crate::rig::{CHIPS, QUICK, Rig, Work, builtin, first_tile, ms, pipelines};

/// In a PC_BUF word, as tt-exalens names them: `cmd_fifo_empty` and `trisc_read_request_pending`.
const WAITS_ON_EMPTY_BUFFER: u64 = 1 << 23 | 1 << 31;

#[test]
#[ignore = "needs ptrace"]
fn a_wait_on_pc_buf_shows_in_the_capture_and_in_explain() {
    for chip in CHIPS {
        let scenario = builtin("pc-buffer-wait", chip, "newest");
        let mut rig = Rig::recording(&scenario, QUICK);
        rig.run_for(ms(3000));
        let (incident, unit) = (rig.only_incident(), scenario.expectation().unwrap().unit.clone().unwrap());
        let columns = incident.columns();
        let waits = |unit: &str| {
            let words = &columns[&format!("{unit}.pc_buf")];
            words.iter().filter(|&word| word & WAITS_ON_EMPTY_BUFFER == WAITS_ON_EMPTY_BUFFER).count()
        };
        assert_eq!((waits(&unit), waits(&unit.replace("trisc1", "trisc2"))), (16, 0));

        let cause = &incident.explanation()["findings"][0];
        assert_eq!([&cause["unit"], &cause["resource"]], [&unit, &unit.replace("trisc1", "pc_buf_trisc1")]);
        let text = rig.stallscope(&["explain"]).exits(0).stdout;
        assert!(text.contains("trisc1") && text.contains("PC_BUF"), "{text}");
    }
}

#[test]
#[ignore = "needs ptrace"]
fn watch_reads_no_register_of_a_tile_that_makes_progress() {
    for chip in CHIPS {
        let mut rig = Rig::recording(&pipelines(chip, &[Work::Flows]), "");
        let attached = rig.counts(0);
        rig.run_for(ms(12_000));
        let counts = rig.counts(0);
        assert!(counts.loads > 2 * attached.loads);
        assert_eq!((counts.register_loads, counts.stores), (attached.register_loads, 0));
    }
}

#[test]
#[ignore = "needs ptrace"]
fn full_records_counters_buffers_and_pcs_and_on_request_pc_buf() {
    for (chip, debug_bus) in CHIPS.into_iter().flat_map(|chip| [(chip, false), (chip, true)]) {
        let tile = first_tile(chip);
        let config =
            format!("profile = \"full\"\n[tenstorrent]\ndebug_bus = {debug_bus}\nrate_hz = 47\ntiles = [\"{tile}\"]");
        let mut rig = Rig::recording(&pipelines(chip, &[Work::Flows]), &config);
        rig.run_for(ms(450));
        assert_eq!((rig.counts(0).stores > 0, rig.debug_buses_on(0)), (debug_bus, 0));
        rig.stop();
        assert_eq!(rig.incidents().len(), 0);

        let columns = rig.history().columns();
        let values = |name: &str| columns.get(&format!("tt0/{tile}/{name}")).cloned().unwrap_or_default();
        let moves = |name: &str| values(name).len() >= 30 && BTreeSet::from_iter(values(name)).len() > 2;
        assert!((46..=48).contains(&values("sync").len()), "{} sweeps in a second", values("sync").len());
        assert!(moves("noc0.cmd_accepted") && moves("noc1.cmd_accepted"), "{chip}");
        assert!(moves("cb0.received") && moves("cb16.acked") && values("cb0.pages").contains(&2), "{chip}");
        // Wormhole has its PCs only on the debug bus.
        assert_eq!(moves("trisc0.pc"), debug_bus || chip == "blackhole", "{chip}");
        assert_eq!(values("trisc1.pc_buf").len(), if debug_bus { values("sync").len() } else { 0 }, "{chip}");
    }
}

#[test]
#[ignore = "needs ptrace"]
fn full_reads_only_the_chosen_tiles_and_groups() {
    let config = "profile = \"full\"\n[tenstorrent]\ntiles = [\"1,2\", \"2,3\"]\ngroups = [\"pc\"]";
    let mut rig = Rig::recording(&pipelines("blackhole", &[Work::Flows]), config);
    let attached = rig.log().len();
    rig.run_for(ms(1000));
    let register = |action| match action {
        Action::Load(place @ Place::Tile { xy, address, .. }, _) if place.is_tile_register() => Some((xy, address)),
        _ => None,
    };
    let read: BTreeSet<_> = rig.log()[attached..].iter().filter_map(|entry| register(entry.action)).collect();
    let pcs = [(1, 2), (2, 3)].into_iter().flat_map(|xy| (0..5).map(move |core| (xy, 0xFFB1_3138 + 4 * core)));
    assert_eq!(read, pcs.collect());
}
