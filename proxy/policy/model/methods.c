#include "proxy/policy/model/methods.h"

#include <stdio.h>

#include "tokenizer/base/ascii.h"

enum {
    METHOD_SIZE = 32
};

/*
 * A closed list, because a misspelt method in a `deny` would deny nothing. It has IANA's registry
 * but for CONNECT and PRI, and the methods of Vault, caches and UPnP.
 */
static const char *const known_methods[] = {
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "QUERY",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    "MKCALENDAR",
    "MKACTIVITY",
    "CHECKOUT",
    "MERGE",
    "ACL",
    "BIND",
    "REBIND",
    "UNBIND",
    "LINK",
    "UNLINK",
    "PURGE",
    "SUBSCRIBE",
    "UNSUBSCRIBE",
    "NOTIFY",
    "LIST",
    "BAN",
    "CHECKIN",
    "UNCHECKOUT",
    "LABEL",
    "UPDATE",
    "MKWORKSPACE",
    "ORDERPATCH",
    "MKREDIRECTREF",
    "UPDATEREDIRECTREF",
    "VERSION-CONTROL",
    "BASELINE-CONTROL",
};

static const char *known_method(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(known_methods); i++) {
        if (slice_equal_nocase(name, slice_of(known_methods[i])))
            return known_methods[i];
    }
    return NULL;
}

bool methods_is_known(struct slice name)
{
    return known_method(name) != NULL;
}

struct slice methods_spell(struct slice name)
{
    const char *known = known_method(name);
    return known ? slice_of(known) : name;
}

bool methods_only_reads(struct slice name)
{
    return slice_equal_nocase(name, SLICE("GET")) || slice_equal_nocase(name, SLICE("HEAD")) ||
           slice_equal_nocase(name, SLICE("OPTIONS"));
}

static bool is_known_exactly(struct slice name)
{
    return name.length && slice_equal(name, slice_of(known_method(name)));
}

static bool refuse_method(struct slice name, struct error *error)
{
    return error_set(error, "unknown method '%.*s': give a list such as GET,POST",
                     SLICE_ARGS(slice_take(name, METHOD_SIZE)));
}

bool methods_parse(struct text_list *methods, const char *text, struct error *error)
{
    struct slice rest = slice_of(text);
    do {
        struct slice name = slice_trim(slice_cut(&rest, ','));
        const char *method = known_method(name);
        if (!method)
            return refuse_method(name, error);
        if (!text_list_add(methods, method))
            return error_no_memory(error);
    } while (rest.length);
    return true;
}

bool methods_check(const struct text_list *methods, struct error *error)
{
    for (size_t i = 0; i < methods->count; i++) {
        struct slice name = slice_of(methods->items[i]);
        if (!is_known_exactly(name))
            return refuse_method(name, error);
    }
    return true;
}

/* The two bits after those of the known methods. */
static const uint64_t TRACK_BIT = UINT64_C(1) << COUNT_OF(known_methods);
static const uint64_t OTHER_BIT = UINT64_C(2) << COUNT_OF(known_methods);

/* An override is read as words of letters, so a method with a hyphen goes by its first word. */
static uint64_t bit_of(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(known_methods); i++) {
        struct slice known = slice_of(known_methods[i]);
        if (slice_equal_nocase(name, known) || slice_equal_nocase(name, slice_cut(&known, '-')))
            return UINT64_C(1) << i;
    }
    return slice_equal_nocase(name, SLICE("TRACK")) ? TRACK_BIT : OTHER_BIT;
}

void methods_add_overrides(struct request_methods *request, struct slice text)
{
    while (text.length) {
        size_t length = 0;
        while (length < text.length && ascii_is_letter(text.data[length]))
            length++;
        if (length)
            request->overrides |= bit_of(slice_take(text, length));
        text = slice_drop(text, length + 1);
    }
}

static uint64_t bits_of_list(const struct text_list *methods)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < methods->count; i++)
        bits |= bit_of(slice_of(methods->items[i]));
    return bits & bit_of(SLICE("GET")) ? bits | bit_of(SLICE("HEAD")) : bits;
}

static uint64_t bits_of_request(struct request_methods request)
{
    return bit_of(request.own) | request.overrides |
           (request.sends_content ? bit_of(SLICE("POST")) : 0);
}

bool methods_open(const struct text_list *methods, struct request_methods request)
{
    return !methods->count ||
           (is_known_exactly(request.own) && !(bits_of_request(request) & ~bits_of_list(methods)));
}

bool methods_close(const struct text_list *methods, struct request_methods request)
{
    return !methods->count || (bits_of_request(request) & bits_of_list(methods));
}

/* TRACE does (RFC 9110 section 9.3.8), and so does Microsoft's TRACK. */
bool methods_echo(struct request_methods request)
{
    return bits_of_request(request) & (bit_of(SLICE("TRACE")) | TRACK_BIT);
}

bool methods_can_list(struct request_methods request)
{
    return is_known_exactly(request.own) && request.overrides < TRACK_BIT;
}

static void append_others(struct buffer *out, struct request_methods request)
{
    uint64_t others = bits_of_request(request) & ~bit_of(request.own);
    for (size_t i = 0; i < COUNT_OF(known_methods); i++) {
        if (others >> i & 1)
            buffer_printf(out, ",%s", known_methods[i]);
    }
    if (others >= TRACK_BIT)
        buffer_append_text(out, ",OTHER");
}

void methods_append_list(struct buffer *out, struct request_methods request)
{
    buffer_append(out, request.own);
    append_others(out, request);
}

void methods_name_others(struct request_methods request, struct methods_text *others)
{
    others->text[0] = '\0';
    if (!request.overrides && !request.sends_content)
        return;
    SCOPED(buffer_release) struct buffer list = BUFFER_UP_TO(sizeof others->text);
    append_others(&list, request);
    (void)snprintf(others->text, sizeof others->text, "%.*s",
                   SLICE_ARGS(slice_drop(buffer_view(&list), 1)));
}
