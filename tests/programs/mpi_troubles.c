// One rank that talks to itself: polls, errors, and a wrapper of its own as another PMPI tool would have.
#include <assert.h>
#include <mpi.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static char out[64], in[64];
static int wrapped;
static jmp_buf recovery;

int MPI_Barrier(MPI_Comm communicator) {
    wrapped++;
    return PMPI_Barrier(communicator);
}

static void exchange(int bytes, int room, int tag) {
    MPI_Request request;
    MPI_Irecv(in, room, MPI_BYTE, 0, tag, WORLD, &request);
    MPI_Send(out, bytes, MPI_BYTE, 0, tag, WORLD);
    MPI_Wait(&request, IGNORE);
}

static void poll_in_vain(int rounds) {
    MPI_Request request;
    int found;
    MPI_Irecv(in, sizeof in, MPI_BYTE, 0, 0, WORLD, &request);
    for (int i = 0; i < rounds; i++) {
        MPI_Test(&request, &found, IGNORE);
        MPI_Iprobe(0, 1, WORLD, &found, IGNORE);
    }
    MPI_Send(out, 1, MPI_BYTE, 0, 0, WORLD);
    for (int i = 0; i < rounds; i++) MPI_Test(&request, &found, IGNORE);
    assert(request == MPI_REQUEST_NULL);
}

static void escape(MPI_Comm *communicator, int *code, ...) {
    (void)communicator, (void)code;
    longjmp(recovery, 1);
}

static void fail(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(MPI_Send(out, 1, MPI_DATATYPE_NULL, 5, 0, WORLD) != MPI_SUCCESS);
    assert(MPI_Recv(in, -1, MPI_BYTE, 0, 0, WORLD, IGNORE) != MPI_SUCCESS);
    assert(MPI_Wait(NULL, IGNORE) != MPI_SUCCESS);
#ifdef OPEN_MPI
    // To itself, it only notices that a message is too long if that is there first.
    MPI_Request request;
    MPI_Send(out, 3, MPI_BYTE, 0, 0, WORLD);
    MPI_Irecv(in, 2, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Wait(&request, IGNORE);
#else
    exchange(3, 2, 0);
#endif
    exchange(4, sizeof in, 0);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(escape, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    if (!setjmp(recovery)) MPI_Send(out, 1, MPI_BYTE, 5, 0, WORLD);
    exchange(5, sizeof in, 0);
}

// Nobody will ever know which message the wildcard took.
static void lose_track(void) {
    MPI_Request request;
    MPI_Irecv(in + 32, 32, MPI_BYTE, MPI_ANY_SOURCE, 9, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Send(out, 6, MPI_BYTE, 0, 9, WORLD);
    exchange(7, 32, 9);
    exchange(8, 32, 0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    poll_in_vain(atoi(argv[1]));
    fail();
    lose_track();
    MPI_Barrier(WORLD);
    printf("%d\n", wrapped);
    return MPI_Finalize();
}
