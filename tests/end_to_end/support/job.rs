//! What a job has left.

use super::{Sandbox, Trace};
use omnitrace_events::{Event, Turn};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub struct JobFolder(pub PathBuf);

impl Sandbox {
    /// The folders under `top` that have a merged trace.
    pub fn merged_jobs(&self, top: &str) -> Vec<JobFolder> {
        let files = walkdir::WalkDir::new(self.path(top)).sort_by_file_name().into_iter().flatten();
        let merged = files.filter(|file| file.file_name() == "merged.proto");
        merged.map(|file| JobFolder(file.path().parent().unwrap().into())).collect()
    }

    #[track_caller]
    pub fn merged_job(&self, top: &str) -> JobFolder {
        let mut jobs = self.merged_jobs(top);
        assert_eq!(jobs.len(), 1, "{}", self.run(&format!("find {top}")).stdout);
        jobs.remove(0)
    }
}

impl JobFolder {
    pub fn merged(&self) -> Trace {
        Trace(self.0.join("merged.proto"))
    }

    pub fn rank(&self, rank: u32) -> Trace {
        Trace(self.0.join(format!("perfetto-trace-{rank}.proto")))
    }

    /// For `omnitrace-report`.
    pub fn whole(&self) -> Trace {
        Trace(self.0.clone())
    }

    /// The names that `ls` shows, without the profile files.
    pub fn listing(&self) -> Vec<String> {
        let names = self.0.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names
            .filter(|name| !name.starts_with('.') && !name.ends_with(".txt") && !name.ends_with(".json"))
            .collect();
        names.sort();
        names
    }
}

impl Trace {
    /// For each rank that has slices called `name`, when they begin.
    pub fn begins_by_rank(&self, name: &str) -> BTreeMap<u32, Vec<u64>> {
        let (mut rank, mut begins) = (None, BTreeMap::<_, Vec<_>>::new());
        self.replay(|event| match event {
            Event::Origin(origin) => rank = origin.rank,
            Event::Slices { track: omnitrace_events::Track::Calls(_), edges, .. } => {
                for edge in edges.iter().filter(|edge| edge.turn == Turn::Begin && edge.name.text() == name) {
                    begins.entry(rank.unwrap().number).or_default().push(edge.time.0);
                }
            }
            _ => {}
        });
        begins
    }

    /// How many there are for each of those ranks.
    pub fn counts_by_rank(&self, name: &str) -> Vec<usize> {
        self.begins_by_rank(name).values().map(Vec::len).collect()
    }
}
