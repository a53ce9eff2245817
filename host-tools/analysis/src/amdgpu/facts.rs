//! The code round each group of waves, and the status registers.

use std::collections::HashMap;

use stallscope_isa::amdgpu::{Checker, Decoder, Profile};
use stallscope_isa::code_file::{CodeFile, Section};
use stallscope_model::detail::{Annotated, AnnotatedLine, CodeLine, Listing};
use stallscope_model::difference::Topic;
use stallscope_model::explanation::{self, Explanation};
use stallscope_model::finding::Kind;
use stallscope_model::graph::Graph;
use stallscope_model::id::UnitId;
use stallscope_protocol::amdgpu::schema::snapshot;

use super::detail::shown;
use super::evidence::Evidence;
use super::group::Group;
use crate::family::Facts;

const MAX_LISTINGS: usize = 6;

#[derive(Default)]
pub(super) struct GpuFacts {
    /// By the first wave of each group.
    code: HashMap<UnitId, (Decoder, Section)>,
    status: Vec<(UnitId, u64)>,
}

impl GpuFacts {
    pub fn add(&mut self, gpu: &Evidence, groups: &[Group]) {
        let device = &gpu.timeline.id;
        let code = |group: &Group| {
            let instructions = shown(&group.window);
            let words = instructions.iter().flat_map(|instruction| group.window.words_of(instruction));
            let bytes = words.flat_map(|word| word.to_le_bytes()).collect();
            let section = Section { address: instructions.first()?.pc, bytes, ..Section::default() };
            let decoder = group.identity.decoder(group.layout.is_wave64(group.waves[0]))?;
            Some((group.waves[0].id(device), (decoder, section)))
        };
        self.code.extend(groups.iter().filter(|group| group.data.is_none()).filter_map(code));
        for part in gpu.timeline.capture.snapshots.iter().filter(|part| part.name == snapshot::STATUS) {
            self.status
                .extend(part.registers.iter().map(|(name, value)| (device.at(&part.subject).unit(name), *value)));
        }
    }

    fn graph(&self, group: &explanation::Group, has_hazard: bool) -> Option<Graph> {
        let (decoder, section) = self.code.get(&group.unit)?.clone();
        let mut graph = Checker::new(decoder, Profile::Common).trace(&CodeFile { sections: vec![section], elf: None });
        graph.nodes.iter_mut().for_each(|node| node.current = node.pc == group.pc);
        // The verdict has weighed every processor that the code may be for, and this only one.
        graph.edges.retain(|edge| !edge.unmet || has_hazard);
        Some(graph)
    }
}

impl Facts for GpuFacts {
    /// Of the largest groups of waves.
    fn code(&self, explanation: &Explanation) -> Option<Annotated> {
        let mut groups: Vec<_> = explanation.groups.iter().filter(|group| group.detail.is_some()).collect();
        groups.sort_by_key(|group| Some(&group.unit) != explanation.blamed());
        let (first, has_hazard) = (groups.first()?, explanation.findings.iter().any(|it| it.kind == Kind::Hazard));
        Some(Annotated {
            subject: first.unit.to_string(),
            graph: self.graph(first, has_hazard).unwrap_or_default(),
            listings: groups.iter().take(MAX_LISTINGS).map(|group| listing(group)).collect(),
        })
    }

    fn values(&self, add: &mut dyn FnMut(Topic, &UnitId, &str, String)) {
        self.status.iter().for_each(|(register, value)| add(Topic::Registers, register, "", format!("{value:#x}")));
    }
}

fn listing(group: &explanation::Group) -> Listing {
    let hold = group.detail.as_ref().and_then(|detail| detail.waits_for.as_ref());
    let line = |code: &CodeLine| AnnotatedLine {
        code: code.clone(),
        is_current: code.pc == group.pc,
        notes: hold.iter().filter(|_| code.pc == group.pc).map(|hold| format!("waiting for {hold}")).collect(),
        ..AnnotatedLine::default()
    };
    Listing {
        unit: group.unit.clone(),
        count: group.count,
        source: group.source.clone(),
        lines: group.detail.iter().flat_map(|detail| &detail.code).map(line).collect(),
        detail: group.detail.clone(),
    }
}
