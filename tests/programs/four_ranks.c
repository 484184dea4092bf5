// Collectives of each shape, for mock_nccl.c.
#include "simulated_gpu.h"

typedef struct {
    char bytes[128];
} unique_id;

int ncclCommInitRank(void **, int, unique_id, int);
int ncclSend(void *, size_t, int, int, void *, void *);
int ncclAllGather(void *, void *, size_t, int, void *, void *);
int ncclBroadcast(void *, void *, size_t, int, int, void *, void *);
int ncclAllToAllv(void *, const size_t *, void *, void *, const size_t *, void *, int, void *, void *);

int main(void) {
    enum { INT8 = 0, FLOAT16 = 6, FLOAT64 = 8 };
    const size_t to_send[] = {1, 2, 3, 4}, to_receive[] = {2, 2, 2, 2};
    void *communicator, *stream = (void *)0x57;
    CHECK(ncclCommInitRank(&communicator, 4, (unique_id){{'a', [127] = 'z'}}, 1));
    CHECK(ncclAllGather(NULL, NULL, 1000, FLOAT64, communicator, stream));
    CHECK(ncclBroadcast(NULL, NULL, 100, FLOAT16, 0, communicator, stream));
    CHECK(ncclBroadcast(NULL, NULL, 300, FLOAT16, 1, communicator, stream));
    CHECK(ncclAllToAllv(NULL, to_send, NULL, NULL, to_receive, NULL, INT8, communicator, stream));
    CHECK(ncclSend(NULL, 50000, INT8, 9, communicator, stream) != 4);
}
