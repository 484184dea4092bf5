// Two ranks, every way to send and to complete. Each message's length in bytes is unique in its scene, so a wrong
// arrow joins different lengths. Rank 0 sends unless it says otherwise.
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { ROOM = 256, MANY = 100 };

static int rank;
static char out[ROOM], in[MANY][ROOM];
static MPI_Request requests[MANY];

static void send(int bytes, int tag) { MPI_Send(out, bytes, MPI_BYTE, 1, tag, WORLD); }
static void post(int slot, int source, int tag) {
    MPI_Irecv(in[slot], ROOM, MPI_BYTE, source, tag, WORLD, &requests[slot]);
}

static void modes(void) {
    static char spool[4096];
    MPI_Buffer_attach(spool, sizeof spool);
    if (rank == 1) post(0, 0, 4);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Send(out, 2, MPI_INT, 1, 1, WORLD);
        MPI_Ssend(out, 9, MPI_BYTE, 1, 2, WORLD);
        MPI_Bsend(out, 10, MPI_BYTE, 1, 3, WORLD);
        MPI_Rsend(out, 11, MPI_BYTE, 1, 4, WORLD);
        MPI_Isend(out, 12, MPI_BYTE, 1, 5, WORLD, &requests[0]);
    } else {
        MPI_Status status;
        MPI_Recv(in[1], ROOM, MPI_BYTE, 0, 1, WORLD, IGNORE);
        MPI_Recv(in[1], ROOM, MPI_BYTE, MPI_ANY_SOURCE, 2, WORLD, &status);
        assert(status.MPI_SOURCE == 0 && status.MPI_TAG == 2);
        MPI_Recv(in[1], ROOM, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE);
        MPI_Probe(0, MPI_ANY_TAG, WORLD, IGNORE);
        MPI_Recv(in[1], ROOM, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, IGNORE);
    }
    MPI_Wait(&requests[0], IGNORE);
    MPI_Send(out, 13, MPI_BYTE, MPI_PROC_NULL, 6, WORLD);
    MPI_Recv(in[0], ROOM, MPI_BYTE, MPI_PROC_NULL, 6, WORLD, IGNORE);
    MPI_Sendrecv(out, 14, MPI_BYTE, rank ? MPI_PROC_NULL : 1, 7, in[0], ROOM, MPI_BYTE, rank ? 0 : MPI_PROC_NULL, 7,
                 WORLD, IGNORE);
    MPI_Sendrecv_replace(in[0], 15, MPI_BYTE, 1 - rank, 8, MPI_ANY_SOURCE, 8, WORLD, IGNORE);
}

// Each call completes one receive, later ones first, behind wildcards that are still open.
static void order(void) {
    if (rank == 0) {
        for (int i = 0; i < 8; i++) send(20 + i, 0);
        return;
    }
    for (int i = 0; i < 8; i++) post(i, i % 3 ? 0 : MPI_ANY_SOURCE, i % 4 == 2 ? MPI_ANY_TAG : 0);
    int done, index;
    MPI_Wait(&requests[7], IGNORE);
    MPI_Waitall(1, &requests[6], MPI_STATUSES_IGNORE);
    MPI_Waitany(3, &requests[5], &index, IGNORE);
    MPI_Waitsome(1, &requests[4], &done, &index, MPI_STATUSES_IGNORE);
    do MPI_Test(&requests[3], &done, IGNORE);
    while (!done);
    do MPI_Testall(2, &requests[2], &done, MPI_STATUSES_IGNORE);
    while (!done);
    do MPI_Testany(4, &requests[1], &index, &done, IGNORE);
    while (!done);
    do MPI_Testsome(1, &requests[0], &done, &index, MPI_STATUSES_IGNORE);
    while (!done);
    MPI_Waitany(8, requests, &index, IGNORE);
    MPI_Waitsome(8, requests, &done, &index, MPI_STATUSES_IGNORE);
}

