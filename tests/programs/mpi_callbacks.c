// One rank sends to itself from callbacks that run within other MPI calls, on the same channel as its other messages.
#include <mpi.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD

static char out[64], in[64];
static MPI_Request receive;

static void post(void) { MPI_Irecv(in, sizeof in, MPI_BYTE, 0, 0, WORLD, &receive); }
static void complete(void) { MPI_Wait(&receive, MPI_STATUS_IGNORE); }

static int on_copy(MPI_Comm old, int key, void *state, void *value, void *copy, int *is_copied) {
    MPI_Send(out, 1, MPI_BYTE, 0, 0, WORLD);
    *is_copied = 1;
    return MPI_SUCCESS;
}

// The compiler makes this a tail call.
static int on_delete(MPI_Comm communicator, int key, void *value, void *state) {
    return MPI_Send(out, 2, MPI_BYTE, 0, 0, WORLD);
}

int main(int argc, char **argv) {
    MPI_Comm first, second;
    int key;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, key, NULL);
    post(), MPI_Comm_dup(first, &second), complete();
    MPI_Sendrecv(out, 3, MPI_BYTE, 0, 0, in, sizeof in, MPI_BYTE, 0, 0, second, MPI_STATUS_IGNORE);
    post(), MPI_Comm_free(&second), complete();
    post(), MPI_Comm_free(&first), complete();
    post(), MPI_Send(out, 4, MPI_BYTE, 0, 0, WORLD), complete();
    return MPI_Finalize();
}
