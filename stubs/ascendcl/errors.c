/* Error text and plog lines, in the vendor's format. */
#include "sim.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    aclError code;
    unsigned inner_code;
    const char *heading, *description;
} Wording;

static const Wording wordings[] = {
    {INVALID_PARAM, 0, "Invalid_Argument(EH0001)", "invalid value"},
    {RT_PARAM_INVALID, 0x7110001, "Invalid_Argument(EE1001)", "invalid value"},
    {RT_INVALID_DEVICEID, 0x7010003, "Invalid_Argument(EE1001)", "device id error"},
    {RT_CONTEXT_NULL, 0x7070001, "Invalid_Argument(EE1001)", "context pointer null"},
    {RT_STREAM_CONTEXT, 0x7030008, "Invalid_Argument(EE1001)", "stream not in current context"},
    {RT_INVALID_HANDLE, 0, "Invalid_Argument(EE1001)", "invalid handle"},
    {RT_STREAM_CAPTURED, 0, "Invalid_Argument(EE1001)", "stream is captured"},
    {RT_EVENT_CAPTURED, 0, "Invalid_Argument(EE1001)", "event is captured"},
    {RT_FEATURE_NOT_SUPPORT, 0, "Not_Supported(EE1006)", "feature not support"},
    {RT_MEMORY_ALLOCATION, 0x7020016, "Memory_Allocation_Failure(EL0004)",
     "driver error:out of memory"},
    {RT_NO_DEVICE, 0, "Invalid_Argument(EE1001)", "driver error:no valid device"},
    {RT_NO_EVENT_RESOURCE, 0x7020019, "Resource_Error(EE1023)", "driver error:no event resource"},
    {RT_NO_STREAM_RESOURCE, 0x702001a, "Resource_Error(EE1023)", "driver error:no stream resource"},
    {RT_NO_NOTIFY_RESOURCE, 0x702001b, "Resource_Error(EE1023)", "driver error:no notify resource"},
    {RT_DEV_SETUP_ERROR, 0, "Resource_Busy(EL0005)", "device retain error"},
    {RT_STREAM_SYNC_TIMEOUT, 0, "Execution_Error(EE1002)", "stream sync timeout"},
    {RT_EVENT_SYNC_TIMEOUT, 0, "Execution_Error(EE1002)", "event sync timeout"},
    {OK, 0, "Inner_Error(EE9999)", "runtime error"},
};

static _Thread_local struct {
    char detail[512], text[2048];
    unsigned traces;
    bool unread;
    aclError last;
} error;

/* Say why the current call fails. */
void explain(unsigned traces, const char *format, ...) {
    va_list arguments;
    error.traces = traces;
    va_start(arguments, format);
    vsnprintf(error.detail, sizeof error.detail, format, arguments);
    va_end(arguments);
}

static void format_time(char stamp[static 48]) {
    struct timespec time;
    struct tm local;
    clock_gettime(CLOCK_REALTIME, &time);
    local_time(time.tv_sec, &local);
    int length =
        snprintf(stamp, 28, "%04hu-%02hhu-%02hhu-%02hhu:%02hhu:%02hhu", local.tm_year + 1900,
                 local.tm_mon + 1, local.tm_mday, local.tm_hour, local.tm_min, local.tm_sec);
    unsigned micros = (unsigned)(time.tv_nsec / 1000);
    snprintf(stamp + length, 16, ".%03u.%03u", micros / 1000, micros % 1000);
}

static bool variable_is(const char *name, const char *value) {
    const char *found = getenv(name);
    return found && strcmp(found, value) == 0;
}

/* Open this process's plog, or return NULL if the environment names no place for one. Unlike the
 * vendor's runtime, a simulation leaves nothing in the home folder. */
static FILE *open_plog(const char *stamp) {
    static char first_stamp[18];
    const char *root = getenv("ASCEND_PROCESS_LOG_PATH"), *middle = "";
    if (!root || !*root) {
        root = getenv("ASCEND_WORK_PATH");
        middle = "/log";
    }
    if (!root || !*root)
        return NULL;
    for (size_t length = strlen(first_stamp); length < sizeof first_stamp - 1 && *stamp; stamp++)
        if (*stamp >= '0' && *stamp <= '9')
            first_stamp[length++] = *stamp;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s/debug/plog/plog-%d_%s.log", root, middle, getpid(),
             first_stamp);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0750);
        *slash = '/';
    }
    return fopen(path, "ae");
}

