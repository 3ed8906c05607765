#include "proxy/action/graphql_fields.h"

/* The first byte of a line of the outline. A name follows. */
enum graphql_mark {
    MARK_FRAGMENT = '{',
    MARK_FIELD = ' ',  /* of the last fragment */
    MARK_SPREAD = '.', /* likewise */
    /* A spread at an operation's root has this plus the operation's kind. */
    MARK_ROOT_SPREAD = 'a',
};

struct graphql_fragment {
    struct slice name;
    struct slice lines; /* those after its own */
    uint32_t hash;
    unsigned kinds; /* a bit for each kind of operation at whose root it is spread */
};

struct graphql_expansion {
    struct graphql_fragment fragments[GRAPHQL_FRAGMENTS_MAX];
    size_t count;
    struct actions *found;
};

void graphql_fields_release(struct graphql_fields *fields)
{
    actions_release(&fields->found);
    buffer_release(&fields->outline);
    budget_return(fields->found.budget, fields->charged);
    *fields = GRAPHQL_FIELDS(fields->found.budget);
}

static void add_line(struct graphql_fields *self, int mark, struct slice name)
{
    size_t length = buffer_length(&self->outline) + name.length + 2;
    /* Two names that were cut may look alike. */
    self->is_cut |= length > GRAPHQL_OUTLINE_MAX || name.length > ACTION_NAME_MAX;
    if (self->is_cut)
        return;
    buffer_append_byte(&self->outline, (char)mark);
    buffer_append(&self->outline, name);
    buffer_append_byte(&self->outline, '\n');
    self->found.failed |=
        self->outline.failed || !budget_charge_up_to(self->found.budget, &self->charged, length);
}

void graphql_fields_start_operation(struct graphql_fields *fields, enum action_kind kind)
{
    fields->kind = kind;
}

void graphql_fields_start_fragment(struct graphql_fields *fields, struct slice name)
{
    fields->kind = ACTION_KINDS;
    add_line(fields, MARK_FRAGMENT, name);
}

void graphql_fields_add(struct graphql_fields *fields, struct slice name)
{
    if (fields->kind == ACTION_KINDS)
        add_line(fields, MARK_FIELD, name);
    else
        actions_add(&fields->found, fields->kind, name);
}

void graphql_fields_add_spread(struct graphql_fields *fields, struct slice name)
{
    bool is_root = fields->kind != ACTION_KINDS;
    fields->has_root_spread |= is_root;
    add_line(fields, is_root ? MARK_ROOT_SPREAD + (int)fields->kind : MARK_SPREAD, name);
}

static int next_line(struct slice *lines, struct slice *name)
{
    struct slice line = slice_cut(lines, '\n');
    *name = slice_drop(line, 1);
    return line.data[0];
}

static bool expand(struct graphql_expansion *self, enum action_kind kind, struct slice name);

static bool expand_lines(struct graphql_expansion *self, enum action_kind kind, struct slice lines)
{
    struct slice name;
    for (int mark; lines.length && (mark = next_line(&lines, &name)) != MARK_FRAGMENT;) {
        if (mark == MARK_FIELD)
            actions_add(self->found, kind, name);
        else if (mark == MARK_SPREAD && !expand(self, kind, name))
            return false;
    }
    return true;
}

/*
 * A fragment is expanded once for each kind, which ends cycles and bounds the work and the depth.
 * Of two with one name, a server may take either, so both count.
 */
static bool expand(struct graphql_expansion *self, enum action_kind kind, struct slice name)
{
    uint32_t hash = slice_hash(name);
    bool is_defined = false;
    for (size_t i = 0; i < self->count; i++) {
        struct graphql_fragment *fragment = &self->fragments[i];
        if (fragment->hash != hash || !slice_equal(fragment->name, name))
            continue;
        /* The call that first came here sees to any others of this name. */
        if (fragment->kinds & 1U << kind)
            return true;
        is_defined = true;
        fragment->kinds |= 1U << kind;
        if (!expand_lines(self, kind, fragment->lines))
            return false;
    }
    return is_defined;
}

static bool expand_root_spreads(struct graphql_fields *self)
{
    struct graphql_expansion expansion = {.found = &self->found};
    struct slice name;
    for (struct slice lines = buffer_view(&self->outline); lines.length;) {
        if (next_line(&lines, &name) != MARK_FRAGMENT)
            continue;
        if (expansion.count == GRAPHQL_FRAGMENTS_MAX)
            return false;
        expansion.fragments[expansion.count++] =
            (struct graphql_fragment){name, lines, .hash = slice_hash(name)};
    }
    for (struct slice lines = buffer_view(&self->outline); lines.length;) {
        int kind = next_line(&lines, &name) - MARK_ROOT_SPREAD;
        if (kind >= 0 && kind < ACTION_KINDS && !expand(&expansion, (enum action_kind)kind, name))
            return false;
    }
    return true;
}

bool graphql_fields_resolve(struct graphql_fields *fields)
{
    return !fields->found.failed &&
           (!fields->has_root_spread || (!fields->is_cut && expand_root_spreads(fields)));
}
