//! The vendor's add1 kernels, launched by the vendor's firmware. tests/e2e/tensix has their hangs.

use std::time::Duration;

use stallscope_sim::{Overrides, Scenario};
use stallscope_test_support::shared;

use crate::rig::Rig;

#[test]
#[ignore = "needs ../shared"]
fn healthy_launches_finish_and_raise_no_incident() {
    let text = include_str!("../../../host-tools/sim/tests/add1.toml").replace("repeat = 3", "repeat = \"2s\"");
    let mut rig = Rig::new(&Scenario::parse(&text, &shared("data/tensix"), &Overrides::default()).unwrap());
    assert_eq!(rig.next_incident(Duration::from_secs(10)), None);
    assert!(rig.simulator.finished() && rig.simulator.now() >= Duration::from_secs(2));
}
