//! What the amdgpu driver would show in /sys. KFD's node 0 is the CPU, and the cards, both gfx90a, follow.

use crate::cards::{CARDS, Card, Power};
use std::fmt::Display;
use std::path::Path;
use std::{fs, io};

const KFD: &str = "/sys/devices/virtual/kfd/kfd";
const MEMORY_BYTES: u64 = 16 << 30;

const GPU_PROPERTIES: [(&str, u64); 23] = [
    ("simd_count", 416),
    ("caches_count", 1),
    ("max_waves_per_simd", 8),
    ("lds_size_in_kb", 64),
    ("gds_size_in_kb", 0),
    ("num_gws", 64),
    ("wave_front_size", 64),
    ("array_count", 8),
    ("simd_arrays_per_engine", 1),
    ("cu_per_simd_array", 14),
    ("simd_per_cu", 4),
    ("max_slots_scratch_cu", 32),
    ("gfx_target_version", 90010),
    ("vendor_id", 0x1002),
    ("device_id", 0x740f),
    ("num_sdma_engines", 2),
    ("num_sdma_xgmi_engines", 0),
    ("num_sdma_queues_per_engine", 8),
    ("num_cp_queues", 24),
    ("max_engine_clk_fcompute", 1700),
    ("fw_version", 78),
    ("sdma_fw_version", 8),
    ("capability", 0x800_2280),
];

fn make_parent(path: &str) -> io::Result<()> {
    fs::create_dir_all(Path::new(path).parent().unwrap())
}

fn write(path: &str, value: impl Display) -> io::Result<()> {
    make_parent(path)?;
    fs::write(path, format!("{value}\n"))
}

/// Relative, as the kernel's are.
fn link(path: &str, target: &str) -> io::Result<()> {
    make_parent(path)?;
    let depth = path.matches('/').count() - 2;
    std::os::unix::fs::symlink("../".repeat(depth) + target.trim_start_matches("/sys/"), path)
}

fn write_properties(folder: &str, properties: &[(&str, u64)]) -> io::Result<()> {
    let lines: Vec<_> = properties.iter().map(|(name, value)| format!("{name} {value}")).collect();
    write(&format!("{folder}/properties"), lines.join("\n"))
}

/// `own` has what differs from node to node. `links` are the nodes that it reaches over PCIe.
fn write_node(node: u64, card: Option<&Card>, own: &[(&str, u64)], links: &[u64]) -> io::Result<()> {
    let (folder, is_gpu) = (format!("{KFD}/topology/nodes/{node}"), u64::from(card.is_some()));
    write(&format!("{folder}/gpu_id"), card.map_or(0, |card| card.gpu_id))?;
    write(&format!("{folder}/name"), card.map_or("", |_| "aldebaran"))?;
    let shared = [
        ("mem_banks_count", 1),
        ("io_links_count", links.len() as u64),
        ("p2p_links_count", is_gpu),
        ("cpu_core_id_base", 0),
        ("domain", 0),
        ("hive_id", 0),
        ("max_engine_clk_ccompute", 3000),
    ];
    write_properties(&folder, &[own, &GPU_PROPERTIES.map(|(name, value)| (name, value * is_gpu)), &shared].concat())?;
    write_properties(
        &format!("{folder}/mem_banks/0"),
        &[("heap_type", is_gpu), ("size_in_bytes", MEMORY_BYTES), ("flags", 0), ("width", 64), ("mem_clk_max", 1600)],
    )?;
    for (index, &peer) in links.iter().enumerate() {
        write_link(&format!("{folder}/io_links/{index}"), node, peer, 20)?;
    }
    Ok(())
}

fn write_link(folder: &str, from: u64, to: u64, weight: u64) -> io::Result<()> {
    let bandwidths = [("min_bandwidth", 312), ("max_bandwidth", 32000)];
    let ends = [("type", 2), ("node_from", from), ("node_to", to), ("weight", weight), ("flags", 1)];
    write_properties(folder, &[&ends[..], &bandwidths].concat())
}

fn write_gpu_node(index: u64, card: &Card) -> io::Result<()> {
    let (node, first_simd) = (index + 1, 0x8000_1000 + 0x1000 * index);
    let own = [
        ("cpu_cores_count", 0),
        ("simd_id_base", first_simd),
        ("location_id", u64::from(card.pci_bus) << 8),
        ("drm_render_minor", 128 + index),
        ("unique_id", card.gpu_id.into()),
        ("num_xcc", 1),
    ];
    write_node(node, Some(card), &own, &[0])?;
    let folder = format!("{KFD}/topology/nodes/{node}");
    write_link(&format!("{folder}/p2p_links/0"), node, node % CARDS.len() as u64 + 1, 40)?;
    write_properties(
        &format!("{folder}/caches/0"),
        &[("processor_id_low", first_simd), ("level", 2), ("size", 8192), ("cache_line_size", 128), ("type", 9)],
    )
}

