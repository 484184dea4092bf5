// A chain over three ranks through a message and two collectives: setup, produced, late, report.
#include "path_steps.h"
#include <mpi.h>

STEP(setup, 1) STEP(produced, 2) STEP(late, 2) STEP(report, 1) STEP(hottest, 4)

int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        setup();
        produced();
        MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    } else if (rank == 1) {
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        late();
    } else {
        hottest();
    }
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 2) report();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
