#include "proxy/cli/user_settings.h"

#include <stdlib.h>
#include <unistd.h>

#include "proxy/cli/secret_settings.h"
#include "proxy/cli/value.h"
#include "proxy/preset/gateway.h"
#include "proxy/preset/registry.h"
#include "proxy/sandbox/programs.h"

enum {
    SETTINGS_MAX = 8 * 1024 * 1024 /* more than Linux lets an environment have */
};

static void append_item(struct buffer *out, const char *text)
{
    buffer_append_text(out, text);
    buffer_append_byte(out, '\0');
}

static bool may_name_gateway(const struct preset_list *builtins, const struct secret *key,
                             struct variables all, struct slice name)
{
    for (size_t i = 0; i < builtins->count; i++) {
        const struct preset *preset = &builtins->items[i];
        if (gateway_has_key(preset, all, key) && gateway_looks_at(builtins, preset, all, name))
            return true;
    }
    return false;
}

/* The rest of the environment has the user's other keys, which are none of the server's business.
 */
static bool append_needed(struct call *call, struct variables all, struct buffer *out)
{
    SCOPED(buffer_release) struct buffer given = {0};
    if (!input_get(call, &value_input, &given))
        return false;
    SCOPED(secret_free) struct secret *key = value_from_input(&given, ERROR_IGNORED);
    bool is_held = false;
    for (size_t i = 0; key && i < all.count; i++)
        is_held |= secret_equal_bytes(key, all.items[i].value);
    if (!is_held || secret_is_told_destination(call))
        return true;
    SCOPED(preset_list_release) struct preset_list builtins = {0};
    if (!preset_list_load(&builtins, NULL, &call->error))
        return false;
    for (const struct field *item = all.items; item < all.items + all.count; item++) {
        bool is_sent = !item->value.length || secret_equal_bytes(key, item->value) ||
                       may_name_gateway(&builtins, key, all, item->name);
        buffer_append(out, item->name);
        buffer_append_byte(out, '=');
        buffer_append(out, is_sent ? item->value : SLICE(VALUE_WITHHELD));
        buffer_append_byte(out, '\0');
    }
    return true;
}

static bool read_environment(struct call *call, struct buffer *out)
{
    SCOPED(buffer_release) struct buffer whole = BUFFER_UP_TO(SETTINGS_MAX);
    for (char *const *variable = environ; *variable; variable++)
        append_item(call->is_client ? &whole : out, *variable);
    SCOPED(variables_release) struct variables all = {0};
    if (call->is_client && !(variables_split(buffer_view(&whole), &all, &call->error) &&
                             append_needed(call, all, out)))
        return false;
    return (!whole.failed && !out->failed) || error_no_memory(&call->error);
}

const struct input environment_input = {"environment", SETTINGS_MAX, .read_here = read_environment};

const struct cli_option registry_option = {"registry-of", "TOOL",
                                           .help = "Allow fetching by " REGISTRY_TOOLS};

static bool read_registries(struct call *call, struct buffer *out)
{
    const char *name = call_value(call, &registry_option);
    const struct registry_tool *tool = name ? registry_tool(name) : NULL;
    SCOPED(text_list_clear) struct text_list origins = {0};
    if (!tool)
        return error_set(&call->error, "no tool is named");
    if (!programs_drop_writable(&call->error) || !registry_find(tool, &origins, &call->error))
        return false;
    for (size_t i = 0; i < origins.count; i++)
        append_item(out, origins.items[i]);
    return !out->failed || error_no_memory(&call->error);
}

const struct input registries_input = {"registries", SETTINGS_MAX, .read_here = read_registries};
