/* Reads the calling thread's Python frames without the GIL.
 *
 * Those frames cannot return while their thread is in a call to us, so their code objects are alive
 * and unchanged. Addresses are reused, though, so a cached frame is checked against the content.
 * This file has CPython's headers but links to none of its symbols: the core also runs in C
 * programs, and in other versions of Python, where it keeps only the native caller. */
#ifdef AG_WITH_PYTHON
#define Py_BUILD_CORE
#ifndef NDEBUG
#define NDEBUG /* The assertions in CPython's inline functions use its symbols. */
#endif
#include <Python.h>
#include <frameobject.h>
#if PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#endif
#endif

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>

#include "threads.h"

#if !defined(AG_WITH_PYTHON) || defined(Py_GIL_DISABLED)

void ag_python_find(void) {}

void ag_hide_frames(const char *folder) {
    (void)folder;
}

uint64_t ag_python_frames(ag_thread *thread, ag_frames *frames) {
    (void)thread, (void)frames;
    return 0;
}

#else

#if PY_VERSION_HEX >= 0x030b0000
typedef _PyInterpreterFrame python_frame;
#define CALLER_OF(frame) (frame)->previous
#define INSTRUCTION_OF(frame) _PyInterpreterFrame_LASTI(frame)
#else
typedef PyFrameObject python_frame;
#define CALLER_OF(frame) (frame)->f_back
#define INSTRUCTION_OF(frame) (frame)->f_lasti
#define _PyFrame_IsIncomplete(frame) false
#endif

#if PY_VERSION_HEX >= 0x030d0000
#define TOP_FRAME(state) (state)->current_frame
#define CODE_OF(frame) _PyFrame_GetCode(frame)
#define IS_FINALIZING "Py_IsFinalizing"
#else
#if PY_VERSION_HEX >= 0x030b0000
#define TOP_FRAME(state) (state)->cframe->current_frame
#else
#define TOP_FRAME(state) (state)->frame
#endif
#define CODE_OF(frame) (frame)->f_code
#define IS_FINALIZING "_Py_IsFinalizing"
#endif

enum { MOST_TEXT = 1024, MOST_HIDDEN_FOLDERS = 4 };

static struct {
    PyThreadState *(*this_thread)(void); /* Set last. */
    int (*is_finalizing)(void);
    int (*add_pending_call)(int (*)(void *), void *);
    PyObject *(*import)(const char *);
    PyObject *(*new_function)(PyMethodDef *, PyObject *, PyObject *);
    PyObject *(*call_method)(PyObject *, const char *, const char *, ...);
    PyObject *(*build_value)(const char *, ...);
    void (*release)(PyObject *);
    void (*clear_error)(void);
    const PyTypeObject *string_type, *bytes_type;
    bool is_embedded;
} python;

static char hidden_folders[MOST_HIDDEN_FOLDERS][MOST_TEXT];
static int hidden_count;

void ag_hide_frames(const char *folder) {
    if (hidden_count < MOST_HIDDEN_FOLDERS) {
        snprintf(hidden_folders[hidden_count], MOST_TEXT, "%s/", folder);
        store_release(&hidden_count, hidden_count + 1);
    }
}

/* ---- The exit gate: finalizing frees the state of daemon threads, which may be reading it. ----
 */

static int readers;
static bool closing, has_exit_gate;

static PyObject *close_exit_gate(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    __atomic_store_n(&closing, true, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&readers, __ATOMIC_SEQ_CST))
        sched_yield();
    return python.build_value("");
}

/* Runs as a pending call, with the GIL. */
static int register_exit_gate(void *unused) {
    (void)unused;
    static PyMethodDef method = {"acl_guard_exit_gate", close_exit_gate, METH_NOARGS, NULL};
    PyObject *atexit = python.import("atexit");
    PyObject *function = atexit ? python.new_function(&method, NULL, NULL) : NULL;
    python.release(function ? python.call_method(atexit, "register", "O", function) : NULL);
    python.release(function);
    python.release(atexit);
    python.clear_error();
    return 0;
}

static void forget_readers(void) {
    readers = 0;
}

