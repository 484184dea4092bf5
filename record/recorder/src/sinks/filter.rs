//! Leaves out what the user did not want: whole categories, the slices' arguments, or the timeline.

use super::SinkConfig;
use omnitrace_events::{Batch, Detail, Edge, Event, Fact, Name, NameTable, Note, NoteKind, Role, category, detailed};
use std::collections::BTreeSet;

/// Omnitrace's wider names for what is in a category that starts so.
const GROUPS: &[(&str, &[&str])] = &[
    (category::SAMPLED, &["sampling"]),
    (category::OVERFLOW, &["sampling"]),
    ("rocm_hip", &["roctracer", "rocm_hip_api"]),
    ("rocm_hsa", &["roctracer", "rocm_hsa_api"]),
    ("rocm_roctx", &["roctracer", "rocm_marker_api"]),
    ("device_hip", &["roctracer", "rocm_kernel_dispatch", "rocm_memory_copy"]),
    ("device_hsa", &["roctracer"]),
];

/// Its narrower names for the counter tracks whose names start so.
const TRACKS: &[(&str, &[&str])] = &[
    ("CPU Frequency", &["cpu_frequency"]),
    ("CPU Page Faults", &["process_page_fault"]),
    ("CPU Virtual Memory", &["process_virtual_memory"]),
    ("CPU Peak Memory", &["process_memory_hwm"]),
    ("CPU Context Switches", &["process_context_switch"]),
    ("CPU User Time", &["process_user_cpu_time"]),
    ("CPU Kernel Time", &["process_kernel_cpu_time"]),
    ("Thread CPU time", &["thread_cpu_time"]),
    ("Thread Page Faults", &["thread_page_fault"]),
    ("Thread Context Switches", &["thread_context_switch"]),
    ("GPU ", &["rocm_smi", "amd_smi", category::METRIC]),
    ("MPI Comm", &["comm_data"]),
    ("RCCL Comm", &["comm_data"]),
];

pub struct Filter {
    pub config: SinkConfig,
    is_wanted: NameTable<Option<bool>>,
    seen: BTreeSet<&'static str>,
}

impl Filter {
    pub fn new(config: SinkConfig) -> Self {
        Self { config, is_wanted: NameTable::default(), seen: BTreeSet::new() }
    }

    /// Takes over what another shard's filter has seen.
    pub fn absorb(&mut self, other: &Self) {
        self.seen.extend(&other.seen);
    }

    fn wants(&mut self, name: Name, is_counter: bool) -> bool {
        *self.is_wanted.entry(name).get_or_insert_with(|| {
            let groups = GROUPS.iter().filter(|(start, _)| name.category().starts_with(start));
            let tracks = TRACKS.iter().filter(|(start, _)| is_counter && name.text().starts_with(start));
            let others = groups.chain(tracks).flat_map(|(_, categories)| categories.iter().copied());
            let categories: Vec<_> = others.chain([name.category()]).collect();
            self.seen.extend(&categories);
            let is_in = |list: &[String]| list.iter().any(|listed| categories.contains(&listed.as_str()));
            (self.config.enabled_categories.is_empty()
                || is_in(&self.config.enabled_categories)
                || name.category() == category::TRACER)
                && !is_in(&self.config.disabled_categories)
        })
    }

    fn keep(&mut self, edges: &[Edge], details: &[Detail], kept: &mut Batch) {
        for (edge, details) in detailed(edges, details).filter(|(edge, _)| self.wants(edge.name, false)) {
            kept.push(edge).copy(details);
        }
    }

    /// What both the profile and the timeline get of an event. `kept` is room for it.
    #[inline]
    pub fn recorded<'a>(
        &mut self,
        event: Event<'a>,
        (kept, kept_values): &'a mut (Batch, Vec<u64>),
    ) -> Option<Event<'a>> {
        match event {
            Event::Reading(reading)
                if reading.time > self.config.metrics_end && reading.name.role() == Role::SampledCounter =>
            {
                None
            }
            _ if self.config.enabled_categories.is_empty() && self.config.disabled_categories.is_empty() => Some(event),
            Event::Slices { track, edges, details } => {
                self.keep(edges, details, kept);
                (!kept.edges.is_empty()).then_some(Event::Slices { track, edges: &kept.edges, details: &kept.details })
            }
            Event::Measured { track, metric, edges, values } => {
                let wanted = edges.iter().zip(values).filter(|(edge, _)| self.wants(edge.name, false));
                (kept.edges, *kept_values) = wanted.unzip();
                Some(Event::Measured { track, metric, edges: &kept.edges, values: kept_values })
            }
            Event::Sample(omnitrace_events::Sample { stack, .. }) | Event::Counted { stack, .. } => {
                stack.first().is_none_or(|frame| self.wants(frame.function(), false)).then_some(event)
            }
            Event::Reading(reading) => self.wants(reading.name, true).then_some(event),
            _ => Some(event),
        }
    }

    /// What the timeline gets of that. `kept` is room for it.
    #[inline]
    pub fn drawn<'a>(&self, event: Event<'a>, kept: &'a mut Vec<Detail>) -> Option<Event<'a>> {
        match event {
            Event::Slices { .. } | Event::Sample(_) | Event::Reading(_) if !self.config.has_timeline => None,
            Event::Slices { track, edges, details } if !self.config.has_arguments => {
                kept.extend(details.iter().filter(|detail| !matches!(detail.fact, Fact::Argument(..))));
                Some(Event::Slices { track, edges, details: kept })
            }
            _ => Some(event),
        }
    }

    /// What the user is to be told at the end: a category that held nothing may be misspelt.
    pub fn notes(&self) -> Vec<Note> {
        let listed = self.config.enabled_categories.iter().chain(&self.config.disabled_categories).map(String::as_str);
        let idle: Vec<_> = listed.filter(|name| !self.seen.contains(name)).collect();
        let seen = Vec::from_iter(self.seen.iter().copied()).join(", ");
        let idle = (!idle.is_empty())
            .then(|| Note::remark(format!("Nothing was in the category {}. This run had: {seen}.", idle.join(" or "))));
        let off = (!self.config.has_timeline)
            .then(|| Note::new(NoteKind::NoTimeline, "so the trace holds only the profile."));
        idle.into_iter().chain(off).collect()
    }
}
