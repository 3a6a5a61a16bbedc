/* The ledger's life: how it starts and ends, and what a fork does to it. */
#include "ledger.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "folder.h"

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

enum { NAMES_LIMIT = sizeof(ag_name) << AG_PLACE_BITS, FIRST_BUCKET_BITS = 10 };

/* In a page that any kind of fork wipes. All zeroes is an unlocked mutex. */
typedef struct {
    ag_ledger *ledger;
    pthread_mutex_t starting;
    bool failed;
} process_state;

static process_state *process;
static pthread_once_t process_once = PTHREAD_ONCE_INIT;

/* A forked child inherits these. */
static char lasting_details[AG_GAP_COUNT][256];
static uint32_t lasting_gaps;
static uint64_t ancestors;
static ag_ledger *volatile latest; /* Only so that a leak checker finds every ledger in use. */
static bool runtime_in_use;

/* For kernels before 4.14, which cannot wipe a page. */
static void wipe_after_fork(void) {
    memset(process, 0, sizeof *process);
}

static void make_process_state(void) {
    static process_state fallback;
    process_state *page =
        mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        page = &fallback;
    else
        madvise(page, sizeof *page, MADV_WIPEONFORK);
    store_release(&process, page);
    pthread_atfork(NULL, NULL, wipe_after_fork);
}

ag_ledger *ag_ledger_if_any(void) {
    process_state *state = load_acquire(&process);
    return state ? load_acquire(&state->ledger) : NULL;
}

/* Only the variables named in this file are ever stored. */
static void copy_first_set(char *field, size_t size, const char *const *variables) {
    for (; *variables && !field[0]; variables++) {
        const char *value = getenv(*variables);
        snprintf(field, size, "%s", value ? value : "");
    }
}

#define COPY_FIRST_SET(field, ...)                                                                 \
    copy_first_set(field, sizeof field, (const char *const[]){__VA_ARGS__, NULL})

static void describe_process(ag_header *header) {
    header->layout = AG_LAYOUT;
    header->pid = (uint32_t)getpid();
    header->started_ns = clock_ns(CLOCK_REALTIME);
    gethostname(header->host, sizeof header->host - 1);
    snprintf(header->program, sizeof header->program, "%s", program_invocation_short_name);
    COPY_FIRST_SET(header->rank, "RANK", "RANK_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
                   "SLURM_PROCID");
    COPY_FIRST_SET(header->attempt, "TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT");
    COPY_FIRST_SET(header->visible_devices, "ASCEND_RT_VISIBLE_DEVICES");
    header->serial = ancestors++ << 33; /* So that no inherited token names a slot here. */
    header->slot_count = 1;
    header->names_size = sizeof(ag_name);
}

/* The ledger's file comes first: if nothing else can be had, readers find it empty, and know. */
static ag_ledger *start_ledger(void) {
    char stem[PATH_MAX], id[64];
    ag_region file = {0};
    bool has_folder = ag_ledger_path(stem, id);
    if (has_folder)
        strcat(strcpy(file.path, stem), ".ledger");
    bool is_open = ag_region_open(&file, sizeof(ag_slot) << AG_SLOT_BITS);
    if (!ag_region_has_file(&file))
        ag_tell_job_of_loss();
    if (!is_open)
        return NULL;

    ag_ledger *ledger = calloc(1, sizeof *ledger);
    uint32_t *buckets = calloc(1 << FIRST_BUCKET_BITS, sizeof *buckets);
    if (ledger && has_folder)
        strcat(strcpy(ledger->names.path, stem), ".names");
    if (!ledger || !buckets || !ag_region_open(&ledger->names, NAMES_LIMIT) ||
        !ag_region_grow(&file, sizeof(ag_header) + sizeof(ag_slot)) ||
        !ag_region_grow(&ledger->names, sizeof(ag_name))) {
        ag_region_close(&file);
        if (ledger)
            ag_region_close(&ledger->names);
        free(ledger);
        free(buckets);
        return NULL;
    }
    ledger->ancestor = latest;
    latest = ledger;
    strcpy(ledger->id, id);
    ledger->file = file;
    ledger->header = (ag_header *)file.base;
    ledger->slots = (ag_slot *)(ledger->header + 1);
    ledger->buckets = buckets;
    ledger->bucket_bits = FIRST_BUCKET_BITS;
    ledger->context_epoch = 1;
    ledger->forked_from_user = runtime_in_use;

    describe_process(ledger->header);
    if (!file.in_file || !ledger->names.in_file)
        ag_gap(ledger, AG_GAP_FILE_FULL, "");
    for (int gap = 0; gap < AG_GAP_COUNT; gap++)
        if (lasting_gaps & 1u << gap)
            ag_gap(ledger, gap, lasting_details[gap]);
    store_release(&ledger->header->magic, AG_MAGIC);
    return ledger;
}

ag_ledger *ag_ledger_get(void) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (ledger)
        return ledger;
    pthread_once(&process_once, make_process_state);
    pthread_mutex_lock(&process->starting);
    if (!process->ledger && !process->failed) {
        int cancel_state = hold_cancellation();
        store_release(&process->ledger, start_ledger());
        pthread_setcancelstate(cancel_state, NULL);
        process->failed = !process->ledger; /* A later start would have missed calls. */
    }
    ledger = process->ledger;
    pthread_mutex_unlock(&process->starting);
    return ledger;
}

COLD void ag_gap(ag_ledger *ledger, enum ag_gap gap, const char *detail) {
    if (ag_note_gap(ledger, gap) && *detail)
        store_release(&ledger->header->gap_details[gap],
                      ag_intern_held(ledger, AG_TEXT, detail, strlen(detail)));
}

void ag_lasting_gap(enum ag_gap gap, const char *detail) {
    pthread_once(&process_once, make_process_state);
    pthread_mutex_lock(&process->starting);
    if (!(lasting_gaps & 1u << gap))
        snprintf(lasting_details[gap], sizeof lasting_details[gap], "%s", detail);
    lasting_gaps |= 1u << gap;
    pthread_mutex_unlock(&process->starting);

    /* With hooks lost, no call may ever come to start a ledger that says so. */
    ag_ledger *ledger = gap == AG_GAP_LOST_HOOKS ? ag_ledger_get() : ag_ledger_if_any();
    if (ledger)
        ag_gap(ledger, gap, detail);
}

void ag_ledger_note_use(ag_ledger *ledger) {
    bool in_use = ledger->forked_from_user || ledger->header->init_count;
    for (int index = 0; index < AG_MAX_DEVICES; index++) {
        const ag_device *device = &ledger->header->devices[index];
        in_use |= device->set_count || device->contexts;
    }
    runtime_in_use = in_use;
}

void ag_ledger_end(void) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger || ledger->header->pid != (uint32_t)getpid()) /* A vfork child shares it. */
        return;
    if (!ag_region_has_file(&ledger->file)) /* Deleted, perhaps before the job had seen it. */
        ag_tell_job_of_loss();
    store_release(&ledger->header->exited, 1);

    bool has_nothing_to_tell = !load_relaxed(&ledger->slots[0].older) &&
                               !load_relaxed(&ledger->header->last_finding) &&
                               !load_relaxed(&ledger->header->shortage_count);
    if (has_nothing_to_tell && strncmp(ledger->id, "solo-", 5) == 0) {
        unlink(ledger->names.path);
        unlink(ledger->file.path);
    }
}
