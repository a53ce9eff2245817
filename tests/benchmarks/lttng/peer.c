// Samples a mapped file into LTTng-UST, and prints the CPU nanoseconds that it took.
//
//     peer FILE register|tile TILES RATE_HZ SWEEPS

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "events.h"

static long long now_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void trace_registers(const volatile uint32_t *window, int tiles) {
    for (int column = 0; column < tiles * REGISTERS; column++)
        lttng_ust_tracepoint(peer, word, column, window[column]);
}

static void trace_tiles(const volatile uint32_t *window, int tiles) {
    for (int tile = 0; tile < tiles; tile++) {
        uint32_t values[REGISTERS];
        for (int index = 0; index < REGISTERS; index++)
            values[index] = window[tile * REGISTERS + index];
        lttng_ust_tracepoint(peer, tile, tile, values);
    }
}

int main(int count, char **arguments) {
    if (count != 6)
        return 2;
    int tiles = atoi(arguments[3]), rate_hz = atoi(arguments[4]), sweeps = atoi(arguments[5]);
    void *window = mmap(NULL, 4 * REGISTERS * tiles, PROT_READ, MAP_SHARED, open(arguments[1], O_RDONLY), 0);
    if (window == MAP_FAILED || !lttng_ust_tracepoint_enabled(peer, word))
        return 1;
    long long before = now_ns(CLOCK_PROCESS_CPUTIME_ID), due = now_ns(CLOCK_MONOTONIC);
    while (sweeps--) {
        (strcmp(arguments[2], "tile") ? trace_registers : trace_tiles)(window, tiles);
        due += 1000000000 / rate_hz;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){due / 1000000000, due % 1000000000}, NULL);
    }
    printf("%lld\n", now_ns(CLOCK_PROCESS_CPUTIME_ID) - before);
}
