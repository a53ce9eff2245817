//! What a family of devices tells the judge: facts, and no verdict.

use std::fmt;
use std::sync::Arc;

use crate::device::Device;
use crate::finding::{Confidence, Finding, WaitState};
use crate::id::{ResourceId, UnitId};
use crate::mesh::Mesh;
use crate::process::Process;

#[derive(Debug, Default)]
pub struct System {
    pub devices: Vec<Device>,
    /// The units that wait or could release a wait. A wait may name a unit of any device, family or host.
    pub nodes: Vec<Node>,
    /// What needs no wait to be followed, such as a fault that the driver logged.
    pub findings: Vec<Finding>,
    pub mesh: Mesh,
    pub processes: Vec<Process>,
    pub notes: Vec<String>,
}

impl System {
    pub fn merge(&mut self, other: Self) {
        self.devices.extend(other.devices);
        // One family mostly has all the nodes, and they take megabytes.
        match self.nodes.is_empty() {
            true => self.nodes = other.nodes,
            false => self.nodes.extend(other.nodes),
        }
        self.findings.extend(other.findings);
        self.processes.extend(other.processes);
        self.mesh.merge(other.mesh);
        self.notes.extend(other.notes);
    }
}

/// A unit in the graph of waits.
#[derive(Debug, Default)]
pub struct Node {
    pub unit: UnitId,
    /// For a helper that can be stuck by itself, such as a core's coprocessor thread: the unit that it is counted with.
    pub part_of: Option<UnitId>,
    pub status: Status,
    /// Follows the unit's name, as in `waits for 1 page in CB 0`.
    pub doing: Arc<str>,
    /// What it means if a chain ends here. It may be left out where a live unit could release every wait.
    pub finding: Option<Box<Finding>>,
    /// More evidence for a finding that this unit speaks for.
    pub remark: Option<String>,
    /// What the unit is and runs, for the fingerprint of a cycle. It holds no position or address.
    pub signature: Arc<str>,
    /// No PC was read, so where it waits is inferred.
    pub is_inferred: bool,
    /// A unit that merely computes could look the same.
    pub is_doubtful: bool,
    /// It was launched with something else than its peers, which makes it the suspect of a cycle.
    pub is_odd: bool,
    /// It is a cause only if something waits for it.
    pub is_bystander: bool,
    /// Its first wait is for the other devices of its job, which the judge fills in.
    pub collective: Option<Collective>,
}

/// A kernel that the devices of a job run together.
#[derive(Clone, Debug)]
pub struct Collective {
    /// Of the process that launched it.
    pub pid: u32,
    pub kernel: String,
    /// Such as `allreduce`, where the code shows it.
    pub operation: Option<String>,
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kernel)?;
        self.operation.iter().try_for_each(|operation| write!(f, " ({operation})"))
    }
}

#[derive(Debug, Default)]
pub enum Status {
    /// It may yet release others.
    Working,
    /// It waits for one of these. With none, as when it has faulted, nothing can move it.
    Waiting(Vec<Wait>),
    /// It will release nobody, and is owed nothing.
    #[default]
    Finished,
    /// It may be in its program, and nothing shows where.
    Unseen,
}

#[derive(Debug, Default)]
pub struct Wait {
    /// `None` where a unit only waits for its own helper.
    pub resource: Option<ResourceId>,
    /// Any one of them could end it.
    pub releasers: Vec<Releaser>,
    /// `None` where the resource's value does not tell.
    pub state: Option<WaitState>,
    /// The unit may be reading a stale copy of a value that suits it. That explains a cycle better than a deadlock does.
    pub may_be_met: bool,
    /// Something that still moves, and was not captured, may end it.
    pub may_end_unseen: bool,
    /// The rest describes it as a part of a cycle.
    pub text: String,
    /// The instruction at which it waits.
    pub site: Option<String>,
    /// The resource without any address.
    pub signature: String,
    /// In a cycle, the lowest is the likeliest mistake, and the highest mere back-pressure.
    pub suspicion: u8,
    /// That it is a wait, and that only its releasers can end it.
    pub confidence: Confidence,
}

#[derive(Debug)]
pub struct Releaser {
    pub unit: UnitId,
    /// False once it has finished, or has passed the last instruction that would do it.
    pub is_able: bool,
}

impl Wait {
    /// No release would help.
    pub fn is_futile(&self) -> bool {
        self.state > Some(WaitState::NotMet)
    }

    pub fn on(resource: ResourceId, releasers: impl IntoIterator<Item = UnitId>) -> Self {
        let releasers = releasers.into_iter().map(|unit| Releaser { unit, is_able: true }).collect();
        Self { resource: Some(resource), releasers, ..Self::default() }
    }
}

impl Node {
    pub fn new(unit: UnitId, status: Status, doing: impl Into<Arc<str>>) -> Self {
        Self { unit, status, doing: doing.into(), ..Self::default() }
    }

    pub fn waits(&self) -> &[Wait] {
        if let Status::Waiting(waits) = &self.status { waits } else { &[] }
    }

    /// Of the wait that has the best prospect.
    pub fn wait_state(&self) -> Option<WaitState> {
        self.waits().iter().filter_map(|wait| wait.state).min()
    }

    /// The unit by which reports know it.
    pub fn owner(&self) -> &UnitId {
        self.part_of.as_ref().unwrap_or(&self.unit)
    }
}
