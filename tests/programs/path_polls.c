// Two ranks take turns, and wait for theirs in another way each time: setup, held, produced, late, final, report.
#include "path_steps.h"
#include <mpi.h>

STEP(setup, 1) STEP(held, 1) STEP(produced, 1) STEP(late, 1) STEP(final, 1) STEP(report, 1)

static void await(int way, int peer) {
    int value, found = 0;
    MPI_Message message;
    MPI_Request request;
    if (way == 0) {
        MPI_Probe(peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (way == 1) {
        MPI_Mprobe(peer, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    } else if (way == 2) {
        while (!found) MPI_Iprobe(peer, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        MPI_Recv(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Irecv(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
        while (!found) {
            if (way == 4) usleep(1000);
            MPI_Test(&request, &found, MPI_STATUS_IGNORE);
        }
    }
}

int main(int argc, char **argv) {
    void (*steps[])(void) = {setup, held, produced, late, final};
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int turn = 0; turn < 5; turn++) {
        if (turn % 2 == rank) {
            steps[turn]();
            MPI_Send(&turn, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            await(turn, 1 - rank);
        }
    }
    if (rank == 1) report();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
