//! Tells from the start of a program's file whether its loader can load the runtime. The recorder asks before it
//! starts a program, and the runtime before each `exec`, as a loader that cannot do so complains or gives up.

/// This much of a file has its headers and the name of its loader or interpreter.
pub const HEAD_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramKind<'a> {
    /// Its loader is glibc's, or the head does not tell.
    Usual,
    /// It has no loader. It ignores `LD_PRELOAD`, and passes it on to its children.
    Static,
    ThirtyTwoBit,
    /// Its loader is musl's, which refuses the runtime's relocations.
    Musl,
    /// A script, with the path of its interpreter.
    Script(&'a [u8]),
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = bytes.get(at..)?.first_chunk::<N>()?;
    Some(digits.iter().rfold(0, |all, &byte| all << 8 | usize::from(byte)))
}

impl<'a> ProgramKind<'a> {
    pub fn of(head: &'a [u8]) -> Self {
        match head {
            [b'#', b'!', line @ ..] => {
                Self::Script(line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default())
            }
            [0x7f, b'E', b'L', b'F', 1, ..] => Self::ThirtyTwoBit,
            [0x7f, b'E', b'L', b'F', ..] => Self::by_loader(head).unwrap_or(Self::Usual),
            _ => Self::Usual,
        }
    }

    fn by_loader(head: &[u8]) -> Option<Self> {
        const PT_INTERP: usize = 3;
        const SEGMENT_BYTES: usize = 56;
        let table = head.get(number::<8>(head, 32)?..)?.get(..number::<2>(head, 56)? * SEGMENT_BYTES)?;
        let Some(segment) = table.chunks(SEGMENT_BYTES).find(|it| number::<4>(it, 0) == Some(PT_INTERP)) else {
            return Some(Self::Static);
        };
        let loader = head.get(number::<8>(segment, 8)?..)?.get(..number::<8>(segment, 32)?)?;
        Some(if loader.windows(7).any(|part| part == b"ld-musl") { Self::Musl } else { Self::Usual })
    }

    /// Whether `LD_PRELOAD` must not name the runtime.
    pub fn refuses_runtime(self) -> bool {
        matches!(self, Self::ThirtyTwoBit | Self::Musl)
    }
}

#[test]
fn any_head_has_a_kind() {
    let own = std::fs::read("/proc/self/exe").unwrap();
    assert_eq!(ProgramKind::of(&own[..HEAD_BYTES]), ProgramKind::Usual);
    assert_eq!(ProgramKind::of(b"#! /bin/sh -e\nexit"), ProgramKind::Script(b"/bin/sh"));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut head = own[..random.usize(5..=HEAD_BYTES)].to_vec();
        (0..8).for_each(|_| head.iter_mut().skip(random.usize(5..200)).take(1).for_each(|byte| *byte = random.u8(..)));
        assert!(matches!(ProgramKind::of(&head), ProgramKind::Usual | ProgramKind::Static));
    }
}
