//! What the writer shares between sweeps and between instances. `tests/format` has the rest.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Packer;
use crate::description::{Block, Description, Kind, Queue, Register, Role};
use crate::sweep::{Depth, Reading, Sweep};

const KINDS: [Kind; 5] = [Kind::Counter, Kind::Counter, Kind::Counter, Kind::Pc, Kind::Level];
const INSTANCES: usize = 6;
const COLUMNS: usize = INSTANCES * KINDS.len();

fn description() -> Description {
    let register =
        |kind| Register { name: String::new(), address: None, bits: 32, kind, role: Role::None, depth: Depth::Glance };
    let queues = vec![Queue { name: String::new(), produced: 1, consumed: 0, independent: false }];
    let block = Block {
        instances: vec![String::new(); INSTANCES],
        registers: KINDS.map(register).into(),
        queues,
        ..Block::default()
    };
    Description { blocks: vec![block], ..Description::default() }
}

fn sweep(values: impl IntoIterator<Item = u64>) -> Sweep {
    let readings = (0..).zip(values).map(|(column, value)| Reading { column, value: Some(value) }).collect();
    Sweep { readings, ..Sweep::default() }
}

#[derive(Clone, Debug)]
enum Change {
    Add(usize, u64),
    /// To one register of every instance.
    AddToAll(usize, u64),
    Set(usize, u64),
    Fail(usize),
    /// Leaves the column out, and reads one that the description lacks.
    Swap(usize),
}

fn change() -> impl Strategy<Value = Change> {
    prop_oneof![
        20 => (0..COLUMNS, 0..300u64).prop_map(|(column, step)| Change::Add(column, step)),
        20 => (0..KINDS.len(), 0..1u64 << 20).prop_map(|(register, step)| Change::AddToAll(register, step)),
        60 => (0..COLUMNS, 0..4u64).prop_map(|(column, value)| Change::Set(column, value)),
        1 => (0..COLUMNS, 31..64u32).prop_map(|(column, bit)| Change::Add(column, 1u64 << bit)),
        1 => (0..COLUMNS).prop_map(Change::Fail),
        1 => (0..COLUMNS).prop_map(Change::Swap),
    ]
}

fn apply(changes: &[Change], values: &mut [u64; COLUMNS]) -> Sweep {
    for change in changes {
        match *change {
            Change::Add(column, step) => values[column] = values[column].wrapping_add(step),
            Change::AddToAll(register, step) => {
                values[register..].iter_mut().step_by(KINDS.len()).for_each(|value| *value = value.wrapping_add(step));
            }
            Change::Set(column, value) => values[column] = value,
            Change::Fail(_) | Change::Swap(_) => {}
        }
    }
    let mut readings: Vec<Reading> = sweep(*values).readings.iter().collect();
    match changes.last() {
        Some(&Change::Fail(column)) => readings[column].value = None,
        Some(&Change::Swap(column)) => {
            let moved = readings.remove(column);
            readings.push(Reading { column: COLUMNS as u32, ..moved });
        }
        _ => {}
    }
    Sweep { readings: readings.into_iter().collect(), ..Sweep::default() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn registers_that_change_now_and_then_come_back(blocks in vec(vec(vec(change(), 0..8), 0..60), 2)) {
        let (mut packer, mut values) = (Packer::default(), [0; COLUMNS]);
        for block in blocks {
            let sweeps: Vec<Sweep> = block.iter().map(|changes| apply(changes, &mut values)).collect();
            sweeps.iter().for_each(|sweep| packer.push(sweep).unwrap());
            prop_assert_eq!(packer.finish(&description()).unpack(), Ok(sweeps));
        }
    }
}

#[test]
fn a_clock_that_instances_share_is_stored_once() {
    let mut packer = Packer::default();
    for time in (0..100).map(|number| number * number) {
        packer.push(&sweep((0..INSTANCES as u64).flat_map(|instance| [0, 0, time + 77 * instance, 0, 0]))).unwrap();
    }
    // The steps are the odd numbers up to 197, which take a byte each.
    assert_eq!(packer.finish(&description()).planes.len(), 99);
}

#[test]
fn a_full_table_of_pcs_comes_back() {
    for distinct in [254, 255, 256] {
        let sweeps: Vec<_> = (0..600).map(|number| sweep([number % distinct * 4; COLUMNS])).collect();
        let mut packer = Packer::default();
        sweeps.iter().for_each(|sweep| packer.push(sweep).unwrap());
        assert_eq!(packer.finish(&description()).unpack(), Ok(sweeps));
    }
}
