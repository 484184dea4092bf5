//! The traced functions. Those that only look something up in the process, such as `MPI_Comm_rank`, are left out: the
//! Fortran bindings make such calls of their own, which could not be told from the program's.

use super::{Class, LARGE, Signature};
use omnitrace_events::Role;
use {Kind::*, Lineage::*, Pattern::*};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Initialise,
    Finalise,
    /// Nothing but its signature is known of it.
    Plain,
    /// It sends if it has a destination, and receives if it has a source or a message.
    Transfer,
    Probe,
    /// The begins of these three have a list of requests.
    Start,
    Cancel,
    FreeRequest,
    /// A wait or a test.
    Complete,
    Collective(Pattern),
    /// It makes a communicator, window or file.
    Create(Lineage),
    Free,
    /// One-sided communication.
    Access {
        puts: bool,
        gets: bool,
    },
    Io {
        writes: bool,
        is_collective: bool,
    },
}

/// Who sends what to whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// No data.
    Barrier,
    Broadcast,
    Reduce,
    ReduceToAll,
    ReduceAndScatter,
    Gather,
    Scatter,
    GatherToAll,
    AllToAll,
    GatherFromNeighbours,
    SwapWithNeighbours,
}

/// How what is created relates to the communicator that it is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lineage {
    /// It has the same members.
    Duplicate,
    /// All the parent's members make the call.
    Division,
    /// Only its own members do.
    Subgroup,
    /// Its members do not share a parent.
    Union,
}

pub struct Function {
    /// Without `MPI_`.
    pub name: &'static str,
    pub kind: Kind,
    pub letters: &'static str,
    pub signature: Signature,
}

impl Function {
    #[inline]
    pub fn of(operation: u16) -> Option<&'static Self> {
        FUNCTIONS.get(usize::from(operation % LARGE))
    }

    /// Whether every member makes this call, in the same order.
    #[inline]
    pub fn is_collective(&self) -> bool {
        matches!(
            self.kind,
            Collective(_) | Create(Duplicate | Division | Union) | Free | Io { is_collective: true, .. }
        )
    }

    /// Whether it may return with nothing, to be called again.
    #[inline]
    pub fn is_poll(&self) -> bool {
        self.signature.flag.is_some() || self.signature.index_count.is_some() && self.name == "Testsome"
    }

    /// What its calls wait for.
    pub fn role(&self) -> Role {
        match self.kind {
            Probe if self.is_poll() => Role::ProbePoll,
            Probe => Role::Probe,
            _ if self.is_poll() => Role::TestPoll,
            _ if self.kind == Start || self.signature.makes(Class::Request) => Role::MpiStart,
            _ if self.name == "Abort" => Role::Plain,
            _ => Role::Mpi,
        }
    }

    /// Whether its end has [`super::Volumes`].
    #[inline]
    pub fn has_volumes(&self) -> bool {
        matches!(self.kind, Transfer | Probe | Collective(_) | Create(Duplicate) | Access { .. } | Io { .. })
    }
}

macro_rules! functions {
    ($($kind:expr => $($name:ident $letters:literal),+;)*) => {
        &[$($(Function {
            name: stringify!($name),
            kind: $kind,
            letters: $letters,
            signature: Signature::new($letters),
        },)+)*]
    };
}

