#include "proxy/audit/files/verify.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proxy/audit/files/prune.h"
#include "proxy/audit/files/prune_note.h"
#include "proxy/audit/files/source.h"
#include "proxy/base/file.h"

struct check {
    const struct audit_inspection *inspection;
    struct audit_totals *totals;
    struct audit_signer signer;
    struct audit_source source;
    struct audit_catalog present, known;
    uint64_t bytes_done;

    /* The record of a pruning may come later, so what a chain lacks at its start is judged last. */
    struct audit_catalog absent;   /* files that the store knows */
    struct audit_catalog starts;   /* first files with records before them; `head` is the last */
    struct audit_catalog prunings; /* first files kept */
    size_t prunings_signed;
    struct audit_notes notes;

    /* Of the chain. After damage we take the next line's word, so that one fault is told once. */
    struct audit_head head;
    bool head_is_known;
    bool has_begun;
    uint64_t unsigned_lines;
    const struct audit_entry *pin, *pins_end; /* the checkpoints' heads that are still ahead */

    /* Of the file. */
    const struct audit_entry *file;
    uint64_t line;
    bool is_closed; /* the line before was a `close` */
};

enum weight {
    NOTE,
    PROBLEM
};

PRINTF_LIKE(3, 4)
static void remark(struct check *check, enum weight weight, const char *format, ...)
{
    char file[AUDIT_FILE_NAME_SIZE];
    char text[ERROR_TEXT_MAX];
    audit_name_format(&check->file->name, file);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    check->totals->problems += weight == PROBLEM;
    check->inspection->sink(check->inspection->context,
                            &(struct audit_remark){weight == PROBLEM, file, check->line, text});
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Those that lie before `head` were in records that are gone, which is told in another way. */
static void check_pins(struct check *check, const struct audit_head *head)
{
    bool differs = false;
    for (; check->pin != check->pins_end && check->pin->head.seq <= head->seq; check->pin++)
        differs |= check->pin->head.seq == head->seq && !audit_head_equal(&check->pin->head, head);
    if (differs)
        remark(check, PROBLEM,
               "record %" PRIu64 " is not the one in the checkpoint: the log was rewritten",
               head->seq);
}

static bool note_late_start(struct check *check, const struct audit_header *header,
                            struct error *error)
{
    if (check->pin != check->pins_end && check->pin->head.seq < header->previous.seq)
        remark(check, NOTE,
               "a checkpoint is older than this chain's first remaining record, "
               "and so cannot vouch for it");
    check_pins(check, &header->previous);
    const struct audit_entry start = {.name = check->file->name, .head = header->previous};
    return audit_catalog_add(&check->starts, &start, error);
}

/* Only a file from a newer release ends the whole check. */
static bool check_header(struct check *check, struct slice text, struct error *error)
{
    struct audit_header header;
    if (!audit_header_parse(text, &header, error)) {
        if (header.is_newer)
            return false;
        check->head_is_known = false;
        remark(check, PROBLEM, "%s", error->text);
        return true;
    }
    if (header.number != check->file->name.number)
        remark(check, PROBLEM, "this was written as file %" PRIu32 " of its chain", header.number);
    if (check->head_is_known && !check->has_begun && header.previous.seq) {
        if (!note_late_start(check, &header, error))
            return false;
    } else if (check->head_is_known && header.previous.seq > check->head.seq) {
        uint64_t lost = header.previous.seq - check->head.seq;
        remark(check, PROBLEM, "%" PRIu64 " record%s went missing before this file", lost,
               plural(lost));
    } else if (check->head_is_known && !audit_head_equal(&header.previous, &check->head)) {
        remark(check, PROBLEM, "this file does not continue from the end of the one before it");
    }
    if (header.after_crash && check->unsigned_lines)
        remark(check, NOTE,
               "a writer stopped without signing its last %" PRIu64 " record%s; "
               "changes made there before this file was begun cannot be detected",
               check->unsigned_lines, plural(check->unsigned_lines));
    if (header.after_crash)
        check->prunings.count = check->prunings_signed;
    check->head = header.previous;
    check->head_is_known = true;
    return true;
}

static void check_link(struct check *check, const struct audit_line *line)
{
    uint64_t expected = check->head.seq + 1;
    if (!check->head_is_known)
        return;
    if (line->head.seq != expected)
        remark(check, PROBLEM, "record %" PRIu64 " stands where %" PRIu64 " belongs: %s",
               line->head.seq, expected,
               line->head.seq > expected ? "records were removed or reordered"
                                         : "records were reordered or repeated");
    else if (!audit_line_follows(check->signer.hasher, &check->head, line))
        remark(check, PROBLEM,
               "record %" PRIu64 " does not match its hash: it was edited, or the hash before it",
               line->head.seq);
}

static void check_signature(struct check *check, const struct audit_line *line)
{
    bool follows_close = check->is_closed && line->head.seq == check->head.seq + 1;
    check->is_closed = line->kind == AUDIT_KIND_CLOSE;
    if (!line->signature.length) {
        if (follows_close)
            remark(check, PROBLEM,
                   "record %" PRIu64 " was added after its writer had closed the log",
                   line->head.seq);
        check->unsigned_lines++;
        return;
    }
    if (!audit_line_is_authentic(&check->signer, check->file->name.chain, line))
        remark(check, PROBLEM,
               "the signature is wrong: this line or those before it were rewritten, "
               "or come from another log");
    check->prunings_signed = check->prunings.count;
    check->unsigned_lines = 0;
}

static bool check_line(struct check *check, struct slice text, struct error *error)
{
    struct audit_line line;
    bool is_header = audit_kind_of(text) == AUDIT_KIND_FILE;
    if (check->line == 1 && is_header && !check_header(check, text, error))
        return false;
    if (!audit_line_parse(text, &line)) {
        remark(check, PROBLEM, "this line is not a record: it was edited or inserted");
        check->head_is_known = false;
        return true;
    }
    if (check->line == 1 && !is_header) {
        remark(check, PROBLEM, "the file's header was removed or moved");
        check->head_is_known = false;
    }
    check_link(check, &line);
    check_signature(check, &line);
    if (line.head.seq == check->file->head.seq && !audit_head_equal(&line.head, &check->file->head))
        remark(check, PROBLEM, "record %" PRIu64 " is not the one that the store remembers",
               line.head.seq);
    check_pins(check, &line.head);
    check->head = line.head;
    check->head_is_known = check->has_begun = true;
    struct audit_entry pruning = {0};
    return !audit_pruning_parse(text, &pruning.name) ||
           audit_catalog_add(&check->prunings, &pruning, error);
}

static void report_missing(struct check *check)
{
    remark(check, PROBLEM, "the file is missing: it was removed or renamed");
}

static void check_ending(struct check *check, enum audit_read ending, const struct error *cause)
{
    uint64_t remembered = check->file->head.seq;
    bool is_cut = remembered && (!check->line || check->head.seq < remembered);
    if (ending == AUDIT_READ_MISSING) {
        report_missing(check);
        check->head_is_known = false;
    } else if (ending == AUDIT_READ_SPOILED) {
        remark(check, PROBLEM, "the compressed file cannot be read on: %s", cause->text);
        check->head_is_known = false;
    } else if (is_cut) {
        remark(check, PROBLEM,
               "the file ends here, but the store remembers record %" PRIu64 " in it: "
               "its end was removed",
               remembered);
        check->head_is_known = false;
    } else if (ending == AUDIT_READ_TORN) {
        check->line++;
        remark(check, NOTE, "an unfinished line, as a crash leaves; it is not a record");
    }
}

static bool check_file(struct check *check, const struct audit_entry *file, struct error *error)
{
    check->file = file;
    check->line = 0;
    check->is_closed = false;
    check->totals->files++;
    for (uint64_t offset = 0;;) {
        struct slice text;
        enum audit_read read =
            audit_source_read(&check->source, &file->name, &offset, &text, error);
        if (read == AUDIT_READ_ERROR)
            return false;
        if (read == AUDIT_READ_MISSING && !check->has_begun)
            return audit_catalog_add(&check->absent, file, error);
        if (read != AUDIT_READ_LINE) {
            check_ending(check, read, error);
            return true;
        }
        check->line++;
        check->totals->lines++;
        if (!check_line(check, text, error))
            return false;
    }
}

/* On a full disk, a chain's next file is begun only after its last one has been pruned. */
static bool is_noted_as_gone(const struct check *check, const struct audit_name *name)
{
    return name->number < audit_notes_start(&check->notes, name);
}

static void finish_chain(struct check *check)
{
    check->totals->chains++;
    check->totals->unsigned_lines += check->unsigned_lines;
    check->line = 0;
    if (check->unsigned_lines)
        remark(check, NOTE,
               "no signature covers the last %" PRIu64 " record%s yet (the writer is at work, or "
               "was killed), so changes there cannot be ruled out",
               check->unsigned_lines, plural(check->unsigned_lines));
    if (check->pin != check->pins_end && !is_noted_as_gone(check, &check->pins_end[-1].name))
        remark(check, PROBLEM,
               "the chain ends at record %" PRIu64 ", but the checkpoint has record %" PRIu64
               ": its end was removed",
               check->head.seq, check->pins_end[-1].head.seq);
    check->prunings.count = check->prunings_signed;
}

static size_t find_chain(const struct audit_catalog *catalog, const struct audit_name *name)
{
    size_t i = 0;
    while (i < catalog->count && !audit_same_chain(&catalog->entries[i].name, name))
        i++;
    return i;
}

static void begin_chain(struct check *check, const struct audit_name *name)
{
    check->head = audit_head_origin();
    check->head_is_known = true;
    check->has_begun = false;
    check->unsigned_lines = 0;
    check->pin = check->pins_end = NULL;
    const struct audit_checkpoints *checkpoints = check->inspection->checkpoints;
    size_t first = checkpoints ? find_chain(&checkpoints->heads, name) : 0;
    if (checkpoints && first < checkpoints->heads.count) {
        check->pin = checkpoints->heads.entries + first;
        check->pins_end =
            checkpoints->heads.entries + audit_catalog_chain_end(&checkpoints->heads, first);
    }
}

static bool check_chains(struct check *check, struct error *error)
{
    const struct audit_catalog *known = &check->known;
    uint64_t bytes_due = audit_catalog_bytes(&check->present);
    for (size_t i = 0; i < known->count;) {
        begin_chain(check, &known->entries[i].name);
        for (size_t end = audit_catalog_chain_end(known, i); i < end; i++) {
            const struct audit_entry *file =
                audit_catalog_find(&check->present, &known->entries[i].name);
            audit_progress_report(check->inspection->progress, check->bytes_done, bytes_due);
            check->bytes_done += file ? file->size : 0;
            if (!check_file(check, &known->entries[i], error))
                return false;
        }
        finish_chain(check);
    }
    return true;
}

/* The number of the first file that signed records or notes of pruning have left to this chain. */
static uint32_t first_kept(const struct check *check, const struct audit_name *name)
{
    uint32_t number = audit_notes_start(&check->notes, name);
    for (size_t i = 0; i < check->prunings.count; i++) {
        const struct audit_name *kept = &check->prunings.entries[i].name;
        if (audit_same_chain(kept, name) && kept->number > number)
            number = kept->number;
    }
    return number;
}

static void check_beginnings(struct check *check)
{
    size_t unexplained = 0;
    for (size_t i = 0; i < check->absent.count; i++) {
        check->file = &check->absent.entries[i];
        if (check->file->name.number >= first_kept(check, &check->file->name)) {
            report_missing(check);
            check->absent.entries[unexplained++] = *check->file;
        }
    }
    check->absent.count = unexplained;
    for (size_t i = 0; i < check->starts.count; i++) {
        const struct audit_entry *file = check->file = &check->starts.entries[i];
        bool is_told = find_chain(&check->absent, &file->name) < check->absent.count;
        if (!is_told && file->name.number > first_kept(check, &file->name))
            remark(check, PROBLEM,
                   "%" PRIu64 " record%s went missing before this file, and no pruning is recorded",
                   file->head.seq, plural(file->head.seq));
    }
}

/* A writer enters a file in the store before it writes there, so only an empty one is innocent. */
static void check_strays(struct check *check)
{
    for (size_t i = 0; i < check->present.count; i++) {
        check->file = &check->present.entries[i];
        if (check->file->size && !audit_catalog_find(&check->known, &check->file->name))
            remark(check, PROBLEM,
                   "the store does not know this file: it was added, "
                   "or the store is older than the log");
    }
}

static void check_vanished_chains(struct check *check, const struct audit_catalog *heads)
{
    for (size_t i = 0; i < heads->count; i = audit_catalog_chain_end(heads, i)) {
        check->file = &heads->entries[i];
        const struct audit_entry *last = &heads->entries[audit_catalog_chain_end(heads, i) - 1];
        if (find_chain(&check->known, &check->file->name) == check->known.count &&
            !is_noted_as_gone(check, &last->name))
            remark(check, PROBLEM, "the checkpoint has this file, but its whole chain was removed");
    }
}

static bool take_key(struct check *check, struct error *error)
{
    const struct audit_inspection *inspection = check->inspection;
    const char *pinned = inspection->checkpoints ? inspection->checkpoints->key : NULL;
    struct slice given = slice_of(inspection->public_key ? inspection->public_key : pinned);
    while (given.length && (unsigned char)given.data[given.length - 1] <= ' ')
        given.length--; /* the end of the line in a file that holds it */
    if (inspection->home ? !audit_signer_load(&check->signer, inspection->home, error)
                         : !audit_signer_parse(&check->signer, given, error))
        return false;
    return !pinned || slice_equal_nocase(slice_of(check->signer.public_key), slice_of(pinned)) ||
           error_set(error, "the checkpoint was signed with another key, so it is of another log");
}

/* The folder, then the store, then the files: in this order a writer at work misleads none. */
static bool list_files(struct check *check, struct error *error)
{
    const char *folder = check->source.folder;
    if (!audit_catalog_from_folder(&check->present, folder, error))
        return false;
    const struct home *home = check->inspection->home;
    check->notes = (struct audit_notes){.folder = folder, .signer = &check->signer};
    return (home ? audit_catalog_from_store(&check->known, home, error)
                 : audit_catalog_from_folder(&check->known, folder, error)) &&
           audit_notes_read(&check->notes, &check->known, &check->present, error) &&
           (home || check->known.count || check->notes.are_valid ||
            error_set(error, "%s holds no audit files", folder));
}

static void check_release(struct check *check)
{
    audit_signer_release(&check->signer);
    audit_source_release(&check->source);
    audit_catalog_release(&check->present);
    audit_catalog_release(&check->known);
    audit_catalog_release(&check->absent);
    audit_catalog_release(&check->starts);
    audit_catalog_release(&check->prunings);
    audit_notes_release(&check->notes);
}

bool audit_inspect(const struct audit_inspection *inspection, struct audit_totals *totals,
                   struct error *error)
{
    *totals = (struct audit_totals){0};
    const char *folder = inspection->home ? home_audit_path(inspection->home) : inspection->folder;
    SCOPED(file_close) __attribute__((unused)) int lock = audit_retention_steady(folder);
    SCOPED(check_release)
    struct check check = {.inspection = inspection, .totals = totals, .source.folder = folder};
    if (!take_key(&check, error) || !list_files(&check, error) || !check_chains(&check, error))
        return false;
    check.line = 0;
    check_beginnings(&check);
    check_strays(&check);
    if (check.notes.are_valid) {
        check.file = check.notes.starts.entries;
        remark(&check, NOTE, "a pruning is signed but unfinished; 'coatcheck log prune' ends it");
    }
    if (inspection->checkpoints)
        check_vanished_chains(&check, &inspection->checkpoints->heads);
    return true;
}

bool audit_verify(const struct home *home, audit_remark_sink *sink, void *context,
                  struct audit_totals *totals, struct error *error)
{
    const struct audit_inspection inspection = {.home = home, .sink = sink, .context = context};
    return audit_inspect(&inspection, totals, error);
}
