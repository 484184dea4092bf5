//! Stacks that are read from the process: those of blocked threads, and those that outgrow a sample's copy.

use omnitrace_events::{Nanos, Task};
use omnitrace_log::{PythonStack, Record, StackImage, ThreadState};
use omnitrace_sampling::now;
use omnitrace_sampling::procfs::{Blocked, Polled, schedule_of};
use omnitrace_sampling::stacks::read_stack;
use std::io::ErrorKind;

/// The usual limit of a stack's size.
const LONGEST_STACK: usize = 8 << 20;
/// A stack of which no end is found, such as a coroutine's in the heap, is taken to be no longer than this.
const LONGEST_ENDLESS_STACK: usize = 256 << 10;
/// Deep stacks may take this many bytes each second, which costs under 1% of a core, and twice as many at once.
const DEEP_BYTES_PER_SECOND: u64 = 16 << 20;

#[derive(Default)]
pub struct ThreadStack {
    image: StackImage,
    /// How many turns the thread had had when it was last found blocked.
    blocked_turns: Option<u64>,
    is_endless: bool,
}

impl ThreadStack {
    /// No later copy will refer to an earlier one.
    pub fn start_segment(&mut self) {
        (self.image, self.blocked_turns) = Default::default();
    }

    fn read(&mut self, tid: u32, address: u64) -> Vec<u8> {
        let (mut stack, most) = (Vec::new(), if self.is_endless { LONGEST_ENDLESS_STACK } else { LONGEST_STACK });
        self.is_endless = !read_stack(tid, address, most, &mut stack);
        stack
    }

    /// Finds out whether and where the thread is blocked, without waking it. Also returns what `read_python` has made of its
    /// stack pointer, as the frames that it defines count even if the thread has moved on.
    pub fn look_at_thread(
        &mut self,
        task: Task,
        schedule_file: &mut Polled,
        read_python: impl FnOnce(u64) -> PythonStack,
    ) -> Option<(Record, PythonStack)> {
        let mut python = PythonStack::default();
        let (time, schedule) = (now(), schedule_of(task, schedule_file)?);
        let state = match Blocked::of(task) {
            Ok(Some(_)) if self.blocked_turns == Some(schedule.turns) => ThreadState::StillBlocked,
            Ok(Some(Blocked { system_call, stack_pointer, instruction_pointer })) => {
                let stack = self.read(task.tid, stack_pointer);
                python = read_python(stack_pointer);
                // If it has run meanwhile, its stack changed under us.
                if schedule_of(task, schedule_file).is_some_and(|after| after.turns == schedule.turns) {
                    self.blocked_turns = Some(schedule.turns);
                    ThreadState::Blocked {
                        system_call,
                        instruction_pointer,
                        copy: self.image.pack(stack_pointer, &stack),
                        python: python.clone(),
                    }
                } else {
                    ThreadState::Running
                }
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => ThreadState::Hidden,
            _ => ThreadState::Running,
        };
        Some((Record::Scheduled { task, time, schedule, state }, python))
    }
}

/// Holds the reading of deep stacks to a small part of a core. Beyond it, decode completes a stack from an earlier one.
#[derive(Default)]
pub struct DeepStacks {
    /// By then, what has been read will have been earned.
    earned_at: Nanos,
}

impl DeepStacks {
    /// Reads the thread's stack from `address` on.
    pub fn read(&mut self, task: Task, address: u64, thread: &mut ThreadStack) -> Option<Record> {
        let time = now();
        (self.earned_at.since(time) < 2_000_000_000).then_some(())?;
        let stack = thread.read(task.tid, address);
        self.earned_at = Nanos(self.earned_at.max(time).0 + stack.len() as u64 * 1_000_000_000 / DEEP_BYTES_PER_SECOND);
        Some(Record::DeepStack { task, copy: thread.image.pack(address, &stack) })
    }
}
