// Begins and ends NVTX ranges with and without the extension for structures, in each combination.
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>

struct step {
    int number;
    const char *title;
};

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("lib");
    const nvtxPayloadSchemaEntry_t entries[] = {
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT},
        {.flags = NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE | NVTX_PAYLOAD_ENTRY_FLAG_POINTER,
         .type = NVTX_PAYLOAD_ENTRY_TYPE_CSTRING,
         .offset = offsetof(struct step, title)}};
    // The bits stand for the type, the entries, their number and the size. Their names differ between releases.
    nvtxPayloadSchemaAttr_t schema = {.fieldMask = 0x74, .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, .entries = entries,
                                      .numEntries = 2, .payloadStaticSize = sizeof(struct step)};
    const uint64_t chosen = nvtxPayloadSchemaRegister(domain, &schema);
    schema.fieldMask |= 0x100, schema.schemaId = 1 << 24;
    const struct step steps[] = {{1, "solve"}, {2, "mark"}, {3, "transfer"}};
    const nvtxPayloadData_t payloads[] = {{chosen, sizeof *steps, &steps[0]},
                                          {nvtxPayloadSchemaRegister(domain, &schema), sizeof *steps, &steps[1]},
                                          {chosen, sizeof *steps, &steps[2]}};
    const nvtxEventAttributes_t plain = {.version = NVTX_VERSION, .size = sizeof plain,
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = "plain"};
    nvtxDomainRangePushEx(domain, &plain);
    nvtxRangePushPayload(domain, &payloads[0], 1);
    nvtxDomainRangePop(domain);
    nvtxMarkPayload(domain, &payloads[1], 1);
    nvtxRangePopPayload(domain, &payloads[0], 1);
    nvtxMarkA("after");
    nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, &payloads[2], 1), NULL, 0);
}
