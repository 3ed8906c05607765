#include "proxy/policy/eval/slot_watch.h"

#include <stdio.h>
#include <stdlib.h>

#include "tokenizer/base/ascii.h"

enum {
    /* Of a longer name only the start is compared, which can only find more. */
    TEXT_MAX = 64,
};

struct slot_reader {
    bool is_json;
    /* For JSON, the name is the pointer's first step: a member of the outermost object. */
    char name[TEXT_MAX + 1];
    enum {
        AT_START, /* of JSON */
        IN_NAME,
        IN_INDEX, /* of a form's `name[0]` */
        IN_VALUE,
        ELSEWHERE,
        NOT_JSON,
    } place;
    size_t matched;
    unsigned digits_due, code; /* of an escape */
    /* Of JSON. */
    uint64_t depth;
    bool in_string, after_backslash, after_string, after_name;
};

struct slot_watch {
    char finding[2 * TEXT_MAX];
    size_t count;
    struct slot_reader readers[];
};

static void copy_first_step(char name[static TEXT_MAX], struct slice pointer)
{
    pointer = slice_drop(pointer, 1);
    struct slice step = slice_cut(&pointer, '/');
    for (size_t i = 0, length = 0; i < step.length && length < TEXT_MAX; i++) {
        char c = step.data[i];
        if (c == '~' && ++i < step.length)
            c = step.data[i] == '1' ? '/' : '~';
        name[length++] = c;
    }
}

struct slot_watch *slot_watch_new(const struct watched_slots *slots)
{
    struct slot_watch *watch = calloc(1, sizeof *watch + slots->count * sizeof *watch->readers);
    for (; watch && watch->count < slots->count; watch->count++) {
        const struct slot *slot = slots->items[watch->count];
        struct slot_reader *reader = &watch->readers[watch->count];
        reader->is_json = slot->kind == SLOT_JSON;
        reader->place = reader->is_json ? AT_START : IN_NAME;
        if (reader->is_json)
            copy_first_step(reader->name, slot->name);
        else
            slice_copy(reader->name, slice_take(slot->name, TEXT_MAX));
    }
    return watch;
}

void slot_watch_free(struct slot_watch **watch)
{
    free(*watch);
    *watch = NULL;
}

/* Takes `*c` as a digit of the escape that is due, if one is. True if `*c` is now to be read. */
static bool continue_escape(struct slot_reader *reader, char *c)
{
    if (!reader->digits_due)
        return true;
    int digit = ascii_hex_value(*c);
    reader->code = reader->code << 4 | (unsigned)(digit < 0 ? 0xff : digit);
    reader->digits_due = digit < 0 ? 0 : reader->digits_due - 1;
    *c = (char)(reader->code > 0xff ? 0xff : reader->code);
    return !reader->digits_due;
}

static void begin_escape(struct slot_reader *reader, unsigned digits)
{
    reader->digits_due = digits;
    reader->code = 0;
}

/* Names count in any case, as they do in a body that is held. */
static void compare(struct slot_reader *reader, char c)
{
    char wanted = reader->name[reader->matched];
    if (wanted && ascii_lower(wanted) == ascii_lower(c))
        reader->matched++;
    else if (reader->matched < TEXT_MAX)
        reader->place = ELSEWHERE;
}

static bool form_uses_slot(struct slot_reader *reader, char c)
{
    bool has_name = reader->place == IN_NAME && !reader->name[reader->matched];
    if (c == '&' || (c == '=' && (has_name || reader->place == IN_INDEX))) {
        reader->place = c == '&' ? IN_NAME : IN_VALUE;
        reader->matched = reader->digits_due = 0;
    } else if (reader->place == IN_VALUE) {
        return true;
    } else if (c == '%') {
        begin_escape(reader, 2);
    } else if (continue_escape(reader, &c)) {
        if (has_name && c == '[')
            reader->place = IN_INDEX;
        else if (reader->place == IN_NAME)
            compare(reader, c);
    }
    return false;
}

static void read_json_string(struct slot_reader *reader, char c)
{
    bool is_escaped = reader->after_backslash;
    reader->after_backslash = c == '\\' && !is_escaped;
    if (c == '"' && !is_escaped) {
        reader->in_string = false;
        reader->after_string = true;
        reader->after_name = reader->place == IN_NAME && !reader->name[reader->matched];
    } else if (c == 'u' && is_escaped) {
        begin_escape(reader, 4);
    } else if (reader->place == IN_NAME && !reader->after_backslash &&
               continue_escape(reader, &c)) {
        compare(reader, c);
    }
}

/*
 * A lax parser might find the slot behind a comment, in other quotes or in UTF-16. So in what
 * starts as such a parser's document would, anything but JSON's own characters counts as the slot.
 */
static bool json_uses_slot(struct slot_reader *reader, char c)
{
    if (reader->in_string) {
        read_json_string(reader, c);
        return false;
    }
    if (ascii_is_one_of(c, " \t\r\n"))
        return false;
    if (reader->place == AT_START) {
        if (!c || ascii_is_one_of(c, "\xef\xbb\xbf\xfe\xff"))
            return false;
        reader->place = ascii_is_one_of(c, "{[/#") ? ELSEWHERE : NOT_JSON;
        if (reader->place == NOT_JSON)
            return false;
    }
    bool after_string = reader->after_string;
    reader->after_string = false;
    if (c == ':')
        return !after_string || reader->after_name;
    if (c == '"') {
        reader->in_string = true;
        reader->place = reader->depth == 1 ? IN_NAME : ELSEWHERE;
        reader->matched = reader->digits_due = 0;
    } else if (c == '{' || c == '[') {
        /* The elements of an outermost array are not counted, so any may be the slot's. */
        return !reader->depth++ && c == '[' && ascii_is_digit(reader->name[0]);
    } else if (c == '}' || c == ']') {
        return !reader->depth--;
    } else {
        return !ascii_is_alnum(c) && !ascii_is_one_of(c, ",.+-");
    }
    return false;
}

static bool uses_slot(struct slot_reader *reader, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length && reader->place != NOT_JSON; i++) {
        if (!reader->is_json && reader->place == ELSEWHERE)
            i += slice_find_byte(slice_drop(bytes, i), '&');
        if (i < bytes.length &&
            (reader->is_json ? json_uses_slot : form_uses_slot)(reader, bytes.data[i]))
            return true;
    }
    return false;
}

bool slot_watch_feed(struct slot_watch *watch, struct slice bytes)
{
    for (size_t i = 0; i < watch->count && !watch->finding[0]; i++) {
        struct slot_reader *reader = &watch->readers[i];
        if (uses_slot(reader, bytes))
            (void)snprintf(watch->finding, sizeof watch->finding,
                           reader->is_json ? "has the member %s, or is not plain JSON"
                                           : "has the form field %s",
                           reader->name);
    }
    return !watch->finding[0];
}

const char *slot_watch_finding(const struct slot_watch *watch)
{
    return watch->finding;
}