void ag_python_find(void) {
    if (python.this_thread)
        return;
    const char *(*get_version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    if (!get_version) {
        dlerror();
        return;
    }
    char version[32];
    int major = 0, minor = 0;
    snprintf(version, sizeof version, "%s", get_version());
    sscanf(version, "%d.%d", &major, &minor);
    bool is_special_build =
        dlsym(RTLD_DEFAULT, "_Py_NegativeRefcount") || dlsym(RTLD_DEFAULT, "_Py_DecRefShared");
    dlerror();
    if (major != PY_MAJOR_VERSION || minor != PY_MINOR_VERSION || is_special_build) {
        version[strcspn(version, " ")] = '\0';
        ag_lasting_gap(AG_GAP_NO_PYTHON_STACKS, version);
        return;
    }
    python.is_finalizing = dlsym(RTLD_DEFAULT, IS_FINALIZING);
    python.add_pending_call = dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
    python.import = dlsym(RTLD_DEFAULT, "PyImport_ImportModule");
    python.new_function = dlsym(RTLD_DEFAULT, "PyCFunction_NewEx");
    python.call_method = dlsym(RTLD_DEFAULT, "PyObject_CallMethod");
    python.build_value = dlsym(RTLD_DEFAULT, "Py_BuildValue");
    python.release = dlsym(RTLD_DEFAULT, "Py_DecRef");
    python.clear_error = dlsym(RTLD_DEFAULT, "PyErr_Clear");
    python.string_type = dlsym(RTLD_DEFAULT, "PyUnicode_Type");
    python.bytes_type = dlsym(RTLD_DEFAULT, "PyBytes_Type");
    python.is_embedded = strncmp(program_invocation_short_name, "python", 6) != 0;
    pthread_atfork(NULL, NULL, forget_readers);
    store_release(&python.this_thread, dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState"));
}

/* ---- Describing a frame ---- */

#if PY_VERSION_HEX >= 0x030b0000
static int read_signed_varint(const uint8_t *bytes) {
    unsigned value = 0;
    for (int shift = 0; shift < 30; shift += 6, bytes++) {
        value |= (*bytes & 63u) << shift;
        if (!(*bytes & 64))
            break;
    }
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}
#endif

static int find_line(const PyCodeObject *code, int instruction) {
    const uint8_t *at = (const uint8_t *)((PyBytesObject *)code->co_linetable)->ob_sval;
    const uint8_t *end = at + Py_SIZE(code->co_linetable);
    int line = code->co_firstlineno;
    for (int covered = 0; covered <= instruction && at < end;) {
#if PY_VERSION_HEX >= 0x030b0000
        /* An entry's first byte has its top bit set, a form, and a number of instructions. */
        int form = *at >> 3 & 15;
        covered += (*at & 7) + 1;
        if (form == PY_CODE_LOCATION_INFO_NO_COLUMNS || form == PY_CODE_LOCATION_INFO_LONG)
            line += read_signed_varint(at + 1);
        else if (form >= PY_CODE_LOCATION_INFO_ONE_LINE0 && form <= PY_CODE_LOCATION_INFO_ONE_LINE2)
            line += form - PY_CODE_LOCATION_INFO_ONE_LINE0;
        do
            at++;
        while (at < end && !(*at & 128));
#else
        /* An entry is a number of code bytes and a change of line, where -128 is "no line". */
        covered += at[0] / 2;
        line += at[1] == 128 ? 0 : (int8_t)at[1];
        at += 2;
#endif
    }
    return line;
}

/* Lone surrogates take three bytes, as Python's "surrogatepass" reads them. */
static void encode_utf8(PyObject *string, char text[MOST_TEXT]) {
    static const uint8_t lead_bits[] = {0, 0xc0, 0xe0, 0xf0};
    size_t size = 0;
    for (Py_ssize_t at = 0; at < PyUnicode_GET_LENGTH(string) && size < MOST_TEXT - 5; at++) {
        Py_UCS4 point = PyUnicode_READ(PyUnicode_KIND(string), PyUnicode_DATA(string), at);
        int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        text[size++] = (char)(lead_bits[more] | point >> 6 * more);
        while (more--)
            text[size++] = (char)(0x80 | (point >> 6 * more & 63));
    }
    text[size] = '\0';
}

/* 0 for a frame of our own. */
static uint32_t describe_frame(ag_ledger *ledger, const PyCodeObject *code, int instruction) {
    char text[MOST_TEXT];
    encode_utf8(code->co_filename, text);
    for (int at = 0; at < load_acquire(&hidden_count); at++)
        if (strncmp(text, hidden_folders[at], strlen(hidden_folders[at])) == 0)
            return 0;
    ag_frame frame = {.file = ag_intern_text(ledger, text)};
    encode_utf8(code->co_name, text);
    frame.function = ag_intern_text(ledger, text);
    frame.position = (uint64_t)find_line(code, instruction);
    bool has_lost = frame.file == AG_LOST_NAME || frame.function == AG_LOST_NAME;
    return has_lost ? AG_LOST_NAME : ag_intern(ledger, AG_FRAME, &frame, sizeof frame);
}

/* Strings and bytes keep the hash of their content once it is known, and -1 until then. */
static inline uint64_t fingerprint(const PyCodeObject *code, int instruction) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    uint64_t table = (uint64_t)load_relaxed(&((PyBytesObject *)code->co_linetable)->ob_shash);
#pragma GCC diagnostic pop
    uint64_t file = (uint64_t)load_relaxed(&((PyASCIIObject *)code->co_filename)->hash);
    uint64_t name = (uint64_t)load_relaxed(&((PyASCIIObject *)code->co_name)->hash);
    uint64_t place = (uint64_t)(uint32_t)code->co_firstlineno << 32 | (uint32_t)instruction;
    return file + 3 * name + 5 * table + place;
}

/* A sweep does not keep the frames that threads have cached, so it outdates them all. */
COLD static uint32_t frame_id(ag_thread *thread, const PyCodeObject *code, int instruction) {
    ag_known_name *known = ag_known_frame_at(thread, (uintptr_t)code + 2 * instruction);
    uint64_t age = (uint64_t)*ag_sweeps(thread->ledger) * 0x9e3779b97f4a7c15u;
    if (known->fingerprint != fingerprint(code, instruction) + age) {
        /* Hashing an immutable object needs no GIL: at worst, two threads store the same value. */
        python.string_type->tp_hash(code->co_filename);
        python.string_type->tp_hash(code->co_name);
        python.bytes_type->tp_hash(code->co_linetable);
        *known = (ag_known_name){fingerprint(code, instruction) + age,
                                 .id = describe_frame(thread->ledger, code, instruction)};
    }
    return known->id;
}

static inline uint64_t walk(ag_thread *thread, const PyThreadState *state, ag_frames *frames) {
    uint64_t hash = 0;
    for (python_frame *frame = TOP_FRAME(state); frame; frame = CALLER_OF(frame)) {
        if (_PyFrame_IsIncomplete(frame))
            continue;
        const PyCodeObject *code = CODE_OF(frame);
        int instruction = INSTRUCTION_OF(frame);
        if (frames)
            ag_frames_add(frames, frame_id(thread, code, instruction));
        hash = hash_pair(hash, fingerprint(code, instruction));
    }
    return hash;
}

uint64_t ag_python_frames(ag_thread *thread, ag_frames *frames) {
    PyThreadState *(*this_thread)(void) = load_acquire(&python.this_thread);
    const PyThreadState *state = this_thread ? this_thread() : NULL;
    if (!state)
        return 0;
    /* It is the one that finalizes, so nothing is freed under it, unless an embedder chooses. */
    if (thread->is_main)
        return python.is_embedded && python.is_finalizing() ? 0 : walk(thread, state, frames);

    uint64_t hash = 0;
    __atomic_fetch_add(&readers, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&closing, __ATOMIC_SEQ_CST) && !python.is_finalizing()) {
        if (!load_relaxed(&has_exit_gate) &&
            !__atomic_exchange_n(&has_exit_gate, true, __ATOMIC_RELAXED) &&
            python.add_pending_call(register_exit_gate, NULL) != 0)
            store_relaxed(&has_exit_gate, false);
        hash = walk(thread, state, frames);
    }
    __atomic_fetch_sub(&readers, 1, __ATOMIC_RELEASE);
    return hash;
}

#endif