/// [`Signature::new`] explains the letters.
pub static FUNCTIONS: &[Function] = functions! {
    Initialise => Init "__", Init_thread "____";
    Finalise => Finalize "";
    Plain => Abort "c_", Session_init "___", Session_finalize "_";

    Transfer =>
        Send "_ntdgc", Isend "_ntdgcR", Send_init "_ntdgcP",
        Bsend "_ntdgc", Ibsend "_ntdgcR", Bsend_init "_ntdgcP",
        Ssend "_ntdgc", Issend "_ntdgcR", Ssend_init "_ntdgcP",
        Rsend "_ntdgc", Irsend "_ntdgcR", Rsend_init "_ntdgcP",
        Recv "_NTsGcS", Irecv "_NTsGcR", Recv_init "_NTsGcP",
        Sendrecv "_ntdg_NTsGcS", Isendrecv "_ntdg_NTsGcR",
        Sendrecv_replace "_ntdgsGcS", Isendrecv_replace "_ntdgsGcR",
        Psend_init "_entdgc_P", Precv_init "_eNTsGc_P",
        Mrecv "_NTmS", Imrecv "_NTmR";
    Probe => Probe "sGcS", Iprobe "sGcFS", Mprobe "sGcMS", Improbe "sGcFMS";
    Start => Start "q", Startall "kq";
    Cancel => Cancel "q";
    FreeRequest => Request_free "q";
    Complete =>
        Wait "qS", Waitall "kqA", Waitany "kqiS", Waitsome "kqKiA",
        Test "qFS", Testall "kqFA", Testany "kqiFS", Testsome "kqKiA";
    Plain =>
        Request_get_status "_F_", Buffer_detach "__",
        Pready "__", Pready_range "___", Pready_list "___", Parrived "__F";

    Collective(Barrier) => Barrier "c", Ibarrier "cR", Barrier_init "c_P";
    Collective(Broadcast) => Bcast "_ntdc", Ibcast "_ntdcR", Bcast_init "_ntdc_P";
    Collective(Reduce) => Reduce "__nt_dc", Ireduce "__nt_dcR", Reduce_init "__nt_dc_P";
    Collective(ReduceToAll) =>
        Allreduce "__nt_c", Iallreduce "__nt_cR", Allreduce_init "__nt_c_P",
        Scan "__nt_c", Iscan "__nt_cR", Scan_init "__nt_c_P",
        Exscan "__nt_c", Iexscan "__nt_cR", Exscan_init "__nt_c_P";
    Collective(ReduceAndScatter) =>
        Reduce_scatter "__Vt_c", Ireduce_scatter "__Vt_cR", Reduce_scatter_init "__Vt_c_P",
        Reduce_scatter_block "__Nt_c", Ireduce_scatter_block "__Nt_cR", Reduce_scatter_block_init "__Nt_c_P";
    Collective(Gather) =>
        Gather "bnt_NTdc", Igather "bnt_NTdcR", Gather_init "bnt_NTdc_P",
        Gatherv "bnt_V_Tdc", Igatherv "bnt_V_TdcR", Gatherv_init "bnt_V_Tdc_P";
    Collective(Scatter) =>
        Scatter "_ntbNTdc", Iscatter "_ntbNTdcR", Scatter_init "_ntbNTdc_P",
        Scatterv "_v_tbNTdc", Iscatterv "_v_tbNTdcR", Scatterv_init "_v_tbNTdc_P";
    Collective(GatherToAll) =>
        Allgather "bnt_NTc", Iallgather "bnt_NTcR", Allgather_init "bnt_NTc_P",
        Allgatherv "bnt_V_Tc", Iallgatherv "bnt_V_TcR", Allgatherv_init "bnt_V_Tc_P";
    Collective(AllToAll) =>
        Alltoall "bnt_NTc", Ialltoall "bnt_NTcR", Alltoall_init "bnt_NTc_P",
        Alltoallv "bv_t_V_Tc", Ialltoallv "bv_t_V_TcR", Alltoallv_init "bv_t_V_Tc_P",
        Alltoallw "bv_u_V_Uc", Ialltoallw "bv_u_V_UcR", Alltoallw_init "bv_u_V_Uc_P";
    Collective(GatherFromNeighbours) =>
        Neighbor_allgather "_nt_NTc", Ineighbor_allgather "_nt_NTcR", Neighbor_allgather_init "_nt_NTc_P",
        Neighbor_allgatherv "_nt_V_Tc", Ineighbor_allgatherv "_nt_V_TcR", Neighbor_allgatherv_init "_nt_V_Tc_P";
    Collective(SwapWithNeighbours) =>
        Neighbor_alltoall "_nt_NTc", Ineighbor_alltoall "_nt_NTcR", Neighbor_alltoall_init "_nt_NTc_P",
        Neighbor_alltoallv "_v_t_V_Tc", Ineighbor_alltoallv "_v_t_V_TcR", Neighbor_alltoallv_init "_v_t_V_Tc_P",
        Neighbor_alltoallw "_v_u_V_Uc", Ineighbor_alltoallw "_v_u_V_UcR", Neighbor_alltoallw_init "_v_u_V_Uc_P";

    Create(Duplicate) => Comm_dup "co", Comm_dup_with_info "c_o", Comm_idup "co_", Comm_idup_with_info "c_o_";
    Create(Division) =>
        Comm_split "c__o", Comm_split_type "c___o", Comm_create "c_o", Intercomm_merge "c_o",
        Cart_create "c____o", Cart_sub "c_o", Graph_create "c____o",
        Dist_graph_create "c_______o", Dist_graph_create_adjacent "c________o",
        Comm_spawn "____dco_", Comm_spawn_multiple "_____dco_";
    Create(Subgroup) => Comm_create_group "c_go";
    Create(Union) =>
        Intercomm_create "c____o", Comm_accept "__dco", Comm_connect "__dco", Comm_join "_o",
        Comm_create_from_group "____o", Intercomm_create_from_groups "_______o";
    Free => Comm_free "C", Comm_disconnect "C";

    Create(Duplicate) =>
        Win_create "____cx", Win_allocate "___c_x", Win_allocate_shared "___c_x", Win_create_dynamic "_cx";
    Free => Win_free "W";
    Collective(Barrier) => Win_fence "_w";
    Access { puts: true, gets: false } =>
        Put "_ntd___w", Rput "_ntd___w_", Accumulate "_ntd____w", Raccumulate "_ntd____w_";
    Access { puts: false, gets: true } => Get "_NTd___w", Rget "_NTd___w_";
    Access { puts: true, gets: true } =>
        Get_accumulate "_nt_NTd___pw", Rget_accumulate "_nt_NTd___pw_",
        Fetch_and_op "__td_pw", Compare_and_swap "___td_w";
    Plain =>
        Win_start "__w", Win_complete "w", Win_post "__w", Win_wait "w", Win_test "wF",
        Win_lock "_d_w", Win_unlock "dw", Win_lock_all "_w", Win_unlock_all "w", Win_sync "w",
        Win_flush "dw", Win_flush_all "w", Win_flush_local "dw", Win_flush_local_all "w";

    Create(Duplicate) => File_open "c___y";
    Free => File_close "H";
    Collective(Barrier) =>
        File_set_view "f_____", File_set_size "f_", File_preallocate "f_", File_sync "f", File_seek_shared "f__";
    Io { writes: false, is_collective: false } =>
        File_read "f_NTS", File_read_at "f__NTS", File_read_shared "f_NTS",
        File_iread "f_NT_", File_iread_at "f__NT_", File_iread_shared "f_NT_";
    Io { writes: false, is_collective: true } =>
        File_read_all "f_NTS", File_read_at_all "f__NTS", File_read_ordered "f_NTS",
        File_iread_all "f_NT_", File_iread_at_all "f__NT_",
        File_read_all_begin "f_NT", File_read_at_all_begin "f__NT", File_read_ordered_begin "f_NT";
    Io { writes: true, is_collective: false } =>
        File_write "f_nt_", File_write_at "f__nt_", File_write_shared "f_nt_",
        File_iwrite "f_nt_", File_iwrite_at "f__nt_", File_iwrite_shared "f_nt_";
    Io { writes: true, is_collective: true } =>
        File_write_all "f_nt_", File_write_at_all "f__nt_", File_write_ordered "f_nt_",
        File_iwrite_all "f_nt_", File_iwrite_at_all "f__nt_",
        File_write_all_begin "f_nt", File_write_at_all_begin "f__nt", File_write_ordered_begin "f_nt";
    Plain =>
        File_read_all_end "f__", File_read_at_all_end "f__", File_read_ordered_end "f__",
        File_write_all_end "f__", File_write_at_all_end "f__", File_write_ordered_end "f__",
        File_seek "f__", File_delete "__";
};

