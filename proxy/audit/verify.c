#include "proxy/audit/verify.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proxy/audit/source.h"

struct check {
    audit_remark_sink *sink;
    void *context;
    struct audit_totals *totals;
    struct audit_notary notary;
    struct audit_source source;

    /* Of the chain. After damage we take the next line's word, so that one fault is told once. */
    struct audit_head head;
    bool head_is_known;
    uint64_t unsigned_lines;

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
    check->sink(check->context, &(struct audit_remark){weight == PROBLEM, file, check->line, text});
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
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
    if (check->head_is_known && header.previous.seq > check->head.seq) {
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
    else if (!audit_line_follows(&check->notary, &check->head, line))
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
    if (!audit_line_is_authentic(&check->notary, check->file->name.chain, line))
        remark(check, PROBLEM,
               "the signature is wrong: this line or those before it were rewritten, "
               "or come from another log");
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
    check->head = line.head;
    check->head_is_known = true;
    return true;
}

static void check_ending(struct check *check, enum audit_read ending)
{
    uint64_t remembered = check->file->head.seq;
    bool is_cut = remembered && (!check->line || check->head.seq < remembered);
    if (ending == AUDIT_READ_MISSING) {
        remark(check, PROBLEM, "the file is missing: it was removed or renamed");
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
        if (read != AUDIT_READ_LINE) {
            check_ending(check, read);
            return true;
        }
        check->line++;
        check->totals->lines++;
        if (!check_line(check, text, error))
            return false;
    }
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
}

static bool share_chain(const struct audit_entry *a, const struct audit_entry *b)
{
    return strcmp(a->name.chain, b->name.chain) == 0;
}

static bool check_chains(struct check *check, const struct audit_catalog *known,
                         struct error *error)
{
    for (size_t i = 0; i < known->count; i++) {
        const struct audit_entry *file = &known->entries[i];
        if (!i || !share_chain(file - 1, file)) {
            check->head = audit_head_origin();
            check->head_is_known = true;
            check->unsigned_lines = 0;
        }
        if (!check_file(check, file, error))
            return false;
        if (i + 1 == known->count || !share_chain(file, file + 1))
            finish_chain(check);
    }
    return true;
}

/* A writer enters a file in the store before it writes there, so only an empty one is innocent. */
static void check_strays(struct check *check, const struct audit_catalog *present,
                         const struct audit_catalog *known)
{
    check->line = 0;
    for (size_t i = 0; i < present->count; i++) {
        check->file = &present->entries[i];
        if (check->file->size && !audit_catalog_find(known, &check->file->name))
            remark(check, PROBLEM,
                   "the store does not know this file: it was added, "
                   "or the store is older than the log");
    }
}

static void check_release(struct check *check)
{
    audit_notary_release(&check->notary);
    audit_source_release(&check->source);
}

bool audit_verify(const struct home *home, audit_remark_sink *sink, void *context,
                  struct audit_totals *totals, struct error *error)
{
    *totals = (struct audit_totals){0};
    SCOPED(audit_catalog_release) struct audit_catalog present = {0};
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    SCOPED(check_release)
    struct check check = {.sink = sink, .context = context, .totals = totals, .source.home = home};
    EVP_PKEY *key = home_load_audit_key(home, error);
    /* The folder, then the store, then the files: in this order a writer at work misleads none. */
    if (!key || !audit_notary_init(&check.notary, key, error) ||
        !audit_catalog_from_folder(&present, home, error) ||
        !audit_catalog_from_store(&known, home, error) || !check_chains(&check, &known, error))
        return false;
    check_strays(&check, &present, &known);
    return true;
}
