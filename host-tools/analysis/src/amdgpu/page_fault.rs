//! A page fault, from the lines or the registers that describe it.

use std::collections::BTreeSet;

use itertools::Itertools;
use stallscope_isa::amdgpu::Gpu;
use stallscope_isa::registers::{FieldValue, RegisterMap};
use stallscope_isa::target::Target;
use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::id::DeviceId;

use super::messages::{Mention, Message};
use crate::wording::counted;

const PAGE_SHIFT: u32 = 12;
const STATUS: &str = "VM_L2_PROTECTION_FAULT_STATUS";

#[derive(Clone, Copy, PartialEq)]
struct Status {
    value: u32,
    register: &'static str,
    /// The generation that the register's name implies.
    generation: Option<&'static str>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct PageFault {
    pub hub: Option<String>,
    address: Option<u64>,
    vmid: Option<u64>,
    status: Option<Status>,
    client: Option<String>,
    access: Option<String>,
    reason: Option<String>,
    /// It comes from a register that keeps the last fault, however old.
    is_latched: bool,
}

impl PageFault {
    pub fn latched(status: u32, address: Option<u64>) -> Self {
        let status = Some(Status { value: status, register: STATUS, generation: None });
        Self { status, address, is_latched: true, ..Self::default() }
    }

    pub fn from_line(mention: &Mention) -> Self {
        let (texts, numbers) = (&mention.phrase.texts, &mention.phrase.numbers);
        let text = |index: usize| Some(texts[index].to_owned()).filter(|text| !text.is_empty());
        let mut fault = Self::default();
        match mention.message {
            _ if mention.is_cut => {}
            Message::Fault => fault.vmid = Some(numbers[2]),
            Message::FaultAddress | Message::MesaFault => fault.address = Some(numbers[0]),
            Message::FaultPage => fault.address = Some(numbers[0] << PAGE_SHIFT),
            Message::FaultStatus(register, generation) => {
                fault.status = Some(Status { value: numbers[0] as u32, register, generation: Some(generation) });
            }
            Message::FaultClient => fault.client = text(0),
            Message::OldFaultSummary => {
                (fault.vmid, fault.address) = (Some(numbers[1]), Some(numbers[3] << PAGE_SHIFT));
                (fault.access, fault.client) = (text(4), text(5));
            }
            Message::RuntimeFault => {
                // The first debug agent writes x for the digits within the page.
                let digits = texts[1].trim_start_matches("0x").replace('x', "0").replace("(nil)", "0");
                (fault.address, fault.reason) = (u64::from_str_radix(&digits, 16).ok(), text(2));
            }
            Message::CoredumpFault => (fault.address, fault.is_latched) = (Some(numbers[0]), true),
            Message::CoredumpFaultStatus => fault = Self::latched(numbers[0] as u32, None),
            _ => {}
        }
        fault
    }

    /// Takes in a further line, unless that line describes another fault.
    pub fn absorb(&mut self, line: &Self) -> bool {
        let is_summary = line.access.is_some() && self.access.is_none();
        let repeats = (self.address.and(line.address).is_some() && !(is_summary && self.address == line.address))
            || self.status.and(line.status).is_some();
        if !repeats {
            (self.address, self.vmid) = (self.address.or(line.address), self.vmid.or(line.vmid));
            self.status = self.status.or(line.status);
            self.client = self.client.take().or(line.client.clone());
            self.access = self.access.take().or(line.access.clone());
        }
        !repeats
    }

    /// A devcoredump reports a fault at 0 with status 0 when there was none.
    pub fn is_blank(&self) -> bool {
        self.is_latched && self.address.unwrap_or(0) == 0 && self.status.is_none_or(|status| status.value == 0)
    }

