// Every way to annotate with NVTX, from two threads and a forked child.
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static nvtxEventAttributes_t named(nvtxMessageType_t type, nvtxMessageValue_t message) {
    return (nvtxEventAttributes_t){
        .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = type, .message = message};
}

#define NAMED(type, field, value) \
    (nvtxEventAttributes_t[]) { named(NVTX_MESSAGE_TYPE_##type, (nvtxMessageValue_t){.field = value}) }

static void *end_range(void *range) {
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
    return NULL;
}

int main(void) {
    printf("%d\n", nvtxRangePushA("outer"));
    nvtxRangePushW(L"wide \u00e9\u4e16\U0001F600");
    nvtxMarkA("mark");
    nvtxMarkW(L"wide mark");
    nvtxMarkEx(NAMED(UNICODE, unicode, L"extended mark"));
    nvtxRangePop();
    nvtxRangePushEx(&(nvtxEventAttributes_t){.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE});
    nvtxRangePop();
    nvtxRangePop();

    nvtxRangeId_t first = nvtxRangeStartA("first"), second = nvtxRangeStartW(L"second");
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &first);
    pthread_join(thread, NULL);
    nvtxRangeEnd(second);
    nvtxRangeEnd(nvtxRangeStartEx(NAMED(ASCII, ascii, "third")));

    // A domain's pop ends its own range, though another was pushed since.
    char text[] = "solve";
    nvtxDomainHandle_t library = nvtxDomainCreateA("library");
    nvtxStringHandle_t solve = nvtxDomainRegisterStringA(library, text);
    text[0] = 0;
    nvtxDomainRangePushEx(library, NAMED(REGISTERED, registered, solve));
    nvtxRangePushA("crossing");
    nvtxDomainRangePop(nvtxDomainCreateW(L"library"));
    nvtxDomainMarkEx(library, NAMED(REGISTERED, registered, nvtxDomainRegisterStringW(library, L"after")));
    nvtxRangePop();
    nvtxDomainRangeEnd(library, nvtxDomainRangeStartEx(library, NAMED(ASCII, ascii, "transfer")));

    // Enough to fill several blocks of the registry.
    nvtxStringHandle_t early = NULL;
    for (int number = 0; number < 20000; number++) {
        char numbered[32];
        snprintf(numbered, sizeof numbered, "text %d", number);
        nvtxStringHandle_t handle = nvtxDomainRegisterStringA(NULL, numbered);
        early = number == 7777 ? handle : early;
    }
    fflush(stdout);
    if (fork() == 0) {
        nvtxDomainMarkEx(library, NAMED(REGISTERED, registered, early));
        _exit(0);
    }
    wait(NULL);
    nvtxDomainDestroy(library);
}
