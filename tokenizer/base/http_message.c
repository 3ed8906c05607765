#include "tokenizer/base/http_message.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"

struct http_head *http_head_new(struct slice text, size_t field_count)
{
    size_t capacity = field_count + HTTP_FIELDS_SPARE;
    struct http_head *head = malloc(sizeof *head + capacity * sizeof(struct field) + text.length);
    if (!head)
        return NULL;
    struct field *fields = (struct field *)(head + 1);
    char *copy = (char *)(fields + capacity);
    slice_copy(copy, text);
    *head = (struct http_head){
        .fields = fields, .field_capacity = capacity, .text = {copy, text.length}};
    return head;
}

struct http_head *http_copy_fields(const struct http_head *head)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(2 * (size_t)HTTP_RESPONSE_HEAD_MAX);
    for (size_t i = 0; i < head->field_count; i++) {
        buffer_append(&text, head->fields[i].name);
        buffer_append(&text, head->fields[i].value);
    }
    struct http_head *copy =
        text.failed ? NULL : http_head_new(buffer_view(&text), head->field_count);
    if (!copy)
        return NULL;
    struct slice rest = copy->text;
    for (; copy->field_count < head->field_count; copy->field_count++) {
        struct field field = head->fields[copy->field_count];
        field.name = slice_take(rest, field.name.length);
        field.value = slice_take(slice_drop(rest, field.name.length), field.value.length);
        rest = slice_drop(rest, field.name.length + field.value.length);
        copy->fields[copy->field_count] = field;
    }
    return copy;
}

void http_head_free(struct http_head **head)
{
    if (*head)
        explicit_bzero((char *)(*head)->text.data, (*head)->text.length);
    free(*head);
    *head = NULL;
}

const char *http_version_name(enum http_version version)
{
    static const char *const names[] = {
        [HTTP_1_0] = "HTTP/1.0", [HTTP_1_1] = "HTTP/1.1", [HTTP_2] = "HTTP/2"};
    return names[version];
}

bool http_is_token(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_alnum(text.data[i]) && !ascii_is_one_of(text.data[i], "-_!#$%&'*+.^`|~"))
            return false;
    }
    return text.length > 0;
}

bool http_method_is_idempotent(struct slice method)
{
    static const char *const idempotent[] = {"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"};
    for (size_t i = 0; i < COUNT_OF(idempotent); i++) {
        if (slice_equal(method, slice_of(idempotent[i])))
            return true;
    }
    return false;
}

bool http_method_takes_content(struct slice method)
{
    return slice_equal(method, SLICE("POST")) || slice_equal(method, SLICE("PUT")) ||
           slice_equal(method, SLICE("PATCH"));
}

const char *http_status_phrase(unsigned status)
{
    static const struct {
        unsigned status;
        const char *phrase;
    } phrases[] = {
        {100, "Continue"},
        {200, "OK"},
        {201, "Created"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {304, "Not Modified"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {409, "Conflict"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {416, "Range Not Satisfiable"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {500, "Internal Server Error"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (phrases[i].status == status)
            return phrases[i].phrase;
    }
    return "";
}

bool http_status_is_bodiless(unsigned status)
{
    return status / 100 == 1 || status == 204 || status == 304;
}

bool http_length_is_descriptive(const struct http_head *head)
{
    return head->body == HTTP_BODY_NONE && head->status >= 200 && head->status != 204;
}

bool http_is_interim(const struct http_head *head)
{
    return head->status >= 100 && head->status < 200;
}

bool http_has_content(const struct http_head *head)
{
    return head->body == HTTP_BODY_STREAMED || (head->body == HTTP_BODY_SIZED && head->length);
}

struct field *http_find(const struct http_head *head, struct slice name)
{
    for (size_t i = 0; i < head->field_count; i++) {
        if (slice_equal_nocase(head->fields[i].name, name))
            return &head->fields[i];
    }
    return NULL;
}

struct slice http_value(const struct http_head *head, struct slice name)
{
    const struct field *field = http_find(head, name);
    return field ? field->value : (struct slice){0};
}

size_t http_count(const struct http_head *head, struct slice name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += slice_equal_nocase(head->fields[i].name, name);
    return count;
}

void http_join(const struct http_head *head, struct slice name, struct buffer *list)
{
    for (size_t i = 0; i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, name))
            continue;
        if (buffer_length(list))
            buffer_append_text(list, ", ");
        buffer_append(list, head->fields[i].value);
    }
}

struct slice http_list_next(struct slice *list)
{
    struct slice item = slice_cut(list, ',');
    return slice_trim(slice_cut(&item, ';'));
}

bool http_lists(const struct http_head *head, struct slice name, struct slice item)
{
    for (size_t i = 0; i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, name))
            continue;
        for (struct slice list = head->fields[i].value; list.length;) {
            if (slice_equal_nocase(http_list_next(&list), item))
                return true;
        }
    }
    return false;
}

bool http_add(struct http_head *head, struct slice name, struct slice value)
{
    if (head->field_count == head->field_capacity)
        return false;
    head->fields[head->field_count++] = (struct field){name, value};
    return true;
}

static void remove_from(struct http_head *head, size_t first, struct slice name)
{
    size_t kept = first;
    for (size_t i = first; i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, name))
            head->fields[kept++] = head->fields[i];
    }
    head->field_count = kept;
}

