/* Just enough JSON to check aclInit's file and to find a member in it. */
#include "sim.h"

#include <string.h>

enum { MAX_DEPTH = 10 };

static const char *skip_space(const char *text) {
    return text + strspn(text, " \t\r\n");
}

/* Each of these returns what follows the thing at `text`, or NULL if that is malformed. */
static const char *skip_value(const char *text, int depth);

static const char *skip_string(const char *text) {
    if (*text++ != '"')
        return NULL;
    while ((unsigned char)*text >= ' ' && *text != '"')
        text += *text == '\\' && text[1] ? 2 : 1;
    return *text == '"' ? skip_space(text + 1) : NULL;
}

static const char *skip_key(const char *text) {
    text = skip_string(text);
    return text && *text == ':' ? skip_space(text + 1) : NULL;
}

static const char *skip_items(const char *text, char closer, int depth) {
    if (*skip_space(text + 1) == closer)
        return skip_space(skip_space(text + 1) + 1);
    do {
        text = skip_space(text + 1);
        text = closer == '}' ? skip_key(text) : text;
        text = text ? skip_value(text, depth + 1) : NULL;
    } while (text && *text == ',');
    return text && *text == closer ? skip_space(text + 1) : NULL;
}

static const char *skip_value(const char *text, int depth) {
    static const char *const words[] = {"true", "false", "null"};
    if (*text == '{' || *text == '[')
        return depth < MAX_DEPTH ? skip_items(text, *text == '{' ? '}' : ']', depth) : NULL;
    for (size_t index = 0; index < sizeof words / sizeof *words; index++)
        if (strncmp(text, words[index], strlen(words[index])) == 0)
            return skip_space(text + strlen(words[index]));
    if (strspn(text + (*text == '-'), "0123456789"))
        return skip_space(text + strspn(text, "0123456789+-.eE"));
    return skip_string(text);
}

bool json_is_valid(const char *text) {
    text = skip_value(skip_space(text), 0);
    return text && !*text;
}

/* Where the member's value starts, or NULL. `object` is valid JSON, or NULL. */
const char *json_member(const char *object, const char *name) {
    if (!object || *(object = skip_space(object)) != '{')
        return NULL;
    const char *key = skip_space(object + 1);
    while (*key == '"') {
        if (strncmp(key + 1, name, strlen(name)) == 0 && key[strlen(name) + 1] == '"')
            return skip_key(key);
        key = skip_value(skip_key(key), 0);
        key = *key == ',' ? skip_space(key + 1) : key;
    }
    return NULL;
}
