#include "proxy/ipc/wire.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/encode.h"

enum {
    RECORD_TEXT_MAX = 1 << 30,
    SECRET_TEXT_MAX = 2 * SECRET_LENGTH_MAX, /* in base64 */
};

bool wire_is_sound(const struct wire *wire)
{
    return !wire->has_failed && (wire->out ? !wire->out->failed : !wire->in.length);
}

/* Both ends run on one machine, so bytes go in its order. */
static void pass_bytes(struct wire *wire, struct slice *bytes)
{
    if (wire->out) {
        buffer_append(wire->out, *bytes);
        return;
    }
    wire->has_failed |= bytes->length > wire->in.length;
    *bytes = slice_take(wire->in, wire->has_failed ? 0 : bytes->length);
    wire->in = slice_drop(wire->in, bytes->length);
}

void wire_trusted(struct wire *wire, void *data, size_t size)
{
    struct slice bytes = {data, size};
    pass_bytes(wire, &bytes);
    if (!wire->out)
        slice_copy(data, bytes);
}

uint64_t wire_number(struct wire *wire, uint64_t number, uint64_t max)
{
    wire_trusted(wire, &number, sizeof number);
    wire->has_failed |= number > max;
    return wire->has_failed && !wire->out ? 0 : number;
}

void wire_flag(struct wire *wire, bool *flag)
{
    *flag = wire_number(wire, *flag, 1);
}

void wire_slice(struct wire *wire, struct slice *bytes, size_t max)
{
    WIRE_NUMBER(wire, bytes->length, max);
    pass_bytes(wire, bytes);
}

/* A text goes with its terminator, so that NULL can be told from an empty one. */
void wire_borrowed_text(struct wire *wire, const char **text, size_t max)
{
    struct slice bytes = {*text, wire->out && *text ? strlen(*text) + 1 : 0};
    wire_slice(wire, &bytes, max + 1);
    if (wire->out)
        return;
    wire->has_failed |= bytes.length && slice_find_byte(bytes, '\0') != bytes.length - 1;
    *text = bytes.length && !wire->has_failed ? bytes.data : NULL;
}

void wire_array(struct wire *wire, char *text, size_t size)
{
    const char *passed = text;
    wire_borrowed_text(wire, &passed, size - 1);
    if (!wire->out)
        wire->has_failed |= !passed || !slice_to_string(slice_of(passed), text, size);
}

void wire_text(struct wire *wire, char **text, size_t max)
{
    const char *passed = *text;
    wire_borrowed_text(wire, &passed, max);
    if (!wire->out)
        wire->has_failed |= !record_set_text(text, passed, ERROR_IGNORED);
}

void wire_list(struct wire *wire, struct text_list *list, size_t count_max, size_t length_max)
{
    size_t count = wire_number(wire, list->count, count_max);
    for (size_t i = 0; i < count && !wire->has_failed; i++) {
        const char *item = wire->out ? list->items[i] : NULL;
        wire_borrowed_text(wire, &item, length_max);
        if (!wire->out)
            wire->has_failed |= !item || !text_list_append(list, item);
    }
}

void wire_buffer(struct wire *wire, struct buffer *buffer)
{
    struct slice bytes = buffer_view(buffer);
    wire_slice(wire, &bytes, buffer->limit);
    if (!wire->out)
        buffer_append(buffer, bytes);
    wire->has_failed |= buffer->failed;
}

void wire_secret(struct wire *wire, struct secret **secret)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_TEXT_MAX);
    if (wire->out && *secret)
        secret_append(&text, *secret, SECRET_AS_BASE64);
    wire_buffer(wire, &text);
    if (wire->out || !buffer_length(&text))
        return;
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    if (base64_decode(&value, buffer_view(&text)) && !value.failed && buffer_length(&value))
        *secret = secret_new(buffer_view(&value));
    wire->has_failed |= !*secret;
}

void wire_json(struct wire *wire, cJSON **tree, size_t max)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(max);
    if (wire->out)
        json_tree(&(struct json_writer){.out = &text}, NULL, *tree);
    wire_buffer(wire, &text);
    if (wire->out)
        return;
    *tree = cJSON_ParseWithLength(buffer_view(&text).data, buffer_length(&text));
    wire->has_failed |= !*tree;
}

void wire_record(struct wire *wire, const struct record_type *type, struct record *record)
{
    const char *name = record->name;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(RECORD_TEXT_MAX);
    if (wire->out)
        wire->has_failed |= !record_encode(type, record, &text, ERROR_IGNORED);
    wire_borrowed_text(wire, &name, RECORD_NAME_LENGTH_MAX);
    wire_buffer(wire, &text);
    if (!wire->out)
        wire->has_failed |=
            !record_decode(type, slice_of(name), buffer_view(&text), record, ERROR_IGNORED);
}

void wire_records(struct wire *wire, const struct record_type *type, struct record_array *records)
{
    size_t count = wire_number(wire, records->count, SIZE_MAX);
    for (size_t i = 0; i < count && !wire->has_failed; i++) {
        struct record *record =
            wire->out ? record_at(type, *records, i) : record_array_grow(type, records);
        if (record)
            wire_record(wire, type, record);
        wire->has_failed |= !record;
    }
}
