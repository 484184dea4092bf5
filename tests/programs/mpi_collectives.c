// Three ranks: collectives, one-sided calls and I/O. Arguments that mean nothing in a rank are invalid there.
#include <mpi.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD
#define NO_TYPE MPI_DATATYPE_NULL

static int rank, out[64], in[64];
static const int counts[] = {1, 2, 3}, places[] = {0, 8, 16};

static void collectives(void) {
    const int is_root = rank == 1;
    MPI_Datatype triple, at_root = is_root ? MPI_INT : NO_TYPE, elsewhere = is_root ? NO_TYPE : MPI_INT;
    MPI_Type_vector(3, 1, 2, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    MPI_Bcast(out, 2, triple, 1, WORLD);
    MPI_Reduce(is_root ? MPI_IN_PLACE : out, in, 2, MPI_INT, MPI_SUM, 1, WORLD);
    MPI_Scan(out, in, 3, MPI_INT, MPI_SUM, WORLD);
    MPI_Gather(is_root ? MPI_IN_PLACE : out, 2, elsewhere, in, 2, at_root, 1, WORLD);
    MPI_Gatherv(out, rank + 1, MPI_INT, in, is_root ? counts : NULL, places, at_root, 1, WORLD);
    MPI_Scatterv(out, is_root ? counts : NULL, places, at_root, is_root ? MPI_IN_PLACE : in, rank + 1, elsewhere, 1, WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 7, NO_TYPE, in, counts, places, MPI_INT, WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 7, NO_TYPE, in, 2, MPI_INT, WORLD);
    const MPI_Datatype types[] = {MPI_CHAR, MPI_SHORT, MPI_INT}, own[] = {types[rank], types[rank], types[rank]};
    const int ones[] = {1, 1, 1};
    MPI_Alltoallw(out, ones, places, types, in, ones, places, own, WORLD);
    MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, WORLD);
    MPI_Request request;
    MPI_Iallreduce(out, in, 5, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
#if MPI_VERSION >= 4
    MPI_Allreduce_c(out, in, 6, MPI_INT, MPI_SUM, WORLD);
    MPI_Bcast_init(out, 7, MPI_INT, 0, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    MPI_Isendrecv(out, 8, MPI_INT, (rank + 1) % 3, 0, in, 8, MPI_INT, (rank + 2) % 3, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
#endif
}

static void other_communicators(void) {
    MPI_Comm ring, side, across;
    MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){1}, 0, &ring);
    MPI_Neighbor_alltoall(out, 4, MPI_INT, in, 4, MPI_INT, ring);
    // Ranks 2 and 1, in that order, face rank 0. Rank 1 is the root.
    MPI_Comm_split(WORLD, rank > 0, -rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank ? 0 : 2, 0, &across);
    const int roots[] = {1, MPI_ROOT, MPI_PROC_NULL};
    MPI_Scatter(out, 9, MPI_INT, in, 9, MPI_INT, roots[rank], across);
}

static void one_sided(void) {
    MPI_Win window;
    int *base, next = (rank + 1) % 3;
    MPI_Win_allocate(sizeof out, sizeof *out, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 2, MPI_INT, next, 0, 2, MPI_INT, window);
    MPI_Get(in, 3, MPI_INT, next, 8, 3, MPI_INT, window);
    MPI_Get_accumulate(NULL, 0, NO_TYPE, in + 8, 4, MPI_INT, next, 16, 4, MPI_INT, MPI_NO_OP, window);
    MPI_Fetch_and_op(NULL, in + 16, MPI_INT, next, 24, MPI_NO_OP, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

static void files(void) {
    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 40 * rank, out, 10, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_read_at(file, 40 * rank, in, 20, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    collectives();
    other_communicators();
    one_sided();
    files();
    return MPI_Finalize();
}
