// halo STEPS WORK: in each step a ring of ranks exchanges 256 bytes with both neighbours, computes and sums a norm.
#include "loop_times.h"
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const long steps = atol(argv[1]), work = atol(argv[2]);
    const int neighbours[2] = {(rank + size - 1) % size, (rank + 1) % size};
    double out[2][32] = {0}, in[2][32], value = rank, norm, times[TIMES] = {0}, sums[TIMES] = {0};
    add_times(times, -1);
    for (long step = 0; step < steps; step++) {
        MPI_Request requests[4];
        for (int side = 0; side < 2; side++) {
            MPI_Irecv(in[side], 32, MPI_DOUBLE, neighbours[side], side, MPI_COMM_WORLD, &requests[side]);
            MPI_Isend(out[side], 32, MPI_DOUBLE, neighbours[!side], side, MPI_COMM_WORLD, &requests[2 + side]);
        }
        value = relax(value, work);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        MPI_Allreduce(&value, &norm, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    add_times(times, 1);
    MPI_Reduce(times, sums, TIMES, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    sums[WALL] = times[WALL];
    if (rank == 0) print_times(sums);
    return MPI_Finalize();
}
