//! An x86-64 executable or shared library whose headers have been checked.

use anyhow::{Result, anyhow, bail, ensure};
use object::elf;
use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as Le, Object};
use std::ops::Range;

pub type Elf<'a> = ElfFile64<'a, Le>;

/// A section that is loaded and has bytes in the file.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub bytes: &'a [u8],
    pub is_code: bool,
    pub kind: elf::SectionType,
}

impl Section<'_> {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

pub struct Image<'a> {
    pub elf: Elf<'a>,
    /// In address order, without overlaps.
    pub sections: Vec<Section<'a>>,
}

fn damaged(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("it is truncated or damaged ({cause}); copy or build it again")
}

impl<'a> Image<'a> {
    /// An error says what the bytes are instead, and what to do about it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure!(!bytes.starts_with(b"#!"), "it is a script, not an ELF file; name the program that it runs");
        ensure!(bytes.starts_with(&elf::ELFMAG), "it is not an ELF file; name an executable or a shared library");
        let machine = bytes.get(18..20).ok_or_else(|| damaged("no ELF header"))?;
        if bytes[4..6] != [2, 1] || machine != [62, 0] {
            bail!("it was built for another architecture; only x86-64 is supported");
        }
        let elf = Elf::parse(bytes).map_err(damaged)?;
        if ![elf::ET_EXEC, elf::ET_DYN].contains(&elf.elf_header().e_type(Le)) {
            bail!("it is an ELF file, but not an executable or a shared library; link it first");
        }
        for segment in elf.elf_program_headers() {
            segment.data(Le, bytes).map_err(|_| damaged("a segment runs past the end of the file"))?;
        }
        let table = elf.elf_section_table();
        let mut sections = Vec::new();
        for header in table.iter().filter(|header| header.sh_flags(Le).contains(elf::SHF_ALLOC)) {
            let section = Section {
                name: table.section_name(Le, header).map_err(damaged)?,
                address: header.sh_addr(Le),
                bytes: header.data(Le, bytes).map_err(damaged)?,
                is_code: header.sh_flags(Le).contains(elf::SHF_EXECINSTR),
                kind: header.sh_type(Le),
            };
            ensure!(section.address < 1 << 47, damaged("a section lies outside the address space"));
            if !section.bytes.is_empty() {
                sections.push(section);
            }
        }
        sections.sort_by_key(|section| section.address);
        let apart = sections.windows(2).all(|pair| pair[0].addresses().end <= pair[1].address);
        ensure!(apart, damaged("sections overlap"));
        Ok(Self { elf, sections })
    }

    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        let section = self.sections[..self.sections.partition_point(|section| section.address <= address)].last()?;
        section.addresses().contains(&address).then_some(section)
    }

    /// The bytes from `address` to the end of its section, or none.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        self.section_at(address).map_or(&[], |section| &section.bytes[(address - section.address) as usize..])
    }

    pub fn entry(&self) -> u64 {
        self.elf.entry()
    }

    pub fn is_position_independent(&self) -> bool {
        self.elf.elf_header().e_type(Le) == elf::ET_DYN
    }

    pub fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'a elf::ProgramHeader64<Le>> + use<'a> {
        self.elf.elf_program_headers().iter().filter(move |segment| segment.p_type(Le) == kind)
    }

    fn dynamic_entries(&self) -> &'a [elf::Dyn64<Le>] {
        let entries = self.segments(elf::PT_DYNAMIC).next().and_then(|it| it.dynamic(Le, self.elf.data()).ok()?);
        entries.unwrap_or_default()
    }

    /// The value of an entry in the dynamic section.
    pub fn dynamic(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.dynamic_entries().iter().find(|entry| entry.d_tag(Le) == tag).map(|entry| entry.d_val(Le))
    }

    /// The texts of the entries in the dynamic section that have this tag.
    pub fn dynamic_names(&self, tag: elf::DynamicTag) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let names = self.elf.elf_dynamic_symbol_table().strings();
        let values = self.dynamic_entries().iter().filter(move |entry| entry.d_tag(Le) == tag);
        values.filter_map(move |entry| entry.string(Le, names).ok())
    }

    /// The address of a symbol that the file exports, or zero for one that it imports.
    pub fn dynamic_symbol(&self, name: &str) -> Option<u64> {
        let table = self.elf.elf_dynamic_symbol_table();
        let symbol = table.iter().find(|symbol| symbol.name(Le, table.strings()) == Ok(name.as_bytes()))?;
        Some(if symbol.is_undefined(Le) { 0 } else { symbol.st_value(Le) })
    }

    /// The path of the dynamic loader.
    pub fn interpreter(&self) -> Option<&'a [u8]> {
        self.segments(elf::PT_INTERP).next()?.interpreter(Le, self.elf.data()).ok()?
    }

    /// Whether it can be run, as opposed to only loaded.
    pub fn is_executable(&self) -> bool {
        self.interpreter().is_some() || self.is_statically_linked()
    }

    /// Whether it is glibc's dynamic loader, which can be run with a program as its argument.
    pub fn is_loader(&self) -> bool {
        self.interpreter().is_none() && self.dynamic_symbol("_rtld_global").is_some_and(|address| address != 0)
    }

    /// Whether it is a program that runs without the dynamic loader, and so cannot have a library preloaded.
    pub fn is_statically_linked(&self) -> bool {
        let is_pie = self.dynamic(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
        self.interpreter().is_none() && (is_pie || !self.is_position_independent())
    }

    /// The file offsets of each executable segment, with what to add to them for link addresses.
    pub fn code_offsets(&self) -> impl Iterator<Item = (Range<u64>, u64)> + use<'a> {
        self.segments(elf::PT_LOAD).filter(|segment| segment.p_flags(Le).contains(elf::PF_X)).map(|segment| {
            let (start, len) = segment.file_range(Le);
            (start..start.saturating_add(len), segment.p_vaddr(Le).wrapping_sub(start))
        })
    }
}
