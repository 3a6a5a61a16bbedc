/* The simulator's own account: counts, violations, and the observer that hears of them. */
#include "sim.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AS_NAME(kind, name) name,
const char *const kind_names[KIND_COUNT] = {KINDS(AS_NAME)};

typedef uint32_t (*Mark)(void);
typedef void (*Report)(const char *code, const char *message, uint32_t mark);
typedef void (*Refusal)(const char *function);
static _Atomic Mark observer_marks;
static _Atomic Report observer_reports;
static _Atomic Refusal observer_of_refusals;

/* May be called before any initialiser of this library has run. */
API void aclsimSetObserver(Mark mark, Report report) {
    observer_marks = mark;
    observer_reports = report;
}

API void aclsimObserveRefusals(Refusal observer) {
    observer_of_refusals = observer;
}

/* Say that `function` would have worked on an NPU, and is refused only for not being simulated. The
 * stand-in for pyACL calls this too. Needs no lock. */
API void aclsimNoteRefusal(const char *function) {
    Refusal observer = observer_of_refusals;
    if (observer)
        observer(function);
}

uint32_t observer_mark(void) {
    Mark mark = observer_marks;
    return mark ? mark() : 0;
}

/* Record what hardware would let pass. `mark` is the observer's, for the task concerned, or 0. */
void violation(const char *code, uint32_t mark, const char *format, ...) {
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (sim.violation_count < MAX_VIOLATIONS)
        sim.violations[sim.violation_count] = (Violation){code, must(strdup(message))};
    sim.violation_count++;
    Report report = observer_reports;
    if (report)
        report(code, message, mark);
}

/* `function` is a `__func__`, so its address identifies it. */
void count_call(const char *function) {
    size_t slot = (uintptr_t)function % CALL_SLOTS;
    while (sim.calls[slot].name && sim.calls[slot].name != function)
        slot = (slot + 1) % CALL_SLOTS;
    sim.calls[slot].name = function;
    sim.calls[slot].count++;
}

void write_json_string(FILE *out, const char *text) {
    fputc('"', out);
    for (const unsigned char *next = (const unsigned char *)text; *next; next++)
        fprintf(out, *next < ' ' || *next == '"' || *next == '\\' ? "\\u%04x" : "%c", *next);
    fputc('"', out);
}

static void write_by_kind(FILE *out, const char *name, const int64_t *counts) {
    fprintf(out, "\"%s\": {", name);
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        fprintf(out, "%s\"%s\": %" PRId64, kind ? ", " : "", kind_names[kind], counts[kind]);
    fputs("},\n ", out);
}

static void write_open_devices(FILE *out) {
    const char *separator = "";
    fputs("\"open_devices\": [", out);
    for (int device = 0; device < MAX_DEVICES; device++) {
        if (sim.devices[device].contexts) {
            fprintf(out, "%s%d", separator, device);
            separator = ", ";
        }
    }
    fputs("],\n ", out);
}

static size_t violations_kept(void) {
    return sim.violation_count < MAX_VIOLATIONS ? sim.violation_count : MAX_VIOLATIONS;
}

static void write_usage(FILE *out) {
    int64_t handles = 0;
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        handles += sim.live[kind];
    fprintf(out, "{\"handles\": %" PRId64 ", \"devices\": %d,\n ", handles, sim.open_devices);
    write_open_devices(out);
    write_by_kind(out, "live", sim.live);
    write_by_kind(out, "reclaimed", sim.reclaimed);
    fprintf(out, "\"device_bytes\": %" PRId64 ", \"host_bytes\": %" PRId64 ",\n ", sim.held[BYTES],
            sim.host_bytes);
    fprintf(out, "\"stream_ids\": %" PRId64 ", \"event_ids\": %" PRId64 ",", sim.held[STREAMS],
            sim.held[EVENT_IDS]);
    fprintf(out, " \"peak_event_ids\": %" PRId64 ",\n \"calls\": {", sim.peak[EVENT_IDS]);
    const char *separator = "";
    for (size_t slot = 0; slot < CALL_SLOTS; slot++) {
        if (!sim.calls[slot].name)
            continue;
        fprintf(out, "%s\"%s\": %" PRIu64, separator, sim.calls[slot].name, sim.calls[slot].count);
        separator = ", ";
    }
    fputs("},\n \"violations\": [", out);
    for (size_t index = 0; index < violations_kept(); index++) {
        const Violation *found = &sim.violations[index];
        fprintf(out, "%s{\"code\": \"%s\", \"message\": ", index ? ",\n  " : "", found->code);
        write_json_string(out, found->message);
        fputc('}', out);
    }
    fputs("]}\n", out);
}

/* Write the account to the file that `report` names, in which %p stands for the pid. */
void write_report(void) {
    if (!*settings.report)
        return;
    char path[PATH_MAX + 16];
    const char *pid = strstr(settings.report, "%p");
    if (pid)
        snprintf(path, sizeof path, "%.*s%d%s", (int)(pid - settings.report), settings.report,
                 getpid(), pid + 2);
    FILE *out = fopen(pid ? path : settings.report, "we");
    if (out)
        write_usage(out);
    if (!out || fclose(out))
        fprintf(stderr, "acl_guard's simulator cannot write report=%s: %s\n", settings.report,
                strerror(errno));
}

/* The account as JSON, for aclsimFreeText to free. */
API char *aclsimUsage(void) {
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    lock();
    write_usage(out);
    unlock();
    fclose(out);
    return text;
}

API void aclsimFreeText(char *text) {
    free(text);
}

API void aclsimClearViolations(void) {
    lock();
    for (size_t index = 0; index < violations_kept(); index++)
        free(sim.violations[index].message);
    sim.violation_count = 0;
    unlock();
}

/* Start the counts of calls and of reclaimed handles, and the peaks, again from now. */
API void aclsimResetCounts(void) {
    lock();
    memset(sim.calls, 0, sizeof sim.calls);
    memset(sim.reclaimed, 0, sizeof sim.reclaimed);
    memcpy(sim.peak, sim.held, sizeof sim.peak);
    unlock();
}
