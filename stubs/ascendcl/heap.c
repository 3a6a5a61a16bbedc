/* The address space behind device and pinned memory.
 *
 * A span is one mapping, cut into slots of one power-of-two size. Spans are never unmapped: a
 * freed address is therefore always known to be ours, and using it cannot crash. Only the pages
 * that are touched cost anything. */
#include "work.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    SMALLEST_CLASS = 6,
    SPAN_CLASS = 20,
    SCRIBBLE = 0xA5,
    SCRIBBLE_SIZE = 64 << 10, /* Of each block; a whole page on any machine. */
    SCRIBBLE_BUDGET = 16 << 20,
};

struct Slot {
    Span *span;
    Block *owner;
    Slot *next_spare;
    bool scribbled;
};

struct Span {
    char *start;
    size_t size;
    int size_class;
    bool on_host;
    Slot slots[];
};

/* How many spans start at or below `address`. */
static size_t spans_up_to(const void *address) {
    size_t low = 0, high = sim.span_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)sim.spans[middle]->start <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static char *slot_start(const Slot *slot) {
    return slot->span->start + ((size_t)(slot - slot->span->slots) << slot->span->size_class);
}

static void make_spare(Slot *slot) {
    Slot **spare = &sim.spare_slots[slot->span->on_host][slot->span->size_class];
    slot->owner = NULL;
    slot->next_spare = *spare;
    *spare = slot;
}

static bool add_span(bool on_host, int size_class) {
    size_t count = size_class < SPAN_CLASS ? (size_t)1 << (SPAN_CLASS - size_class) : 1;
    size_t size = count << size_class;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return false;
    madvise(start, size, MADV_NOHUGEPAGE);
    Span *span = must(calloc(1, sizeof *span + count * sizeof(Slot)));
    *span = (Span){start, size, size_class, on_host};
    while (count--) {
        span->slots[count].span = span;
        make_spare(&span->slots[count]);
    }
    if (sim.span_count == sim.span_capacity) {
        sim.span_capacity = sim.span_capacity * 2 + 16;
        sim.spans = must(realloc(sim.spans, sim.span_capacity * sizeof *sim.spans));
    }
    size_t index = spans_up_to(start);
    memmove(&sim.spans[index + 1], &sim.spans[index], (sim.span_count++ - index) * sizeof span);
    sim.spans[index] = span;
    return true;
}

/* Fresh memory is not zero on hardware. Pages cost, so only so many are dirtied to show it. */
static void scribble(Slot *slot, size_t size) {
    size_t slot_size = (size_t)1 << slot->span->size_class;
    if (!slot->scribbled && sim.scribbled < SCRIBBLE_BUDGET) {
        slot->scribbled = true;
        sim.scribbled += slot_size < SCRIBBLE_SIZE ? slot_size : SCRIBBLE_SIZE;
    }
    if (slot->scribbled)
        memset(slot_start(slot), SCRIBBLE, size < SCRIBBLE_SIZE ? size : SCRIBBLE_SIZE);
}

/* Find `size` bytes for `owner`, most recently freed first. Returns NULL if the kernel refuses. */
Slot *heap_take(bool on_host, size_t size, Block *owner, char **start) {
    int size_class = SMALLEST_CLASS;
    while (size_class < SIZE_CLASSES && ((size_t)1 << size_class) < size)
        size_class++;
    if (size_class == SIZE_CLASSES)
        return NULL;
    Slot **spare = &sim.spare_slots[on_host][size_class];
    if (!*spare && !add_span(on_host, size_class))
        return NULL;
    Slot *slot = *spare;
    *spare = slot->next_spare;
    slot->owner = owner;
    scribble(slot, size);
    *start = slot_start(slot);
    return slot;
}

void heap_give(Slot *slot) {
    if (slot->span->size_class > SPAN_CLASS)
        madvise(slot_start(slot) + SCRIBBLE_SIZE, slot->span->size - SCRIBBLE_SIZE, MADV_DONTNEED);
    make_spare(slot);
}

/* Whether `address` is the heap's. If so, `owner` gets the block there, or NULL if it is free. */
bool heap_find(const void *address, Block **owner) {
    size_t index = spans_up_to(address);
    Span *span = index ? sim.spans[index - 1] : NULL;
    if (!span || (uintptr_t)address - (uintptr_t)span->start >= span->size)
        return false;
    *owner = span->slots[((uintptr_t)address - (uintptr_t)span->start) >> span->size_class].owner;
    return true;
}