/// A wrong letter would have a hook follow something that is no pointer.
#[test]
fn the_letters_agree_with_the_prototypes_in_mpich_s_header() {
    let header =
        std::process::Command::new("mpicc.mpich").args(["-E", "-P", "-include", "mpi.h", "-xc", "/dev/null"]).output();
    let header = String::from_utf8(header.expect("run scripts/install-test-tools").stdout).unwrap();
    for (function, count) in FUNCTIONS.iter().flat_map(|function| [(function, "int"), (function, "MPI_Count")]) {
        let start = format!("int MPI_{}{}(", function.name, if count == "int" { "" } else { "_c" });
        let Some((_, rest)) = header.split_once(&start) else {
            assert_ne!(count, "int", "{start}");
            continue;
        };
        let parameters: Vec<_> = rest.split(')').next().unwrap().split(',').filter(|&text| text != "void").collect();
        assert_eq!(parameters.len(), function.letters.len(), "{start}");
        for (parameter, letter) in parameters.iter().zip(function.letters.chars()) {
            let (base, is_pointer) = match letter {
                'c' | 'C' | 'o' => ("MPI_Comm", letter != 'c'),
                'w' | 'W' | 'x' => ("MPI_Win", letter != 'w'),
                'f' | 'H' | 'y' => ("MPI_File", letter != 'f'),
                'm' | 'M' => ("MPI_Message", true),
                'q' | 'R' | 'P' => ("MPI_Request", true),
                'n' | 'N' if function.signature.partitions.is_some() => ("MPI_Count", false),
                'n' | 'N' | 'v' | 'V' => (count, "vV".contains(letter)),
                't' | 'T' | 'u' | 'U' => ("MPI_Datatype", "uU".contains(letter)),
                'd' | 'e' | 'g' | 's' | 'G' | 'k' | 'F' | 'i' | 'K' => ("int", "FiK".contains(letter)),
                'S' | 'A' => ("MPI_Status", true),
                'b' => ("void", true),
                'p' => ("MPI_Op", false),
                _ => continue,
            };
            let found = parameter.split([' ', '*', '\n']).find(|word| !["", "const"].contains(word));
            assert_eq!((found, parameter.contains(['*', '['])), (Some(base), is_pointer), "{start}{parameter}");
        }
        assert!(function.signature.status.is_none_or(|place| place + 1 == function.signature.arguments), "{start}");
    }
}
