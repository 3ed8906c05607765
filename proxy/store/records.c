#include "proxy/store/records.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A keyless range is filed under each wider one whose length is a multiple of this. */
    RANGE_STEP = 4,
    /* Beside the links. */
    TERM_RANGE = LINK_CAPTURE + 1,
    TERM_WITHIN_RANGE,
};

static const struct record_type *const types[] = {
    [STORE_SECRETS] = &secret_record_type,     [STORE_AGENTS] = &agent_record_type,
    [STORE_RULES] = &rule_record_type,         [STORE_CAPTURES] = &capture_record_type,
    [STORE_OPERATORS] = &operator_record_type, [STORE_IDENTITIES] = &identity_record_type,
};

const struct record_type *record_type_of(enum store_table table)
{
    return table < COUNT_OF(types) ? types[table] : NULL;
}

enum store_table record_table(const struct record_type *type)
{
    enum store_table table = 0;
    while (types[table] != type)
        table++;
    return table;
}

/* Terms */

/* A set of terms of the index, once it is sorted. */
struct terms {
    struct fingerprint_key key;
    struct buffer bytes;
};

static struct terms terms_start(const struct store_txn *txn)
{
    return (struct terms){store_index_key(txn), BUFFER_UP_TO(STORE_SIZE_MAX)};
}

static void terms_release(struct terms *terms)
{
    buffer_release(&terms->bytes);
    explicit_bzero(&terms->key, sizeof terms->key);
}

static size_t terms_count(const struct terms *terms)
{
    return buffer_length(&terms->bytes) / FINGERPRINT_SIZE;
}

static const char *terms_at(const struct terms *terms, size_t index)
{
    return buffer_view(&terms->bytes).data + index * FINGERPRINT_SIZE;
}

static int compare_terms(const void *a, const void *b)
{
    return memcmp(a, b, FINGERPRINT_SIZE);
}

static bool terms_sort(struct terms *terms, struct error *error)
{
    if (terms_count(terms))
        qsort(buffer_bytes(&terms->bytes), terms_count(terms), FINGERPRINT_SIZE, compare_terms);
    return !terms->bytes.failed || error_no_memory(error);
}

static bool is_repeat(const struct terms *terms, size_t index)
{
    return index && compare_terms(terms_at(terms, index - 1), terms_at(terms, index)) == 0;
}

static bool terms_have(const struct terms *terms, const char *term)
{
    return terms_count(terms) &&
           bsearch(term, terms_at(terms, 0), terms_count(terms), FINGERPRINT_SIZE, compare_terms);
}

static void add_term(struct terms *terms, unsigned kind, struct slice name)
{
    unsigned char text[1 + RECORD_NAME_LENGTH_MAX] = {(unsigned char)kind};
    unsigned char term[crypto_shorthash_BYTES];
    name = slice_take(name, sizeof text - 1);
    if (name.length)
        memcpy(text + 1, name.data, name.length);
    crypto_shorthash(term, text, 1 + name.length, terms->key.bytes);
    buffer_append(&terms->bytes, (struct slice){(const char *)term, FINGERPRINT_SIZE});
}

static void add_range_term(struct terms *terms, unsigned kind, const struct cidr *range,
                           unsigned bits)
{
    const struct cidr wider = cidr_widen(&range->first, bits);
    char text[sizeof wider.first.bytes + 1] = {(char)bits};
    memcpy(text + 1, wider.first.bytes, sizeof wider.first.bytes);
    add_term(terms, kind, (struct slice){text, sizeof text});
}

static void add_owner_links(struct terms *terms, const struct agent_record *agent)
{
    if (agent->issued_by)
        add_term(terms, LINK_ISSUER, slice_of(agent->issued_by));
    if (agent->identity) {
        add_term(terms, LINK_IDENTITY, slice_of(agent->identity));
        add_term(terms, LINK_SUBJECT, slice_of(agent->subject_uid));
    }
}

