//! Each core and each occupied Tensix thread as a node of the judge's graph.

use std::collections::HashMap;
use std::sync::Arc;

use stallscope_isa::tensix::{Core, Signal};
use stallscope_model::device::{Device, UnitState};
use stallscope_model::finding::{Confidence, Finding};
use stallscope_model::id::UnitId;
use stallscope_model::system::{self, Node, Status};
use stallscope_protocol::stall::Activity;
use stallscope_protocol::tenstorrent::column;
use xxhash_rust::xxh64::xxh64;

use super::chain::{Chain, Dependency, core_unit, feeds_freely, risc_of, thread_unit};
use super::cluster::{Cluster, Risc};
use super::findings::{self, phrases};
use super::need::{Need, Supply};
use super::observe::{CoreState, Thread};
use super::prospect::Prospect;
use super::releasers::{Ability, Releaser};
use super::{dispatch, queues, routers};

/// Also gives the findings that rest on no wait.
pub fn facts(chain: &Chain, devices: &[Device]) -> (Vec<Node>, Vec<Finding>) {
    let cluster = &chain.cluster;
    let mut nodes = Vec::with_capacity(cluster.riscs.len() + chain.thread_ids.iter().flatten().count());
    let (signatures, mut reported) = (signatures(cluster, devices), Vec::new());
    for (index, card) in cluster.cards.iter().enumerate() {
        let riscs = || cluster.riscs_of(index).map(|risc| (risc, &cluster.riscs[risc]));
        let shows_cores = riscs().any(|(_, risc)| match risc.state {
            CoreState::Idle | CoreState::Finished => false,
            CoreState::Unseen => risc.code.is_some(),
            _ => true,
        });
        // With no code and no PCs, only the counters speak.
        for (risc, _) in riscs().filter(|(_, risc)| shows_cores || !matches!(risc.state, CoreState::Unseen)) {
            let units = [Some(core_unit(risc)), chain.thread_ids[risc].as_ref().map(|_| thread_unit(risc))];
            nodes.extend(units.into_iter().flatten().map(|unit| node(chain, unit, &signatures[risc])));
        }
        nodes.extend(routers::kernel_nodes(cluster, index));
        if card.activity == Activity::Standstill {
            reported.extend(riscs().filter_map(|(_, risc)| findings::overwritten(cluster, risc)));
            let counters = card.tiles.iter().filter_map(queues::standing_queue).chain(dispatch::stall(card));
            reported.extend(counters.filter(|_| !shows_cores));
        }
    }
    let releasers = chain.dependencies.iter().flatten().flat_map(|dependency| &dependency.releasers);
    nodes.extend(routers::nodes(cluster, releasers.filter_map(Releaser::router).collect()));
    (nodes, reported)
}

/// By core: its name, and a digest of the outlines and the names of its tile's kernels.
fn signatures(cluster: &Cluster, devices: &[Device]) -> Vec<Arc<str>> {
    let units = devices.iter().flat_map(|device| &device.units);
    let names: HashMap<&UnitId, &str> = units.filter_map(|unit| Some((&unit.id, unit.kernel.as_deref()?))).collect();
    let of_tile = |riscs: &[Risc]| {
        let name = |risc: &Risc| names.get(&risc.core.id).copied().unwrap_or_default();
        let digest = riscs.iter().fold(0, |digest, risc| xxh64(name(risc).as_bytes(), digest ^ risc.outline));
        Core::ALL.map(|core| format!("{core} {digest:x}").into())
    };
    cluster.riscs.chunks(Core::ALL.len()).flat_map(of_tile).collect()
}

