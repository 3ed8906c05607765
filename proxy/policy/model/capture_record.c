#include "proxy/policy/model/capture_record.h"

#include "tokenizer/scan/issued.h"
#include "tokenizer/swap/slot.h"

#define AT(member) .offset = offsetof(struct capture_record, member)

enum {
    CAPTURE_ID_SIZE = 11,
    POINTER_LENGTH_MAX = 256,
};

static const struct record_field fields[] = {
    {"pattern", FIELD_TEXT, AT(pattern)},
    {"agent", FIELD_OPTIONAL_TEXT, AT(agent), .absent = "(all)"},
    {"fields", FIELD_LIST, AT(fields)},
    {"hosts", FIELD_LIST, AT(hosts)},
    {"slots", FIELD_LIST, AT(slots), .absent = "default"},
    {"lifetime", FIELD_SPAN, AT(lifetime_ms)},
};

const struct record_type capture_record_type = {
    RECORD_CAPTURE, "capture", sizeof(struct capture_record), fields, COUNT_OF(fields)};

bool capture_record_init(struct capture_record *capture, const char *pattern, int64_t now_ms,
                         struct error *error)
{
    *capture = (struct capture_record){0};
    char id[CAPTURE_ID_SIZE];
    return record_random_text(id, sizeof id, error) &&
           record_init(&capture->record, id, now_ms, error) &&
           record_set_text(&capture->pattern, pattern, error);
}

bool capture_parse_pattern(const char *text, struct pattern *pattern, struct error *error)
{
    return pattern_parse(slice_of(text), PATTERN_DENY, pattern, error) &&
           (pattern->hosts == PATTERN_ONE_HOST ||
            error_set(error, "a capture needs an exact host, with no wildcard"));
}

bool capture_check_field(const char *pointer, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(POINTER_LENGTH_MAX);
    buffer_printf(&text, "json:%s", pointer);
    struct slice name = issued_field_name(slice_of(pointer));
    struct slot slot;
    if (!text.failed && slot_parse(buffer_view(&text), &slot, error) && name.length &&
        !slice_contains(name, SLICE("=")) && !slice_contains(name, SLICE("&")))
        return true;
    return error_set(error, "a field is a short JSON pointer that ends in a name, as in "
                            "/access_token, for a form too");
}

bool capture_record_check(const struct capture_record *capture, struct error *error)
{
    if (!capture->fields.count || capture->fields.count > CAPTURE_FIELDS_MAX)
        return error_set(error, "a capture needs 1 to %d of --field", CAPTURE_FIELDS_MAX);
    if (!capture->hosts.count)
        return error_set(error, "a capture needs --host, to say where its tokens may go");
    if (!capture->lifetime_ms)
        return error_set(error, "captured tokens must expire");

    struct pattern pattern;
    struct slot slot;
    bool sound = capture_parse_pattern(capture->pattern, &pattern, error);
    for (size_t i = 0; sound && i < capture->fields.count; i++)
        sound = capture_check_field(capture->fields.items[i], error);
    for (size_t i = 0; sound && i < capture->hosts.count; i++)
        sound = pattern_parse(slice_of(capture->hosts.items[i]), PATTERN_SECRET, &pattern, error);
    for (size_t i = 0; sound && i < capture->slots.count; i++) {
        sound = slot_parse(slice_of(capture->slots.items[i]), &slot, error) &&
                (slot.kind != SLOT_WEBSOCKET ||
                 error_set(error, "a captured token cannot go into a WebSocket message"));
    }
    return sound;
}

bool capture_record_conflicts(const struct capture_record *a, const struct capture_record *b)
{
    struct pattern first, second;
    return slice_equal(slice_of(a->agent), slice_of(b->agent)) &&
           capture_parse_pattern(a->pattern, &first, ERROR_IGNORED) &&
           capture_parse_pattern(b->pattern, &second, ERROR_IGNORED) &&
           pattern_equal(&first, &second);
}

bool capture_record_same(const struct capture_record *a, const struct capture_record *b)
{
    return capture_record_conflicts(a, b) && text_list_same(&a->fields, &b->fields) &&
           text_list_same(&a->hosts, &b->hosts) && text_list_same(&a->slots, &b->slots) &&
           a->lifetime_ms == b->lifetime_ms;
}

void capture_record_release(struct capture_record *capture)
{
    record_release(&capture_record_type, &capture->record);
}

void capture_records_release(struct capture_records *captures)
{
    record_release_all(&capture_record_type, &captures->all);
}
