#include "proxy/audit/files/chain.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/policy/model/record.h"

/* It lies outside the log's folder, so that removing that cannot give a chain two writers. */
static int open_locks(const struct home *home, int flags, char path[static PATH_MAX])
{
    errno = ENAMETOOLONG;
    if (snprintf(path, PATH_MAX, "%s/audit.lock", home_path(home)) >= PATH_MAX)
        return -1;
    return open(path, flags | O_RDONLY | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
}

/* A chain's lock covers the one byte whose offset is the chain's name. */
static off_t byte_of(const char *chain)
{
    return strtoll(chain, NULL, 16);
}

/* The claim's lock stays -1 if its chain is in use. */
static bool try_lock(const struct home *home, struct audit_claim *claim, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    char path[PATH_MAX];
    SCOPED(file_close) int locks = open_locks(home, O_CREAT, path);
    return (locks >= 0 && file_try_lock(path, byte_of(claim->last.name.chain), &claim->lock)) ||
           error_set_errno(error, "cannot open %s/audit.lock", home_path(home));
}

bool audit_chain_try_locks(const struct home *home, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    char path[PATH_MAX];
    SCOPED(file_close) int locks = open_locks(home, O_RDWR | O_CREAT, path);
    return locks >= 0 || error_set_errno(error, "cannot open %s/audit.lock", home_path(home));
}

bool audit_chain_is_live(const struct home *home, const char *chain)
{
    ACT_AS_OWNER(home_owner(home));
    char path[PATH_MAX];
    SCOPED(file_close) int locks = open_locks(home, 0, path);
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte_of(chain), .l_len = 1};
    return locks >= 0 && fcntl(locks, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* A copy of a home may have no such file, and then has no writers either. */
static bool can_see_locks(const struct home *home)
{
    ACT_AS_OWNER(home_owner(home));
    char path[PATH_MAX];
    SCOPED(file_close) int locks = open_locks(home, 0, path);
    return locks >= 0 || errno == ENOENT;
}

/* The files are looked at last, since a writer may add to them up to the moment that it goes. */
bool audit_chain_is_abandoned(const struct home *home, const struct audit_name *chain,
                              struct audit_place end)
{
    SCOPED(audit_catalog_release) struct audit_catalog files = {0};
    SCOPED(audit_source_release) struct audit_source source = {.folder = home_audit_path(home)};
    if (!can_see_locks(home) || audit_chain_is_live(home, chain->chain) ||
        !audit_catalog_from_folder(&files, source.folder, ERROR_IGNORED))
        return false;
    size_t first = audit_catalog_chain_start(&files, chain);
    for (size_t i = audit_catalog_chain_end(&files, first);
         i-- > first && files.entries[i].name.number >= end.file;) {
        const struct audit_name *file = &files.entries[i].name;
        uint64_t offset = file->number == end.file ? end.offset : 0;
        struct slice text;
        enum audit_read read = audit_source_read(&source, file, &offset, &text, ERROR_IGNORED);
        if (read != AUDIT_READ_END && read != AUDIT_READ_TORN)
            return false;
    }
    return true;
}

static bool lock_this_chain(const struct home *home, const char *chain, struct audit_claim *claim,
                            struct error *error)
{
    memcpy(claim->last.name.chain, chain, AUDIT_CHAIN_DIGITS);
    return try_lock(home, claim, error) &&
           (claim->lock >= 0 || error_set(error, "the chain %s is in use", chain));
}

static bool continues(struct audit_signer *signer, const char *chain, struct slice text,
                      struct audit_head *head)
{
    struct audit_line line;
    if (!audit_line_parse(text, &line))
        return false;
    struct audit_header header = {.previous = *head};
    if (line.kind == AUDIT_KIND_FILE && (!audit_header_parse(text, &header, ERROR_IGNORED) ||
                                         !audit_line_is_authentic(signer, chain, &line)))
        return false;
    if (!audit_line_follows(signer->hasher, &header.previous, &line))
        return false;
    *head = line.head;
    return true;
}

/* Moves `head` over what a file holds beyond the store's knowledge, for as long as that chains. */
static bool replay(const struct home *home, struct audit_signer *signer,
                   const struct audit_entry *entry, struct audit_head *head, struct error *error)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = home_audit_path(home)};
    if (entry->size)
        *head = entry->head;
    for (uint64_t offset = entry->size;;) {
        struct slice text;
        enum audit_read read = audit_source_read(&source, &entry->name, &offset, &text, error);
        if (read != AUDIT_READ_LINE || !continues(signer, entry->name.chain, text, head))
            return read != AUDIT_READ_ERROR;
    }
}

