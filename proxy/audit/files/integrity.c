#include "proxy/audit/files/integrity.h"

#include <sys/param.h>

#include "proxy/audit/files/signer.h"

enum {
    /* How far the chain is followed after a `begin`, in case its `end` was removed. */
    UNENDED_REACH = 64 << 20
};

const char *const audit_integrity_names[] = {
    [AUDIT_SIGNED] = "signed",
    [AUDIT_UNSIGNED] = "unsigned",
    [AUDIT_UNCONFIRMED] = "unconfirmed",
    [AUDIT_ALTERED] = "altered",
    NULL,
};

/* One pass along a chain. */
struct integrity_walk {
    struct audit_signer signer;
    /* The store is read first and then the folder, so a writer's work never looks like a loss. */
    struct audit_catalog known, present;
    struct audit_source source;
    struct audit_name file;
    uint64_t offset;
    struct audit_head head; /* of the line before `offset` */
};

static void walk_release(struct integrity_walk *walk)
{
    audit_signer_release(&walk->signer);
    audit_catalog_release(&walk->known);
    audit_catalog_release(&walk->present);
    audit_source_release(&walk->source);
}

/* Goes to a line. `*has_head` is false if no line with a hash stands before it. */
static bool walk_to(struct integrity_walk *walk, struct audit_place place, bool *has_head,
                    struct error *error)
{
    struct slice text = {0};
    enum audit_read read = AUDIT_READ_LINE;
    walk->file.number = place.file;
    walk->offset = place.offset - MIN(place.offset, AUDIT_LINE_MAX + 1);
    while (read == AUDIT_READ_LINE && walk->offset < place.offset)
        read = audit_source_read(&walk->source, &walk->file, &walk->offset, &text, error);
    struct audit_line line = {0};
    *has_head = walk->offset == place.offset && audit_line_parse(text, &line);
    walk->head = line.head;
    return read != AUDIT_READ_ERROR;
}

/* The next line, in this file or a later one. AUDIT_READ_SPOILED stands for any loss. */
static enum audit_read walk_next(struct integrity_walk *walk, struct slice *text,
                                 struct error *error)
{
    for (;; walk->file.number++, walk->offset = 0) {
        enum audit_read read =
            audit_source_read(&walk->source, &walk->file, &walk->offset, text, error);
        if (read == AUDIT_READ_LINE || read == AUDIT_READ_ERROR || read == AUDIT_READ_SPOILED)
            return read;
        const struct audit_entry *known = audit_catalog_find(&walk->known, &walk->file);
        if (known && known->head.seq > walk->head.seq)
            return AUDIT_READ_SPOILED;
        if (!audit_catalog_is_finished(&walk->present, &walk->file))
            return audit_catalog_is_finished(&walk->known, &walk->file) ? AUDIT_READ_SPOILED
                                                                        : AUDIT_READ_END;
    }
}

static bool follows(struct integrity_walk *walk, struct slice text, struct audit_line *line)
{
    if (!audit_line_parse(text, line) ||
        !audit_line_follows(walk->signer.hasher, &walk->head, line))
        return false;
    walk->head = line->head;
    const struct audit_entry *known = audit_catalog_find(&walk->known, &walk->file);
    bool is_disowned =
        known && known->head.seq == line->head.seq && !audit_head_equal(&known->head, &line->head);
    return !is_disowned && (!line->signature.length ||
                            audit_line_is_authentic(&walk->signer, walk->file.chain, line));
}

/* Follows the chain to a signature that lies at least `reach` bytes on, or to its writer's end. */
static bool judge_later_lines(struct integrity_walk *walk, uint64_t reach,
                              enum audit_integrity *integrity, struct error *error)
{
    *integrity = AUDIT_UNSIGNED;
    for (uint64_t size = 0;;) {
        struct slice text;
        struct audit_line line;
        enum audit_read read = walk_next(walk, &text, error);
        if (read == AUDIT_READ_END || read == AUDIT_READ_ERROR)
            return read == AUDIT_READ_END;
        if (read != AUDIT_READ_LINE || !follows(walk, text, &line)) {
            *integrity = AUDIT_UNCONFIRMED;
            return true;
        }
        /* After a crash the next writer signs what it finds, which vouches for nothing. */
        bool is_last = audit_line_parts_writers(text);
        if (line.signature.length && !(is_last && line.kind == AUDIT_KIND_FILE))
            *integrity = AUDIT_SIGNED;
        size += text.length;
        if (is_last || (line.signature.length && size >= reach))
            return true;
    }
}

static bool judge_line(struct integrity_walk *walk, struct audit_place place, bool has_end,
                       enum audit_integrity *integrity, struct error *error)
{
    bool has_head = false;
    struct slice text = {0};
    struct audit_line line;
    *integrity = AUDIT_UNCONFIRMED;
    if (!walk_to(walk, place, &has_head, error))
        return false;
    if (!has_head)
        return true;
    enum audit_read read = walk_next(walk, &text, error);
    if (read != AUDIT_READ_LINE)
        return read != AUDIT_READ_ERROR;
    if (!follows(walk, text, &line)) {
        *integrity = AUDIT_ALTERED;
        return true;
    }
    bool is_unended =
        line.kind == AUDIT_KIND_RELEASE || (line.kind == AUDIT_KIND_BEGIN && !has_end);
    return judge_later_lines(walk, is_unended ? UNENDED_REACH : 0, integrity, error);
}

bool audit_integrity_check(const struct home *home, const struct audit_record_lines *lines,
                           enum audit_integrity *integrity, struct error *error)
{
    SCOPED(walk_release)
    struct integrity_walk walk = {.source.folder = home_audit_path(home), .file = lines->chain};
    bool has_end = lines->end.file != 0;
    enum audit_integrity of_end = AUDIT_SIGNED;
    if (!audit_signer_load(&walk.signer, home, error) ||
        !audit_catalog_from_store(&walk.known, home, error) ||
        !audit_catalog_from_folder(&walk.present, walk.source.folder, error) ||
        !judge_line(&walk, lines->start, has_end, integrity, error) ||
        (has_end && !judge_line(&walk, lines->end, has_end, &of_end, error)))
        return false;
    *integrity = MAX(*integrity, of_end);
    return true;
}