static void add_links(struct terms *terms, const struct record_type *type,
                      const struct record *record)
{
    if (type == &secret_record_type) {
        const struct provenance *from = &((const struct secret_record *)record)->captured;
        if (from->agent) {
            add_term(terms, LINK_AGENT, slice_of(from->agent));
            add_term(terms, LINK_CAPTURE, slice_of(from->capture));
        }
        return;
    }
    const struct text_list *granted = record_secrets(type, record);
    if (!granted)
        add_term(terms, LINK_AGENT, slice_of(record_agent(type, record)));
    for (size_t i = 0; granted && i < granted->count; i++)
        add_term(terms, LINK_SECRET, slice_of(granted->items[i]));
    if (type == &agent_record_type)
        add_owner_links(terms, (const struct agent_record *)record);
}

struct fingerprinting {
    const struct fingerprint_key *key;
    struct buffer *filed, *sought;
};

static void add_value(void *context, const struct matcher_entry *entry)
{
    const struct fingerprinting *to = context;
    if (to->filed)
        fingerprints_of_value(to->key, entry->value, to->filed);
    if (to->sought)
        fingerprints_for_value(to->key, entry->value, to->sought);
}

bool secret_record_fingerprints(const struct secret_record *secret,
                                const struct fingerprint_key *key, struct buffer *filed,
                                struct buffer *sought, struct error *error)
{
    struct slice placeholder = slice_of(secret->placeholder);
    if (filed)
        fingerprints_of_placeholder(key, placeholder, filed);
    if (sought) {
        fingerprints_for_placeholder(key, placeholder, sought);
        fingerprints_for_text(key, placeholder, sought);
        fingerprints_for_text(key, slice_of(secret->env), sought);
    }
    return secret_record_each_guarded(secret, add_value,
                                      &(struct fingerprinting){key, filed, sought}, error);
}

static bool add_agent(struct terms *terms, const struct agent_record *agent, struct error *error)
{
    if (agent->key)
        fingerprints_of_value(&terms->key, agent->key, &terms->bytes);
    for (size_t i = 0; agent->keyless && i < agent->sources.count; i++) {
        struct cidr range;
        if (!cidr_parse(slice_of(agent->sources.items[i]), &range, error))
            return false;
        add_range_term(terms, TERM_RANGE, &range, range.bits);
        for (unsigned bits = 0; bits <= range.bits; bits += RANGE_STEP)
            add_range_term(terms, TERM_WITHIN_RANGE, &range, bits);
    }
    return true;
}

/* All that a record is filed under. */
static bool list_terms(struct terms *terms, const struct record_type *type,
                       const struct record *record, struct error *error)
{
    add_links(terms, type, record);
    if (type == &secret_record_type &&
        !secret_record_fingerprints((const struct secret_record *)record, &terms->key,
                                    &terms->bytes, NULL, error))
        return false;
    return (type != &agent_record_type ||
            add_agent(terms, (const struct agent_record *)record, error)) &&
           terms_sort(terms, error);
}

/* One record */

bool record_find(const struct record_type *type, struct store_txn *txn, const char *name,
                 struct record *record, bool *is_found, struct error *error)
{
    struct slice text = {0};
    memset(record, 0, type->size);
    bool is_read = store_get(txn, record_table(type), slice_of(name), &text, error);
    *is_found = text.data != NULL;
    return is_read && (!text.data || record_decode(type, slice_of(name), text, record, error));
}

bool record_require(const struct record_type *type, struct store_txn *txn, const char *name,
                    struct error *error)
{
    bool is_there = false;
    return record_check_name(type->noun, name, error) &&
           store_has(txn, record_table(type), slice_of(name), &is_there, error) &&
           (is_there || error_set(error, "there is no %s %s", type->noun, name));
}

bool record_get(const struct record_type *type, struct store_txn *txn, const char *name,
                struct record *record, struct error *error)
{
    bool is_found = false;
    return record_find(type, txn, name, record, &is_found, error) &&
           (is_found || record_require(type, txn, name, error));
}

/* Files a name under those of `terms` that `others` lacks, or takes it out from under them. */
static bool set_terms(struct store_txn *txn, enum store_table table, const char *name,
                      const struct terms *terms, const struct terms *others, bool is_filed,
                      struct error *error)
{
    for (size_t i = 0; i < terms_count(terms); i++) {
        if (!is_repeat(terms, i) && !terms_have(others, terms_at(terms, i)) &&
            !store_index_set(txn, terms_at(terms, i), table, slice_of(name), is_filed, error))
            return false;
    }
    return true;
}

