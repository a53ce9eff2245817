//! The agent, the analyzer and the link, each killed in mid-stream.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use stallscope_protocol::control::Request;
use stallscope_protocol::phase::Phase;
use stallscope_test_support::{stallscope, wait_for};

use crate::link::{Link, STAGES};
use crate::rig::{Analyzer, send_the_rest, uplink};
use crate::rigs::{Fpga, Scratch};

/// Two devices whose registers keep changing, with frequent marks and now and then a capture, while `body` runs.
pub fn with_busy_host<T>(scratch: &Scratch, urls: &[&str], body: impl FnOnce(&str) -> T) -> T {
    struct Ends<'a>(&'a AtomicBool);
    impl Drop for Ends<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (fpgas, is_over) = (["fpga0", "fpga1"].map(|name| Fpga::new(scratch, name)), AtomicBool::new(false));
    let config = format!("[storage]\nlead_up = '1s'\n{}{}{}", uplink(urls), fpgas[0].config, fpgas[1].config);
    thread::scope(|scope| {
        scope.spawn(|| {
            for tick in (0u32..).take_while(|_| !is_over.load(Relaxed)) {
                fpgas.iter().for_each(|fpga| fpga.set(&[tick, tick, 0, 0, tick.wrapping_mul(0x9e37_79b9)]));
                let mark = Request::Mark(Phase { label: format!("step {tick}"), ..Phase::default() });
                let _ = stallscope_agent::ask(&scratch.dir(), &if tick % 16 == 0 { Request::Capture } else { mark });
                thread::sleep(Duration::from_millis(25));
            }
        });
        let _ends = Ends(&is_over);
        body(&config)
    })
}

/// So that the next kill meets new frames, and a back-off that has started afresh.
pub fn wait_for_delivery(links: &[&Link]) {
    let count = || links.iter().map(|link| link.delivered().len()).sum::<usize>();
    let before = count();
    wait_for("a request to get through", || (count() > before).then_some(()));
}

#[test]
fn twenty_kills_of_each_side_and_of_the_link_lose_and_repeat_nothing() {
    let (scratch, mut analyzer) = (Scratch::new(), Analyzer::start(""));
    let link = Link::to(analyzer.address());
    let mut plan: Vec<_> =
        (0..20).flat_map(|round| ["agent", "analyzer", "link"].map(|victim| (victim, STAGES[round % 3]))).collect();
    plan.shuffle(&mut rand::rngs::StdRng::seed_from_u64(8));
    let mut repeats = 0;
    with_busy_host(&scratch, &[&link.url], |config| {
        let mut agent = scratch.start_agent(config);
        for (victim, stage) in plan {
            wait_for_delivery(&[&link]);
            match victim {
                "agent" => {
                    link.interrupt(stage, || agent.0.kill().and_then(|()| agent.0.wait().map(drop)).unwrap());
                    agent = scratch.start_agent(config);
                }
                "analyzer" => {
                    repeats += analyzer.metric("repeated_frames_total");
                    link.interrupt(stage, || analyzer.kill());
                    analyzer.start_again();
                }
                _ => link.interrupt(stage, || ()),
            }
        }
    });
    let frames = send_the_rest(&scratch, &[&link.url], &analyzer);
    assert!(frames > 300 && repeats > 0, "{frames} frames and {repeats} repeats would prove little");

    let [ours, theirs] =
        [scratch.dir(), analyzer.dir()].map(|directory| stallscope!("verify", "--json", directory).json());
    assert_eq!((&theirs["sweeps"], &theirs["values"]), (&ours["sweeps"], &ours["values"]));
    assert_eq!(theirs["damaged_frames"], 0);
    analyzer.wait_for_incidents(scratch.recordings("incidents").len());
}
