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
    struct audit_entry anchor; /* the chain's last line that the store remembers, or its origin */
    struct audit_source source;
    struct audit_name file;
    uint64_t offset;
    /* Of the line before `offset`. */
    struct audit_head head;
    bool is_closed;
};

static void walk_release(struct integrity_walk *walk)
{
    audit_signer_release(&walk->signer);
    audit_catalog_release(&walk->known);
    audit_catalog_release(&walk->present);
    audit_source_release(&walk->source);
}

static struct audit_entry find_anchor(const struct audit_catalog *known, struct audit_name chain)
{
    struct audit_entry anchor = {.name.number = 1, .head = audit_head_origin()};
    size_t start = audit_catalog_chain_start(known, &chain);
    for (size_t i = start, end = audit_catalog_chain_end(known, start); i < end; i++) {
        if (known->entries[i].size)
            anchor = known->entries[i];
    }
    return anchor;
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
    walk->is_closed = line.kind == AUDIT_KIND_CLOSE;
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
            return walk->anchor.head.seq > walk->head.seq ? AUDIT_READ_SPOILED : AUDIT_READ_END;
    }
}

static bool follows(struct integrity_walk *walk, struct slice text, struct audit_line *line)
{
    if (!audit_line_parse(text, line) ||
        !audit_line_follows(walk->signer.hasher, &walk->head, line))
        return false;
    const struct audit_head *anchored = &walk->anchor.head;
    if (line->head.seq == anchored->seq && !audit_head_equal(&line->head, anchored))
        return false;
    bool must_be_signed = walk->is_closed;
    walk->head = line->head;
    walk->is_closed = line->kind == AUDIT_KIND_CLOSE;
    return line->signature.length ? audit_line_is_authentic(&walk->signer, walk->file.chain, line)
                                  : !must_be_signed;
}

/* Follows the chain to a signature, or for a request that has no end, to its writer's end. */
static bool judge_later_lines(struct integrity_walk *walk, bool is_unended,
                              enum audit_integrity *integrity, struct error *error)
{
    *integrity = AUDIT_UNSIGNED;
    for (uint64_t size = 0; !is_unended || size < UNENDED_REACH;) {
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
        if (is_last || (line.signature.length && !is_unended))
            return true;
    }
    /* Its end may have stood further on, so no signature vouches that it has none. */
    *integrity = AUDIT_UNSIGNED;
    return true;
}

/*
 * Anyone can make lines that chain to each other. So an unsigned one that lies past the anchor must
 * descend from that, as all do that a writer has yet to sign.
 */
static bool judge_descent(struct integrity_walk *walk, struct audit_head head,
                          enum audit_integrity *integrity, struct error *error)
{
    walk->file.number = walk->anchor.name.number;
    walk->offset = walk->anchor.size;
    walk->head = walk->anchor.head;
    walk->is_closed = walk->anchor.closed;
    enum audit_read read = AUDIT_READ_LINE;
    bool descends = true;
    while (descends && walk->head.seq < head.seq) {
        struct slice text;
        read = walk_next(walk, &text, error);
        descends = read == AUDIT_READ_LINE && follows(walk, text, &(struct audit_line){0});
    }
    if (!descends || !audit_head_equal(&walk->head, &head))
        *integrity = AUDIT_UNCONFIRMED;
    return read != AUDIT_READ_ERROR;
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
    return judge_later_lines(walk, is_unended, integrity, error) &&
           (*integrity != AUDIT_UNSIGNED || line.head.seq <= walk->anchor.head.seq ||
            judge_descent(walk, line.head, integrity, error));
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
        !audit_catalog_from_folder(&walk.present, walk.source.folder, error))
        return false;
    walk.anchor = find_anchor(&walk.known, lines->chain);
    if (!judge_line(&walk, lines->start, has_end, integrity, error) ||
        (has_end && !judge_line(&walk, lines->end, has_end, &of_end, error)))
        return false;
    *integrity = MAX(*integrity, of_end);
    return true;
}
