//! The cores and threads as units of the model's wait graph.

use stallscope_isa::tensix::Core;
use stallscope_model::waits::{self, Activity, Cause};
use stallscope_protocol::stall;

use super::need::{self, Need, Supply, Wait, WordNeed};
use super::releasers::{Prospect, Releaser, Search};
use super::scene::{Actor, Scene};
use super::senders::{link_trouble, only_increments};
use super::stance::{Stance, Thread};

/// Times that cycles are searched for a member that has been let down.
const MAX_CUTS: usize = 8;

pub struct Link {
    pub wait: Wait,
    pub releasers: Vec<Releaser>,
}

/// A core and its thread are two units, because each can be stuck while the other is not.
pub struct Chain<'a> {
    pub scene: &'a Scene<'a>,
    /// By unit: what it waits for is one of these.
    pub links: Vec<Vec<Link>>,
    pub causes: Vec<Cause>,
    is_stuck: Vec<bool>,
    /// By actor.
    thread_is_occupied: Vec<bool>,
}

pub fn core_unit(actor: usize) -> usize {
    2 * actor
}

pub fn thread_unit(actor: usize) -> usize {
    2 * actor + 1
}

pub fn actor_of(unit: usize) -> usize {
    unit / 2
}

impl Link {
    /// Someone who should have released it never will.
    pub fn is_let_down(&self) -> bool {
        self.releasers.iter().any(|releaser| releaser.prospect != Prospect::Able)
    }

    /// Whether the state itself shows that no release would help.
    fn is_hopeless(&self, scene: &Scene) -> bool {
        match &self.wait.need {
            Need::Buffer(need) => !matches!(need.supply(), Supply::Short | Supply::Unknown),
            Need::Word(need) if need.has_overshot() => self
                .releasers
                .iter()
                .filter_map(|releaser| releaser.actor)
                .all(|actor| only_increments(&scene.actors[actor], need)),
            Need::Word(need) => need.is_met == Some(true),
            _ => false,
        }
    }
}

