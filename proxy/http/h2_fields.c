#include "proxy/http/h2_fields.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* A request's four pseudo-fields, and a length. */
    ADDED_FIELDS_MAX = 5,
};

struct h2_block h2_block_make(enum http_peer peer)
{
    size_t limit = http_limits_of(peer).length;
    return (struct h2_block){peer, BUFFER_UP_TO(limit), BUFFER_UP_TO(limit), 0, 0};
}

static void append_pair(struct h2_block *block, struct slice name, struct slice value)
{
    buffer_append(&block->text, name);
    buffer_append_byte(&block->text, '\0');
    buffer_append(&block->text, value);
    buffer_append_byte(&block->text, '\0');
    block->count += !slice_starts_with(name, SLICE(":")) || slice_equal(name, SLICE(":authority"));
}

void h2_block_add(struct h2_block *block, struct slice name, struct slice value)
{
    /* One byte of HPACK can stand for a long field, so none is read past the limit. */
    block->size += name.length + value.length;
    block->text.failed |= block->size > http_limits_of(block->peer).length;
    if (block->text.failed)
        return;
    /* A NUL would end the value early in `text`, and make a field of the rest. */
    if (block->peer == HTTP_ORIGIN &&
        (slice_find_byte(value, '\0') < value.length ||
         !(http_is_token(name) || slice_equal(name, SLICE(":status")))))
        return;
    /* Outer spaces are no part of a value (RFC 9110 section 5.5), and HTTP/1 drops them too. */
    value = slice_trim(value);
    if (!slice_equal(name, SLICE("cookie"))) {
        append_pair(block, name, value);
        return;
    }
    /* Section 8.2.3. Rejoined, they are also scanned as the origin will read them. */
    if (buffer_length(&block->cookies))
        buffer_append_text(&block->cookies, "; ");
    buffer_append(&block->cookies, value);
}

void h2_block_release(struct h2_block *block)
{
    buffer_release(&block->text);
    buffer_release(&block->cookies);
    block->count = block->size = 0;
}

static bool adopt(struct http_head *head, struct slice name, struct slice value)
{
    uint64_t status = 0;
    if (slice_equal(name, SLICE(":method")))
        head->method = value;
    else if (slice_equal(name, SLICE(":path")))
        head->target = value;
    else if (slice_equal(name, SLICE(":status")) && slice_to_number(value, 999, &status))
        head->status = (unsigned)status;
    else if (slice_equal(name, SLICE(":authority")))
        return http_add(head, SLICE("Host"), value);
    else if (slice_equal(name, SLICE("host")) && http_find(head, name) &&
             slice_equal_nocase(http_value(head, name), value))
        return true;
    else if (!slice_starts_with(name, SLICE(":")))
        return http_add(head, name, value);
    return true;
}

struct http_head *h2_block_finish(struct h2_block *block)
{
    if (buffer_length(&block->cookies))
        append_pair(block, SLICE("cookie"), buffer_view(&block->cookies));
    bool fits = !block->text.failed && !block->cookies.failed &&
                block->count <= http_limits_of(block->peer).field_count;
    struct http_head *head = fits ? http_head_new(buffer_view(&block->text), block->count) : NULL;
    h2_block_release(block);
    if (!head)
        return NULL;

    head->version = HTTP_2;
    for (struct slice rest = head->text; head && rest.length;) {
        struct slice name = slice_cut(&rest, '\0');
        if (!adopt(head, name, http_repair_text(head, slice_cut(&rest, '\0'))))
            http_head_free(&head);
    }
    return head;
}

void h2_describe_body(struct http_head *head, bool last, bool answers_head)
{
    bool sized =
        slice_to_number(http_value(head, SLICE("content-length")), INT64_MAX, &head->length);
    /* HTTP/1 must be told that a body is empty wherever it expects one. */
    bool expected = head->status || http_method_takes_content(head->method);
    if (answers_head || http_status_is_bodiless(head->status) || (last && !sized && !expected))
        head->body = HTTP_BODY_NONE;
    else
        head->body = sized || last ? HTTP_BODY_SIZED : HTTP_BODY_STREAMED;
}

static void list_add(struct h2_list *list, const struct http_head *head, struct slice name,
                     struct slice value)
{
    /*
     * A secret never enters the HPACK table, where an agent could test guesses at it by the size of
     * its own compressed fields (RFC 7541 section 7.1).
     */
    uintptr_t offset = (uintptr_t)value.data - (uintptr_t)head->secret_text.data;
    list->items[list->count++] = (nghttp2_nv){
        .name = (uint8_t *)name.data,
        .namelen = name.length,
        .value = (uint8_t *)(value.data ? value.data : ""),
        .valuelen = value.length,
        .flags =
            offset < head->secret_text.length ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE,
    };
}

bool h2_list_make(struct h2_list *list, const struct http_head *head, enum scheme scheme)
{
    *list = (struct h2_list){
        .items = malloc((head->field_count + ADDED_FIELDS_MAX) * sizeof *list->items)};
    if (!list->items)
        return false;
    if (head->status) {
        (void)snprintf(list->status, sizeof list->status, "%u", head->status % 1000);
        list_add(list, head, SLICE(":status"), slice_of(list->status));
    } else if (head->method.length) {
        list_add(list, head, SLICE(":method"), head->method);
        list_add(list, head, SLICE(":scheme"), slice_of(scheme_name(scheme)));
        list_add(list, head, SLICE(":authority"), http_value(head, SLICE("Host")));
        list_add(list, head, SLICE(":path"), head->target);
    }
    bool sized = head->body == HTTP_BODY_SIZED;
    if (sized)
        (void)snprintf(list->length, sizeof list->length, "%" PRIu64, head->length);

    bool length_is_due = sized && head->length;
    for (size_t i = 0; i < head->field_count; i++) {
        struct field field = head->fields[i];
        if (slice_equal_nocase(field.name, SLICE("Content-Length"))) {
            if (sized || http_length_is_descriptive(head))
                list_add(list, head, field.name, sized ? slice_of(list->length) : field.value);
            length_is_due = false;
        } else if (!slice_equal_nocase(field.name, SLICE("Transfer-Encoding")) &&
                   !slice_equal_nocase(field.name, SLICE("Host"))) {
            list_add(list, head, field.name, field.value);
        }
    }
    if (length_is_due)
        list_add(list, head, SLICE("content-length"), slice_of(list->length));
    return true;
}

void h2_list_release(struct h2_list *list)
{
    free(list->items);
    list->items = NULL;
}