static void write_plog(const char *function, aclError code, const Wording *wording,
                       const char *stamp) {
    char head[200], lines[2048];
    snprintf(head, sizeof head, "[ERROR] RUNTIME(%d,%.64s):%s [simulator.c:1]%ld", getpid(),
             program_invocation_short_name, stamp, syscall(SYS_gettid));
    snprintf(lines, sizeof lines,
             "%s %s:%s.\n"
             "%s %s:ErrCode=%d, desc=[%s], InnerCode=0x%x\n"
             "%s FuncErrorReason:%s execution failed, reason=%s\n",
             head, function, error.detail, head, function, code, wording->description,
             wording->inner_code, head, function, wording->description);
    if (sim.logged_count < MAX_LOGGED)
        sim.logged[sim.logged_count++] = must(strdup(lines));
    if (variable_is("ASCEND_GLOBAL_LOG_LEVEL", "4"))
        return;
    bool to_stdout = variable_is("ASCEND_LOG_PRINT_TO_STDOUT", "1");
    FILE *log = to_stdout ? fdopen(dup(STDOUT_FILENO), "w") : open_plog(stamp);
    if (log) {
        fputs(lines, log);
        fclose(log);
    }
}

/* Whether the code is the runtime's own, and not from the argument checks in the layer above it. */
static bool is_from_runtime(aclError code) {
    return code / 1000 % 100 == 7;
}

/* Leave the failure's traces. Its text goes after the first `kept` characters of the earlier text.
 */
static void report(const char *function, aclError code, size_t kept) {
    if (error.traces & LAST_ERROR && is_from_runtime(code))
        error.last = code;
    if (!(error.traces & ERROR_TEXT))
        return;
    const Wording *wording = wordings;
    while (wording->code && wording->code != code)
        wording++;
    const char *inner_name = strncmp(function, "aclrt", 5) == 0 ? function + 3 : function;
    char stamp[48];
    format_time(stamp);
    snprintf(error.text + kept, sizeof error.text - kept,
             "[PID: %d] %s %s: %s.\nTraceBack (most recent call last):\n"
             "        %s execution failed, reason=%s[FUNC:%s][FILE:simulator.c][LINE:1]\n",
             getpid(), stamp, wording->heading, error.detail, inner_name, wording->description,
             function);
    error.unread = true;
    if (error.traces & LOG_LINES)
        write_plog(inner_name, code, wording, stamp);
}

/* Make the failure of `function` visible to aclGetRecentErrMsg, aclrtGetLastError and the plog. */
void publish_error(const char *function, aclError code) {
    report(function, code, 0);
}

/* The vendor asks the device for its messages, which needs a context as any other call does. */
static aclError ask_device_for_text(void) {
    Context *context;
    if (current_context(&context))
        report("rtGetDevMsg", RT_CONTEXT_NULL, error.unread ? strlen(error.text) : 0);
    return OK;
}

API const char *aclGetRecentErrMsg(void) {
    CALL(ask_device_for_text());
    bool unread = error.unread;
    error.unread = false;
    return unread ? error.text : NULL;
}

API aclError aclrtPeekAtLastError(int level) {
    TRY(CALL(OK));
    return level == 0 ? error.last : INVALID_PARAM;
}

API aclError aclrtGetLastError(int level) {
    TRY(CALL(OK));
    if (level != 0)
        return INVALID_PARAM;
    aclError last = error.last;
    error.last = OK;
    return last;
}

/* The plog lines of the first failures since they were cleared, for aclsimFreeText to free. */
API char *aclsimLoggedErrors(void) {
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    lock();
    for (size_t index = 0; index < sim.logged_count; index++)
        fputs(sim.logged[index], out);
    unlock();
    fclose(out);
    return text;
}

API void aclsimClearLoggedErrors(void) {
    lock();
    while (sim.logged_count)
        free(sim.logged[--sim.logged_count]);
    unlock();
}
