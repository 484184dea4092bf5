//! Names a construct after the function and line that it is written in.

use super::Construct;
use crate::Timeline;
use omnitrace_events::{LoadedAddress, Name, Role, category};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

const CATEGORY: &str = "ompt";

/// What GCC, clang, flang and Intel's compilers put after a function's name for the code that they outline from it.
const OUTLINED: [&str; 6] =
    ["._omp_fn.", ".omp_par", ".omp_outlined", ".omp_task_entry", ".DIR.OMP.", "__omp_offloading_"];
const RUNTIMES: [&str; 3] = ["libomp", "libiomp", "libgomp"];

fn role(construct: Construct) -> Role {
    use Construct::*;
    match construct {
        Parallel | Teams | Share | Loop | Sections | Single | Workshare | CreateTask => Role::Plain,
        Task => Role::Task,
        Taskloop | Taskwait | Taskgroup => Role::TaskWait,
        Barrier => Role::Barrier,
        SetLock | CriticalWait | OrderedWait => Role::Acquire,
        UnsetLock => Role::ReleaseAtBegin,
        Critical | Ordered => Role::ReleaseAtEnd,
        Target | TargetEnterData | TargetExitData | TargetUpdate | TargetSubmit | TargetAllocate | TargetToDevice
        | TargetFromDevice | TargetDelete => Role::GpuWait,
    }
}

pub fn title(construct: Construct) -> Name {
    static TITLES: LazyLock<Vec<Name>> = LazyLock::new(|| {
        Construct::ALL.iter().map(|&(construct, title)| Name::with_role(CATEGORY, title, role(construct))).collect()
    });
    TITLES[construct as usize]
}

/// `None` where the symbol does not tell: clang names tasks, and before version 17 everything, after no function.
fn source_function(symbol: &str) -> Option<&str> {
    let end = OUTLINED.iter().filter_map(|suffix| symbol.find(suffix)).min().unwrap_or(symbol.len());
    Some(&symbol[..end]).filter(|name| !name.is_empty())
}

#[derive(Clone, Copy, Default)]
struct Site {
    function: Option<Name>,
    line: Option<u32>,
    /// It is in outlined code, and so in the function of the construct around it.
    is_anonymous: bool,
}

impl Site {
    fn at(address: u64, timeline: &Timeline) -> Self {
        let is_runtime = |path: &str| {
            path.rsplit('/').next().is_some_and(|file| RUNTIMES.iter().any(|runtime| file.starts_with(runtime)))
        };
        let frame = timeline.locate(LoadedAddress(address)).filter(|frame| !is_runtime(frame.module.text()));
        frame.map_or_else(Self::default, |frame| Self {
            function: source_function(frame.function.text()).map(|name| Name::new(category::TEXT, name)),
            is_anonymous: source_function(frame.function.text()).is_none(),
            line: frame.source.map(|(_, line)| line).filter(|&line| line != 0),
        })
    }
}

#[derive(Default)]
pub struct Names {
    sites: FxHashMap<u64, Site>,
    names: FxHashMap<(u16, Option<Name>, Option<u32>), Name>,
}

impl Names {
    /// The slice's name, and the function in it. `around` is that of the construct that the thread is in. Also
    /// says whether the answer is final, as a task is named after the function that creates it once that has been read.
    pub fn of(
        &mut self,
        construct: Construct,
        address: u64,
        around: Option<Name>,
        timeline: &mut Timeline,
    ) -> ((Name, Option<Name>), bool) {
        let site = self.sites.entry(address).or_insert_with(|| Site::at(address, timeline));
        let function = site.function.or(around.filter(|_| site.is_anonymous));
        // A task may run anywhere, so what is around it is only a guess, until its creation has been read.
        if site.line.is_some() && !matches!(construct, Construct::Task | Construct::Share) {
            site.function = function;
        }
        let name = self.names.entry((construct as u16, function, site.line)).or_insert_with(|| {
            let title = title(construct).text();
            let text = match (function.map(Name::text), site.line) {
                (Some(function), Some(line)) => format!("{title} {function}:{line}"),
                (Some(function), None) => format!("{title} {function}"),
                (None, Some(line)) => format!("{title} :{line}"),
                (None, None) => title.to_owned(),
            };
            timeline.name_with_role(CATEGORY, text.as_bytes(), role(construct))
        });
        ((*name, function), site.function.is_some() || !site.is_anonymous || site.line.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outlined_code_is_named_after_its_function() {
        for (symbol, function) in [
            ("solve", Some("solve")),
            ("solve._omp_fn.12", Some("solve")),
            ("_ZN4grid5relaxEi._omp_fn.0", Some("grid::relax")),
            ("_ZN4grid5relaxEi.omp_outlined_debug__.3", Some("grid::relax")),
            ("__physics_MOD_advance._omp_fn.1", Some("physics::advance")),
            ("_QMphysicsPadvance..omp_par", Some("physics::advance")),
            ("solve.DIR.OMP.PARALLEL.2", Some("solve")),
            (".omp_outlined..4", None),
            (".omp_task_entry.", None),
        ] {
            assert_eq!(source_function(&omnitrace_elf::demangle(symbol.as_bytes())), function, "{symbol}");
        }
    }
}