bool audit_chain_find_head(const struct home *home, struct audit_signer *signer,
                           const struct audit_catalog *catalog, struct audit_claim *claim,
                           struct error *error)
{
    size_t first = audit_catalog_chain_start(catalog, &claim->last.name);
    size_t end = audit_catalog_chain_end(catalog, first);
    for (size_t i = first; i < end; i++) {
        if (catalog->entries[i].size)
            first = i;
    }
    struct audit_head head = audit_head_origin();
    for (size_t i = first; i < end; i++) {
        if (!replay(home, signer, &catalog->entries[i], &head, error))
            return false;
        claim->last = catalog->entries[i];
        claim->crashed = !claim->last.closed || !audit_head_equal(&head, &claim->last.head);
    }
    claim->last.head = head;
    return true;
}

/* `*head` is the origin if the header that should tell is not the file's own. */
static bool find_end(const struct home *home, struct audit_signer *signer,
                     const struct audit_catalog *catalog, size_t index, struct audit_head *head,
                     struct error *error)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = home_audit_path(home)};
    for (size_t i = index + 1; i < audit_catalog_chain_end(catalog, index); i++) {
        const struct audit_name *name = &catalog->entries[i].name;
        struct slice text = {0};
        enum audit_read read = audit_source_read(&source, name, &(uint64_t){0}, &text, error);
        if (read == AUDIT_READ_END || read == AUDIT_READ_TORN)
            continue;
        struct audit_header header;
        *head = audit_head_origin();
        if (read == AUDIT_READ_LINE && audit_kind_of(text) == AUDIT_KIND_FILE &&
            audit_header_parse(text, &header, error) && header.number == name->number &&
            continues(signer, name->chain, text, head))
            *head = header.previous;
        return read != AUDIT_READ_ERROR;
    }
    struct audit_claim found = {.last = catalog->entries[index]};
    bool is_found = audit_chain_find_head(home, signer, catalog, &found, error);
    *head = found.last.head;
    return is_found;
}

bool audit_chain_check_file(const struct home *home, struct audit_signer *signer,
                            const struct audit_catalog *catalog, size_t index, bool *is_whole,
                            struct error *error)
{
    const struct audit_entry from_start = {.name = catalog->entries[index].name};
    struct audit_head reached = audit_head_origin();
    struct audit_head due;
    if (!replay(home, signer, &from_start, &reached, error) ||
        !find_end(home, signer, catalog, index, &due, error))
        return false;
    *is_whole = reached.seq && audit_head_equal(&reached, &due);
    return true;
}

/* The store is read again under the lock: the last writer may have only just finished. */
static bool read_claimed(const struct home *home, struct audit_signer *signer,
                         struct audit_claim *claim, struct error *error)
{
    SCOPED(audit_catalog_release) struct audit_catalog catalog = {0};
    if (audit_catalog_from_store(&catalog, home, error) &&
        audit_chain_find_head(home, signer, &catalog, claim, error))
        return true;
    file_close(&claim->lock);
    return false;
}

/*
 * The claim's lock stays -1 if no chain is idle. A worker that was taken over may have left one
 * with no numbers to spare, which must not keep later writers from recording.
 */
static bool claim_idle(const struct home *home, struct audit_signer *signer,
                       struct audit_claim *claim, struct error *error)
{
    SCOPED(audit_catalog_release) struct audit_catalog catalog = {0};
    if (!audit_catalog_from_store(&catalog, home, error))
        return false;
    for (size_t i = 0; i < catalog.count; i = audit_catalog_chain_end(&catalog, i)) {
        memcpy(claim->last.name.chain, catalog.entries[i].name.chain, AUDIT_CHAIN_DIGITS);
        if (!try_lock(home, claim, error) ||
            (claim->lock >= 0 && !read_claimed(home, signer, claim, error)))
            return false;
        if (claim->lock >= 0 && claim->last.head.seq < AUDIT_SEQ_MAX / 2)
            return true;
        file_close(&claim->lock);
        *claim = (struct audit_claim){.lock = -1};
    }
    return true;
}

bool audit_chain_claim(const struct home *home, struct audit_signer *signer, const char *chain,
                       struct audit_claim *claim, struct error *error)
{
    *claim = (struct audit_claim){.lock = -1};
    if (!chain && !claim_idle(home, signer, claim, error))
        return false;
    if (claim->lock >= 0)
        return true;
    char fresh[AUDIT_CHAIN_DIGITS + 1];
    return (chain || record_random_text(fresh, sizeof fresh, error)) &&
           lock_this_chain(home, chain ? chain : fresh, claim, error) &&
           read_claimed(home, signer, claim, error);
}
