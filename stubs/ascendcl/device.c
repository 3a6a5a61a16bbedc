/* Devices, contexts, and what their ends release implicitly. */
#include "work.h"

static _Thread_local struct {
    Context *context;
    uint64_t serial;
    bool by_set_device;
} current;

void forget_context(void) {
    current.context = NULL;
}

void bind_thread(Context *context, bool by_set_device) {
    current.context = context;
    current.serial = context->serial;
    current.by_set_device = by_set_device;
}

/* A default context keeps its address, so a thread that has not yet noticed a reset is bound again
 * when the device is next set. One that has noticed stays unbound. */
aclError bound_context(Context **context) {
    Context *found = object_find(CONTEXT, (uintptr_t)current.context);
    if (!found || found->serial != current.serial) {
        forget_context();
        return fail(RT_CONTEXT_NULL, "The context is empty. Call aclrtSetDevice or "
                                     "aclrtSetCurrentContext on this thread");
    }
    *context = found;
    return OK;
}

/* Whether another thread has reset this thread's device, and no call here has noticed yet. */
bool has_lost_device(void) {
    return current.context && !current.serial && !object_find(CONTEXT, (uintptr_t)current.context);
}

static aclError set_device(int32_t device);

/* Under `defaultDevice`, a thread with no context sets that device, unseen by the program. */
aclError current_context(Context **context) {
    if (!current.context && sim.has_default_device)
        set_device(sim.default_device);
    return bound_context(context);
}

aclError current_device(int *device) {
    Context *context;
    TRY(current_context(&context));
    *device = context->object.device;
    return OK;
}

aclError check_settings(void) {
    return settings_error() ? fail(INVALID_PARAM, "%s", settings_error()) : OK;
}

static aclError count_devices(uint32_t *count) {
    REQUIRE(count != NULL);
    TRY(check_settings());
    if (!visible_devices())
        return fail(RT_NO_DEVICE,
                    "there is no device, or ASCEND_RT_VISIBLE_DEVICES hides them all");
    *count = (uint32_t)visible_devices();
    return OK;
}

aclError check_device(int32_t device) {
    uint32_t count;
    TRY(count_devices(&count));
    if ((uint32_t)device >= count)
        return fail(RT_INVALID_DEVICEID, "device %d is outside the valid range [0, %u)", device,
                    count);
    return OK;
}

aclError require_feature(unsigned feature) {
    if (!(settings.chip->features & feature))
        return fail(RT_FEATURE_NOT_SUPPORT, "%s does not support this call", settings.soc_name);
    return OK;
}

static bool outlives_device(const Object *object) {
    Kind kind = object->kind;
    return settings.lasting_memory &&
           (kind == PHYSICAL_MEMORY || kind == MAPPING || kind == VIRTUAL_RANGE ||
            (kind == DEVICE_MEMORY && ((const Block *)object)->is_managed));
}

/* The driver takes back all that is on the device. Pinned memory and host objects are not. */
static void close_device(int device) {
    for (Kind kind = KIND_COUNT; kind-- > 0;) {
        Object *object = LIST_FIRST(&sim.objects[kind]);
        while (object) {
            Object *next = LIST_NEXT(object, of_kind); /* Closing affects only other kinds. */
            if (object->device == device && !outlives_device(object))
                object_reclaim(object);
            object = next;
        }
    }
    return_late_ids(device);
    card_give(device, STREAMS, 1);
    sim.open_devices--;
}

static void on_context_close(Object *object) {
    Context *context = (Context *)object;
    close_graphs(context);
    close_streams(context);
    card_give(object->device, STREAMS, context->hidden_streams);
    if (--sim.devices[object->device].contexts == 0)
        close_device(object->device);
}

/* Open the device's default context, or else a new one. The device has one stream of its own. */
static aclError open_context(int device, bool is_default, Context **opened) {
    Device *state = &sim.devices[device];
    if (!state->contexts && now() < settings.busy_until)
        return fail(RT_DEV_SETUP_ERROR, "The resources are busy: device %d cannot be opened",
                    device);
    int hidden_streams = settings.chip->default_streams - 1;
    if (!card_take(device, STREAMS, hidden_streams + !state->contexts))
        return exhausted(device, STREAMS);
    sim.open_devices += !state->contexts++;
    Context *context = &state->primary;
    if (is_default) {
        context->object.references = 1; /* Never freed. */
        object_open(&context->object, CONTEXT, (uintptr_t)context, device);
        object_set_internal(&context->object, true);
    } else {
        context = object_new(CONTEXT, sizeof *context, device);
    }
    sim.serial++;
    context->serial = is_default ? 0 : sim.serial;
    context->object.on_close = on_context_close;
    context->hidden_streams = hidden_streams;
    context->fault = OK;
    aclError error = stream_open(context, 0, &context->default_stream);
    if (error) {
        object_close(context);
        return error;
    }
    object_set_internal(&context->default_stream->object, true);
    *opened = context;
    return OK;
}

