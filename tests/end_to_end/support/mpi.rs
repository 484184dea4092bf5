//! Builds and launches programs with either MPI, on this machine alone.

use super::Sandbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi,
    Mpich,
}

impl Mpi {
    pub const BOTH: [Self; 2] = [Self::OpenMpi, Self::Mpich];

    /// Debian's name for one of its commands, such as `mpicc`.
    pub fn command(self, name: &str) -> String {
        format!("{name}.{}", if self == Self::OpenMpi { "openmpi" } else { "mpich" })
    }

    /// With `./app` built from a C or Fortran file in tests/programs.
    pub fn sandbox(self, program: &str, flags: &str) -> Sandbox {
        let (sandbox, compiler) = (Sandbox::new(), if program.ends_with(".c") { "mpicc" } else { "mpif90" });
        sandbox.run(&format!("{} -O1 -pthread $TESTS/programs/{program} -o app {flags}", self.command(compiler))).ok();
        sandbox
    }

    /// The start of a command line, to which the ranks' command is added. They talk through shared memory only.
    pub fn launcher(self, ranks: u32) -> String {
        match self {
            Self::OpenMpi => format!(
                "mpirun.openmpi -n {ranks} --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated \
                 --mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca osc sm,pt2pt \
                 --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1"
            ),
            Self::Mpich => format!("mpirun.mpich -n {ranks} -launcher fork -hosts localhost -genv UCX_TLS self,sm"),
        }
    }
}
