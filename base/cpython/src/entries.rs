//! A Python stack as bytes: entries that each start with a tag, from the innermost frame outwards.

const FRAME: u8 = 1;
const DEFINITION: u8 = 2;
const NATIVE_CALL: u8 = 3;
const COLLECTING: u8 = 4;
const END: u8 = 5;

/// What a frame's id stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Definition<'a> {
    pub id: u64,
    pub line: u32,
    /// The line of the function's `def`, if its name lacks its class and so may not tell it from others.
    pub first_line: Option<u32>,
    pub function: &'a str,
    pub file: &'a str,
}

/// Whether a function belongs to Python, to an installed package or to code that those generate, and not to the user.
pub fn is_library(function: &str, file: &str) -> bool {
    const PLACES: [&str; 5] =
        ["/lib/python3", "/lib64/python3", "/site-packages/", "/dist-packages/", "/torchinductor_"];
    PLACES.iter().any(|place| file.contains(place))
        || file.starts_with("<frozen ")
        || file == "<string>" && function.starts_with("__create_fn__")
}

/// The definition of a function that the program has given a `label` of its own. It has no file.
pub fn write_label(label: &str, bytes: &mut [u8]) -> usize {
    let mut writer = Writer::new(bytes);
    writer.definition(0, [0; 2], |writer| [label, ""].iter().try_for_each(|text| writer.text(text.chars().map(Some))));
    writer.len
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// The thread is collecting garbage.
    Collecting,
    /// It comes before the first frame with its id that the thread reports.
    Definition(Definition<'a>),
    /// An instruction of a function, by its id.
    Frame(u64),
    /// One native call of the evaluator runs the frames since the last such entry. This address is in its part of the native
    /// stack, unless it is zero.
    NativeCall(u64),
    /// The outermost frame has been reached. A stack without this is cut off.
    End,
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let len = u16::from_le_bytes(take(bytes)?);
    str::from_utf8(bytes.split_off(..usize::from(len))?).ok()
}

/// They end at the first that makes no sense.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let next = move || {
        let bytes = &mut bytes;
        Some(match *bytes.split_off_first()? {
            FRAME => Entry::Frame(u64::from_le_bytes(take(bytes)?)),
            NATIVE_CALL => Entry::NativeCall(u64::from_le_bytes(take(bytes)?)),
            DEFINITION => Entry::Definition(Definition {
                id: u64::from_le_bytes(take(bytes)?),
                line: u32::from_le_bytes(take(bytes)?),
                first_line: Some(u32::from_le_bytes(take(bytes)?)).filter(|&line| line != 0),
                function: take_text(bytes)?,
                file: take_text(bytes)?,
            }),
            COLLECTING => Entry::Collecting,
            END => Entry::End,
            _ => return None,
        })
    };
    core::iter::from_fn(next).fuse()
}

/// Each method gives `None` if there is no room. Only whole entries are left behind, and count towards `len`.
pub struct Writer<'a> {
    bytes: &'a mut [u8],
    pub len: usize,
    /// Where the entry that is being written has got to.
    next: usize,
}

impl<'a> Writer<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, len: 0, next: 0 }
    }

    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.bytes.get_mut(self.next..self.next + bytes.len())?.copy_from_slice(bytes);
        self.next += bytes.len();
        Some(())
    }

    fn entry(&mut self, tag: u8, rest: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.next = self.len;
        let outcome = self.put(&[tag]).and_then(|()| rest(self));
        match outcome {
            Some(()) => self.len = self.next,
            None => self.bytes[self.len..self.next].fill(0),
        }
        outcome
    }

    pub fn frame(&mut self, id: u64) -> Option<()> {
        self.entry(FRAME, |writer| writer.put(&id.to_le_bytes()))
    }

    pub fn native_call(&mut self, address: u64) -> Option<()> {
        self.entry(NATIVE_CALL, |writer| writer.put(&address.to_le_bytes()))
    }

    pub fn collecting(&mut self) -> Option<()> {
        self.entry(COLLECTING, |_| Some(()))
    }

    pub fn end(&mut self) -> Option<()> {
        self.entry(END, |_| Some(()))
    }

    /// `texts` is to give the function and then the file to [`Self::text`].
    pub fn definition(
        &mut self,
        id: u64,
        [line, first_line]: [u32; 2],
        texts: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.entry(DEFINITION, |writer| {
            [&id.to_le_bytes()[..], &line.to_le_bytes(), &first_line.to_le_bytes()]
                .iter()
                .try_for_each(|bytes| writer.put(bytes))?;
            texts(writer)
        })
    }

    /// A `None` among the characters is a failure.
    pub fn text(&mut self, characters: impl Iterator<Item = Option<char>>) -> Option<()> {
        let start = self.next;
        self.put(&[0; 2])?;
        for character in characters {
            self.put(character?.encode_utf8(&mut [0; 4]).as_bytes())?;
        }
        let len = u16::try_from(self.next - start - 2).ok()?;
        self.bytes[start..start + 2].copy_from_slice(&len.to_le_bytes());
        Some(())
    }
}
