/* Reading, checking and changing the settings. */
#include "sim.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    MAX_PAIRS = 64,
    ATLAS_A2 = HAS_HBM | HAS_CAPTURE | HAS_HOST_REGISTER | HAS_WAIT_TIMEOUT | HAS_VALUE_WAITS |
               HAS_IPC_EVENTS,
};

/* The first is the default. Memory sizes are typical ones, as is the 310's count of notifies. */
static const Chip chips[] = {
    {"910B", "Ascend910B1", "Ascend910B[0-9]*", 1984, 65536, 8192, 2013, 64, 1, 32,
     ATLAS_A2 | HAS_POOLS},
    {"A3", "Ascend910_9391", "Ascend910_93*", 1984, 65536, 8192, 2013, 64, 1, 32, ATLAS_A2},
    {"950", "Ascend950PR_9599", "Ascend950*", 1984, 65536, 65535, 2014, 128, 1, 0,
     ATLAS_A2 | HAS_COUNTING_NOTIFIES},
    {"910", "Ascend910A", "Ascend910*", 2048, 65535, 1024, 2042, 32, 1, 32,
     HAS_HBM | HAS_WAIT_TIMEOUT},
    {"310P", "Ascend310P3", "Ascend310P*", 1024, 1023, 1024, 2042, 24, 2, 32, HAS_CAPTURE},
    {"310B", "Ascend310B1", "Ascend310B*", 512, 65536, 2048, 2010, 12, 1, 32, HAS_WAIT_TIMEOUT},
    {"310", "Ascend310", "Ascend310", 1024, 1024, 1024, 65500, 8, 1, 32, HAS_WAIT_TIMEOUT},
};

/* The library that imitates CANN 5 has a definition of its own. */
__attribute__((weak)) const char *default_cann = "9";

Settings settings;

static char load_error[PATH_MAX + 600];
static _Thread_local char refusal[512];
static int visible[MAX_DEVICES], visible_count;
static char *visible_list;

__attribute__((format(printf, 1, 2))) static const char *refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(refusal, sizeof refusal, format, arguments);
    va_end(arguments);
    return refusal;
}

/* Read a decimal number, whatever the locale. Returns what follows it, or NULL if there is none. */
static const char *read_number(const char *text, double *number) {
    double digits = 0, scale = 1;
    bool after_point = false, any = false;
    for (;; text++) {
        if (*text == '.' && !after_point) {
            after_point = true;
        } else if (*text >= '0' && *text <= '9') {
            digits = digits * 10 + (*text - '0');
            scale *= after_point ? 10 : 1;
            any = true;
        } else {
            *number = digits / scale;
            return any ? text + strspn(text, " ") : NULL;
        }
    }
}

static const char *read_count(const char *text, int64_t least, int64_t most, int64_t *count) {
    double number;
    const char *rest = read_number(text, &number);
    if (!rest || *rest || strchr(text, '.') || number < (double)least || number > (double)most)
        return refuse("is not a whole number from %" PRId64 " to %" PRId64, least, most);
    *count = (int64_t)number;
    return NULL;
}

static const char *read_size(const char *text, int64_t *size) {
    static const char prefixes[] = "kmgt", *wrong = "is not a size up to 64TiB, such as 512MiB";
    double number;
    const char *unit = read_number(text, &number);
    if (!unit)
        return wrong;
    const char *prefix = *unit ? strchr(prefixes, *unit | 0x20) : NULL;
    if (prefix) {
        unit++;
        for (const char *power = prefixes; power <= prefix; power++)
            number *= strcasecmp(unit, "b") ? 1024 : 1000;
        unit += (*unit | 0x20) == 'i';
    }
    if ((*unit && strcasecmp(unit, "b")) || number > 0x1p46)
        return wrong;
    *size = (int64_t)number;
    return NULL;
}

static const char *read_seconds(const char *text, double *seconds) {
    static const struct {
        const char *name;
        double length;
    } units[] = {{"", 1}, {"s", 1}, {"ms", 0.001}, {"m", 60}, {"min", 60}, {"h", 3600}};
    if (strcasecmp(text, "forever") == 0) {
        *seconds = INFINITY;
        return NULL;
    }
    const char *unit = read_number(text, seconds);
    for (size_t index = 0; unit && *seconds < 1e9 && index < sizeof units / sizeof *units; index++)
        if (strcasecmp(unit, units[index].name) == 0) {
            *seconds *= units[index].length;
            return NULL;
        }
    return "is not a number of seconds, or `forever`";
}

