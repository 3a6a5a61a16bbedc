/* What ACL_GUARD_SIM and acl_guard.sim.configure set. */
#pragma once

#include "generation.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_DEVICES = 16 };

/* What the processes on one device compete for. */
typedef enum { STREAMS, EVENT_IDS, NOTIFIES, BYTES, RESOURCE_COUNT } Resource;

enum {
    HAS_HBM = 1,
    HAS_CAPTURE = 2,
    HAS_HOST_REGISTER = 4,
    HAS_POOLS = 8,
    HAS_WAIT_TIMEOUT = 16,
    HAS_VALUE_WAITS = 32,
    HAS_IPC_EVENTS = 64,
    HAS_COUNTING_NOTIFIES = 128,
};

typedef struct {
    const char *name, *soc_name;
    const char *soc_pattern; /* The names that the chips of this family report. */
    int64_t streams, events, notifies, queue, gibibytes;
    int default_streams; /* For each context. */
    int padding;         /* Bytes that aclrtMalloc adds. */
    unsigned features;
} Chip;

typedef struct {
    const Chip *chip;
    char soc_name[32];
    const Generation *cann;
    int64_t devices, queue, host_memory, late_ids, lasting_memory;
    int64_t limits[RESOURCE_COUNT];
    double reclaim, busy_until;
    char card[PATH_MAX], report[PATH_MAX];
} Settings;

extern Settings settings;

/* Read the environment, the first time, and join the card. */
void settings_load(void);

/* Why the settings cannot be used, or NULL. */
const char *settings_error(void);

/* How many devices ASCEND_RT_VISIBLE_DEVICES leaves, and the number on the card of each. */
int visible_devices(void);
int physical_device(int device);
