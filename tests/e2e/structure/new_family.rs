//! A whole family in one file. Each station of a toy conveyor waits for the station that a register names, which may be
//! on another host. The family only says that, and the judge does the rest.

use stallscope_analysis::Analysis;
use stallscope_analysis::family::{Facts, Family};
use stallscope_analysis::history::{History, View};
use stallscope_analysis::timeline::Timeline;
use stallscope_model::explanation::Waiter;
use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::id::DeviceId;
use stallscope_model::system::{Node, Status, System, Wait};
use stallscope_protocol::codec::Packer;
use stallscope_protocol::description::{self, Block, Description, HOST, Register, Role};
use stallscope_protocol::frame::StreamId;
use stallscope_protocol::record::Record;
use stallscope_protocol::sweep::{Depth, Sweep};
use stallscope_protocol::writer::{FrameWriter, Moment, Origin};
use stallscope_report::{explanation, html};

const HOSTS: [&str; 2] = ["east", "west"];
const STATIONS: [&str; 3] = ["cutter", "press", "packer"];
/// Any other value of the register numbers a station, through the hosts.
const DONE: u32 = 100;
const WORKING: u32 = 101;

struct Conveyor;

impl Family for Conveyor {
    fn owns(&self, description: &Description) -> bool {
        description.arch == "conveyor"
    }

    fn read<'a>(&self, timelines: &[&'a Timeline]) -> (System, Box<dyn Facts + 'a>) {
        let mut system = System::default();
        for timeline in timelines {
            system.devices.push(timeline.outline());
            for station in timeline.description.instances() {
                let (unit, tray) =
                    (timeline.id.at(station.name).unit(""), timeline.id.at(station.name).resource("tray"));
                system.nodes.push(match timeline.track(station.column("supplier").unwrap()).unwrap().value as u32 {
                    DONE => Node::new(unit, Status::Finished, "has gone home"),
                    WORKING => Node::new(unit, Status::Working, "is busy"),
                    other => {
                        let (host, name) = (HOSTS[other as usize / 3], STATIONS[other as usize % 3]);
                        let supplier = DeviceId::new(Some(host), "belt0").at(name).unit("");
                        let starved = Finding {
                            unit: Some(unit.clone()),
                            suspect: Some(supplier.clone()),
                            signature: format!("{} {name}", station.name),
                            ..Finding::new(Kind::QueueEmpty, Confidence::Likely, format!("{unit} gets no parts"))
                        };
                        let wait = Wait { text: "waits for a part".into(), ..Wait::on(tray, [supplier]) };
                        let node = Node::new(unit, Status::Waiting(vec![wait]), "waits for a part");
                        Node { finding: Some(starved.into()), ..node }
                    }
                });
            }
        }
        (system, Box::new(()))
    }
}

/// Half a minute in which nothing changes. Both hosts call their device `belt0`.
fn record(suppliers: [[u32; 3]; 2]) -> History {
    let mut history = History::default();
    for (stream, (host, suppliers)) in (1..).zip(HOSTS.into_iter().zip(suppliers)) {
        let (kind, depth) = (description::Kind::Level, Depth::Glance);
        let register = |name: &str, role| Register { name: name.into(), address: None, bits: 32, kind, role, depth };
        let registers = vec![register("owed", Role::Owed), register("supplier", Role::Progress)];
        let description = Description {
            name: "belt0".into(),
            arch: "conveyor".into(),
            properties: [(HOST.into(), host.into())].into(),
            blocks: vec![Block { instances: STATIONS.map(Into::into).into(), registers, ..Block::default() }],
        };
        let mut packer = Packer::default();
        for number in 1..30 {
            let mut sweep = Sweep { number, start_ns: number * 1_000_000_000, depth: Depth::Deep, ..Sweep::default() };
            sweep.readings.push_words(0, suppliers.map(|supplier| [1, supplier]).as_flattened());
            packer.push(&sweep).unwrap();
        }
        let (mut writer, origin) =
            (FrameWriter::new(StreamId([stream; 16])).unwrap(), Origin::of(0, &description).unwrap());
        let mut file = writer.describe(origin, Moment::default(), &description).unwrap();
        file.extend(
            writer.encode(origin, Moment::default(), &[Record::Sweeps(packer.finish(&description))]).unwrap().bytes,
        );
        history.add(host, &file);
    }
    history
}

fn view(history: &History) -> View<'_> {
    history.view_of(Analysis::with(&[&Conveyor], history.replay()))
}

fn json(suppliers: [[u32; 3]; 2]) -> serde_json::Value {
    serde_json::to_value(&view(&record(suppliers)).analysis.explanation).unwrap()
}

#[test]
fn a_chain_across_hosts_reaches_text_json_and_html() {
    let suppliers = [[5, 0, 1], [DONE, 3, 4]];
    let (history, verdict) = (record(suppliers), json(suppliers));
    let (view, first) = (view(&history), &verdict["findings"][0]);
    assert_eq!([&verdict["state"], &first["unit"], &first["suspect"]], ["stalled", "belt0/press", "belt0/cutter"]);
    assert_eq!((first["victims"].as_u64(), verdict["findings"].as_array().unwrap().len()), (Some(4), 1));
    assert_eq!([0, 1].map(|device| &verdict["devices"][device]["outlook"]), ["stuck"; 2]);

    let chain = std::iter::successors(view.analysis.explanation.chain.as_ref(), |link| link.waiters.first());
    let place = |link: &Waiter| format!("{} {}", link.unit.device().host.as_deref().unwrap(), link.unit.location.name);
    assert_eq!(
        chain.map(place).collect::<Vec<_>>(),
        ["west cutter", "west press", "west packer", "east cutter", "east press", "east packer"]
    );

    let mut text = Vec::new();
    explanation::write_text(&mut text, &view.analysis.explanation, false).unwrap();
    let (text, page) = (String::from_utf8(text).unwrap(), html::page(&view, "toy", &[]).into_string());
    for report in [&text, &page] {
        assert!(report.contains("belt0/press gets no parts") && report.contains("waits for a part"), "{report}");
        assert!(report.contains(verdict["fingerprint"].as_str().unwrap()), "{report}");
    }
    assert!(page.contains("Wait chain") && page.contains("has gone home"));
}

#[test]
fn the_fingerprint_follows_the_bug_and_not_the_host() {
    let fingerprint = |suppliers| json(suppliers)["fingerprint"].clone();
    assert_eq!(fingerprint([[DONE, 0, 1], [DONE; 3]]), fingerprint([[DONE; 3], [DONE, 3, DONE]]));
    assert_ne!(fingerprint([[DONE, 0, 1], [DONE; 3]]), fingerprint([[DONE, DONE, 1], [DONE; 3]]));
}

#[test]
fn a_cycle_across_hosts_is_a_deadlock_and_a_wait_for_a_busy_unit_is_no_hang() {
    let cycle = json([[3, 0, DONE], [0, DONE, DONE]]);
    assert_eq!((&cycle["findings"][0]["kind"], &cycle["findings"][0]["victims"]), (&"deadlock".into(), &1.into()));
    let slow = json([[3, 0, 1], [WORKING, DONE, DONE]]);
    assert_eq!((&slow["state"], &slow["findings"]), (&"running".into(), &serde_json::json!([])));
}
