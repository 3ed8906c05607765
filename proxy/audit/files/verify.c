#include "proxy/audit/files/verify.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "proxy/audit/files/chain.h"
#include "proxy/audit/files/prune_note.h"
#include "proxy/audit/files/retention.h"
#include "proxy/audit/files/source.h"
#include "proxy/audit/json.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"

/* Checkpoints. */

enum {
    CHECKPOINT_VERSION = 1
};

/* One signature covers all the heads, so that none can be dropped along with its chain. */
static void write_statement(struct buffer *statement, struct slice time,
                            const struct audit_entry *heads, size_t count)
{
    buffer_printf(statement, "coatcheck-checkpoint-%d %.*s", CHECKPOINT_VERSION, SLICE_ARGS(time));
    for (size_t i = 0; i < count; i++) {
        char file[AUDIT_FILE_NAME_SIZE];
        audit_name_format(&heads[i].name, file);
        buffer_printf(statement, " %s %" PRIu64 " %s", file, heads[i].head.seq, heads[i].head.hash);
    }
}

/* Without this, a power cut could take away records that the checkpoint vouches for. */
static bool sync_file(const struct home *home, const struct audit_name *name, struct error *error)
{
    char path[PATH_MAX];
    if (!audit_path(home_audit_path(home), name, AUDIT_FORM_PLAIN, path, error))
        return false;
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 || fdatasync(fd) == 0 || error_set_errno(error, "cannot sync %s", path);
}

bool audit_checkpoint_make(const struct home *home, struct buffer *out, struct error *error)
{
    SCOPED(audit_signer_release) struct audit_signer signer = {0};
    SCOPED(audit_catalog_release) struct audit_catalog heads = {0};
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    if (!audit_signer_load(&signer, home, error) || !audit_catalog_from_store(&known, home, error))
        return false;
    for (size_t i = 0; i < known.count; i = audit_catalog_chain_end(&known, i)) {
        struct audit_claim found = {.last = known.entries[i]};
        if (!audit_chain_find_head(home, &signer, &known, &found, error) ||
            !sync_file(home, &found.last.name, error) ||
            (found.last.head.seq && !audit_catalog_add(&heads, &found.last, error)))
            return false;
    }
    char time[AUDIT_TIME_SIZE];
    char signature[AUDIT_SIGNATURE_DIGITS + 1];
    SCOPED(buffer_release) struct buffer statement = BUFFER_UP_TO(AUDIT_CHECKPOINTS_SIZE_MAX);
    audit_stamp_time(clock_wall_ms(), time);
    write_statement(&statement, slice_of(time), heads.entries, heads.count);
    if (statement.failed || !audit_signer_sign(&signer, buffer_view(&statement), signature))
        return error_set(error, "cannot sign a checkpoint");

    struct json_writer json = {.out = out};
    json_open(&json, NULL, '{');
    json_number(&json, "checkpoint", CHECKPOINT_VERSION);
    json_string(&json, "time", time);
    json_string(&json, "key", signer.public_key);
    json_open(&json, "heads", '[');
    for (size_t i = 0; i < heads.count; i++) {
        char file[AUDIT_FILE_NAME_SIZE];
        audit_name_format(&heads.entries[i].name, file);
        json_open(&json, NULL, '{');
        json_string(&json, "file", file);
        json_number(&json, "seq", heads.entries[i].head.seq);
        json_string(&json, "hash", heads.entries[i].head.hash);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_string(&json, "signature", signature);
    json_close(&json, '}');
    buffer_append_byte(out, '\n');
    return !out->failed || error_set(error, "cannot sign a checkpoint");
}

static const char *find_flaw(const cJSON *json)
{
    if (!cJSON_IsObject(json))
        return "it is not a JSON object";
    if (!audit_json_number(json, "checkpoint"))
        return "it has no number under \"checkpoint\"";
    if (audit_json_text(json, "key").length != AUDIT_KEY_DIGITS)
        return "its key is missing or was changed";
    /*
     * The signed statement is the time and then the heads, with spaces between. If any text could
     * pass for a time, a head could be moved from the list into it, under the same signature.
     */
    if (!audit_time_parse(audit_json_text(json, "time"), &(int64_t){0}))
        return "its time is missing or was respelled, which the signature does not allow";
    return NULL;
}

static bool parse_checkpoint(struct audit_checkpoints *all, const cJSON *json, struct error *error)
{
    uint64_t version = audit_json_number(json, "checkpoint");
    struct slice key = audit_json_text(json, "key");
    struct slice time = audit_json_text(json, "time");
    if (version > CHECKPOINT_VERSION)
        return error_set(error, "this checkpoint needs a newer coatcheck");
    const char *flaw = find_flaw(json);
    if (flaw)
        return error_set(error, "this is not what 'coatcheck log checkpoint' prints: %s", flaw);
    if (*all->key && !slice_equal_nocase(key, slice_of(all->key)))
        return error_set(error, "these checkpoints come from different logs");
    slice_copy(all->key, key);

    size_t first = all->heads.count;
    SCOPED(audit_signer_release) struct audit_signer signer = {0};
    SCOPED(buffer_release) struct buffer statement = BUFFER_UP_TO(AUDIT_CHECKPOINTS_SIZE_MAX);
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(json, "heads")) {
        struct audit_entry entry = {.head.seq = audit_json_number(item, "seq")};
        struct slice hash = audit_json_text(item, "hash");
        if (!audit_name_parse(audit_json_text(item, "file"), &entry.name) ||
            hash.length != AUDIT_HASH_DIGITS)
            return error_set(error, "a checkpoint has a damaged head");
        slice_copy(entry.head.hash, hash);
        if (!audit_catalog_add(&all->heads, &entry, error))
            return false;
    }
    size_t count = all->heads.count - first;
    write_statement(&statement, time, count ? &all->heads.entries[first] : NULL, count);
    return (audit_signer_parse(&signer, key, error) && !statement.failed &&
            audit_signer_check(&signer, buffer_view(&statement),
                               audit_json_text(json, "signature"))) ||
           error_set(error, "the checkpoint's signature is wrong: it was changed");
}

