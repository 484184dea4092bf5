//! Some of the threads, with an output of their own. Shards share nothing that is needed for each call.

use crate::functions::Functions;
use crate::stream::{Stream, Workspace};
use omnitrace_events::{Nanos, Sink, Task};
use omnitrace_log::Block;
use rustc_hash::FxHashMap;

pub struct Shard<O> {
    pub output: O,
    pub streams: FxHashMap<Task, Stream>,
    pub space: Workspace,
    /// How many live threads belong to it.
    pub threads: usize,
    /// They wait for [`Self::decode_blocks`].
    pub blocks: Vec<Block>,
}

impl<O: Sink> Shard<O> {
    pub fn new(output: O) -> Box<Self> {
        let (streams, space, threads, blocks) = Default::default();
        Box::new(Self { output, streams, space, threads, blocks })
    }

    pub fn waiting_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.bytes.len()).sum()
    }

    pub fn decode_blocks(&mut self, functions: &Functions) {
        for block in self.blocks.drain(..) {
            if let Some(stream) = self.streams.get_mut(&block.task) {
                stream.decode(&block.bytes, functions, &mut self.space, &mut self.output);
            }
        }
    }

    pub fn give_up_on_unseen(&mut self, functions: &Functions) {
        self.streams.values_mut().for_each(|it| it.give_up_on_unseen(functions, &mut self.space, &mut self.output));
    }

    pub fn end_stream(&mut self, task: Task, time: Nanos) {
        self.streams.remove(&task).iter_mut().for_each(|it| it.end_frames(time, &mut self.space, &mut self.output));
    }
}
