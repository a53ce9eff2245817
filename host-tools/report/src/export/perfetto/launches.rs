//! Owed work as slices: a tile's launches, and the stretches in which a queue holds anything.

use std::io::Write;

use stallscope_protocol::description::{Description, Instance, Role};
use stallscope_protocol::sweep::Sweep;
use stallscope_protocol::tenstorrent::column;

use super::folder;
use super::trace::{Trace, Track};

const MAX_LANES: usize = 4096;

enum Indicator {
    /// The column that says so, and those that tell one launch from the next.
    Owed {
        column: usize,
        run_id: Option<usize>,
        launch_index: Option<usize>,
    },
    Queue {
        produced: usize,
        consumed: usize,
        mask: u64,
    },
}

struct Lane {
    instance: String,
    name: String,
    indicator: Indicator,
    /// The track of its open slice, and that launch's run id and index.
    open: Option<(Track, [Option<u64>; 2])>,
}

#[derive(Default)]
pub struct Launches(Vec<Lane>);

impl Launches {
    pub fn of(description: &Description) -> Self {
        Self(description.instances().flat_map(|instance| lanes(description, instance)).take(MAX_LANES).collect())
    }

    pub fn observe(&mut self, trace: &mut Trace<impl Write>, device: Track, sweep: &Sweep, at_ns: u64) {
        let read = |column: usize| sweep.readings.value(column);
        for lane in self.0.iter_mut().take_while(|_| !sweep.readings.is_empty()) {
            let (owes, launch) = match lane.indicator {
                Indicator::Owed { column, run_id, launch_index } => {
                    (read(column).map(|owed| owed != 0), [run_id, launch_index].map(|column| read(column?)))
                }
                Indicator::Queue { produced, consumed, mask } => {
                    (read(produced).zip(read(consumed)).map(|(a, b)| a.wrapping_sub(b) & mask != 0), [None; 2])
                }
            };
            match owes {
                Some(false) => lane.close(trace, at_ns),
                Some(true) if lane.open.is_none_or(|(_, open)| open != launch) => {
                    let name = match (&lane.indicator, launch) {
                        (Indicator::Queue { .. }, _) => "pending".to_owned(),
                        (_, [Some(run_id), _]) => format!("launch {run_id}"),
                        _ => "launch".to_owned(),
                    };
                    let folder = folder(trace, device, &lane.instance);
                    let track = trace.track(Some(folder), &lane.name);
                    trace.begin(track, at_ns, &name, &[]);
                    lane.open = Some((track, launch));
                }
                _ => {}
            }
        }
    }

    pub fn close(&mut self, trace: &mut Trace<impl Write>, at_ns: u64) {
        self.0.iter_mut().for_each(|lane| lane.close(trace, at_ns));
    }
}

impl Lane {
    fn close(&mut self, trace: &mut Trace<impl Write>, at_ns: u64) {
        if let Some((track, _)) = self.open.take() {
            trace.end(track, at_ns);
        }
    }
}

fn lanes(description: &Description, instance: Instance) -> Vec<Lane> {
    let Instance { block, first_column, .. } = instance;
    let lane = |part: &str, what: &str, indicator| Lane {
        instance: instance.name.to_owned(),
        name: format!("{} {what}", description.path(instance.name, part)),
        indicator,
        open: None,
    };
    let named = |name: &str| instance.column(name);
    let owed = block.registers.iter().position(|register| register.role == Role::Owed).map(|index| {
        let indicator = Indicator::Owed {
            column: first_column + index,
            run_id: named(column::RUN_ID),
            launch_index: named(column::LAUNCH_INDEX),
        };
        lane("", "launches", indicator)
    });
    let queues = block.queues.iter().filter(|queue| queue.independent).map(|queue| {
        let [produced, consumed] = [queue.produced, queue.consumed].map(|index| first_column + index as usize);
        lane(&queue.name, "work", Indicator::Queue { produced, consumed, mask: block.queue_mask(queue) })
    });
    owed.into_iter().chain(queues).collect()
}