/* `record` is NULL for one that goes. What a damaged one was filed under stays, and does no harm.
 */
static bool update_index(const struct record_type *type, struct store_txn *txn, const char *name,
                         const struct record *record, struct error *error)
{
    SCOPED(terms_release) struct terms before = terms_start(txn);
    SCOPED(terms_release) struct terms after = terms_start(txn);
    union any_record stored;
    struct error damage;
    bool is_found = false;
    if (!record_find(type, txn, name, &stored.record, &is_found, &damage) || !is_found ||
        !list_terms(&before, type, &stored.record, &damage))
        buffer_clear(&before.bytes);
    record_release(type, &stored.record);
    return (!record || list_terms(&after, type, record, error)) &&
           set_terms(txn, record_table(type), name, &before, &after, false, error) &&
           set_terms(txn, record_table(type), name, &after, &before, true, error);
}

bool record_write(const struct record_type *type, struct store_txn *txn,
                  const struct record *record, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    return record_encode(type, record, &text, error) &&
           update_index(type, txn, record->name, record, error) &&
           store_put(txn, record_table(type), slice_of(record->name), buffer_view(&text), error);
}

bool record_write_text(const struct record_type *type, struct store_txn *txn, struct slice name,
                       struct slice text, struct error *error)
{
    union any_record decoded;
    struct error damage;
    bool is_indexed = !record_decode(type, name, text, &decoded.record, &damage) ||
                      update_index(type, txn, decoded.record.name, &decoded.record, error);
    record_release(type, &decoded.record);
    return is_indexed && store_put(txn, record_table(type), name, text, error);
}

bool record_delete(const struct record_type *type, struct store_txn *txn, const char *name,
                   struct error *error)
{
    return record_require(type, txn, name, error) && update_index(type, txn, name, NULL, error) &&
           store_delete(txn, record_table(type), slice_of(name), error);
}

/* Many records */

struct record_loading {
    const struct record_type *type;
    struct record_array *array;
};

static bool load_one(void *context, struct slice name, struct slice text, struct error *error)
{
    const struct record_loading *loading = context;
    struct record *record = record_array_grow(loading->type, loading->array);
    return record ? record_decode(loading->type, name, text, record, error)
                  : error_no_memory(error);
}

static void put_in_order(const struct record_type *type, struct record_array *array)
{
    if (type == &rule_record_type && array->count)
        qsort(array->items, array->count, type->size, rule_record_order);
}

bool record_load_all(const struct record_type *type, struct store_txn *txn,
                     struct record_array *array, struct error *error)
{
    struct record_loading loading = {type, array};
    if (!store_each(txn, record_table(type), load_one, &loading, error))
        return false;
    put_in_order(type, array);
    return true;
}

static bool note_name(void *names, struct slice key, struct slice value, struct error *error)
{
    (void)value;
    char name[RECORD_NAME_LENGTH_MAX + 1];
    return !slice_to_string(key, name, sizeof name) || text_list_append(names, name) ||
           error_no_memory(error);
}

struct record_page {
    struct slice after;
    size_t limit;
    struct text_list *names;
};

static bool note_name_in_page(void *context, struct slice key, struct slice value,
                              struct error *error)
{
    const struct record_page *page = context;
    return page->names->count == page->limit || slice_compare(key, page->after) <= 0 ||
           note_name(page->names, key, value, error);
}

/* The table's sum shows that no record was taken away or put back, and needs none decrypted. */
bool record_load_page(const struct record_type *type, struct store_txn *txn, const char *after,
                      size_t limit, struct record_array *array, struct error *error)
{
    SCOPED(text_list_clear) struct text_list names = {0};
    struct record_page page = {slice_of(after), limit, &names};
    bool is_loaded =
        store_check_table(txn, record_table(type), error) &&
        store_each_key(txn, record_table(type), SLICE(""), note_name_in_page, &page, error);
    for (size_t i = 0; is_loaded && i < names.count; i++) {
        struct record *record = record_array_grow(type, array);
        is_loaded =
            record ? record_get(type, txn, names.items[i], record, error) : error_no_memory(error);
    }
    return is_loaded;
}

