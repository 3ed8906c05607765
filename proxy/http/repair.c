#include "proxy/http/repair.h"

#include "tokenizer/base/ascii.h"

static bool is_control(char c)
{
    return ((unsigned char)c < ' ' && c != '\t') || c == 0x7f;
}

bool repair_finds_control(struct slice text)
{
    bool found = false;
    for (size_t i = 0; i < text.length; i++)
        found |= is_control(text.data[i]);
    return found;
}

struct slice repair_text(struct http_head *head, struct slice text)
{
    if (!repair_finds_control(text))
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

enum repaired_length repair_length(struct http_head *head)
{
    const struct slice name = SLICE("Content-Length");
    enum repaired_length result = LENGTH_UNKNOWN;
    struct slice digits = {0};
    for (size_t i = 0; i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, name))
            continue;
        for (struct slice list = head->fields[i].value; list.length;) {
            struct slice item = digits_of(http_list_next(&list));
            uint64_t length = 0;
            if (!slice_to_number(item, INT64_MAX, &length))
                continue;
            result = result == LENGTH_UNKNOWN || (result == LENGTH_KNOWN && length == head->length)
                         ? LENGTH_KNOWN
                         : LENGTHS_DIFFER;
            head->length = length;
            digits = item;
        }
    }
    if (result != LENGTH_KNOWN || !http_set(head, name, digits)) {
        http_remove(head, name);
        head->length = 0;
    }
    return result;
}

void repair_trailers(struct http_head *trailers)
{
    http_remove(trailers, SLICE("Content-Length"));
    http_remove(trailers, SLICE("Transfer-Encoding"));
}
