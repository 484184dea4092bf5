//! The GPUs of one process, and the numbers by which its program knows them.

use super::Agent;
use crate::gpu::Device;
use omnitrace_events::{Name, category};
use omnitrace_gpu_devices::PciAddress;
use rustc_hash::FxHashMap;

struct Known {
    /// Among HSA's GPUs, which are those that `ROCR_VISIBLE_DEVICES` leaves.
    index: u32,
    address: PciAddress,
    processor: String,
    uuid: String,
}

#[derive(Default)]
pub struct Devices {
    /// By node.
    known: FxHashMap<u32, Known>,
    /// As in `HIP_VISIBLE_DEVICES`.
    visible: String,
    /// By node, and by whether they are counted as HIP does.
    described: FxHashMap<(u32, bool), Device>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

impl Devices {
    pub fn add(&mut self, index: u32, agent: Agent) {
        let address = PciAddress { domain: agent.domain, location: agent.location as u16 }.on_bus();
        self.known
            .insert(agent.node, Known { index, address, processor: text(&agent.processor), uuid: text(&agent.uuid) });
        self.described.clear();
    }

    pub fn set_visible(&mut self, list: &[u8]) {
        self.visible = text(list);
        self.described.clear();
    }

    pub fn processor(&self, node: u32) -> Option<&str> {
        Some(&self.known.get(&node)?.processor)
    }

    /// HIP takes indices and parts of UUIDs, passes over repeats, and stops at the first word that names no GPU.
    fn hip_index(&self, node: u32) -> Option<u32> {
        let named = |word: &str| {
            let is_meant = |it: &Known| word == it.index.to_string() || word.contains("GPU-") && it.uuid.contains(word);
            self.known.iter().filter(|(_, it)| is_meant(it)).min_by_key(|(_, it)| it.index).map(|(&node, _)| node)
        };
        let mut chosen = Vec::new();
        for node in self.visible.split(',').map_while(named) {
            if !chosen.contains(&node) {
                chosen.push(node);
            }
        }
        chosen.iter().position(|&chosen| chosen == node).map(|index| index as u32)
    }

    pub fn describe(&mut self, node: u32, is_hip: bool) -> Device {
        if let Some(&device) = self.described.get(&(node, is_hip)) {
            return device;
        }
        let index = is_hip.then(|| self.hip_index(node)).flatten().or(self.known.get(&node).map(|it| it.index));
        let address = self.known.get(&node).map_or(format!("node {node}"), |it| it.address.to_string());
        let device = Device { index: index.unwrap_or(node), pci_address: Name::new(category::TEXT, &address) };
        self.described.insert((node, is_hip), device);
        device
    }
}

#[test]
fn hip_counts_the_gpus_that_its_variable_names() {
    let mut devices = Devices::default();
    for (index, uuid) in (0..).zip(["GPU-aa11", "GPU-bb22", "GPU-cc33"]) {
        devices.known.insert(
            10 + index,
            Known {
                index,
                address: PciAddress { domain: 0, location: 0 },
                processor: String::new(),
                uuid: uuid.to_owned(),
            },
        );
    }
    for (list, expected) in [
        ("2,0", [Some(1), None, Some(0)]),
        ("1,1,GPU-cc,0", [Some(2), Some(0), Some(1)]),
        ("1,7,0", [None, Some(0), None]),
        ("01", [None; 3]),
    ] {
        devices.set_visible(list.as_bytes());
        assert_eq!([10, 11, 12].map(|node| devices.hip_index(node)), expected, "{list}");
    }
}
