//! `Readings` behaves as the plain list that it stands for.

use proptest::collection::vec;
use proptest::prelude::*;
use stallscope_protocol::sweep::{Reading, Readings};

/// Gaps between columns, failed reads, and values of both widths.
fn list() -> impl Strategy<Value = Vec<Reading>> {
    let value = prop_oneof![Just(None), (0..=u64::from(u32::MAX)).prop_map(Some), any::<u64>().prop_map(Some)];
    vec((prop_oneof![3 => Just(0), 1 => 0..4u32], value), 0..40).prop_map(|cells| {
        let place = |next: &mut u32, (gap, value)| {
            *next += gap + 1;
            Some(Reading { column: *next - 1, value })
        };
        cells.into_iter().scan(0, place).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_way_of_reading_agrees_with_the_list(list in list()) {
        let readings: Readings = list.iter().copied().collect();
        prop_assert_eq!((readings.len(), Vec::from_iter(&readings)), (list.len(), list.clone()));
        for column in 0..170 {
            prop_assert_eq!(readings.find(column), list.iter().copied().find(|it| it.column as usize == column));
        }
        let readings = &readings;
        let by_span = readings.spans().flat_map(|span| {
            let cells = (span.first_column..).zip(span.positions);
            cells.map(move |(column, at)| Reading { column, value: span.valid.then(|| readings.value_at(at)) })
        });
        prop_assert_eq!(Vec::from_iter(by_span), list.clone());
        prop_assert!(readings.words().concat().len() <= Readings::MAX_WORDS_EACH * list.len());
    }

    #[test]
    fn words_added_in_runs_equal_those_added_one_by_one(runs in vec((0..3u32, vec(any::<u32>(), 0..5)), 0..8)) {
        let (mut together, mut singly, mut next) = (Readings::default(), Readings::default(), 0);
        for (gap, words) in runs {
            together.push_words(next + gap, &words);
            singly.extend((next + gap..).zip(&words).map(|(column, &it)| Reading { column, value: Some(it.into()) }));
            next += gap + words.len() as u32;
        }
        prop_assert_eq!(together, singly);
    }
}