static int compare_heads(const void *left, const void *right)
{
    const struct audit_entry *a = left;
    const struct audit_entry *b = right;
    int order = strcmp(a->name.chain, b->name.chain);
    return order ? order : (a->head.seq > b->head.seq) - (a->head.seq < b->head.seq);
}

bool audit_checkpoints_parse(struct audit_checkpoints *checkpoints, struct slice text,
                             struct error *error)
{
    const struct slice whole = text;
    do {
        const char *end = text.data;
        SCOPED(json_free)
        cJSON *json = cJSON_ParseWithLengthOpts(text.data, text.length, &end, false);
        if (!parse_checkpoint(checkpoints, json, error))
            return error_prefix(error, "line %zu",
                                text_file_line(whole, whole.length - text.length));
        text = slice_drop(text, (size_t)(end - text.data));
        while (text.length && (unsigned char)text.data[0] <= ' ')
            text = slice_drop(text, 1);
    } while (text.length);
    struct audit_catalog *heads = &checkpoints->heads;
    if (heads->count)
        qsort(heads->entries, heads->count, sizeof *heads->entries, compare_heads);
    return true;
}

void audit_checkpoints_release(struct audit_checkpoints *checkpoints)
{
    audit_catalog_release(&checkpoints->heads);
}

/* Verifying. */

struct verify_ctx {
    const struct audit_inspection *inspection;
    struct audit_totals *totals;
    struct audit_signer signer;
    struct audit_source source;
    struct audit_catalog present, known;

    /* The record of a pruning may come later, so what a chain lacks at its start is judged last. */
    struct audit_catalog absent;   /* files that the store knows */
    struct audit_catalog starts;   /* first files with records before them; `head` is the last */
    struct audit_catalog prunings; /* first files kept */
    size_t prunings_signed;
    struct audit_notes notes;

    /* Of the chain. After damage the next line's head is accepted, so one fault is told once. */
    struct audit_head head;
    bool head_is_known;
    bool has_begun;
    uint64_t unsigned_lines;
    /* The checkpoints' heads that are still ahead. */
    const struct audit_entry *checkpoint, *checkpoint_end;

    /* Of the file. */
    const struct audit_entry *file;
    uint64_t line;
    struct slice id; /* in the line that is being checked */
    bool is_closed;  /* the line before was a `close` */
};

enum remark_weight {
    NOTE,
    PROBLEM
};

