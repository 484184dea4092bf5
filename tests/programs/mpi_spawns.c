// A manager twice spawns two workers, of which the second sends a message to the first.
#include "keep.h"
#include <mpi.h>

KEEP static void work(void) { __asm__ volatile(""); }

int main(int argc, char **argv) {
    MPI_Comm parent, workers[2];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    work();
    if (parent == MPI_COMM_NULL) {
        for (int team = 0; team < 2; team++)
            MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &workers[team], MPI_ERRCODES_IGNORE);
        for (int team = 0; team < 2; team++) MPI_Comm_disconnect(&workers[team]);
    } else {
        rank ? MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD)
             : MPI_Recv(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Comm_disconnect(&parent);
    }
    return MPI_Finalize();
}
