//! The two GPUs and the readings that are planted in them.

pub struct Card {
    pub gpu_id: u32,
    pub pci_bus: u8,
    pub busy_percent: u16,
    pub memory_busy_percent: u16,
    pub power: Power,
    /// At the edge, at the hottest spot, and in the memory.
    pub celsius: [Option<u16>; 3],
    pub used_bytes: u64,
    /// The shaders' and the memory's.
    pub megahertz: [Option<u16>; 2],
}

/// In watts. A card has one or the other.
#[derive(Clone, Copy)]
pub enum Power {
    Average(u16),
    Current(u16),
}

/// The second lacks some readings. Like an MI300, it has no sensor at the edge and no average power.
pub const CARDS: [Card; 2] = [
    Card {
        gpu_id: 4242,
        pci_bus: 0x03,
        busy_percent: 73,
        memory_busy_percent: 21,
        power: Power::Average(187),
        celsius: [Some(45), Some(61), Some(52)],
        used_bytes: 1 << 30,
        megahertz: [Some(1700), Some(1600)],
    },
    Card {
        gpu_id: 5353,
        pci_bus: 0x83,
        busy_percent: 38,
        memory_busy_percent: 9,
        power: Power::Current(412),
        celsius: [None, Some(77), None],
        used_bytes: 3 << 30,
        megahertz: [Some(1250), None],
    },
];

impl Card {
    pub fn pci_address(&self) -> String {
        format!("0000:{:02x}:00.0", self.pci_bus)
    }

    /// The driver's binary table, in format 1.3. All ones mean "not available".
    pub fn metrics_table(&self) -> Vec<u8> {
        let average_watts = if let Power::Average(watts) = self.power { Some(watts) } else { None };
        let ([edge, hotspot, memory], [shader_clock, memory_clock]) = (self.celsius, self.megahertz);
        let fields = [
            (4, edge),
            (6, hotspot),
            (8, memory),
            (16, Some(self.busy_percent)),
            (18, Some(self.memory_busy_percent)),
            (22, average_watts),
            (40, shader_clock),
            (44, memory_clock),
            (54, shader_clock),
            (58, memory_clock),
        ];
        let mut table = vec![0xff; 120];
        table[..4].copy_from_slice(&[120, 0, 1, 3]);
        for (offset, value) in fields {
            table[offset..offset + 2].copy_from_slice(&value.unwrap_or(u16::MAX).to_le_bytes());
        }
        table
    }
}
