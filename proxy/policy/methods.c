#include "proxy/policy/methods.h"

enum {
    METHOD_SIZE = 32
};

/* A closed list, because a misspelt method in a `deny` would deny nothing. */
static const char *const known_methods[] = {
    "GET",   "HEAD",      "POST",        "PUT",       "PATCH",      "DELETE",     "OPTIONS",
    "TRACE", "QUERY",     "PROPFIND",    "PROPPATCH", "MKCOL",      "COPY",       "MOVE",
    "LOCK",  "UNLOCK",    "REPORT",      "SEARCH",    "MKCALENDAR", "MKACTIVITY", "CHECKOUT",
    "MERGE", "ACL",       "BIND",        "REBIND",    "UNBIND",     "LINK",       "UNLINK",
    "PURGE", "SUBSCRIBE", "UNSUBSCRIBE", "NOTIFY",    "LIST",
};

static const char *known_method(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(known_methods); i++) {
        if (slice_equal_nocase(name, slice_of(known_methods[i])))
            return known_methods[i];
    }
    return NULL;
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
            return error_set(error, "out of memory");
    } while (rest.length);
    return true;
}

bool methods_check(const struct text_list *methods, struct error *error)
{
    for (size_t i = 0; i < methods->count; i++) {
        struct slice name = slice_of(methods->items[i]);
        if (!methods_know(name))
            return refuse_method(name, error);
    }
    return true;
}

static bool covers(const struct text_list *methods, struct slice method,
                   bool (*equal)(struct slice, struct slice))
{
    for (size_t i = 0; i < methods->count; i++) {
        struct slice listed = slice_of(methods->items[i]);
        if (equal(listed, method) || (equal(listed, SLICE("GET")) && equal(method, SLICE("HEAD"))))
            return true;
    }
    return !methods->count;
}

bool methods_open(const struct text_list *methods, struct slice method)
{
    return covers(methods, method, slice_equal);
}

bool methods_close(const struct text_list *methods, struct slice method)
{
    return covers(methods, method, slice_equal_nocase);
}

bool methods_know(struct slice method)
{
    return method.length && slice_equal(method, slice_of(known_method(method)));
}
