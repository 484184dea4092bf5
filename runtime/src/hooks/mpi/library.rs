//! What the hooks ask the library. Every question is local to the process.

use super::abi::Abi;
use crate::binding::Import;
use crate::loader::LinkMap;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::mpi::World;

/// A handle of either size is passed as a word, and returned into a word that was zero.
type Question<T> = Import<unsafe extern "C" fn(usize, &mut T) -> i32>;

macro_rules! library {
    ($($field:ident: $import:ty = $name:literal,)*) => {
        pub struct Library {
            /// Its `LinkMap`.
            pub file: AtomicUsize,
            /// `MPI_COMM_WORLD`, once that is valid.
            world: AtomicUsize,
            /// `MPI_REQUEST_NULL`, likewise.
            pub no_request: AtomicUsize,
            $(pub $field: $import,)*
        }

        impl Library {
            pub const fn new() -> Self {
                let [file, world, no_request] = [const { AtomicUsize::new(0) }; 3];
                // SAFETY: those are their signatures in the standard.
                unsafe { Self { file, world, no_request, $($field: Import::new($name),)* } }
            }

            pub fn bind(&self, file: &LinkMap) {
                $(self.$field.bind(file);)*
            }
        }
    };
}

library! {
    type_size: Question<u64> = c"PMPI_Type_size_x",
    rank: Question<i32> = c"PMPI_Comm_rank",
    size: Question<i32> = c"PMPI_Comm_size",
    is_inter: Question<i32> = c"PMPI_Comm_test_inter",
    remote_size: Question<i32> = c"PMPI_Comm_remote_size",
    group: Question<usize> = c"PMPI_Comm_group",
    remote_group: Question<usize> = c"PMPI_Comm_remote_group",
    group_size: Question<i32> = c"PMPI_Group_size",
    topology: Question<i32> = c"PMPI_Topo_test",
    dimensions: Question<i32> = c"PMPI_Cartdim_get",
    neighbours: Import<unsafe extern "C" fn(usize, i32, &mut i32) -> i32> = c"PMPI_Graph_neighbors_count",
    degrees: Import<unsafe extern "C" fn(usize, &mut i32, &mut i32, &mut i32) -> i32> = c"PMPI_Dist_graph_neighbors_count",
    translate: Import<unsafe extern "C" fn(usize, i32, *const i32, usize, *mut i32) -> i32> = c"PMPI_Group_translate_ranks",
    free_group: Import<unsafe extern "C" fn(&mut usize) -> i32> = c"PMPI_Group_free",
    communicator_from_fortran: Import<unsafe extern "C" fn(i32) -> usize> = c"PMPI_Comm_f2c",
    request_from_fortran: Import<unsafe extern "C" fn(i32) -> usize> = c"PMPI_Request_f2c",
    operation_from_fortran: Import<unsafe extern "C" fn(i32) -> usize> = c"PMPI_Op_f2c",
}

/// # Safety
/// The handle is valid, and one that the question can be asked of.
#[inline(always)]
pub unsafe fn ask<T: Default>(question: &Question<T>, handle: usize) -> T {
    let mut answer = T::default();
    // SAFETY: by the caller's word.
    question.get().map(|question| unsafe { question(handle, &mut answer) });
    answer
}

/// Open MPI's handles are the addresses of variables, which the loader may have moved into the program.
///
/// # Safety
/// The library has been initialised.
pub unsafe fn predefined<A: Abi>(from_fortran: &Import<unsafe extern "C" fn(i32) -> usize>, handle: i32) -> usize {
    // SAFETY: by the caller's word.
    from_fortran.get().filter(|_| A::HAS_POINTER_HANDLES).map_or(handle as usize, |convert| unsafe { convert(handle) })
}

/// # Safety
/// `MPI_Init` has succeeded.
pub unsafe fn world<A: Abi>() -> World {
    let library = A::library();
    // SAFETY: by the caller's word.
    unsafe {
        let [world, own, _] =
            A::COMMUNICATORS.map(|handle| predefined::<A>(&library.communicator_from_fortran, handle));
        library.world.store(world, Relaxed);
        library.no_request.store(predefined::<A>(&library.request_from_fortran, A::NO_REQUEST), Relaxed);
        let (rank, size) = (ask(&library.rank, world), ask(&library.size, world));
        World { handle: world as u64, self_handle: own as u64, rank, size }
    }
}

/// Tells each member's rank in the world, the local group's first, and returns the size of that group.
///
/// # Safety
/// The handle is valid, or `MPI_COMM_NULL`.
pub unsafe fn members<A: Abi>(communicator: usize, mut tell: impl FnMut(i32)) -> Option<u64> {
    const AT_ONCE: usize = 256;
    let library = A::library();
    let world = Some(library.world.load(Relaxed)).filter(|&world| world != 0)?;
    let (translate, free) = (library.translate.get()?, library.free_group.get()?);
    // SAFETY: by the caller's word. The groups are valid until they are freed here.
    unsafe {
        (communicator != predefined::<A>(&library.communicator_from_fortran, A::COMMUNICATORS[2])).then_some(())?;
        let mut everyone = ask(&library.group, world);
        let remote = (ask(&library.is_inter, communicator) != 0).then_some(&library.remote_group);
        for mut group in [Some(&library.group), remote].into_iter().flatten().map(|which| ask(which, communicator)) {
            let size = ask(&library.group_size, group) as usize;
            for first in (0..size).step_by(AT_ONCE) {
                let ranks: [i32; AT_ONCE] = core::array::from_fn(|at| (first + at) as i32);
                let (mut in_world, count) = ([0; AT_ONCE], AT_ONCE.min(size - first));
                translate(group, count as i32, ranks.as_ptr(), everyone, in_world.as_mut_ptr());
                in_world[..count].iter().for_each(|&rank| tell(rank));
            }
            free(&mut group);
        }
        free(&mut everyone);
        Some(ask(&library.size, communicator) as u64)
    }
}

/// How many neighbours a process sends to, and how many it receives from.
///
/// # Safety
/// The communicator is valid and has a topology.
pub unsafe fn neighbours<A: Abi>(communicator: usize) -> (i32, i32) {
    let (library, mut sources, mut destinations) = (A::library(), 0, 0);
    // SAFETY: by the caller's word, and each question is for its kind of topology.
    unsafe {
        match A::TOPOLOGIES.map(|kind| kind == ask(&library.topology, communicator)) {
            [true, _] => sources = 2 * ask(&library.dimensions, communicator),
            [_, true] => {
                let rank = ask(&library.rank, communicator);
                library.neighbours.get().map(|count| count(communicator, rank, &mut sources));
            }
            _ => {
                library.degrees.get().map(|count| count(communicator, &mut sources, &mut destinations, &mut 0));
                return (destinations, sources);
            }
        }
    }
    (sources, sources)
}
