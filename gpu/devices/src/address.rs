//! Where a device sits, which is the one name for it that all libraries and processes agree on.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    /// Eight bits of bus, five of device and three of function.
    pub location: u16,
}

impl PciAddress {
    /// From `0000:c1:00.0`, in either case, and with a domain of any width.
    pub fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let field = |digits, bits: u32| u16::from_str_radix(digits, 16).ok().filter(|value| value >> bits == 0);
        let location = field(bus, 8)? << 8 | field(device, 5)? << 3 | field(function, 3)?;
        Some(Self { domain: u32::from_str_radix(domain, 16).ok()?, location })
    }

    pub(crate) fn first_function(self) -> Self {
        Self { location: self.location & !7, ..self }
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bus, rest] = self.location.to_be_bytes();
        write!(formatter, "{:04x}:{bus:02x}:{:02x}.{}", self.domain, rest >> 3, rest & 7)
    }
}

#[test]
fn addresses_are_written_as_the_kernel_writes_them() {
    let respelled = |text| PciAddress::parse(text).map(|address| address.to_string());
    assert_eq!(respelled("00000000:C1:1F.7").unwrap(), "0000:c1:1f.7");
    assert_eq!(respelled("10001:03:00.0").unwrap(), "10001:03:00.0");
    for text in ["module", "0000:03:00", "0000:100:00.0", "0000:03:20.0", "0000:03:00.8"] {
        assert_eq!(respelled(text), None, "{text}");
    }
}
