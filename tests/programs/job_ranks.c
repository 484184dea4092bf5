// app ROUNDS | abort | kill | wait: in each round every rank calls step(), and rank 0 plays ping-pong with each other.
// The words stand for three rounds, after which the last rank ends the job, or all wait to be ended.
#include "keep.h"
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int steps;

KEEP void step(void) {
    for (int i = 0; i < 20000; i++) steps++;
}

int main(int argc, char **argv) {
    int rank, size, ball = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int rounds = atoi(argv[1]) ? atoi(argv[1]) : 3;
    for (int round = 0; round < rounds; round++) step();
    for (int peer = 1; peer < size; peer++) {
        for (int round = 0; round < rounds && (rank == 0 || rank == peer); round++) {
            if (rank == 0) MPI_Send(&ball, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
            MPI_Recv(&ball, 1, MPI_INT, peer - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank != 0) MPI_Send(&ball, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1 && !strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
    if (rank == size - 1 && !strcmp(argv[1], "kill")) raise(SIGKILL);
    if (rank == 0) puts(atoi(argv[1]) ? "done" : "waiting");
    fflush(stdout);
    if (!atoi(argv[1])) pause();
    // Over TCP, MPICH 4.0 often hangs in MPI_Finalize.
    return getenv("SKIP_FINALIZE") ? 0 : MPI_Finalize();
}
