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

    /// The driver's binary table, in which all ones mean "not available".
    pub fn metrics_table(&self) -> Vec<u8> {
        let ([edge, hotspot, memory], [shader_clock, memory_clock]) = (self.celsius, self.megahertz);
        let (busy, memory_busy) = (Some(self.busy_percent), Some(self.memory_busy_percent));
        let (Power::Average(watts) | Power::Current(watts)) = self.power;
        let values = [hotspot, memory, busy, memory_busy, Some(watts), shader_clock, memory_clock, edge];
        // Formats 1.3 and 1.4.
        let (revision, size, offsets): (u8, u16, &[usize]) = match self.power {
            Power::Average(_) => (3, 120, &[6, 8, 16, 18, 22, 54, 58, 4]),
            Power::Current(_) => (4, 288, &[4, 6, 12, 14, 10, 240, 280]),
        };
        let mut table = [size.to_le_bytes(), [1, revision]].concat();
        table.resize(size.into(), 0xff);
        for (&offset, value) in offsets.iter().zip(values) {
            table[offset..offset + 2].copy_from_slice(&value.unwrap_or(u16::MAX).to_le_bytes());
        }
        table
    }
}