bool http_set(struct http_head *head, struct slice name, struct slice value)
{
    struct field *field = http_find(head, name);
    if (!field)
        return http_add(head, name, value);
    field->value = value;
    remove_from(head, (size_t)(field - head->fields) + 1, name);
    return true;
}

void http_remove(struct http_head *head, struct slice name)
{
    remove_from(head, 0, name);
}

/* A peer may not take away, by naming it in Connection, a field that we judge the message by. */
static bool is_end_to_end(struct slice name)
{
    return slice_equal_nocase(name, SLICE("Host")) ||
           slice_starts_with_nocase(name, SLICE("Content-"));
}

void http_remove_hop_fields(struct http_head *head)
{
    const struct slice always[] = {
        SLICE("Connection"),         SLICE("Keep-Alive"),
        SLICE("Proxy-Connection"),   SLICE("Proxy-Authorization"),
        SLICE("Proxy-Authenticate"), SLICE("Upgrade"),
        SLICE("HTTP2-Settings"),     SLICE("TE"),
    };
    /* Each name costs a pass over the fields, so a peer cannot have any number of them removed. */
    size_t names_left = HTTP_FIELDS_MAX;
    for (struct field *field; names_left && (field = http_find(head, SLICE("Connection")));) {
        struct slice list = field->value;
        field->name = SLICE("Keep-Alive"); /* so that it goes below, and is not found again */
        do {
            struct slice name = http_list_next(&list);
            if (name.length && !is_end_to_end(name))
                http_remove(head, name);
        } while (--names_left && list.length);
    }
    for (size_t i = 0; i < COUNT_OF(always); i++)
        http_remove(head, always[i]);
}

static bool is_control(char c)
{
    return ((unsigned char)c < ' ' && c != '\t') || c == 0x7f;
}

bool http_has_control(struct slice text)
{
    bool found = false;
    for (size_t i = 0; i < text.length; i++)
        found |= is_control(text.data[i]);
    return found;
}

struct slice http_repair_text(struct http_head *head, struct slice text)
{
    if (!http_has_control(text))
        return slice_trim(text);
    head->has_added_spaces = true;
    for (size_t i = 0; i < text.length; i++) {
        if (is_control(text.data[i]))
            ((char *)text.data)[i] = ' ';
    }
    return slice_trim(text);
}

/* `+5`, `5.0` and `5 bytes` are 5. The first digits of `1e+06` or `0x5` would cut a body short. */
static struct slice digits_of(struct slice text)
{
    text = slice_drop(text, slice_starts_with(text, SLICE("+")));
    if (slice_ends_with(text, SLICE(".0")))
        text.length -= 2;
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_is_digit(text.data[i]) && count++ != i)
            return SLICE("");
    }
    return slice_take(text, count);
}

enum http_length http_repair_length(struct http_head *head)
{
    const struct slice name = SLICE("Content-Length");
    enum http_length result = HTTP_LENGTH_UNKNOWN;
    struct slice digits = {0};
    for (size_t i = 0; i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, name))
            continue;
        for (struct slice list = head->fields[i].value; list.length;) {
            struct slice item = digits_of(http_list_next(&list));
            uint64_t length = 0;
            if (!slice_to_number(item, INT64_MAX, &length))
                continue;
            result = result == HTTP_LENGTH_UNKNOWN ||
                             (result == HTTP_LENGTH_KNOWN && length == head->length)
                         ? HTTP_LENGTH_KNOWN
                         : HTTP_LENGTHS_DIFFER;
            head->length = length;
            digits = item;
        }
    }
    if (result != HTTP_LENGTH_KNOWN || !http_set(head, name, digits)) {
        http_remove(head, name);
        head->length = 0;
    }
    return result;
}

void http_repair_trailers(struct http_head *trailers)
{
    http_remove(trailers, SLICE("Content-Length"));
    http_remove(trailers, SLICE("Transfer-Encoding"));
}
