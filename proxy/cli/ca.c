/* `ca export`. */
#include "proxy/cli/commands.h"
#include "proxy/cli/output.h"

static bool run_export(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(home, &call->error);
    if (!root)
        return false;
    SCOPED(ca_bytes_release) struct ca_bytes pem = {0};
    if (!ca_root_pem(root, &pem))
        return error_set(&call->error, "out of memory");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_append(&text, (struct slice){(const char *)pem.data, pem.length});
    return output_text(&text, &call->error);
}

const struct command ca_export_command = {
    .name = "ca export",
    .summary = "Print the CA certificate as PEM",
    .details = "Agents must trust this certificate. It is public; its key never leaves the home.",
    .example = "coatcheck ca export > coatcheck-ca.pem",
    .run = run_export,
};