PRINTF_LIKE(3, 4)
static void remark(struct verify_ctx *check, enum remark_weight weight, const char *format, ...)
{
    char file[AUDIT_FILE_NAME_SIZE];
    char text[ERROR_TEXT_MAX];
    audit_name_format(&check->file->name, file);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    check->totals->problems += weight == PROBLEM;
    check->inspection->sink(
        check->inspection->context,
        &(struct audit_remark){weight == PROBLEM, file, check->line, text, check->id});
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* A checkpoint's head that lies before `head` was in a missing record, which is told elsewhere. */
static void check_checkpoints(struct verify_ctx *check, const struct audit_head *head)
{
    bool differs = false;
    for (; check->checkpoint != check->checkpoint_end && check->checkpoint->head.seq <= head->seq;
         check->checkpoint++)
        differs |= check->checkpoint->head.seq == head->seq &&
                   !audit_head_equal(&check->checkpoint->head, head);
    if (differs)
        remark(check, PROBLEM,
               "record %" PRIu64 " is not the one in the checkpoint: the log was rewritten",
               head->seq);
}

/* Only a file from a newer release ends the whole check. */
static bool check_header(struct verify_ctx *check, struct slice text, struct error *error)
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
        if (check->checkpoint != check->checkpoint_end &&
            check->checkpoint->head.seq < header.previous.seq)
            remark(check, NOTE,
                   "a checkpoint is older than this chain's first remaining record, "
                   "and so cannot vouch for it");
        check_checkpoints(check, &header.previous);
        const struct audit_entry start = {.name = check->file->name, .head = header.previous};
        if (!audit_catalog_add(&check->starts, &start, error))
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

static void check_link(struct verify_ctx *check, const struct audit_line *line)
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

static void check_signature(struct verify_ctx *check, const struct audit_line *line)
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

static bool check_line(struct verify_ctx *check, struct slice text, struct error *error)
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
    check_checkpoints(check, &line.head);
    check->head = line.head;
    check->head_is_known = check->has_begun = true;
    struct audit_entry pruning = {0};
    return !audit_pruning_parse(text, &pruning.name) ||
           audit_catalog_add(&check->prunings, &pruning, error);
}

static void report_missing(struct verify_ctx *check)
{
    remark(check, PROBLEM, "the file is missing: it was removed or renamed");
}

static void check_ending(struct verify_ctx *check, enum audit_read ending,
                         const struct error *cause)
{
    uint64_t remembered = check->file->head.seq;
    bool is_cut = remembered && (!check->line || check->head.seq < remembered);
    if (is_cut || ending == AUDIT_READ_MISSING || ending == AUDIT_READ_SPOILED)
        check->head_is_known = false;
    if (ending == AUDIT_READ_MISSING) {
        report_missing(check);
    } else if (ending == AUDIT_READ_SPOILED) {
        remark(check, PROBLEM, "the compressed file cannot be read on: %s", cause->text);
    } else if (is_cut) {
        remark(check, PROBLEM,
               "the file ends here, but the store remembers record %" PRIu64 " in it: "
               "its end was removed",
               remembered);
    } else if (ending == AUDIT_READ_TORN) {
        check->line++;
        remark(check, NOTE, "an unfinished line, as a crash leaves; it is not a record");
    }
}

static bool check_file(struct verify_ctx *check, const struct audit_entry *file,
                       struct error *error)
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
        check->id = audit_line_id(text);
        if (!check_line(check, text, error))
            return false;
        check->id = (struct slice){0};
    }
}

/* On a full disk, a chain's next file is begun only after its last one has been pruned. */
static bool is_noted_as_gone(const struct verify_ctx *check, const struct audit_name *name)
{
    return name->number < audit_notes_start(&check->notes, name);
}

static void finish_chain(struct verify_ctx *check)
{
    check->totals->chains++;
    check->totals->unsigned_lines += check->unsigned_lines;
    check->line = 0;
    if (check->unsigned_lines)
        remark(check, NOTE,
               "no signature covers the last %" PRIu64 " record%s yet (the writer is at work, or "
               "was killed), so changes there cannot be ruled out",
               check->unsigned_lines, plural(check->unsigned_lines));
    if (check->checkpoint != check->checkpoint_end &&
        !is_noted_as_gone(check, &check->checkpoint_end[-1].name))
        remark(check, PROBLEM,
               "the chain ends at record %" PRIu64 ", but the checkpoint has record %" PRIu64
               ": its end was removed",
               check->head.seq, check->checkpoint_end[-1].head.seq);
    check->prunings.count = check->prunings_signed;
}

static void begin_chain(struct verify_ctx *check, const struct audit_name *name)
{
    check->head = audit_head_origin();
    check->head_is_known = true;
    check->has_begun = false;
    check->unsigned_lines = 0;
    check->checkpoint = check->checkpoint_end = NULL;
    const struct audit_checkpoints *checkpoints = check->inspection->checkpoints;
    size_t first = checkpoints ? audit_catalog_chain_start(&checkpoints->heads, name) : 0;
    if (checkpoints && first < checkpoints->heads.count) {
        check->checkpoint = checkpoints->heads.entries + first;
        check->checkpoint_end =
            checkpoints->heads.entries + audit_catalog_chain_end(&checkpoints->heads, first);
    }
}

static bool check_chains(struct verify_ctx *check, struct error *error)
{
    const struct audit_catalog *known = &check->known;
    uint64_t bytes_done = 0;
    uint64_t bytes_due = audit_catalog_bytes(&check->present);
    for (size_t i = 0; i < known->count;) {
        begin_chain(check, &known->entries[i].name);
        for (size_t end = audit_catalog_chain_end(known, i); i < end; i++) {
            const struct audit_entry *file =
                audit_catalog_find(&check->present, &known->entries[i].name);
            audit_progress_report(check->inspection->progress, bytes_done, bytes_due);
            bytes_done += file ? file->size : 0;
            if (!check_file(check, &known->entries[i], error))
                return false;
        }
        finish_chain(check);
    }
    return true;
}

