#include "proxy/action/graphql_values.h"

#include <string.h>

#define ABSENT ((struct graphql_value){.kind = GRAPHQL_VALUE_ABSENT})
#define UNKNOWN ((struct graphql_value){.kind = GRAPHQL_VALUE_UNKNOWN})

/* In `kept`, it is followed by its key, its text and the values that it holds. */
struct graphql_value_head {
    uint16_t kind, key_length, text_length, inside_length;
    uint16_t outer; /* what `open` was */
};

_Static_assert(GRAPHQL_VALUES_MAX < UINT16_MAX, "lengths and offsets fit");

void graphql_values_release(struct graphql_values *values)
{
    buffer_release(&values->kept);
    budget_return(values->budget, values->charged);
    *values = (struct graphql_values){.choice = values->choice, .budget = values->budget};
}

static struct graphql_value_head read_head(const char *bytes)
{
    struct graphql_value_head head;
    memcpy(&head, bytes, sizeof head);
    return head;
}

static bool is_chosen(struct graphql_values *self, enum graphql_value_kind kind, struct slice key)
{
    if (kind == GRAPHQL_VALUE_FIELD)
        return self->choice->has_field(key);
    if (!self->open)
        return kind == GRAPHQL_VALUE_DECLARED || kind == GRAPHQL_VALUE_SUPPLIED;
    unsigned outer = read_head(buffer_bytes(&self->kept) + self->open - 1).kind;
    if (outer != GRAPHQL_VALUE_FIELD && outer != GRAPHQL_VALUE_OBJECT)
        return true;
    const struct json_node *node = self->choice->keys;
    while (node->key && !slice_equal(key, slice_of(node->key)))
        node++;
    return node->key != NULL;
}

static bool keep(struct graphql_values *self, enum graphql_value_kind kind, struct slice key,
                 struct slice text)
{
    struct graphql_value_head head = {(uint16_t)kind, (uint16_t)key.length, (uint16_t)text.length,
                                      .outer = (uint16_t)self->open};
    size_t length = buffer_length(&self->kept) + sizeof head + key.length + text.length;
    self->has_field |= kind == GRAPHQL_VALUE_FIELD;
    self->is_doubtful |= length > GRAPHQL_VALUES_MAX;
    if (self->is_doubtful)
        return false;
    self->kept.limit = GRAPHQL_VALUES_MAX;
    buffer_append(&self->kept, (struct slice){(const char *)&head, sizeof head});
    buffer_append(&self->kept, key);
    buffer_append(&self->kept, text);
    self->failed |= self->kept.failed || !budget_charge_up_to(self->budget, &self->charged, length);
    return !self->failed;
}

void graphql_values_add(struct graphql_values *values, enum graphql_value_kind kind,
                        struct slice key, struct slice text)
{
    size_t at = buffer_length(&values->kept);
    bool is_kept = values->choice && !values->skipped && is_chosen(values, kind, key) &&
                   keep(values, kind, key, text);
    if (kind > GRAPHQL_VALUE_LIST)
        return;
    if (is_kept)
        values->open = at + 1;
    else
        values->skipped++;
}

void graphql_values_close(struct graphql_values *values)
{
    if (values->skipped) {
        values->skipped--;
    } else if (values->open) {
        size_t at = values->open - 1;
        struct graphql_value_head head = read_head(buffer_bytes(&values->kept) + at);
        head.inside_length = (uint16_t)(buffer_length(&values->kept) - at - sizeof head -
                                        head.key_length - head.text_length);
        memcpy(buffer_bytes(&values->kept) + at, &head, sizeof head);
        values->open = head.outer;
    }
}

static struct slice take(struct slice *rest, size_t length)
{
    struct slice taken = slice_take(*rest, length);
    *rest = slice_drop(*rest, length);
    return taken;
}

bool graphql_values_next(struct slice *rest, struct graphql_value *value)
{
    struct graphql_value_head head;
    if (rest->length < sizeof head)
        return false;
    head = read_head(take(rest, sizeof head).data);
    value->kind = (enum graphql_value_kind)head.kind;
    value->key = take(rest, head.key_length);
    value->text = take(rest, head.text_length);
    value->inside = take(rest, head.inside_length);
    return true;
}

/* Of several, a server may take any. */
static void note_match(struct graphql_value *found, struct graphql_value value, struct slice key)
{
    if (slice_equal_nocase(value.key, key))
        *found =
            found->kind == GRAPHQL_VALUE_ABSENT && slice_equal(value.key, key) ? value : UNKNOWN;
}

static void find_member(struct graphql_value *found, struct graphql_value object, struct slice key)
{
    for (struct graphql_value member; graphql_values_next(&object.inside, &member);)
        note_match(found, member, key);
}

struct graphql_value graphql_values_resolve(const struct graphql_values *values,
                                            struct graphql_value value)
{
    if (value.kind != GRAPHQL_VALUE_VARIABLE)
        return value;
    /* A longer name is cut when it is a key in JSON. */
    if (value.text.length >= JSON_STREAM_KEY_MAX)
        return UNKNOWN;
    struct graphql_value declared = ABSENT;
    struct graphql_value supplied = ABSENT;
    struct slice rest = buffer_view(&values->kept);
    for (struct graphql_value outermost; graphql_values_next(&rest, &outermost);) {
        if (outermost.kind == GRAPHQL_VALUE_DECLARED)
            note_match(&declared, outermost, value.text);
        else if (outermost.kind == GRAPHQL_VALUE_SUPPLIED)
            find_member(&supplied, outermost, value.text);
    }
    /* If two operations declare it, the default depends on which of them is run. */
    struct graphql_value fallback = declared;
    if (declared.kind == GRAPHQL_VALUE_DECLARED &&
        !graphql_values_next(&declared.inside, &fallback))
        fallback = ABSENT;
    if (supplied.kind == GRAPHQL_VALUE_ABSENT)
        return fallback;
    return values->supplied_may_be_ignored && fallback.kind != GRAPHQL_VALUE_ABSENT ? UNKNOWN
                                                                                    : supplied;
}

struct graphql_value graphql_values_find(const struct graphql_values *values,
                                         struct graphql_value object, const char *path)
{
    for (struct slice keys = slice_of(path); keys.length;) {
        if (object.kind != GRAPHQL_VALUE_FIELD && object.kind != GRAPHQL_VALUE_OBJECT)
            return UNKNOWN;
        struct graphql_value member = ABSENT;
        find_member(&member, object, slice_cut(&keys, '.'));
        object = graphql_values_resolve(values, member);
    }
    return object;
}
