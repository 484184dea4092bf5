// Stands in for NCCL with more ranks than the simulated GPU can run: rank 1 of 4, which moves nothing.
#include <stddef.h>

typedef struct {
    char bytes[128];
} unique_id;

enum { INVALID_ARGUMENT = 4 };

int ncclCommCount(void *communicator, int *ranks) { return *ranks = 4, 0; }
int ncclCommUserRank(void *communicator, int *rank) { return *rank = 1, 0; }

// cppcheck-suppress passedByValue
int ncclCommInitRank(void **communicator, int ranks, unique_id id, int rank) {
    *communicator = communicator;
    return ranks == 4 && rank == 1 && id.bytes[0] == 'a' && id.bytes[127] == 'z' ? 0 : INVALID_ARGUMENT;
}

int ncclSend(void *from, size_t count, int type, int peer, void *communicator, void *stream) {
    return peer < 4 ? 0 : INVALID_ARGUMENT;
}

int ncclAllGather(void *from, void *to, size_t count, int type, void *communicator, void *stream) { return 0; }
int ncclBroadcast(void *from, void *to, size_t count, int type, int root, void *communicator, void *stream) { return 0; }

int ncclAllToAllv(void *from, const size_t *counts, void *from_offsets, void *to, const size_t *to_counts,
                  void *to_offsets, int type, void *communicator, void *stream) {
    for (int peer = 0; peer < 4; peer++)
        ncclSend(from, counts[peer], type, peer, communicator, stream);
    return stream == (void *)0x57 ? 0 : INVALID_ARGUMENT;
}
