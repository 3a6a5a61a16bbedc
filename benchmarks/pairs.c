/* Prints the nanoseconds that a malloc and free take from C, on the device and on the host. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int aclrtSetDevice(int), aclrtMalloc(void **, size_t, int), aclrtFree(void *);

enum { PAIRS = 200000, REPEATS = 9 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double time_pairs(int on_device) {
    double times[REPEATS];
    aclrtSetDevice(0);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = now();
        for (int pair = 0; pair < PAIRS; pair++) {
            void *volatile block;
            if (on_device) {
                aclrtMalloc((void **)&block, 4096, 0);
                aclrtFree(block);
            } else {
                block = malloc(4096);
                free(block);
            }
        }
        times[repeat] = (now() - start) / PAIRS;
    }
    qsort(times, REPEATS, sizeof *times, compare);
    return times[REPEATS / 2];
}

int main(void) {
    printf("%f\n", time_pairs(1));
}
