// One rank that talks to itself: so many calls, of the kind that the second argument picks. Prints what measure.h says.
#include "measure.h"
#include <mpi.h>

#define WORLD MPI_COMM_WORLD
static double out, in;

static long blocking(long calls) {
    for (long i = 0; i < calls / 2; i++) {
        MPI_Send(&out, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD);
        MPI_Recv(&in, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    }
    return 0;
}

static long exchanges(long calls) {
    for (long i = 0; i < calls / 3; i++) {
        MPI_Request requests[2];
        MPI_Irecv(&in, 1, MPI_DOUBLE, 0, 0, WORLD, &requests[0]);
        MPI_Isend(&out, 1, MPI_DOUBLE, 0, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    return 0;
}

static long reductions(long calls) {
    for (long i = 0; i < calls; i++) MPI_Allreduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    return 0;
}

static long broadcasts(long calls) {
    for (long i = 0; i < calls; i++) MPI_Bcast(&out, 1, MPI_DOUBLE, 0, WORLD);
    return 0;
}

static long polls(long calls) {
    int found = 0;
    for (long i = 0; i < calls; i++) MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
    return found;
}

int main(int argc, char **argv) {
    long (*const works[])(long) = {blocking, exchanges, reductions, broadcasts, polls};
    MPI_Init(&argc, &argv);
    int status = measure(argc, argv, works[atoi(argv[2])]);
    return MPI_Finalize() || status;
}
