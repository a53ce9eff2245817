//! What leaves the host is an allow-list.

use stallscope_protocol::frame::{StreamId, frames};
use stallscope_protocol::reader::Reader;
use stallscope_protocol::record::{Record, Snapshot, Text};
use stallscope_protocol::user_data::{WITHHELD, withhold};
use stallscope_protocol::writer::{FrameWriter, Origin};

use crate::sample::NOW;

#[test]
fn a_record_that_nobody_has_listed_stays_on_the_host() {
    let snapshot = |name: &str| Record::Snapshot(Snapshot { name: name.into(), ..Snapshot::default() });
    let text = |source: &str| Record::Text(Text { source: source.into(), ..Text::default() });
    let records = [snapshot("launch"), snapshot("dram-page"), text("stdout"), text("kernel/7")];
    let file = FrameWriter::new(StreamId::default()).unwrap().encode(Origin::HOST, NOW, &records).unwrap().bytes;
    let sent = withhold(&frames(&file).next().unwrap().unwrap()).unwrap().unwrap().bytes;
    let sent = Reader::default().read(&sent).next().unwrap().unwrap().records;
    assert_eq!(sent[..2], [snapshot("launch"), text("kernel/7")]);
    assert!(matches!(&sent[2..], [Record::Text(note)] if note.source == WITHHELD), "{sent:?}");
}
