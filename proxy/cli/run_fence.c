#include "proxy/cli/run_fence.h"

const struct cli_option no_isolate_option = {
    .name = "no-isolate",
    .help = "Only set the environment: no fence, and nothing hidden",
};
const struct cli_option hide_option = {
    .name = "hide",
    .value = "PATH",
    .repeats = true,
    .help = "Hide this file or folder too",
};
const struct cli_option show_option = {
    .name = "show",
    .value = "PATH",
    .repeats = true,
    .help = "Show this file, folder or socket, which would be hidden",
};
const struct cli_option publish_option = {
    .name = "publish",
    .value = "PORT",
    .repeats = true,
    .help = "Let the host reach this port inside, at 127.0.0.1",
};

static bool read_ports(struct call *call, struct published_ports *ports)
{
    if (call_count(call, &publish_option) > DOORS_PUBLISHED_MAX)
        return call_misuse(call, "--publish may be given at most %d times", DOORS_PUBLISHED_MAX);
    const char *text = NULL;
    for (size_t i = 0; (text = call_value_at(call, &publish_option, i)); i++) {
        uint64_t port = 0;
        if (!slice_to_number(slice_of(text), UINT16_MAX, &port) || !port)
            return call_misuse(call, "--publish must be a port, from 1 to %d", UINT16_MAX);
        size_t at = 0;
        while (at < ports->count && ports->items[at] != port)
            at++;
        if (at == ports->count)
            ports->items[ports->count++] = (uint16_t)port;
    }
    return true;
}

bool fence_read(struct call *call, struct sandbox_plan *plan)
{
    plan->isolated = !call_switch(call, &no_isolate_option, false);
    if (!plan->isolated && (call_has(call, &hide_option) || call_has(call, &show_option) ||
                            call_has(call, &publish_option)))
        return call_misuse(call, "--hide, --show and --publish cannot go with --no-isolate");
    return read_ports(call, &plan->ports);
}

static bool read_paths(struct call *call, const struct cli_option *option, struct text_list *paths)
{
    const char *path = NULL;
    for (size_t i = 0; (path = call_value_at(call, option, i)); i++) {
        if (!veil_add(paths, path, &call->error))
            return call_blame(call, option);
    }
    return true;
}

bool fence_complete(struct call *call, const struct home *home, const char *trust_folder,
                    struct sandbox_plan *plan)
{
    struct veil *veil = &plan->veil;
    if (!plan->isolated)
        return true;
    if (!veil_add(&veil->sealed, home_path(home), &call->error) ||
        !veil_seal_file(veil, home_key_path(home), &call->error) ||
        !read_paths(call, &show_option, &veil->shown))
        return false;
    for (size_t i = 0; i < veil->shown.count; i++) {
        if (veil_hides(veil, veil->shown.items[i]))
            return call_misuse(call, "--show: the home and the master key are never shown");
    }
    return read_paths(call, &hide_option, &veil->hidden) &&
           veil_add(&veil->frozen, trust_folder, &call->error) &&
           veil_add_defaults(veil, &call->error);
}