/* Block until the context's streams have run dry, or have failed. */
static void await_streams(Context *context) {
    hold_for_call(&context->object);
    close_graphs(context);
    synchronize_context(context, -1);
}

static aclError set_device(int32_t device) {
    TRY(check_device(device));
    Context *context = &sim.devices[device].primary;
    if (!context->object.open)
        TRY(open_context(device, true, &context));
    sim.devices[device].set_count++;
    bind_thread(context, true);
    return OK;
}

static aclError reset_device(int32_t device, bool force) {
    TRY(check_device(device));
    Device *state = &sim.devices[device];
    if (!state->set_count)
        return fail(RT_CONTEXT_RELEASE_ERROR, "device %d has not been set", device);
    state->set_count = force || !cann_has(COUNTS_RESETS) ? 0 : state->set_count - 1;
    if (!state->set_count && !force)
        await_streams(&state->primary);
    if (state->set_count) /* Perhaps by another thread, during the wait. */
        return OK;
    object_close(&state->primary);
    /* A thread that aclrtSetDevice bound is unbound even if it was to another device. */
    if (current.by_set_device || current.context == &state->primary)
        forget_context();
    return OK;
}

static aclError force_reset(int32_t device) {
    aclError error = reset_device(device, true);
    return error ? fail_leaving(ERROR_TEXT | LOG_LINES, error, "device %d is not set", device) : OK;
}

static aclError create_context(aclrtContext *handle, int32_t device) {
    Context *context = NULL;
    REQUIRE(handle != NULL);
    TRY(check_device(device));
    TRY(open_context(device, false, &context));
    bind_thread(context, false);
    *handle = context;
    return OK;
}

/* The vendor's runtime keeps a set of its contexts, so a stale one is an error and no hazard. */
static aclError destroy_context(aclrtContext handle) {
    REQUIRE(handle != NULL);
    Context *context = object_find(CONTEXT, (uintptr_t)handle);
    if (!context || context->object.internal)
        return fail(RT_CONTEXT_NULL, "%p is not a live context from aclrtCreateContext", handle);
    await_streams(context);
    object_close(context);
    if (current.context == context)
        forget_context();
    return OK;
}

static aclError set_current_context(aclrtContext handle) {
    REQUIRE(handle != NULL);
    Context *context = object_find(CONTEXT, (uintptr_t)handle);
    if (!context)
        return fail(RT_PARAM_INVALID, "%p is not a live context", handle);
    bind_thread(context, false);
    return OK;
}

static aclError get_current_context(aclrtContext *handle) {
    Context *context = NULL;
    REQUIRE(handle != NULL);
    if (bound_context(&context) && cann_has(REFUSES_NO_CONTEXT))
        return fail_leaving(NO_TRACE, RT_CONTEXT_NULL, "this thread has no context");
    *handle = context;
    return OK;
}

/* Answers without setting the default device. */
aclError get_device(int32_t *device) {
    Context *context = NULL;
    REQUIRE(device != NULL);
    if (bound_context(&context) && !sim.has_default_device)
        return fail_leaving(NO_TRACE, RT_CONTEXT_NULL, "this thread has no context");
    *device = context ? context->object.device : sim.default_device;
    return OK;
}

static aclError get_default_stream(aclrtStream *stream) {
    Context *context;
    REQUIRE(stream != NULL);
    TRY(current_context(&context));
    *stream = context->default_stream;
    return OK;
}

static aclError get_primary_state(int32_t device, const uint32_t *flags, int32_t *active) {
    REQUIRE(active != NULL && flags == NULL);
    TRY(check_device(device));
    *active = sim.devices[device].set_count > 0;
    return OK;
}

API aclError aclrtGetDeviceCount(uint32_t *count) {
    return CALL(count_devices(count));
}

API aclError aclrtSetDevice(int32_t deviceId) {
    return CALL(set_device(deviceId));
}

API aclError aclrtResetDevice(int32_t deviceId) {
    return CALL(reset_device(deviceId, false));
}

API aclError aclrtResetDeviceForce(int32_t deviceId) {
    return CALL(force_reset(deviceId));
}

API aclError aclrtGetDevice(int32_t *deviceId) {
    return CALL(get_device(deviceId));
}

API aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId) {
    return CALL(create_context(context, deviceId));
}

API aclError aclrtDestroyContext(aclrtContext context) {
    return CALL(destroy_context(context));
}

API aclError aclrtSetCurrentContext(aclrtContext context) {
    return CALL(set_current_context(context));
}

API aclError aclrtGetCurrentContext(aclrtContext *context) {
    return CALL(get_current_context(context));
}

API aclError aclrtCtxGetCurrentDefaultStream(aclrtStream *stream) {
    return CALL(get_default_stream(stream));
}

API aclError aclrtGetPrimaryCtxState(int32_t deviceId, uint32_t *flags, int32_t *active) {
    return CALL(get_primary_state(deviceId, flags, active));
}
