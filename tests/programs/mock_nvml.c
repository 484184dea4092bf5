// Stands in for libnvidia-ml.so.1, with one GPU. With SLOW_START set, it never finishes starting, and complains if the
// process is torn down around it.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int is_starting;

__attribute__((destructor)) static void tear_down(void) {
    if (is_starting)
        abort();
}

int nvmlInit_v2(void) {
    is_starting = getenv("SLOW_START") != NULL;
    while (is_starting)
        pause();
    return getenv("NO_DRIVER") ? 9 : 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, const void **device) { return *device = "device", 0; }
int nvmlDeviceGetUtilizationRates(void *device, unsigned *percents) { return *percents = 95, 0; }
int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts) { return *milliwatts = 654321, 0; }
int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *celsius) { return *celsius = 58, 0; }
int nvmlDeviceGetMemoryInfo_v2(void *device, uint64_t *fields) { return fields[4] = 5000000000, 0; }

int nvmlDeviceGetClockInfo(void *device, int clock, unsigned *megahertz) {
    const int multiprocessors = 1, not_supported = 3;
    *megahertz = 1980;
    return clock == multiprocessors ? 0 : not_supported;
}

int nvmlDeviceGetPciInfo_v3(void *device, char *info) {
    strcpy(info + 36, "00000000:4A:00.0");
    return 0;
}
