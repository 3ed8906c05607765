#include "proxy/audit/files/prune_note.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"

#define PREFIX "pruned."

enum {
    STATEMENT_MAX = 16 << 20,
};

struct audit_note {
    const char *file;
    struct audit_name first_kept;
    struct slice signature;
};

bool audit_note_parse(struct slice file, struct audit_name *first_kept, struct slice *signature)
{
    struct slice rest = slice_drop(file, strlen(PREFIX));
    if (!slice_starts_with(file, SLICE(PREFIX)) || rest.length <= AUDIT_SIGNATURE_DIGITS)
        return false;
    *signature = slice_drop(rest, rest.length - AUDIT_SIGNATURE_DIGITS);
    return audit_name_parse(slice_take(rest, rest.length - AUDIT_SIGNATURE_DIGITS - 1), first_kept);
}

static bool next_note(DIR *folder, struct audit_note *note)
{
    for (const struct dirent *entry = folder_next(folder); entry; entry = folder_next(folder)) {
        note->file = entry->d_name;
        if (audit_note_parse(slice_of(note->file), &note->first_kept, &note->signature))
            return true;
    }
    return false;
}

static DIR *open_folder(const struct audit_notes *notes, struct error *error)
{
    DIR *folder = opendir(notes->folder);
    if (!folder)
        error_set_errno(error, "cannot read %s", notes->folder);
    return folder;
}

size_t audit_skip_empty(const struct audit_catalog *known, const struct audit_catalog *present,
                        size_t index)
{
    for (size_t end = audit_catalog_chain_end(known, index); index + 1 < end; index++) {
        const struct audit_entry *file = audit_catalog_find(present, &known->entries[index].name);
        if (!file || file->size || known->entries[index].size)
            break;
    }
    return index;
}

/* The starts are in no order until the statement is written. */
static struct audit_name *find_start(const struct audit_notes *notes, const struct audit_name *name)
{
    for (size_t i = 0; i < notes->starts.count; i++) {
        if (audit_same_chain(&notes->starts.entries[i].name, name))
            return &notes->starts.entries[i].name;
    }
    return NULL;
}

static int compare_chains(const void *a, const void *b)
{
    return strcmp(((const struct audit_entry *)a)->name.chain,
                  ((const struct audit_entry *)b)->name.chain);
}

/* A chain that is whole is left out, so that a new one changes nothing. */
static void write_statement(struct audit_notes *notes, struct buffer *statement)
{
    struct audit_catalog *starts = &notes->starts;
    if (starts->count)
        qsort(starts->entries, starts->count, sizeof *starts->entries, compare_chains);
    buffer_append_text(statement, "coatcheck-pruned-1");
    for (size_t i = 0; i < starts->count; i++) {
        char file[AUDIT_FILE_NAME_SIZE];
        audit_name_format(&starts->entries[i].name, file);
        if (starts->entries[i].name.number > 1)
            buffer_printf(statement, " %s", file);
    }
}

static bool add_start(struct audit_notes *notes, const struct audit_name *name, struct error *error)
{
    return find_start(notes, name) ||
           audit_catalog_add(&notes->starts, &(struct audit_entry){.name = *name}, error);
}

static bool add_known_starts(struct audit_notes *notes, const struct audit_catalog *known,
                             const struct audit_catalog *present, struct error *error)
{
    for (size_t i = 0; i < known->count; i = audit_catalog_chain_end(known, i)) {
        if (!add_start(notes, &known->entries[audit_skip_empty(known, present, i)].name, error))
            return false;
    }
    return true;
}

bool audit_notes_read(struct audit_notes *notes, const struct audit_catalog *known,
                      const struct audit_catalog *present, struct error *error)
{
    SCOPED(folder_close) DIR *folder = opendir(notes->folder);
    if (!folder)
        return errno == ENOENT || error_set_errno(error, "cannot read %s", notes->folder);
    struct audit_note note;
    while (next_note(folder, &note)) {
        struct audit_name *start = find_start(notes, &note.first_kept);
        if (start && start->number < note.first_kept.number)
            *start = note.first_kept;
        if (!add_start(notes, &note.first_kept, error))
            return false;
    }
    if (!add_known_starts(notes, known, present, error))
        return false;
    SCOPED(buffer_release) struct buffer statement = BUFFER_UP_TO(STATEMENT_MAX);
    write_statement(notes, &statement);
    if (statement.failed)
        return error_no_memory(error);
    for (rewinddir(folder); next_note(folder, &note);) {
        notes->are_valid =
            audit_signer_check(notes->signer, buffer_view(&statement), note.signature);
        if (notes->are_valid)
            return true;
    }
    /*
     * No note is signed. Anyone who can write the folder can make a file with a note's name, so
     * what these claim is dropped, or the next pruning would sign it along with its own.
     */
    notes->starts.count = 0;
    return add_known_starts(notes, known, present, error);
}

uint32_t audit_notes_start(const struct audit_notes *notes, const struct audit_name *name)
{
    const struct audit_name *start = notes->are_valid ? find_start(notes, name) : NULL;
    return start ? start->number : 0;
}

/* Those of one chain but for `spared`, or with NULL for both, all. */
static bool remove_notes(const struct audit_notes *notes, const struct audit_name *chain,
                         const char *spared, struct error *error)
{
    SCOPED(folder_close) DIR *folder = open_folder(notes, error);
    for (struct audit_note note; folder && next_note(folder, &note);) {
        if (chain && (!audit_same_chain(chain, &note.first_kept) || strcmp(note.file, spared) == 0))
            continue;
        if (unlinkat(dirfd(folder), note.file, 0) != 0 && errno != ENOENT)
            return error_set_errno(error, "cannot remove a file from %s", notes->folder);
    }
    return folder != NULL;
}

bool audit_notes_add(struct audit_notes *notes, const char *path,
                     const struct audit_name *first_kept, struct error *error)
{
    if (!add_start(notes, first_kept, error))
        return false;
    find_start(notes, first_kept)->number = first_kept->number;
    SCOPED(buffer_release) struct buffer statement = BUFFER_UP_TO(STATEMENT_MAX);
    char kept[AUDIT_FILE_NAME_SIZE];
    audit_name_format(first_kept, kept);
    write_statement(notes, &statement);
    char signature[AUDIT_SIGNATURE_DIGITS + 1];
    if (statement.failed || !audit_signer_sign(notes->signer, buffer_view(&statement), signature))
        return error_set(error, "cannot sign the pruning");
    char file[NAME_MAX + 1];
    char note[PATH_MAX];
    (void)snprintf(file, sizeof file, PREFIX "%s.%s", kept, signature);
    if (!path_join(note, notes->folder, file, error))
        return false;
    if (rename(path, note) != 0)
        return error_set_errno(error, "cannot rename %s", path);
    notes->are_valid = true;
    return folder_sync(notes->folder, error) && remove_notes(notes, first_kept, file, error);
}

bool audit_notes_empty(const struct audit_notes *notes, struct error *error)
{
    SCOPED(folder_close) DIR *folder = open_folder(notes, error);
    for (struct audit_note note; folder && next_note(folder, &note);) {
        SCOPED(file_close)
        int fd = openat(dirfd(folder), note.file, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        struct stat status;
        /* A file with a second name is somebody's copy of the log. */
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink == 1 && ftruncate(fd, 0) != 0)
            return error_set_errno(error, "cannot empty a file in %s", notes->folder);
    }
    return folder != NULL;
}

bool audit_notes_remove(const struct audit_notes *notes, struct error *error)
{
    return remove_notes(notes, NULL, NULL, error);
}
