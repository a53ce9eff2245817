use stallscope_protocol::incident::Completion;
use stallscope_protocol::record::Mark;

#[test]
fn only_the_last_incident_counts_and_a_late_capture_keeps_it_from_being_whole() {
    let marks = [Mark::new(1, Mark::INCIDENT, ""), Completion::mark(5), Mark::new(9, Mark::INCIDENT, "")];
    let (open, complete) = (Completion::Open, Completion::Complete { time_ns: 5 });
    assert_eq!(
        [0, 1, 2, 3].map(|count| Completion::of(&marks[..count])),
        [Completion::NoIncident, open, complete, open]
    );
    let is_whole = |state: Completion, began_ns| state.is_whole([Mark::new(began_ns, Mark::CAPTURE, "")].iter());
    assert_eq!([is_whole(complete, 4), is_whole(complete, 6), is_whole(open, 4)], [true, false, false]);
}