/* A relative path is fixed now, since the program may change folder. */
static const char *read_path(const char *text, char path[static PATH_MAX]) {
    char folder[PATH_MAX] = "";
    if (*text && *text != '/' && !getcwd(folder, sizeof folder))
        return "is relative to a folder that no longer exists";
    int length = snprintf(path, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", text);
    return length < PATH_MAX ? NULL : "is too long a path";
}

static const char *read_chip(const char *text, Settings *next) {
    const char *allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
    bool is_plain = strlen(text) < sizeof next->soc_name && !text[strspn(text, allowed)];
    for (const Chip *chip = chips; chip < chips + sizeof chips / sizeof *chips; chip++) {
        bool by_family = strcasecmp(text, chip->name) == 0;
        if (!by_family && !(is_plain && fnmatch(chip->soc_pattern, text, 0) == 0))
            continue;
        next->chip = chip;
        strcpy(next->soc_name, by_family ? chip->soc_name : text);
        next->limits[STREAMS] = chip->streams;
        next->limits[EVENT_IDS] = chip->events;
        next->limits[NOTIFIES] = chip->notifies;
        next->limits[BYTES] = chip->gibibytes << 30;
        next->queue = chip->queue;
        return NULL;
    }
    return "is not 310, 310P, 310B, 910, 910B, A3, 950 or a full name such as Ascend910B3";
}

static const char *read_setting(const char *name, const char *value, Settings *next) {
    if (strcmp(name, "chip") == 0)
        return read_chip(value, next);
    if (strcmp(name, "cann") == 0) {
        next->cann = generation_named(value);
        return next->cann ? NULL : "is not 5, 8.1, 8.5 or 9";
    }
    if (strcmp(name, "devices") == 0)
        return read_count(value, 0, MAX_DEVICES, &next->devices);
    if (strcmp(name, "streams") == 0)
        return read_count(value, 0, INT32_MAX, &next->limits[STREAMS]);
    if (strcmp(name, "events") == 0)
        return read_count(value, 0, INT32_MAX, &next->limits[EVENT_IDS]);
    if (strcmp(name, "late_ids") == 0)
        return read_count(value, 0, INT32_MAX, &next->late_ids);
    if (strcmp(name, "lasting_memory") == 0)
        return read_count(value, 0, 1, &next->lasting_memory);
    if (strcmp(name, "notifies") == 0)
        return read_count(value, 0, INT32_MAX, &next->limits[NOTIFIES]);
    if (strcmp(name, "queue") == 0)
        return read_count(value, 1, INT32_MAX, &next->queue);
    if (strcmp(name, "memory") == 0)
        return read_size(value, &next->limits[BYTES]);
    if (strcmp(name, "host_memory") == 0)
        return read_size(value, &next->host_memory);
    if (strcmp(name, "reclaim") == 0)
        return read_seconds(value, &next->reclaim);
    if (strcmp(name, "busy") == 0) {
        const char *problem = read_seconds(value, &next->busy_until);
        next->busy_until += now();
        return problem;
    }
    if (strcmp(name, "card") == 0)
        return read_path(value, next->card);
    if (strcmp(name, "report") == 0)
        return read_path(value, next->report);
    return "names no setting. There are chip, cann, devices, streams, events, late_ids, notifies, "
           "queue, memory, host_memory, lasting_memory, card, reclaim, busy and report";
}

static const char *frozen_setting(const Settings *next) {
    if (!sim.open_devices)
        return NULL;
    if (strcmp(next->soc_name, settings.soc_name))
        return "chip";
    if (next->cann != settings.cann)
        return "cann";
    if (next->devices != settings.devices)
        return "devices";
    return strcmp(next->card, settings.card) ? "card" : NULL;
}

/* The list ends at its first bad entry. One that does not ascend hides every device. */
static void find_visible_devices(void) {
    visible_count = 0;
    if (!visible_list) {
        for (; visible_count < settings.devices; visible_count++)
            visible[visible_count] = visible_count;
        return;
    }
    for (char *next = visible_list; *next >= '0' && *next <= '9'; next++) {
        long device = strtol(next, &next, 10);
        if (device >= settings.devices)
            break;
        if (visible_count && device <= visible[visible_count - 1]) {
            visible_count = 0;
            break;
        }
        visible[visible_count++] = (int)device;
        if (*next != ',')
            break;
    }
}

/* Apply all the pairs or none. Returns NULL, or what is wrong. */
static const char *apply(size_t count, const char *const *names, const char *const *values) {
    static Settings next;
    char problem[300];
    next = settings;
    /* A chip brings its own limits, so it goes first and the other settings override them. */
    for (int pass = 0; pass < 2; pass++)
        for (size_t index = 0; index < count; index++) {
            if ((strcmp(names[index], "chip") != 0) != pass)
                continue;
            const char *found = read_setting(names[index], values[index], &next);
            if (!found)
                continue;
            snprintf(problem, sizeof problem, "%.299s", found);
            return refuse("%.40s=%.80s %s", names[index], values[index], problem);
        }
    const char *frozen = frozen_setting(&next);
    if (frozen)
        return refuse("%s cannot change while a device is open. Close every device first", frozen);
    const char *unusable = strcmp(next.card, settings.card) ? card_join(next.card) : NULL;
    if (unusable)
        return refuse("card=%.300s cannot be used: %s", next.card, unusable);
    settings = next;
    find_visible_devices();
    announce_change();
    return NULL;
}

static char *trim(char *text) {
    text += strspn(text, " \t\r\n");
    for (char *end = text + strlen(text); end > text && strchr(" \t\r\n", end[-1]);)
        *--end = '\0';
    return text;
}

static const char *apply_list(char *list) {
    const char *names[MAX_PAIRS], *values[MAX_PAIRS];
    size_t count = 0;
    for (char *pair; (pair = strsep(&list, ","));) {
        char *name = trim(strsep(&pair, "="));
        if (!pair && !*name)
            continue;
        if (!pair)
            return refuse("`%.80s` is not of the form name=value", name);
        if (count == MAX_PAIRS)
            return refuse("it has more than %d settings", MAX_PAIRS);
        names[count] = name;
        values[count++] = trim(pair);
    }
    return apply(count, names, values);
}

void settings_load(void) {
    const char *problem = NULL;
    const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
    free(visible_list);
    visible_list = list ? must(strdup(list)) : NULL;
    if (settings.chip) { /* A forked child keeps its parent's settings, with a share of its own. */
        if ((problem = card_join(settings.card)))
            problem = refuse("card=%.300s cannot be used: %s", settings.card, problem);
    } else {
        settings = (Settings){.cann = generation_named(default_cann),
                              .devices = 2,
                              .host_memory = INT64_C(256) << 30,
                              .reclaim = 60};
        read_chip(chips[0].name, &settings);
        const char *variable = getenv("ACL_GUARD_SIM");
        char *copy = must(strdup(variable ? variable : ""));
        problem = apply_list(copy);
        free(copy);
    }
    find_visible_devices();
    if (problem)
        snprintf(load_error, sizeof load_error, "ACL_GUARD_SIM is wrong: %s", problem);
}

const char *settings_error(void) {
    return *load_error ? load_error : NULL;
}

int visible_devices(void) {
    return visible_count;
}

int physical_device(int device) {
    return visible[device];
}

API const char *aclsimSettingsError(void) {
    lock();
    const char *problem = settings_error();
    unlock();
    return problem;
}

/* Change `count` settings. Returns NULL, or why nothing was changed. */
API const char *aclsimConfigure(size_t count, const char *const *names, const char *const *values) {
    lock();
    const char *problem = apply(count, names, values);
    unlock();
    return problem;
}

static void write_seconds(FILE *out, const char *name, double seconds) {
    if (isinf(seconds))
        fprintf(out, ", \"%s\": \"forever\"", name);
    else /* As an exponent, which no locale can give a decimal comma. */
        fprintf(out, ", \"%s\": %.0fe-6", name, seconds > 0 ? seconds * 1e6 : 0);
}

/* The settings as JSON, for aclsimFreeText to free. */
API char *aclsimSettings(void) {
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    lock();
    bool is_usual = strcmp(settings.soc_name, settings.chip->soc_name) == 0;
    fprintf(out,
            "{\"chip\": \"%s\", \"cann\": %s, \"devices\": %" PRId64 ", \"streams\": %" PRId64
            ", \"events\": %" PRId64 ", \"notifies\": %" PRId64 ", \"queue\": %" PRId64
            ", \"memory\": %" PRId64 ", \"host_memory\": %" PRId64,
            is_usual ? settings.chip->name : settings.soc_name, settings.cann->name,
            settings.devices, settings.limits[STREAMS], settings.limits[EVENT_IDS],
            settings.limits[NOTIFIES], settings.queue, settings.limits[BYTES],
            settings.host_memory);
    fprintf(out, ", \"late_ids\": %" PRId64, settings.late_ids);
    fprintf(out, ", \"lasting_memory\": %" PRId64, settings.lasting_memory);
    write_seconds(out, "reclaim", settings.reclaim);
    write_seconds(out, "busy", settings.busy_until - now());
    fputs(", \"card\": ", out);
    write_json_string(out, settings.card);
    fputs(", \"report\": ", out);
    write_json_string(out, settings.report);
    unlock();
    fputc('}', out);
    fclose(out);
    return text;
}
