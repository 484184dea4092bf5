//! The executables.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Run,
    Sample,
    Instrument,
    Report,
}

impl Tool {
    pub const ALL: [Self; 4] = [Self::Run, Self::Sample, Self::Instrument, Self::Report];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "omnitrace-run",
            Self::Sample => "omnitrace-sample",
            Self::Instrument => "omnitrace-instrument",
            Self::Report => "omnitrace-report",
        }
    }

    pub fn runs_program(self) -> bool {
        matches!(self, Self::Run | Self::Sample | Self::Instrument)
    }

    /// The flags that the help leads with.
    pub(crate) fn common_flags(self) -> &'static [&'static str] {
        match self {
            Self::Run => &["output", "config", "preset", "sampling-freq", "sample-realtime", "exact"],
            Self::Sample => &["output", "config", "preset", "freq", "realtime", "inlines", "pid", "duration"],
            Self::Instrument => &[
                "output",
                "output-path",
                "pid",
                "function-restrict",
                "function-exclude",
                "module-include",
                "min-instructions",
                "simulate",
            ],
            Self::Report => {
                &["tree", "callers", "imbalance", "critical-path", "diff", "top", "format", "output", "open"]
            }
        }
    }

    pub(crate) fn about(self) -> &'static str {
        match self {
            Self::Run => {
                "Runs a program as omnitrace-sample does, and also times the calls in files that omnitrace-instrument -o wrote."
            }
            Self::Sample => {
                "Runs a program and records its stack samples, metrics and calls of MPI, OpenMP and GPUs in one Perfetto trace."
            }
            Self::Instrument => {
                "Runs a program as omnitrace-sample does, and also times its calls. With -o it only writes a copy with the probes."
            }
            Self::Report => {
                "Says where the time of a recorded run went, compares two runs, or writes one in another format."
            }
        }
    }

    pub(crate) fn operand(self) -> (&'static str, &'static str) {
        match self {
            Self::Report => ("DIR", "An output folder, whose newest run is read, or a trace"),
            _ => ("PROGRAM", "The program and its arguments"),
        }
    }

    pub(crate) fn examples(self) -> &'static str {
        match self {
            Self::Run => {
                "  omnitrace-run -- ./app.inst input.dat\n  omnitrace-run --exact -o results -- ./app.inst\n  \
 mpirun -n 4 omnitrace-run --preset balanced -c job.cfg -- ./app.inst"
            }
            Self::Sample => {
                "  omnitrace-sample ./app input.dat\n  omnitrace-sample -f 1000 -o results ./app\n  omnitrace-sample -p 4242 --duration 10"
            }
            Self::Instrument => {
                "  omnitrace-instrument -- ./app input.dat\n  omnitrace-instrument -MI liblammps -- lmp -in melt.in\n  \
                 omnitrace-instrument -o app.inst -- ./app\n  omnitrace-instrument -p 4242 --duration 10\n  omnitrace-instrument --simulate --print-excluded functions -- ./app"
            }
            Self::Report => {
                "  omnitrace-report omnitrace-app-output\n  omnitrace-report --tree --stats results\n  omnitrace-report --diff before after\n  omnitrace-report --format flamegraph -o flame.svg results"
            }
        }
    }
}
