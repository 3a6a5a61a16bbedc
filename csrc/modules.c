#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base.h"
#include "interpose.h"

uint64_t ag_unload_count;

/* A child that is forked during a walk inherits the loader's list locked, and hangs at its next
 * dlopen or exception. So a fork waits for ours, though not for ever. */
static pthread_mutex_t walking = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void pause_walks(void) {
    pthread_mutex_timedlock(&walking, &(struct timespec){.tv_sec = time(NULL) + 5});
}

static void resume_walks(void) {
    pthread_mutex_unlock(&walking); /* Refused, harmlessly, if the wait ran out. */
}

static void forget_walks(void) {
    walking = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(pause_walks, resume_walks, forget_walks);
}

int ag_each_module(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    pthread_mutex_lock(&walking);
    int result = dl_iterate_phdr(visit, data);
    pthread_mutex_unlock(&walking);
    return result;
}

static const ElfW(Phdr) *
    find_segment(const struct dl_phdr_info *info, ElfW(Word) type, const void *address) {
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum;
         segment++) {
        uintptr_t offset = (uintptr_t)address - info->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == type && (!address || offset < segment->p_memsz))
            return segment;
    }
    return NULL;
}

bool ag_module_holds(const struct dl_phdr_info *info, const void *address) {
    return find_segment(info, PT_LOAD, address) != NULL;
}

bool ag_module_open(ag_module *module, const struct dl_phdr_info *info) {
    *module = (ag_module){.info = info};
    const ElfW(Phdr) *dynamic = find_segment(info, PT_DYNAMIC, NULL);
    if (!dynamic)
        return false;
    for (const ElfW(Dyn) *entry = (void *)(info->dlpi_addr + dynamic->p_vaddr); entry->d_tag;
         entry++) {
        /* The loader has added the load address, unless the section is read-only. */
        uintptr_t value = entry->d_un.d_ptr;
        void *address = (void *)(value < info->dlpi_addr ? value + info->dlpi_addr : value);
        if (entry->d_tag == DT_SYMTAB)
            module->symbols = address;
        else if (entry->d_tag == DT_STRTAB)
            module->strings = address;
        else if (entry->d_tag == DT_GNU_HASH)
            module->gnu_hash = address;
        else if (entry->d_tag == DT_HASH)
            module->sysv_hash = address;
        else if (entry->d_tag == DT_RELA || entry->d_tag == DT_JMPREL)
            module->relocations[entry->d_tag == DT_JMPREL].entries = address;
        else if (entry->d_tag == DT_RELASZ || entry->d_tag == DT_PLTRELSZ)
            module->relocations[entry->d_tag == DT_PLTRELSZ].count = value / sizeof(ElfW(Rela));
    }
    return module->symbols && module->strings && (module->gnu_hash || module->sysv_hash);
}

typedef struct {
    uint32_t bucket_count, first_symbol;
    const uint32_t *buckets, *hashes; /* A chain ends at an odd hash. */
} gnu_table;

static gnu_table read_gnu_table(const uint32_t *words) {
    const uint32_t *buckets = words + 4 + words[2] * (sizeof(ElfW(Addr)) / sizeof *words);
    return (gnu_table){words[0], words[1], buckets, buckets + words[0]};
}

static bool is_export(const ag_module *module, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = &module->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
           strcmp(module->strings + symbol->st_name, name) == 0;
}

static uint32_t find_by_gnu_hash(const ag_module *module, const char *name) {
    gnu_table table = read_gnu_table(module->gnu_hash);
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    for (uint32_t index = table.buckets[hash % table.bucket_count]; index; index++) {
        uint32_t entry = table.hashes[index - table.first_symbol];
        if ((entry | 1) == (hash | 1) && is_export(module, index, name))
            return index;
        if (entry & 1)
            break;
    }
    return 0;
}

static uint32_t find_by_sysv_hash(const ag_module *module, const char *name) {
    uint32_t bucket_count = module->sysv_hash[0], hash = 0;
    const uint32_t *buckets = module->sysv_hash + 2, *chains = buckets + bucket_count;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (uint8_t)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    uint32_t index = buckets[hash % bucket_count];
    while (index && !is_export(module, index, name))
        index = chains[index];
    return index;
}

ElfW(Sym) * ag_module_find(const ag_module *module, const char *name) {
    uint32_t index =
        module->gnu_hash ? find_by_gnu_hash(module, name) : find_by_sysv_hash(module, name);
    return index ? &module->symbols[index] : NULL;
}

bool ag_module_imports(const ag_module *module, const char *name) {
    for (size_t table = 0; table < LENGTH(module->relocations); table++) {
        for (size_t at = 0; at < module->relocations[table].count; at++) {
            size_t index = ELF64_R_SYM(module->relocations[table].entries[at].r_info);
            if (strcmp(module->strings + module->symbols[index].st_name, name) == 0)
                return true;
        }
    }
    return false;
}