    /// The first of `faults` speaks for the rest.
    pub fn finding(faults: &[&Self], device: &DeviceId, generation: Option<&str>) -> Finding {
        let first = faults[0];
        // The register is cleared once read, so a zero says nothing, and nor does the client decoded from it.
        let status = first.status.filter(|status| status.value != 0);
        let fields = status.map(|status| decode(status, generation)).unwrap_or_default();
        let field = |name: &str| fields.iter().find(|field| field.name == name);
        let meaning = |name: &str| field(name)?.meaning.clone();
        let is_graphics_hub = first.hub.as_ref().is_none_or(|hub| hub.starts_with("gfx"));
        let printed_client = first.client.clone().filter(|_| first.status == status);
        let client = printed_client.or_else(|| meaning("CID").filter(|_| is_graphics_hub));
        let access = first.access.clone().or_else(|| meaning("RW"));
        let vmid = first.vmid.or_else(|| Some(field("VMID")?.value.into()));
        let address = first.address.or_else(|| faults.iter().find_map(|fault| fault.address));

        let mut summary = access.as_ref().map_or("an access".to_owned(), |access| format!("a {access}"));
        summary.extend(client.as_ref().map(|client| format!(" by {client}{}", role(client))));
        summary += &address.map_or(" faulted".to_owned(), |address| format!(" faulted at {address:#x}"));
        summary.extend(vmid.map(|vmid| format!(" in VMID {vmid}")));

        let mut evidence = Vec::from_iter(status.map(|status| {
            let facts = [client.clone(), access.clone(), meaning("PERMISSION_FAULTS")];
            let line = format!("{} {:#010x}: {}", status.register, status.value, facts.iter().flatten().join(", "));
            line.trim_end_matches([':', ' ']).into()
        }));
        evidence.extend(first.reason.as_ref().map(|reason| format!("the runtime says: {reason}")));
        evidence.extend(spread(faults));
        evidence
            .extend(first.is_latched.then(|| "this is the last fault since boot, which may be an earlier one".into()));
        let confidence = if first.is_latched { Confidence::Possible } else { Confidence::Certain };
        Finding {
            resource: address.map(|address| device.memory(address)),
            evidence,
            advice: advice(address, client.as_deref()).to_owned(),
            signature: format!("{} {}", client.unwrap_or_default(), access.unwrap_or_default()),
            ..Finding::new(Kind::PageFault, confidence, summary)
        }
    }
}

fn decode(status: Status, generation: Option<&str>) -> Vec<FieldValue> {
    let decode_as = |name: &str| {
        let map = RegisterMap::of(Target::Amd(Gpu::from_name(name)?));
        Some(map.find(STATUS).ok()?.decode(status.value))
    };
    match status.generation {
        Some(implied @ ("gfx8" | "gfx9" | "gfx12")) => decode_as(implied),
        implied => generation.and_then(decode_as).or_else(|| decode_as(implied?)),
    }
    .unwrap_or_default()
}

fn spread(faults: &[&PageFault]) -> Option<String> {
    let pages: BTreeSet<u64> =
        faults.iter().filter_map(|fault| Some(fault.address? >> PAGE_SHIFT << PAGE_SHIFT)).collect();
    let (lowest, highest) = pages.first().zip(pages.last()).filter(|_| faults.len() > 1)?;
    let range = if lowest == highest { String::new() } else { format!(", from {lowest:#x} to {highest:#x}") };
    Some(format!("the first of {} faults on {}{range}", faults.len(), counted(pages.len(), "page")))
}

fn role(client: &str) -> &'static str {
    match client {
        "SQC (inst)" => ", fetching instructions,",
        "SQC (data)" => ", for a scalar load,",
        "CPF" | "CPC" | "CPG" => ", the command processor,",
        _ if client.starts_with("TC") => ", for a shader's vector access,",
        _ => "",
    }
}

fn advice(address: Option<u64>, client: Option<&str>) -> &'static str {
    match client {
        _ if address.is_some_and(|address| address < 0x10000) => {
            "The address is near 0: look for a null pointer or an unset descriptor."
        }
        Some("SQC (inst)") => "Look for a jump to a wrong address, or for code that was freed while it ran.",
        Some("CPF" | "CPC" | "CPG") => "Look for a command buffer, queue or signal that was freed while in use.",
        _ => "Look for an index out of bounds, or a buffer that was freed or unmapped while in use.",
    }
}
