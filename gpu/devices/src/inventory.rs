//! The GPUs that the kernel's drivers have taken. No variable and no control group hides any of them from this list.

use crate::PciAddress;
use std::fs;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    Amd,
    Nvidia,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub vendor: Vendor,
    pub address: PciAddress,
    /// Its place among all of the host's GPUs, in the order of their addresses.
    pub number: u32,
}

const KFD_NODES: &str = "class/kfd/kfd/topology/nodes";

impl Device {
    /// NVIDIA's driver may have to wake the device for this.
    pub fn product_name(&self) -> Option<String> {
        let read = |path: String| fs::read_to_string(path).ok().filter(|text| !text.trim().is_empty());
        let address = self.address;
        let name = match self.vendor {
            // Only server cards know their name.
            Vendor::Amd => read(format!("/sys/bus/pci/devices/{address}/product_name"))
                .or_else(|| Some(format!("AMD GPU {}", read(format!("/sys/bus/pci/devices/{address}/device"))?)))?,
            Vendor::Nvidia => read(format!("/proc/driver/nvidia/gpus/{address}/information"))?
                .lines()
                .find_map(|line| line.strip_prefix("Model:"))?
                .to_owned(),
        };
        Some(name.trim().to_owned())
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

fn devices_in(sys: &Path) -> Vec<Device> {
    let taken_by = |(driver, vendor): (&str, Vendor)| {
        names_in(&sys.join("bus/pci/drivers").join(driver))
            .filter_map(move |name| Some((PciAddress::parse(&name)?, vendor)))
    };
    let mut found: Vec<_> =
        [("amdgpu", Vendor::Amd), ("nvidia", Vendor::Nvidia)].into_iter().flat_map(taken_by).collect();
    found.sort();
    found.into_iter().zip(0..).map(|((address, vendor), number)| Device { vendor, address, number }).collect()
}

/// Empty in a sandbox that shows no PCI bus.
pub fn host_devices() -> Vec<Device> {
    devices_in(Path::new("/sys"))
}

/// AMD's driver and libraries give each partition of a GPU a function number that the bus does not have.
pub(crate) fn device_behind(reported: PciAddress, devices: &[Device]) -> Option<Device> {
    let at = |address| devices.iter().copied().find(|device| device.address == address);
    at(reported).or_else(|| at(reported.first_function()))
}

fn kfd_node_address_in(sys: &Path, node: u32) -> Option<PciAddress> {
    let properties = fs::read_to_string(sys.join(format!("{KFD_NODES}/{node}/properties"))).ok()?;
    let property = |wanted: &str| {
        let mut pairs = properties.lines().filter_map(|line| line.split_once(' '));
        pairs.find(|(name, _)| *name == wanted)?.1.parse::<u32>().ok()
    };
    property("simd_count").filter(|&count| count > 0)?;
    let reported = PciAddress { domain: property("domain").unwrap_or(0), location: property("location_id")? as u16 };
    Some(device_behind(reported, &devices_in(sys)).map_or(reported, |device| device.address))
}

impl PciAddress {
    /// That of the device for which a library reports this one.
    pub fn on_bus(self) -> Self {
        device_behind(self, &host_devices()).map_or(self, |device| device.address)
    }
}

/// The GPU that the driver's topology calls `node`. `None` for a CPU, and for a GPU that our control group may not use.
fn kfd_node_address(node: u32) -> Option<PciAddress> {
    kfd_node_address_in(Path::new("/sys"), node)
}

impl Vendor {
    /// Whether there is a GPU to ask its library about. Without one, the libraries print errors.
    pub fn is_present(self) -> bool {
        match self {
            Self::Amd => names_in(&Path::new("/sys").join(KFD_NODES))
                .any(|node| node.parse().is_ok_and(|node| kfd_node_address(node).is_some())),
            Self::Nvidia => {
                Path::new("/dev/nvidiactl").exists() || host_devices().iter().any(|device| device.vendor == self)
            }
        }
    }
}

#[test]
fn nodes_lead_to_devices_that_are_numbered_by_address() {
    let sys = tempfile::tempdir().unwrap();
    for entry in
        ["amdgpu/0001:02:00.0", "amdgpu/0000:c1:00.0", "amdgpu/module", "nvidia/0000:41:00.0", "ast/0000:01:00.0"]
    {
        fs::create_dir_all(sys.path().join("bus/pci/drivers").join(entry)).unwrap();
    }
    let listed = devices_in(sys.path()).into_iter().map(|it| format!("{} {:?} {}", it.number, it.vendor, it.address));
    assert_eq!(Vec::from_iter(listed), ["0 Nvidia 0000:41:00.0", "1 Amd 0000:c1:00.0", "2 Amd 0001:02:00.0"]);

    // A CPU, a GPU, and the fourth partition of another.
    for (node, (simds, domain, location)) in [(0, 0, 0), (416, 1, 0x200), (152, 0, 0xc103)].into_iter().enumerate() {
        let folder = sys.path().join(format!("{KFD_NODES}/{node}"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("properties"), format!("simd_count {simds}\nlocation_id {location}\ndomain {domain}\n"))
            .unwrap();
    }
    let expected = ["", "0001:02:00.0", "0000:c1:00.0", ""].map(PciAddress::parse);
    assert_eq!([0, 1, 2, 3].map(|node| kfd_node_address_in(sys.path(), node)), expected);
}
