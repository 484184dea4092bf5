//! The entries of `.eh_frame`, which give the bounds of functions even in stripped files.

use crate::{Image, SharedBytes};
use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Pointer, UnwindContext, UnwindSection, X86_64,
};
use std::ops::Range;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Copy, Debug)]
pub struct UnwindRecord {
    pub start: u64,
    pub end: u64,
    /// The address of its table of exception handlers.
    pub handlers: Option<u64>,
    /// Whether a return address is on top of the stack at `start`, as after a call.
    pub starts_like_a_function: bool,
    /// Whether it is where signal handlers return to.
    pub is_signal_return: bool,
    offset: usize,
}

pub struct UnwindRecords<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
}

impl<'a> UnwindRecords<'a> {
    pub fn new(image: &Image<'a>) -> Self {
        let (address, bytes) = image.section(".eh_frame").map_or((0, &[][..]), |found| (found.address, found.bytes));
        Self::of(address, bytes)
    }

    fn of(address: u64, bytes: &'a [u8]) -> Self {
        Self { section: EhFrame::new(bytes, LittleEndian), bases: BaseAddresses::default().set_eh_frame(address) }
    }

    /// Every record, in address order.
    pub fn all(&self) -> gimli::Result<Vec<UnwindRecord>> {
        let mut records = Vec::new();
        let mut entries = self.section.entries(&self.bases);
        while let Some(entry) = entries.next()? {
            let CieOrFde::Fde(partial) = entry else { continue };
            records.push(self.record(&partial.parse(EhFrame::cie_from_offset)?));
        }
        records.sort_by_key(|record| record.start);
        Ok(records)
    }

    fn record(&self, entry: &FrameDescriptionEntry<Bytes<'a>>) -> UnwindRecord {
        UnwindRecord {
            start: entry.initial_address(),
            end: entry.end_address(),
            handlers: entry.lsda().filter(|&table| table != Pointer::Direct(0)).map(Pointer::pointer),
            starts_like_a_function: self.starts_like_a_function(entry),
            is_signal_return: entry.is_signal_trampoline(),
            offset: entry.offset(),
        }
    }

    fn starts_like_a_function(&self, entry: &FrameDescriptionEntry<Bytes<'a>>) -> bool {
        use CallFrameInstruction::*;
        let mut frame_address = (X86_64::RSP, 8);
        let mut instructions = entry.instructions(&self.section, &self.bases);
        while let Ok(Some(instruction)) = instructions.next() {
            match instruction {
                AdvanceLoc { delta: 1.. } | SetLoc { .. } => break,
                DefCfa { register, offset } => frame_address = (register, offset),
                DefCfaOffset { offset } => frame_address.1 = offset,
                DefCfaRegister { register } => frame_address.0 = register,
                DefCfaSf { .. } | DefCfaOffsetSf { .. } | DefCfaExpression { .. } => return false,
                _ => {}
            }
        }
        frame_address == (X86_64::RSP, 8)
    }

    /// Whether the function has more than its return address on the stack at `address`, and so cannot be leaving.
    pub fn has_live_frame(&self, record: &UnwindRecord, address: u64) -> bool {
        let entry = self.section.fde_from_offset(&self.bases, EhFrameOffset(record.offset), EhFrame::cie_from_offset);
        let mut context = UnwindContext::new();
        let row =
            entry.and_then(|entry| entry.unwind_info_for_address(&self.section, &self.bases, &mut context, address));
        row.is_ok_and(|row| *row.cfa() != CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 })
    }
}

/// A section's addresses and bytes.
type Kept = Option<(Range<u64>, SharedBytes)>;

/// A file's unwind records, for looking up a few of them.
#[derive(Default)]
pub struct UnwindIndex {
    records: Kept,
    index: Kept,
    /// Only for a file without `.eh_frame_hdr`.
    all: Vec<UnwindRecord>,
}

impl UnwindIndex {
    /// `image` was parsed from `file`.
    pub fn new(file: &SharedBytes, image: &Image<'_>) -> Self {
        let [records, index] = [".eh_frame", ".eh_frame_hdr"]
            .map(|name| image.section(name).map(|section| (section.addresses(), file.share(section.bytes))));
        let all = if index.is_none() { UnwindRecords::new(image).all().unwrap_or_default() } else { Vec::new() };
        Self { records, index, all }
    }

    /// `.eh_frame` and `.eh_frame_hdr`.
    pub fn sections(&self) -> [Kept; 2] {
        [self.records.clone(), self.index.clone()]
    }

    pub fn find(&self, address: u64) -> Option<UnwindRecord> {
        let (Some((addresses, bytes)), Some((index_addresses, index))) = (&self.records, &self.index) else {
            return self.all[..self.all.partition_point(|record| record.start <= address)]
                .last()
                .copied()
                .filter(|record| address < record.end);
        };
        let records = UnwindRecords::of(addresses.start, bytes);
        let bases = records.bases.clone().set_eh_frame_hdr(index_addresses.start);
        let index = gimli::EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        Some(
            records.record(
                &index.table()?.fde_for_address(&records.section, &bases, address, EhFrame::cie_from_offset).ok()?,
            ),
        )
    }
}