fn write_sensors(folder: &str, card: &Card) -> io::Result<()> {
    write(&format!("{folder}/name"), "amdgpu")?;
    for ((number, label), celsius) in (1..).zip(["edge", "junction", "mem"]).zip(card.celsius) {
        let Some(celsius) = celsius else { continue };
        write(&format!("{folder}/temp{number}_label"), label)?;
        write(&format!("{folder}/temp{number}_input"), u32::from(celsius) * 1000)?;
    }
    let (file, label, watts) = match card.power {
        Power::Average(watts) => ("power1_average", "slowPPT", watts),
        Power::Current(watts) => ("power1_input", "PPT", watts),
    };
    write(&format!("{folder}/power1_label"), label)?;
    write(&format!("{folder}/{file}"), u32::from(watts) * 1_000_000)?;
    write(&format!("{folder}/power1_cap"), 500_000_000)
}

fn write_pci_device(index: u64, card: &Card) -> io::Result<()> {
    let (address, bus) = (card.pci_address(), card.pci_bus);
    let device = format!("/sys/devices/pci0000:{bus:02x}/{address}");
    let files: [(&str, &dyn Display); 16] = [
        ("vendor", &"0x1002"),
        ("device", &"0x740f"),
        ("class", &"0x038000"),
        ("subsystem_vendor", &"0x1002"),
        ("subsystem_device", &"0x0c34"),
        ("revision", &"0x02"),
        ("numa_node", &0),
        ("max_link_speed", &"16.0 GT/s PCIe"),
        ("max_link_width", &16),
        ("product_name", &"Simulated Instinct MI210"),
        ("unique_id", &format!("{:x}", card.gpu_id)),
        ("uevent", &format!("DRIVER=amdgpu\nPCI_ID=1002:740F\nPCI_SLOT_NAME={address}")),
        ("gpu_busy_percent", &card.busy_percent),
        ("mem_busy_percent", &card.memory_busy_percent),
        ("mem_info_vram_total", &MEMORY_BYTES),
        ("mem_info_vram_used", &card.used_bytes),
    ];
    files.iter().try_for_each(|(name, value)| write(&format!("{device}/{name}"), value))?;
    fs::write(format!("{device}/gpu_metrics"), card.metrics_table())?;
    for (name, megahertz) in ["pp_dpm_sclk", "pp_dpm_mclk"].into_iter().zip(card.megahertz) {
        let Some(megahertz) = megahertz else { continue };
        write(&format!("{device}/{name}"), format!("0: 500Mhz \n1: {megahertz}Mhz *"))?;
    }
    let nodes = [("drm", format!("card{index}")), ("drm", format!("renderD{}", 128 + index))];
    for (class, name) in nodes.into_iter().chain([("hwmon", format!("hwmon{index}"))]) {
        link(&format!("{device}/{class}/{name}/device"), &device)?;
        link(&format!("/sys/class/{class}/{name}"), &format!("{device}/{class}/{name}"))?;
    }
    write_sensors(&format!("{device}/hwmon/hwmon{index}"), card)?;
    link(&format!("{device}/subsystem"), "/sys/bus/pci")?;
    link(&format!("{device}/driver"), "/sys/bus/pci/drivers/amdgpu")?;
    link(&format!("/sys/bus/pci/devices/{address}"), &device)?;
    link(&format!("/sys/bus/pci/drivers/amdgpu/{address}"), &device)?;
    link(
        &format!("/sys/class/pci_bus/0000:{bus:02x}"),
        &format!("/sys/devices/pci0000:{bus:02x}/pci_bus/0000:{bus:02x}"),
    )?;
    fs::create_dir_all(format!("/sys/devices/pci0000:{bus:02x}/pci_bus/0000:{bus:02x}"))
}

pub fn populate() -> io::Result<()> {
    write("/sys/module/amdgpu/initstate", "live")?;
    link("/sys/class/kfd/kfd", KFD)?;
    write(&format!("{KFD}/topology/generation_id"), 1)?;
    write(&format!("{KFD}/topology/system_properties"), "platform_oem 0\nplatform_id 0\nplatform_rev 0")?;
    for empty in [&format!("{KFD}/proc"), "/sys/class/net", "/sys/class/scsi_host"] {
        fs::create_dir_all(empty)?;
    }
    let cores = std::thread::available_parallelism()?.get() as u64;
    let cpu = [("cpu_cores_count", cores), ("simd_id_base", 0), ("location_id", 0), ("drm_render_minor", 0)];
    write_node(0, None, &cpu, &Vec::from_iter(1..=CARDS.len() as u64))?;
    for (index, card) in (0..).zip(&CARDS) {
        write_gpu_node(index, card)?;
        write_pci_device(index, card)?;
    }
    Ok(())
}
