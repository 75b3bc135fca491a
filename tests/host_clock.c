/* Preloaded, this gives a process two clocks that a test moves through the file $HOST_CLOCK.
 * libfaketime cannot do so: it moves the time since boot either with every step, or never. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* In seconds. A step moves only the wall clock. Time that passes moves both. */
static const volatile struct {
    int64_t step, passed;
} *offsets;

__attribute__((constructor)) static void map_offsets(void) {
    int file = open(getenv("HOST_CLOCK"), O_RDONLY);
    void *mapped = mmap(NULL, sizeof *offsets, PROT_READ, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) abort();
    offsets = mapped;
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (status == 0 && offsets && clock == CLOCK_REALTIME) time->tv_sec += offsets->step + offsets->passed;
    if (status == 0 && offsets && clock == CLOCK_BOOTTIME) time->tv_sec += offsets->passed;
    return status;
}