static void many(void) {
    for (int i = 0; i < MANY; i++) {
        if (rank == 0) MPI_Isend(out, 1, MPI_BYTE, 1, i % 3, WORLD, &requests[i]);
        else post(i, MPI_ANY_SOURCE, i % 3);
    }
    MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
}

static void persistent(void) {
    for (int i = 0; i < 2; i++) {
        if (rank == 0) MPI_Send_init(out, 30 + i, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        else MPI_Recv_init(in[i], ROOM, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    }
    for (int round = 0; round < 3; round++) {
        MPI_Start(&requests[0]);
        MPI_Startall(1, &requests[1]);
        MPI_Wait(&requests[1], IGNORE);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static void matched(void) {
    if (rank == 0) {
        for (int i = 0; i < 3; i++) send(40 + i, 0);
        return;
    }
    MPI_Message first, second;
    int found;
    MPI_Mprobe(MPI_ANY_SOURCE, 0, WORLD, &first, IGNORE);
    do MPI_Improbe(0, MPI_ANY_TAG, WORLD, &found, &second, IGNORE);
    while (!found);
    MPI_Recv(in[0], ROOM, MPI_BYTE, 0, 0, WORLD, IGNORE);
    MPI_Imrecv(in[0], ROOM, MPI_BYTE, &second, &requests[0]);
    MPI_Wait(&requests[0], IGNORE);
    MPI_Mrecv(in[0], ROOM, MPI_BYTE, &first, IGNORE);
}

static void cancelled(void) {
    if (rank == 1) {
        post(0, 0, 0);
        post(1, MPI_ANY_SOURCE, 0);
        MPI_Cancel(&requests[0]);
        MPI_Cancel(&requests[1]);
        MPI_Request_free(&requests[1]);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) return send(50, 0);
    MPI_Recv(in[2], ROOM, MPI_BYTE, 0, 0, WORLD, IGNORE);
    MPI_Wait(&requests[0], IGNORE);
}

// The same ranks and tag on four communicators, received in the opposite order.
static void communicators(void) {
    MPI_Comm all[4], alone;
    MPI_Comm_dup(WORLD, &all[0]);
    MPI_Comm_idup(WORLD, &all[1], &requests[0]);
    MPI_Wait(&requests[0], IGNORE);
    MPI_Comm_split(WORLD, rank ? MPI_UNDEFINED : 0, 0, &alone);
    if (rank == 0) MPI_Comm_free(&alone);
    MPI_Comm_split(WORLD, 0, -rank, &all[2]);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, 99, &all[3]);
    const int peers[4] = {1 - rank, 1 - rank, rank, 0};
    for (int i = 0; i < 4; i++) {
        if (rank == 0) MPI_Isend(out, 60 + i, MPI_BYTE, peers[i], 0, all[i], &requests[i]);
        else MPI_Irecv(in[i], ROOM, MPI_BYTE, peers[3 - i], 0, all[3 - i], &requests[i]);
    }
    for (int i = 0; i < 4; i++) MPI_Wait(&requests[i], IGNORE);
    for (int i = 0; i < 4; i++) MPI_Comm_free(&all[i]);
}

static void *take_turn(void *turn) {
    if (rank == 0) send(*(const int *)turn, 0);
    else MPI_Wait(&requests[*(const int *)turn - 70], IGNORE);
    return NULL;
}

// Other threads send between the main thread's sends, and wait for its requests.
static void threads(void) {
    for (int turn = 70; turn < 76; turn++) {
        pthread_t thread;
        if (rank == 1) post(turn - 70, 0, 0);
        if (turn % 2) take_turn(&turn);
        else pthread_create(&thread, NULL, take_turn, &turn), pthread_join(thread, NULL);
    }
}

int main(int argc, char **argv) {
    void (*const scenes[])(void) = {modes, order, many, persistent, matched, cancelled, communicators, threads};
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        scenes[i]();
        MPI_Barrier(WORLD);
    }
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0) printf("%d\n", sum);
    return MPI_Finalize();
}