fn node(chain: &Chain, unit: usize, signature: &Arc<str>) -> Node {
    let (index, risc, dependencies) = (risc_of(unit), chain.risc(unit), &chain.dependencies[unit]);
    let is_thread = unit == thread_unit(index);
    let status = match risc.state {
        _ if !dependencies.is_empty() => Status::Waiting(dependencies.iter().map(|it| wait(chain, unit, it)).collect()),
        _ if chain.is_working(unit) => Status::Working,
        CoreState::Unseen => Status::Unseen,
        _ => Status::Finished,
    };
    let may_cut_a_cycle = dependencies.iter().any(|it| it.has_lost_releaser() || it.prospect == Prospect::MayBeMet);
    let finding = (may_cut_a_cycle || !chain.has_live_releaser(unit)).then(|| findings::at_end(chain, unit, signature));
    Node {
        unit: chain.id(unit).clone(),
        part_of: is_thread.then(|| risc.core.id.clone()),
        status,
        doing: if is_thread { "is computing".into() } else { phrases::doing(chain, index).into() },
        finding: finding.flatten().map(Box::new),
        remark: lag(&chain.cluster, risc),
        signature: signature.clone(),
        is_inferred: matches!(risc.state, CoreState::Unseen),
        is_doubtful: is_doubtful(chain, unit),
        is_odd: risc.is_odd(),
        is_bystander: false,
        collective: None,
    }
}

fn wait(chain: &Chain, unit: usize, dependency: &Dependency) -> system::Wait {
    let (risc, need, releasers) = (chain.risc(unit), &dependency.wait.need, &dependency.releasers);
    let releaser = |releaser: &Releaser| match chain.unit_of(releaser) {
        Some(unit) => system::Releaser { unit: chain.id(unit).clone(), is_able: true },
        None => system::Releaser { unit: releaser.name.clone(), is_able: releaser.router().is_some() },
    };
    let own_thread = chain.own_thread(unit, dependency);
    let own_thread = own_thread.map(|thread| system::Releaser { unit: chain.id(thread).clone(), is_able: true });
    let is_short = matches!(need, Need::Buffer(need) if need.supply() == Supply::Short && !need.is_inferred);
    let confidence = match releasers.iter().filter(|releaser| releaser.is_sure).count() {
        0 => Confidence::Possible,
        sure if sure == releasers.len() && is_short && chain.dependencies[unit].len() == 1 => Confidence::Certain,
        _ => Confidence::Likely,
    };
    system::Wait {
        resource: need.resource(risc.tile),
        releasers: releasers.iter().map(releaser).chain(own_thread).collect(),
        state: dependency.prospect.state(),
        may_be_met: dependency.prospect == Prospect::MayBeMet,
        may_end_unseen: chain.may_end_unseen(unit, dependency),
        text: phrases::need(need),
        site: dependency.wait.site.map(|site| phrases::place_in_code(risc, site.pc)),
        signature: need.signature(),
        // A wait for a message comes before one for data, and a wait for room comes last.
        suspicion: match need.signal() {
            Some(Signal::MailSent { .. } | Signal::PcBufferPushed(_)) => 0,
            Some(Signal::Word(_)) => 1,
            Some(Signal::CbFilled(_)) => 2,
            Some(Signal::SemaphoreLowered(_)) => 3,
            Some(Signal::SemaphoreRaised(_) | Signal::SourceFilled(_)) => 4,
            _ => 5,
        },
        confidence,
    }
}

/// Tiles that wait in a later launch may only be waiting for this one to catch up, or the other way round.
fn lag(cluster: &Cluster, risc: &Risc) -> Option<String> {
    let run = risc.register(column::RUN_ID).filter(|&run| run != 0)?;
    let (its_run, other) = cluster.runs.iter().find(|&&(other, _)| other != run)?;
    Some(format!("{} is in the launch with run id {run}, and {} in {its_run}", risc.tile.id, other.id))
}

/// Without the debug bus or without PCs, long arithmetic can pass for a wait.
fn is_doubtful(chain: &Chain, unit: usize) -> bool {
    let risc = chain.risc(unit);
    let has_finished = |releaser: &Releaser| releaser.is_sure && releaser.ability == Ability::Finished;
    let is_abandoned = |it: &Dependency| !it.releasers.is_empty() && it.releasers.iter().all(has_finished);
    match risc.state {
        // BRISC has no sync byte, so it may not even be in its kernel.
        CoreState::Unseen => {
            risc.core.state != UnitState::Busy
                || unit == thread_unit(risc_of(unit))
                || !chain.dependencies[unit].iter().all(is_abandoned)
        }
        _ => risc.thread == Thread::Unseen && feeds_freely(risc),
    }
}