/* The number of the first file that signed records or notes of pruning have left to this chain. */
static uint32_t first_kept(const struct verify_ctx *check, const struct audit_name *name)
{
    uint32_t number = audit_notes_start(&check->notes, name);
    for (size_t i = 0; i < check->prunings.count; i++) {
        const struct audit_name *kept = &check->prunings.entries[i].name;
        if (audit_same_chain(kept, name) && kept->number > number)
            number = kept->number;
    }
    return number;
}

static void check_beginnings(struct verify_ctx *check)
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
        bool is_told = audit_catalog_chain_start(&check->absent, &file->name) < check->absent.count;
        if (!is_told && file->name.number > first_kept(check, &file->name))
            remark(check, PROBLEM,
                   "%" PRIu64 " record%s went missing before this file, and no pruning is recorded",
                   file->head.seq, plural(file->head.seq));
    }
}

static bool take_key(struct verify_ctx *check, struct error *error)
{
    const struct audit_inspection *inspection = check->inspection;
    const char *expected = inspection->checkpoints ? inspection->checkpoints->key : NULL;
    struct slice given = slice_of(inspection->public_key ? inspection->public_key : expected);
    while (given.length && (unsigned char)given.data[given.length - 1] <= ' ')
        given.length--; /* the end of the line in a file that holds it */
    if (inspection->home ? !audit_signer_load(&check->signer, inspection->home, error)
                         : !audit_signer_parse(&check->signer, given, error))
        return false;
    return !expected ||
           slice_equal_nocase(slice_of(check->signer.public_key), slice_of(expected)) ||
           error_set(error, "the checkpoint was signed with another key, so it is of another log");
}

/*
 * The folder is listed first, then the store is read, and then the files. A writer enters a file in
 * the store before it writes there, and writes before it anchors, so in this order its work never
 * looks like an added file or a cut one.
 */
static bool list_files(struct verify_ctx *check, struct error *error)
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

static void check_release(struct verify_ctx *check)
{
    audit_signer_release(&check->signer);
    audit_source_release(&check->source);
    audit_catalog_release(&check->present);
    audit_catalog_release(&check->known);
    audit_catalog_release(&check->absent);
    audit_catalog_release(&check->starts);
    audit_catalog_release(&check->prunings);
    audit_catalog_release(&check->notes.starts);
}

bool audit_inspect(const struct audit_inspection *inspection, struct audit_totals *totals,
                   struct error *error)
{
    *totals = (struct audit_totals){0};
    const char *folder = inspection->home ? home_audit_path(inspection->home) : inspection->folder;
    /* A shared lock keeps a pruning away. A folder that cannot be locked is checked without it. */
    SCOPED(file_close) int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock >= 0)
        (void)TEMP_FAILURE_RETRY(flock(lock, LOCK_SH));
    SCOPED(check_release)
    struct verify_ctx check = {.inspection = inspection, .totals = totals, .source.folder = folder};
    if (!take_key(&check, error) || !list_files(&check, error) || !check_chains(&check, error))
        return false;
    check.line = 0;
    check_beginnings(&check);
    /* A writer enters a file in the store before it writes there, so only an empty one is innocent.
     */
    for (size_t i = 0; i < check.present.count; i++) {
        check.file = &check.present.entries[i];
        if (check.file->size && !audit_catalog_find(&check.known, &check.file->name))
            remark(&check, PROBLEM,
                   "the store does not know this file: it was added, "
                   "or the store is older than the log");
    }
    if (check.notes.are_valid) {
        check.file = check.notes.starts.entries;
        remark(&check, NOTE, "a pruning is signed but unfinished; 'coatcheck log prune' ends it");
    }
    const struct audit_catalog *heads =
        inspection->checkpoints ? &inspection->checkpoints->heads : NULL;
    for (size_t i = 0; heads && i < heads->count; i = audit_catalog_chain_end(heads, i)) {
        check.file = &heads->entries[i];
        const struct audit_entry *last = &heads->entries[audit_catalog_chain_end(heads, i) - 1];
        if (audit_catalog_chain_start(&check.known, &check.file->name) == check.known.count &&
            !is_noted_as_gone(&check, &last->name))
            remark(&check, PROBLEM,
                   "the checkpoint has this file, but its whole chain was removed");
    }
    return true;
}

bool audit_verify(const struct home *home, audit_remark_sink *sink, void *context,
                  struct audit_totals *totals, struct error *error)
{
    const struct audit_inspection inspection = {
        .home = home, .folder = home_audit_path(home), .sink = sink, .context = context};
    return audit_inspect(&inspection, totals, error);
}
