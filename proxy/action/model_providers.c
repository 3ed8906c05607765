#include "proxy/action/model_providers.h"

#include <pthread.h>
#include <stdlib.h>

#include "tokenizer/base/ascii.h"

static const struct model_provider *const providers[] = {
    &anthropic_provider,
    &openai_provider,
    &gemini_provider,
    &bedrock_provider,
};

static bool has_end(struct slice path, struct slice end)
{
    /* Every request that has a body comes by here, and nearly all differ in this one byte. */
    return !end.length ||
           (end.length <= path.length && end.data[0] == path.data[path.length - end.length] &&
            slice_ends_with(path, end));
}

static const struct model_route *find_route(const struct model_provider *provider,
                                            const struct inspector_input *input)
{
    const struct slice path = input->route;
    const bool is_socket = input->request->form != INSPECTED_REQUEST;
    const bool is_addressed = provider->is_addressed(input);
    for (size_t i = 0; i < provider->route_count; i++) {
        const struct model_route *route = &provider->routes[i];
        if ((is_addressed || !(route->traits & ROUTE_IS_OWN)) && has_end(path, route->end) &&
            is_socket == (bool)(route->traits & ROUTE_IS_SOCKET) &&
            (!route->within || slice_contains(slice_take(path, path.length - route->end.length),
                                              slice_of(route->within))))
            return route;
    }
    return NULL;
}

static int strictness(const struct model_route *route)
{
    return !(route->traits & ROUTE_SPENDS_NOTHING) + !!(route->traits & ROUTE_IS_UNCOUNTABLE) +
           !!(route->traits & ROUTE_IS_OPAQUE);
}

/* An agent can send one provider's header to another, and must not get a milder route by that. */
struct route_match model_route_find(const struct inspector_input *input)
{
    struct route_match match = {0};
    for (size_t i = 0; i < COUNT_OF(providers); i++) {
        const struct model_route *route = find_route(providers[i], input);
        if (route && (!match.route || strictness(route) > strictness(match.route)))
            match = (struct route_match){providers[i], route};
    }
    return match;
}

/* Nothing, or a date as in web_search_20250305 and web_search_2025_08_26. */
static bool is_date_or_empty(struct slice text)
{
    size_t digits = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_digit(text.data[i]) && text.data[i] != '_')
            return false;
        digits += text.data[i] != '_';
    }
    return !text.length || digits == strlen("YYYYMMDD");
}

static bool is_named(const char *wanted, struct slice name)
{
    size_t at = 0;
    for (; *wanted; wanted++) {
        if (at < name.length && ascii_lower(name.data[at]) == ascii_lower(*wanted))
            at++;
        else if (*wanted != '_')
            return false;
    }
    return is_date_or_empty(slice_drop(name, at));
}

const struct tool_type *model_tool_type_find(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(providers); i++) {
        for (const struct tool_type *type = providers[i]->tool_types; type->name; type++) {
            if (is_named(type->name, name))
                return type;
        }
    }
    return NULL;
}

static void append_keys(enum key_place place, size_t *count, const struct json_node *keys)
{
    for (; keys && keys->key; keys++) {
        if (*count == KEYS_MAX)
            abort(); /* The tables are at fault, whatever the request. */
        model_keys[place][(*count)++] = *keys;
    }
}

static void join(void)
{
    static const struct json_node any_other[] = {{JSON_ANY_KEY, .id = KEY_TOOL_OTHER}, {0}};
    for (enum key_place place = 0; place < KEY_PLACES; place++) {
        size_t count = 0;
        append_keys(place, &count, model_common_keys[place]);
        for (size_t i = 0; i < COUNT_OF(providers); i++)
            append_keys(place, &count, providers[i]->keys[place]);
        if (place == IN_TOOL)
            append_keys(place, &count, any_other);
    }
}

void model_keys_join(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, join);
}