size_t ag_module_symbol_count(const ag_module *module) {
    if (module->sysv_hash)
        return module->sysv_hash[1];
    gnu_table table = read_gnu_table(module->gnu_hash);
    uint32_t last = 0;
    for (uint32_t at = 0; at < table.bucket_count; at++)
        last = table.buckets[at] > last ? table.buckets[at] : last;
    if (!last)
        return table.first_symbol;
    while (!(table.hashes[last - table.first_symbol] & 1))
        last++;
    return last + 1;
}

/* On aarch64 the symbols share a segment with code, which must stay executable throughout. */
static int protection_of(const ag_module *module, const void *word, uintptr_t page_mask) {
    const struct dl_phdr_info *info = module->info;
    const ElfW(Phdr) *sealed = find_segment(info, PT_GNU_RELRO, word);
    const ElfW(Phdr) *segment = find_segment(info, PT_LOAD, word);
    /* The loader seals whole pages only. */
    if (!segment ||
        (sealed &&
         (uintptr_t)word < ((info->dlpi_addr + sealed->p_vaddr + sealed->p_memsz) & page_mask)))
        return PROT_READ;
    return PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
           (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

bool ag_module_replace(const ag_module *module, uintptr_t *word, uintptr_t old, uintptr_t new) {
    size_t page_size = (size_t)getpagesize();
    void *page = (void *)((uintptr_t)word & -page_size);
    int protection = protection_of(module, word, -page_size);
    bool is_sealed = !(protection & PROT_WRITE);
    if (is_sealed && mprotect(page, page_size, protection | PROT_WRITE) != 0)
        return false;
    __atomic_compare_exchange_n(word, &old, new, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    if (is_sealed)
        mprotect(page, page_size, protection);
    return true;
}

typedef struct {
    const void *address;
    char *path;
    uintptr_t *base;
} module_search;

static int match_module(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    module_search *search = data;
    if (!ag_module_holds(info, search->address))
        return 0;
    snprintf(search->path, PATH_MAX, "%s", info->dlpi_name);
    *search->base = info->dlpi_addr;
    return 1;
}

/* dladdr would wait for any library's constructor to finish, which may be waiting for us. */
bool ag_module_at(const void *address, char path[PATH_MAX], uintptr_t *base) {
    return address && ag_each_module(match_module, &(module_search){address, path, base});
}

/* The loader counts the modules of every namespace, but lists only those of ours. */
static int count_unlisted(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    long long *left = count;
    *left = (*left < 0 ? (long long)(info->dlpi_adds - info->dlpi_subs) : *left) - 1;
    return 0;
}

bool ag_find_foreign_runtime(char path[PATH_MAX]) {
    long long unlisted = -1;
    ag_each_module(count_unlisted, &unlisted);
    FILE *maps = unlisted ? fopen("/proc/self/maps", "re") : NULL;
    if (!maps)
        return false;
    bool is_found = false;
    char line[PATH_MAX];
    while (!is_found && fgets(line, sizeof line, maps)) {
        uintptr_t start, base;
        if (!strstr(line, "/libascendcl.so") && !strstr(line, "/libacl_rt.so"))
            continue;
        is_found = strstr(line, " r-xp ") && sscanf(line, "%lx", &start) == 1 &&
                   !ag_module_at((const void *)start, path, &base) &&
                   sscanf(strchr(line, '/'), "%[^\n]", path) == 1;
    }
    fclose(maps);
    return is_found;
}

static bool find_build_id(const char *notes, size_t size, size_t align, char hex[AG_BUILD_SIZE]) {
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)(notes + at);
        size_t start = (at + sizeof *note + note->n_namesz + align - 1) & -align;
        if (note->n_type == NT_GNU_BUILD_ID && start + note->n_descsz <= size &&
            note->n_namesz == 4 && memcmp(note + 1, "GNU", 4) == 0) {
            for (size_t byte = 0; byte < note->n_descsz && byte < AG_BUILD_SIZE / 2; byte++)
                snprintf(hex + 2 * byte, 3, "%02x", (uint8_t)notes[start + byte]);
            return note->n_descsz > 0;
        }
        at = (start + note->n_descsz + align - 1) & -align;
    }
    return false;
}

typedef struct {
    const void *address;
    char *hex;
} build_search;

static int match_build_id(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    const build_search *search = data;
    if (!ag_module_holds(info, search->address))
        return 0;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum;
         segment++) {
        const char *notes = (const char *)(info->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE && ag_module_holds(info, notes) &&
            find_build_id(notes, segment->p_filesz, segment->p_align == 8 ? 8 : 4, search->hex))
            return 1;
    }
    return 0;
}

bool ag_module_build_id(const void *address, char hex[AG_BUILD_SIZE]) {
    return ag_each_module(match_build_id, &(build_search){address, hex});
}