impl<'a> Chain<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        let of_cores: Vec<_> = scene.actors.iter().map(|actor| need::of_core(scene, actor)).collect();
        let tiles = scene.actors.chunks(Core::ALL.len()).zip(of_cores.chunks(Core::ALL.len()));
        let of_threads = tiles.flat_map(|(actors, waits)| {
            need::of_threads(actors, |core| waits[core].iter().any(|wait| rests_on_thread(&actors[core], wait)))
        });
        let of_threads: Vec<_> = of_threads.collect();
        let is_occupied = |(waits, actor): (&Option<_>, &Actor)| waits.is_some() || actor.thread == Thread::Working;
        let thread_is_occupied: Vec<_> = of_threads.iter().zip(&scene.actors).map(is_occupied).collect();
        let search = Search { scene, thread_is_occupied: &thread_is_occupied, fabric_senders: Default::default() };
        let mut links = Vec::new();
        for (actor, (core, thread)) in of_cores.into_iter().zip(of_threads).enumerate() {
            for waits in [core, thread.unwrap_or_default()] {
                links.push(
                    waits.into_iter().map(|wait| Link { releasers: search.releasers(actor, &wait), wait }).collect(),
                );
            }
        }
        let mut chain = Self { scene, links, causes: Vec::new(), is_stuck: Vec::new(), thread_is_occupied };
        chain.follow();
        chain
    }

    pub fn actor(&self, unit: usize) -> &'a Actor<'a> {
        &self.scene.actors[actor_of(unit)]
    }

    /// Whether the core waits, and only for something that is still under way.
    pub fn waits_for_progress(&self, actor: usize) -> bool {
        !self.links[core_unit(actor)].is_empty() && !self.is_stuck[core_unit(actor)]
    }

    pub fn is_stuck(&self, unit: usize) -> bool {
        self.is_stuck[unit]
    }

    /// The unit that has to move for the releaser to do its part.
    pub fn unit_of(&self, releaser: &Releaser) -> Option<usize> {
        let actor = releaser.actor.filter(|_| releaser.prospect == Prospect::Able)?;
        let is_thread = releaser.by_thread && self.thread_is_occupied[actor];
        Some(if is_thread { thread_unit(actor) } else { core_unit(actor) })
    }

    fn follow(&mut self) {
        let outside = self.links.len();
        let mut units: Vec<_> = (0..outside).map(|unit| self.activity(unit, outside)).collect();
        units.push(Activity::Progressing);
        self.causes = waits::causes(&units);
        // Workers that wait for a gatherer, which waits for all of them, form a cycle as soon as one has left early.
        for _ in 0..MAX_CUTS {
            let cycles = self.causes.iter().filter(|cause| cause.is_cycle);
            let is_let_down = |unit: &&usize| self.links[**unit].iter().any(Link::is_let_down);
            let cuts: Vec<_> = cycles.filter_map(|cycle| cycle.units.iter().find(is_let_down).copied()).collect();
            if cuts.is_empty() {
                break;
            }
            cuts.into_iter().for_each(|unit| units[unit] = Activity::Waiting(Vec::new()));
            self.causes = waits::causes(&units);
        }
        self.is_stuck = vec![false; units.len()];
        for &unit in self.causes.iter().flat_map(|cause| cause.units.iter().chain(&cause.victims)) {
            self.is_stuck[unit] = true;
        }
    }

    /// `outside` is the unit that stands for whatever moves and was not captured.
    fn activity(&self, unit: usize, outside: usize) -> Activity {
        let (actor, links) = (self.actor(unit), &self.links[unit]);
        if links.is_empty() {
            let is_core = unit == core_unit(actor_of(unit));
            return match actor.stance {
                Stance::Working if is_core => Activity::Progressing,
                _ if !is_core && actor.thread == Thread::Working => Activity::Progressing,
                _ => Activity::Finished,
            };
        }
        let mut awaited = Vec::new();
        for link in links.iter().filter(|link| !link.is_hopeless(self.scene)) {
            awaited.extend(link.releasers.iter().filter_map(|releaser| self.unit_of(releaser)));
            match &link.wait.need {
                Need::OwnThread if self.is_fed_freely(unit) => awaited.push(outside),
                Need::OwnThread => awaited.push(thread_unit(actor_of(unit))),
                Need::Word(need) if link.releasers.is_empty() && self.may_come_from_afar(actor, need) => {
                    awaited.push(outside)
                }
                _ => {}
            }
        }
        Activity::Waiting(awaited)
    }

    /// A card that moves is not captured, so nothing shows whether it will write the word. Over a sound link it may.
    fn may_come_from_afar(&self, actor: &Actor, need: &WordNeed) -> bool {
        let cards = self.scene.cards;
        let moves = |other: usize| {
            other != actor.card && matches!(cards[other].activity, stall::Activity::Running | stall::Activity::Suspect)
        };
        need.semaphore.is_none()
            && (need.is_fabric_credit || self.is_data(actor, need.address))
            && (0..cards.len()).any(moves)
            && link_trouble(&cards[actor.card]).is_empty()
    }

    /// A loop of one arithmetic instruction keeps the FIFO full and the same word in the gate, and is not stuck.
    fn is_fed_freely(&self, core: usize) -> bool {
        let actor = self.actor(core);
        let has_no_reason = |link: &Link| matches!(link.wait.need, Need::Gate(_));
        self.links[thread_unit(actor_of(core))].iter().all(has_no_reason) && feeds_freely(actor)
    }

    /// Whether an address lies above the firmware's part of L1, where another card could write.
    pub fn is_data(&self, actor: &Actor, address: Option<u32>) -> bool {
        let base = self.scene.card_of(actor).launch(actor.tile).map(|launch| launch.config_base());
        address.zip(base).is_none_or(|(address, base)| address >= base)
    }
}

pub fn feeds_freely(actor: &Actor) -> bool {
    let is_free = |site| actor.code.as_ref().is_some_and(|code| code.feeds_freely(site));
    matches!(actor.stance, Stance::HeldByThread(_)) && actor.sites().into_iter().any(is_free)
}

/// Whether only the core's own thread could end this wait.
fn rests_on_thread(actor: &Actor, wait: &Wait) -> bool {
    match wait.need {
        Need::OwnThread => true,
        Need::Signal(signal) => {
            actor.code.iter().flat_map(|code| code.releases()).any(|r| r.by_thread && r.signal == signal)
        }
        _ => false,
    }
}
