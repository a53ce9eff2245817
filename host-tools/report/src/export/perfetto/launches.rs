//! Owed work as slices: a tile's launches, and the stretches in which a queue holds anything.

use std::io::Write;

use stallscope_protocol::description::{Description, Instance, Role};
use stallscope_protocol::sweep::Sweep;
use stallscope_protocol::tenstorrent::column;

use super::folder;
use super::trace::{Trace, Track};

const MAX_TRACKS: usize = 4096;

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

struct LaunchTrack {
    instance: String,
    name: String,
    indicator: Indicator,
    /// The track of its open slice, and that launch's run id and index.
    open: Option<(Track, [Option<u64>; 2])>,
}

#[derive(Default)]
pub struct Launches(Vec<LaunchTrack>);

impl Launches {
    pub fn of(description: &Description) -> Self {
        Self(description.instances().flat_map(|instance| tracks(description, instance)).take(MAX_TRACKS).collect())
    }

    pub fn observe(&mut self, trace: &mut Trace<impl Write>, device: Track, sweep: &Sweep, at_ns: u64) {
        let read = |column: usize| sweep.readings.value(column);
        for launches in self.0.iter_mut().take_while(|_| !sweep.readings.is_empty()) {
            let (owes, launch) = match launches.indicator {
                Indicator::Owed { column, run_id, launch_index } => {
                    (read(column).map(|owed| owed != 0), [run_id, launch_index].map(|column| read(column?)))
                }
                Indicator::Queue { produced, consumed, mask } => {
                    (read(produced).zip(read(consumed)).map(|(a, b)| a.wrapping_sub(b) & mask != 0), [None; 2])
                }
            };
            match owes {
                Some(false) => launches.close(trace, at_ns),
                Some(true) if launches.open.is_none_or(|(_, open)| open != launch) => {
                    let name = match (&launches.indicator, launch) {
                        (Indicator::Queue { .. }, _) => "pending".to_owned(),
                        (_, [Some(run_id), _]) => format!("launch {run_id}"),
                        _ => "launch".to_owned(),
                    };
                    let folder = folder(trace, device, &launches.instance);
                    let track = trace.track(Some(folder), &launches.name);
                    trace.begin(track, at_ns, &name, &[]);
                    launches.open = Some((track, launch));
                }
                _ => {}
            }
        }
    }

    pub fn close(&mut self, trace: &mut Trace<impl Write>, at_ns: u64) {
        self.0.iter_mut().for_each(|launches| launches.close(trace, at_ns));
    }
}

impl LaunchTrack {
    fn close(&mut self, trace: &mut Trace<impl Write>, at_ns: u64) {
        if let Some((track, _)) = self.open.take() {
            trace.end(track, at_ns);
        }
    }
}

fn tracks(description: &Description, instance: Instance) -> Vec<LaunchTrack> {
    let Instance { block, first_column, .. } = instance;
    let launches = |part: &str, what: &str, indicator| LaunchTrack {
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
        launches("", "launches", indicator)
    });
    let queues = block.queues.iter().filter(|queue| queue.independent).map(|queue| {
        let [produced, consumed] = [queue.produced, queue.consumed].map(|index| first_column + index as usize);
        launches(&queue.name, "work", Indicator::Queue { produced, consumed, mask: block.queue_mask(queue) })
    });
    owed.into_iter().chain(queues).collect()
}
