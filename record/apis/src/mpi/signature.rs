//! Where a function has the arguments that matter, read from a text with a letter for each argument.

/// What a handle stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "std", derive(serde::Serialize, serde::Deserialize))]
pub enum Class {
    Communicator,
    Window,
    File,
    Message,
    Request,
    PersistentRequest,
}

/// The index of an argument.
type Place = Option<u8>;

#[derive(Clone, Copy)]
pub struct Buffer {
    /// Without one, there is one element.
    pub count: Place,
    pub datatype: Place,
    /// Whether that argument is an array, with an entry for each peer.
    pub has_counts: bool,
    pub has_datatypes: bool,
}

#[derive(Clone, Copy)]
pub struct Signature {
    pub arguments: u8,
    /// The handle that the call works on.
    pub subject: Option<(u8, Class)>,
    pub is_subject_indirect: bool,
    /// Where it leaves a new handle.
    pub made: Option<(u8, Class)>,
    pub outgoing: Buffer,
    /// What it lacks is taken from `outgoing`.
    pub incoming: Buffer,
    /// The number of partitions. The count is then that of each, and always has 64 bits.
    pub partitions: Place,
    /// The buffer that may be `MPI_IN_PLACE`.
    pub in_place: Place,
    /// The operation that may be `MPI_NO_OP`.
    pub operation: Place,
    /// Or the target, or the root.
    pub destination: Place,
    pub send_tag: Place,
    pub source: Place,
    pub receive_tag: Place,
    pub status: Place,
    /// Whether `status` is an array.
    pub has_statuses: bool,
    pub flag: Place,
    pub requests: Place,
    /// Without one, there is one request.
    pub request_count: Place,
    pub indices: Place,
    /// Without one, there is one index.
    pub index_count: Place,
}

const fn find(letters: &str, wanted: &str) -> Option<(u8, usize)> {
    let mut pair = 0;
    while pair < letters.len() * wanted.len() {
        let (at, which) = (pair / wanted.len(), pair % wanted.len());
        if letters.as_bytes()[at] == wanted.as_bytes()[which] {
            return Some((at as u8, which));
        }
        pair += 1;
    }
    None
}

const fn place(letters: &str, wanted: &str) -> Place {
    if let Some((at, _)) = find(letters, wanted) { Some(at) } else { None }
}

/// `wanted` has a letter for each class, in their order.
const fn handle(letters: &str, wanted: &str) -> Option<(u8, Class)> {
    use Class::*;
    const CLASSES: [Class; 6] = [Communicator, Window, File, Message, Request, PersistentRequest];
    if let Some((at, class)) = find(letters, wanted) { Some((at, CLASSES[class])) } else { None }
}

const fn either<T: Copy>(first: Option<T>, second: Option<T>) -> Option<T> {
    if first.is_some() { first } else { second }
}

impl Signature {
    /// | Letters | Argument |
    /// |---|---|
    /// | `c w f` | a communicator, window or file; `C W H m` point to one, or to a message |
    /// | `o x y M R P` | where a new communicator, window, file, message, request or persistent request goes |
    /// | `n t`, `v u` | the outgoing count and type, and arrays of them; `N T`, `V U` are the incoming ones |
    /// | `e` | the number of partitions |
    /// | `b`, `p` | a buffer that may be in place, an operation that may be none |
    /// | `d g`, `s G` | the destination, target or root and its tag; the source and its tag |
    /// | `S A F` | a status, an array of them, and a flag |
    /// | `q k`, `i K` | requests and their number, indices of completed ones and their number |
    /// | `_` | any other |
    pub const fn new(letters: &str) -> Self {
        let outgoing = Buffer {
            count: place(letters, "nv"),
            datatype: place(letters, "tu"),
            has_counts: place(letters, "v").is_some(),
            has_datatypes: place(letters, "u").is_some(),
        };
        Self {
            arguments: letters.len() as u8,
            subject: either(handle(letters, "cwf"), handle(letters, "CWHm")),
            is_subject_indirect: place(letters, "CWHm").is_some(),
            made: handle(letters, "oxyMRP"),
            outgoing,
            incoming: Buffer {
                count: either(place(letters, "NV"), outgoing.count),
                datatype: either(place(letters, "TU"), outgoing.datatype),
                has_counts: place(letters, "V").is_some(),
                has_datatypes: place(letters, "U").is_some(),
            },
            partitions: place(letters, "e"),
            in_place: place(letters, "b"),
            operation: place(letters, "p"),
            destination: place(letters, "d"),
            send_tag: place(letters, "g"),
            source: place(letters, "s"),
            receive_tag: place(letters, "G"),
            status: place(letters, "SA"),
            has_statuses: place(letters, "A").is_some(),
            flag: place(letters, "F"),
            requests: place(letters, "q"),
            request_count: place(letters, "k"),
            indices: place(letters, "i"),
            index_count: place(letters, "K"),
        }
    }

    #[inline(always)]
    pub fn makes(&self, class: Class) -> bool {
        self.made.is_some_and(|made| made.1 == class)
    }
}
