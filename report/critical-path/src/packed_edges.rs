//! Edges at three or four bytes each. Tracks come in any order, so the path's must all be held until the last.

use omnitrace_events::{Edge, Name, NameTable, Nanos, Turn};
use prost::encoding::{decode_varint, encode_varint};

/// For each edge, the time since the one before, and its name's number with whether it begins.
#[derive(Default)]
pub struct PackedEdges {
    bytes: Vec<u8>,
    time: Nanos,
}

/// Numbers the names.
#[derive(Default)]
pub struct Packer {
    numbers: NameTable<Option<u32>>,
    names: Vec<Name>,
}

impl Packer {
    pub fn pack(&mut self, edges: &[Edge], packed: &mut PackedEdges) {
        for &Edge { time, name, turn } in edges {
            let number = *self.numbers.entry(name).get_or_insert_with(|| {
                self.names.push(name);
                self.names.len() as u32 - 1
            });
            let delta = time.0.wrapping_sub(std::mem::replace(&mut packed.time, time).0);
            for number in [delta, u64::from(number) << 1 | u64::from(turn == Turn::Begin)] {
                encode_varint(number, &mut packed.bytes);
            }
        }
    }

    /// All ends are plain ones: being cut by the path says nothing about how a slice ended.
    pub fn unpack<'a>(&'a self, packed: &'a PackedEdges) -> impl Iterator<Item = Edge> + 'a {
        let (mut bytes, mut time) = (&packed.bytes[..], Nanos(0));
        std::iter::from_fn(move || {
            let mut next = || (!bytes.is_empty()).then(|| decode_varint(&mut bytes).expect("it was packed here"));
            let (delta, number) = (next()?, next()?);
            time = Nanos(time.0.wrapping_add(delta));
            let turn = if number & 1 == 1 { Turn::Begin } else { Turn::End };
            Some(Edge { time, name: self.names[number as usize >> 1], turn })
        })
    }
}