bool record_list_linked(const struct record_type *type, struct store_txn *txn,
                        enum record_link link, const char *name, struct text_list *names,
                        struct error *error)
{
    SCOPED(terms_release) struct terms wanted = terms_start(txn);
    add_term(&wanted, link, slice_of(name));
    return terms_sort(&wanted, error) && store_index_check(txn, terms_at(&wanted, 0), error) &&
           store_index_each(txn, terms_at(&wanted, 0), record_table(type), note_name, names, error);
}

/* Each record that is filed under any of the terms, once. */
static bool load_filed(const struct record_type *type, struct store_txn *txn, struct terms *terms,
                       struct record_array *array, struct error *error)
{
    SCOPED(text_list_clear) struct text_list names = {0};
    bool is_loaded = terms_sort(terms, error);
    for (size_t i = 0; is_loaded && i < terms_count(terms); i++)
        is_loaded =
            is_repeat(terms, i) ||
            store_index_each(txn, terms_at(terms, i), record_table(type), note_name, &names, error);
    text_list_sort(&names);
    for (size_t i = 0; is_loaded && i < names.count; i++) {
        struct slice name = slice_of(names.items[i]);
        struct slice text = {0};
        is_loaded =
            (i && slice_equal(name, slice_of(names.items[i - 1]))) ||
            (store_get(txn, record_table(type), name, &text, error) &&
             (!text.data || load_one(&(struct record_loading){type, array}, name, text, error)));
    }
    return is_loaded;
}

bool record_load_linked(const struct record_type *type, struct store_txn *txn,
                        enum record_link link, const char *name, struct record_array *array,
                        struct error *error)
{
    SCOPED(terms_release) struct terms wanted = terms_start(txn);
    SCOPED(terms_release) struct terms links = terms_start(txn);
    struct record_array filed = {0};
    add_term(&wanted, link, slice_of(name));
    /* A removal that missed a link would leave a grant or a rule to the next bearer of the name. */
    bool is_loaded = load_filed(type, txn, &wanted, &filed, error) &&
                     store_index_check(txn, terms_at(&wanted, 0), error);
    /* A damaged record leaves its entries behind, so each record must bear its entry out. */
    for (size_t i = 0; is_loaded && i < filed.count; i++) {
        const struct record *record = record_at(type, filed, i);
        buffer_clear(&links.bytes);
        add_links(&links, type, record);
        is_loaded = terms_sort(&links, error) &&
                    (!terms_have(&links, terms_at(&wanted, 0)) ||
                     record_append(type, array, record) || error_no_memory(error));
    }
    record_release_all(type, &filed);
    if (is_loaded)
        put_in_order(type, array);
    return is_loaded;
}

bool record_load_mentioned(const struct record_type *type, struct store_txn *txn, struct slice text,
                           struct record_array *array, struct error *error)
{
    SCOPED(terms_release) struct terms terms = terms_start(txn);
    fingerprints_for_text(&terms.key, text, &terms.bytes);
    return load_filed(type, txn, &terms, array, error);
}

bool secret_records_load_near(struct store_txn *txn, const struct secret_record *secret,
                              struct secret_records *secrets, struct error *error)
{
    SCOPED(terms_release) struct terms terms = terms_start(txn);
    return secret_record_fingerprints(secret, &terms.key, NULL, &terms.bytes, error) &&
           load_filed(&secret_record_type, txn, &terms, &secrets->all, error);
}

/* Of two ranges that overlap, one holds the other. */
bool agent_records_load_near(struct store_txn *txn, const struct cidr *range,
                             struct agent_records *agents, struct error *error)
{
    SCOPED(terms_release) struct terms terms = terms_start(txn);
    for (unsigned bits = 0; bits < range->bits; bits++)
        add_range_term(&terms, TERM_RANGE, range, bits);
    add_range_term(&terms, TERM_WITHIN_RANGE, range, range->bits - range->bits % RANGE_STEP);
    return load_filed(&agent_record_type, txn, &terms, &agents->all, error);
}

bool secret_records_get(struct store_txn *txn, const struct text_list *names,
                        struct secret_records *secrets, struct error *error)
{
    for (size_t i = 0; i < names->count; i++) {
        struct record *record = record_array_grow(&secret_record_type, &secrets->all);
        if (!record)
            return error_no_memory(error);
        if (!record_get(&secret_record_type, txn, names->items[i], record, error))
            return false;
    }
    return true;
}
