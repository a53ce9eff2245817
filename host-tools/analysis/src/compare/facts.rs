//! A recording as a list of named values, so that two can be laid side by side.

use std::collections::{BTreeMap, HashMap, HashSet};

use stallscope_model::difference::Topic;
use stallscope_model::system::{Device, Explanation, Unit, UnitState};
use stallscope_protocol::description::Kind;
use stallscope_protocol::tenstorrent::names;
use xxhash_rust::xxh64::xxh64;

use crate::tenstorrent::{Card, Tile};
use crate::timeline::Timeline;
use crate::{Replay, amdgpu};

pub struct Fact {
    pub topic: Topic,
    pub subject: String,
    value: String,
}

impl Fact {
    /// The one fact that says that a device exists.
    pub fn is_device(&self) -> bool {
        self.topic == Topic::Devices && !self.subject.contains('/')
    }
}

#[derive(Default)]
pub struct Facts {
    list: Vec<Fact>,
    index: BTreeMap<Topic, HashMap<String, usize>>,
    devices: HashSet<String>,
    /// A device's name, and the one that it is compared under.
    alias: Option<(String, String)>,
}

impl Facts {
    pub fn of(replay: &Replay, explanation: &Explanation, alias: Option<(&str, &str)>) -> Self {
        let mut facts = Self { alias: alias.map(|(own, other)| (own.into(), other.into())), ..Self::default() };
        facts.add_verdict(explanation);
        explanation.devices.iter().for_each(|device| facts.add_device(device));
        for timeline in replay.timelines() {
            facts.add_description(timeline);
            facts.add_registers(timeline);
            if let Some(card) = Card::decode(timeline) {
                card.tiles.iter().for_each(|tile| facts.add_launch(&card, tile));
            }
        }
        facts
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fact> {
        self.list.iter()
    }

    /// The value here of a fact from either side.
    pub fn get(&self, fact: &Fact) -> Option<&str> {
        Some(&self.list[*self.index.get(&fact.topic)?.get(&fact.subject)?].value)
    }

    pub fn has_device_of(&self, fact: &Fact) -> bool {
        fact.subject.split('/').next().is_some_and(|device| self.devices.contains(device))
    }

    fn add(&mut self, topic: Topic, subject: &str, value: impl ToString) {
        let aliased = self.alias.as_ref().filter(|_| topic != Topic::Verdict).and_then(|(own, other)| {
            let rest = subject.strip_prefix(own).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some(format!("{other}{rest}"))
        });
        let fact = Fact { topic, subject: aliased.unwrap_or_else(|| subject.to_owned()), value: value.to_string() };
        let index = self.index.entry(topic).or_default();
        if !index.contains_key(&fact.subject) {
            index.insert(fact.subject.clone(), self.list.len());
            self.devices.extend(fact.is_device().then(|| fact.subject.clone()));
            self.list.push(fact);
        }
    }

    fn add_verdict(&mut self, explanation: &Explanation) {
        self.add(Topic::Verdict, "state", explanation.state.name());
        if let Some(first) = explanation.findings.first() {
            self.add(Topic::Verdict, "cause", format!("{} ({})", first.kind.name(), first.confidence.name()));
            for (name, value) in [("unit", &first.unit), ("resource", &first.resource), ("suspect", &first.suspect)] {
                value.iter().for_each(|value| self.add(Topic::Verdict, name, value));
            }
            self.add(Topic::Verdict, "fingerprint", &explanation.fingerprint);
        }
        explanation.phases.iter().for_each(|phase| self.add(Topic::Verdict, "phase", &phase.label));
    }

    fn add_device(&mut self, device: &Device) {
        let name = &device.name;
        self.add(Topic::Devices, name, format!("{}, {}", device.arch, device.state.name()));
        self.add(Topic::Devices, &format!("{name}/name"), name);
        // Waves land on other slots from run to run, so they are counted by where they stand.
        let (waves, others): (Vec<&Unit>, Vec<&Unit>) = device.units.iter().partition(|unit| unit.detail.is_some());
        let mut by_place = BTreeMap::new();
        waves.iter().for_each(|wave| *by_place.entry(place(wave)).or_insert(0) += 1);
        for (place, count) in by_place {
            self.add(Topic::Units, &format!("{name}/waves{place}"), count);
        }
        for unit in others.iter().filter(|unit| unit.state != UnitState::Idle) {
            self.add(Topic::Units, &unit.id, format!("{}{}", unit.state.name(), place(unit)));
            unit.kernel.iter().for_each(|kernel| self.add(Topic::Kernels, &format!("{} kernel", unit.id), kernel));
            unit.operation.iter().for_each(|name| self.add(Topic::Kernels, &format!("{} operation", unit.id), name));
        }
        for queue in &device.queues {
            let capacity = queue.capacity.map(|capacity| format!(" of {capacity}")).unwrap_or_default();
            self.add(Topic::Queues, &queue.id, format!("holds {}{capacity}, {} taken", queue.length, queue.consumed));
        }
    }

    fn add_description(&mut self, timeline: &Timeline) {
        let description = &timeline.description;
        for (key, value) in description.properties.iter().filter(|(key, _)| *key != names::LAYOUT_DEFINITION) {
            self.add(Topic::Devices, &description.path("", key), value);
        }
        for block in &description.blocks {
            self.add(Topic::Devices, &description.path("", &format!("{} count", block.name)), block.instances.len());
        }
    }

    fn add_registers(&mut self, timeline: &Timeline) {
        let description = &timeline.description;
        for instance in description.instances() {
            for (column, register) in (instance.first_column..).zip(&instance.block.registers) {
                let Some(track) = timeline.track(column) else { continue };
                let is_number = register.kind == Kind::Counter || instance.block.name == names::CARD_BLOCK;
                let value = if is_number { track.value.to_string() } else { format!("{:#x}", track.value) };
                self.add(Topic::Registers, &description.path(instance.name, &register.name), value);
            }
        }
        for (name, value) in amdgpu_status(timeline) {
            self.add(Topic::Registers, &description.path("", &name), format!("{value:#x}"));
        }
    }

    fn add_launch(&mut self, card: &Card, tile: &Tile) {
        for (index, core) in tile.cores.iter().enumerate() {
            let Some(kernel) = &core.kernel else { continue };
            if !kernel.code.is_empty() {
                let code = format!("{} bytes, hash {:08x}", kernel.code.len(), xxh64(&kernel.code, 0) as u32);
                self.add(Topic::Kernels, &format!("{} code", core.id), code);
            }
            let words =
                card.arguments(tile, index).unwrap_or_default().step_by(4).map_while(|address| tile.word(address));
            for (number, word) in words.enumerate() {
                let value = if word > 0xFFFF { format!("{word:#x}") } else { word.to_string() };
                self.add(Topic::Arguments, &format!("{} argument {number}", core.id), value);
            }
        }
    }
}

/// A unit in a loop is found at any PC of it, so its range is what stays the same from one capture to the next.
fn place(unit: &Unit) -> String {
    let instruction = unit.instruction.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
    match (unit.pc, &unit.pcs[..]) {
        (_, [first, .., last]) if unit.detail.is_none() => format!(" in {first}..{last}"),
        (Some(pc), _) => format!(" at {pc}{instruction}"),
        (None, _) => String::new(),
    }
}

fn amdgpu_status(timeline: &Timeline) -> impl Iterator<Item = (String, u64)> {
    let is_status = |name: &str| name == stallscope_protocol::amdgpu::schema::snapshot::STATUS;
    let snapshots = timeline.capture.snapshots.iter().filter(|_| timeline.description.arch == amdgpu::ARCH);
    snapshots.filter(move |snapshot| is_status(&snapshot.name)).flat_map(|snapshot| {
        snapshot.registers.iter().map(|(name, value)| (format!("{}/{name}", snapshot.subject), *value))
    })
}
