use std::collections::VecDeque;
use std::time::Instant;

use crossbeam_channel::{Sender, TrySendError};

use crate::event::{DeviceEvent, DeviceId, Event};

/// Sends to the recorder without ever waiting for it. It stays short, because the sampler starts nothing new while
/// it holds anything.
pub struct Outbox {
    device: DeviceId,
    channel: Sender<Event>,
    waiting: VecDeque<Event>,
}

impl Outbox {
    pub fn new(device: DeviceId, channel: Sender<Event>) -> Self {
        Self { device, channel, waiting: VecDeque::new() }
    }

    pub fn send(&mut self, event: DeviceEvent) {
        self.waiting.push_back(Event::Device(self.device, event));
        self.flush();
    }

    /// True when nothing is left.
    pub fn flush(&mut self) -> bool {
        while let Some(event) = self.waiting.pop_front() {
            if let Err(TrySendError::Full(event)) = self.channel.try_send(event) {
                self.waiting.push_front(event);
                return false;
            }
        }
        true
    }

    /// For the end of the thread, once the device has been let go. Gives how many records could not be sent.
    pub fn drain(&mut self, deadline: Instant) -> u64 {
        let unsent = self.waiting.drain(..).filter_map(|event| self.channel.send_deadline(event, deadline).err());
        let records = unsent.map(|unsent| match unsent.into_inner() {
            Event::Device(_, DeviceEvent::Records(records)) => records.len() as u64,
            Event::Device(_, DeviceEvent::Answer { .. } | DeviceEvent::MovedOn(_) | DeviceEvent::PartlyEnded) => 0,
            _ => 1,
        });
        records.sum()
    }
}
